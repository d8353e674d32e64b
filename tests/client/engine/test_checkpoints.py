import json

from kvstore_client.engine.checkpoints import Checkpoint, warn_if_unread


def save(folder, *tensors, rope_theta=10000):
    header = json.dumps({name: {"data_offsets": [i, i + 1]} for i, name in enumerate(tensors)}).encode()
    folder.mkdir()
    data = folder.name.encode().ljust(len(tensors))
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    (folder / "config.json").write_text(json.dumps({"rope_theta": rope_theta}))
    return Checkpoint(str(folder), None, None)


def test_an_update_with_every_tensor_is_named_as_if_it_had_been_launched(tmp_path):
    launched, update = save(tmp_path / "old", "q", "k"), save(tmp_path / "new", "q", "k")
    assert launched.after_loading(update, None, is_dummy=False) == update.identity != launched.identity


def test_an_update_that_lacks_a_tensor_depends_on_the_previous_weights(tmp_path):
    launched, update = save(tmp_path / "old", "q", "k"), save(tmp_path / "new", "q")
    assert launched.after_loading(update, "previous", is_dummy=False) == f"{update.identity} over 6da0633528deaa01"
    assert launched.after_loading(update, None, is_dummy=False) is None


def test_an_update_runs_under_the_configuration_of_the_launch(tmp_path):
    launched, update = save(tmp_path / "old", "q"), save(tmp_path / "new", "q", rope_theta=50000)
    assert launched.after_loading(update, None, is_dummy=False) == f"{update.identity} under config {launched.config}"


def test_weights_that_cannot_be_read_are_known_by_name_with_a_warning(tmp_path, caplog):
    warn_if_unread(save(tmp_path / "model", "q").identity)
    assert not caplog.messages
    (tmp_path / "empty").mkdir()
    identity = Checkpoint(str(tmp_path / "empty"), "v2", None).identity
    warn_if_unread(identity)
    assert identity == f"{tmp_path}/empty@v2" and "Set weights_tag" in caplog.text
