"""The rules alone. served/test_changing_weights.py has real servers make these calls."""

import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest

from kvstore_client.engine.checkpoints import Checkpoint
from kvstore_client.engine.serving import Launch, Serving
from kvstore_client.parts import Namespace
from kvstore_client.vllm.weight_updates import CAUSES, ServedWeights


def read(path):
    return Checkpoint(str(path), None, None)


class Engine:
    """It has the methods of vLLM's EngineCore that are followed."""

    version, failure, is_busy = "default", None, False

    def __init__(self, folder, run_tag="run", has_draft=False):
        self.model_executor = SimpleNamespace(sleep=lambda level=1: None, sleeping_tags=set())
        self.weights = ServedWeights(read(folder), read(folder).identity, read, has_draft)
        self.weights.follow(self)
        settings = SimpleNamespace(run_tag=run_tag, weights_tag=None)
        self.serving = Serving(SimpleNamespace(announce=lambda _: None), settings, self.weights)
        self.serving.follow(Launch(Namespace("model", {"weights": read(folder).identity}), "config", False))

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None):
        if self.failure:
            raise RuntimeError(self.failure)

    def set_weight_version(self, weight_version):
        self.version = weight_version

    def get_weight_version(self):
        return self.version

    def reset_prefix_cache(self, reset_running_requests=False, reset_connector=False):
        return not self.is_busy

    def reset_encoder_cache(self):
        pass

    def call(self, method, failure=None, **kwargs):
        self.failure = failure
        with suppress(RuntimeError):
            self.collective_rpc(method, None, (), kwargs)
        return self.state

    def update(self, version):
        for method in ("start_weight_update", "update_weights", "finish_weight_update"):
            self.call(method)
        self.set_weight_version(version)
        return self.state

    @property
    def state(self):
        if namespace := self.serving.namespace:
            return namespace.traits.get("weight_version") or namespace.traits["weights"]
        return self.weights.why_off


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/model.bin").write_bytes(b"old")
    return tmp_path / "old"


@pytest.fixture
def new(old):
    shutil.copytree(old, new := old.with_name("new"))
    (new / "model.bin").write_bytes(b"new")
    return new


def test_old_kv_keeps_storage_off_until_both_tiers_are_emptied_at_once(old, new):
    engine = Engine(old)
    engine.weights.note_request()
    assert engine.call("reload_weights", weights_path=str(new)) == CAUSES.awaits_flush
    engine.reset_prefix_cache()
    engine.is_busy = True
    engine.reset_prefix_cache(reset_connector=True)
    assert engine.state == CAUSES.awaits_flush
    engine.is_busy = False
    engine.reset_prefix_cache(False, True)
    assert engine.state == read(new).identity


def test_kv_from_the_middle_of_an_update_is_old_kv(old):
    engine = Engine(old)
    assert engine.call("start_weight_update") == CAUSES.updating
    engine.reset_prefix_cache(reset_connector=True)
    engine.weights.note_request()
    engine.call("finish_weight_update")
    engine.set_weight_version("1")
    assert engine.state == CAUSES.awaits_flush


def test_a_reload_with_no_path_reads_what_is_at_the_last_one_now(old, new):
    engine = Engine(old)
    engine.call("reload_weights", weights_path=str(new))
    (new / "model.bin").write_bytes(b"3rd")
    assert engine.call("reload_weights") == read(new).identity != read(old).identity


def test_a_version_names_one_set_of_weights(old):
    engine = Engine(old)
    assert [engine.update(name) for name in ("default", "1", "2", "1")] == [CAUSES.unnamed, "1", "2", CAUSES.unnamed]


def test_without_a_run_tag_an_update_in_memory_turns_storage_off_until_one_from_disk(old, caplog):
    engine = Engine(old, run_tag=None)
    engine.update("1")
    assert engine.serving.namespace is None and "set run_tag" in caplog.text
    assert engine.call("reload_weights") == read(old).identity


@pytest.mark.parametrize("method", ["update_weights_from_ipc", "apply_model", print])
def test_a_call_that_is_not_known_to_be_harmless_is_an_update(old, method):
    engine = Engine(old)
    assert engine.call("compute_weight_checksums") == read(old).identity
    assert engine.call(method) == CAUSES.unnamed
    engine.set_weight_version("1")
    assert engine.state == "1"


def test_after_a_failure_only_a_whole_update_turns_storage_on(old):
    engine = Engine(old)
    assert engine.call("start_weight_update", "Weight transfer not configured.") == read(old).identity
    engine.call("start_weight_update")
    assert engine.call("update_weights", "NCCL error") == CAUSES.failed
    engine.set_weight_version("1")
    assert engine.call("reload_weights", "no such file") == CAUSES.failed
    assert engine.update("2") == "2"


@pytest.mark.parametrize("has_draft", [False, True])
def test_deep_sleep_discards_the_weights_and_a_reload_leaves_a_draft_unknown(old, has_draft):
    engine = Engine(old, has_draft=has_draft)
    engine.model_executor.sleep(1)
    assert engine.state == read(old).identity
    engine.model_executor.sleep(2)
    assert engine.state == CAUSES.discarded
    assert engine.call("reload_weights") == (CAUSES.unnamed if has_draft else read(old).identity)


def test_a_reload_is_not_known_by_its_path_once_the_configuration_has_changed(old):
    engine = Engine(old)
    engine.call("update_config", overrides={"load_config": {"load_format": "auto"}})
    assert engine.call("reload_weights") == read(old).identity
    engine.call("update_config", overrides={"model_config": {"model": "elsewhere"}})
    assert engine.call("reload_weights") == CAUSES.unnamed


def test_after_a_failed_reload_nobody_knows_which_path_the_next_one_reads(old, new):
    engine = Engine(old)
    engine.call("reload_weights", "out of memory", weights_path=str(new))
    assert engine.call("reload_weights") == CAUSES.unnamed
    assert engine.call("reload_weights", weights_path=str(old)) == read(old).identity


def test_an_update_of_the_draft_does_not_mend_the_target(old):
    engine = Engine(old, has_draft=True)
    engine.call("start_weight_update")
    engine.call("update_weights", "NCCL error")
    engine.call("start_draft_weight_update")
    engine.call("finish_weight_update")
    engine.set_weight_version("1")
    assert engine.state == CAUSES.failed


def test_an_images_old_embeddings_keep_storage_off_too_but_only_after_an_update(old):
    engine = Engine(old)
    engine.weights.note_request(has_media=True)
    engine.reset_prefix_cache(reset_connector=True)
    assert engine.state == read(old).identity
    assert engine.update("1") == CAUSES.awaits_flush
    engine.reset_encoder_cache()
    assert engine.state == "1"
