import json
import random
import shutil

import pytest

from kvstore_client.engine import fingerprint as module
from kvstore_client.engine.fingerprint import fingerprint

TENSOR_BYTES = [200_000, 64, 30_000, 500_000]


def write_checkpoint(folder, retrained=None):
    """Four tensors in a safetensors file, of which one may have other values."""
    header, data = {"__metadata__": {}}, b""
    for i, size in enumerate(TENSOR_BYTES):
        header[f"layer{i}"] = {"dtype": "U8", "shape": [size], "data_offsets": [len(data), len(data) + size]}
        data += random.Random(f"{i} {i == retrained}").randbytes(size)
    encoded = json.dumps(header).encode()
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)
    (folder / "config.json").write_text('{"rope_theta": 10000}')
    return folder


def test_it_is_the_same_at_another_path_and_beside_other_files(tmp_path):
    first = write_checkpoint(tmp_path / "first")
    second = shutil.copytree(first, tmp_path / "second", copy_function=shutil.copyfile)
    (second / "README.md").write_text("notes")
    (second / "training_args.bin").write_bytes(b"state")
    assert fingerprint(first) == fingerprint(second) is not None


def test_any_one_retrained_tensor_changes_it(tmp_path):
    found = {fingerprint(write_checkpoint(tmp_path / str(tensor), tensor)) for tensor in (None, 0, 1, 2, 3)}
    assert len(found) == 5


def test_the_configuration_changes_it(tmp_path):
    folder = write_checkpoint(tmp_path / "model")
    before = fingerprint(folder)
    (folder / "config.json").write_text('{"rope_theta": 50000}')
    assert fingerprint(folder) != before


@pytest.mark.parametrize("name", ["model.gguf", "damaged.safetensors"])
@pytest.mark.parametrize("start", [b"", (20).to_bytes(8, "little")])
def test_other_formats_are_sampled_evenly(tmp_path, name, start):
    file, weights = tmp_path / name, start + random.Random(0).randbytes(100_000)
    file.write_bytes(weights)
    before = fingerprint(file)
    file.write_bytes(weights[:50_000] + bytes(10_000) + weights[60_000:])
    assert before is not None
    assert fingerprint(file) not in (before, None)


def test_the_samples_of_a_huge_file_are_bounded(tmp_path):
    file = tmp_path / "model.bin"
    with file.open("wb") as sparse:
        sparse.truncate(100 << 30)
    assert 0 < sum(map(len, module._samples(file, module.MAX_SAMPLES))) <= module.MAX_SAMPLES * module.SAMPLE_BYTES


def test_no_weights_give_none(tmp_path):
    assert fingerprint(tmp_path) is None
    assert fingerprint(tmp_path / "absent.gguf") is None


def test_it_is_what_the_first_release_gave(tmp_path):
    """Any other value would empty every cluster at its upgrade."""
    folder, file = write_checkpoint(tmp_path / "folder"), tmp_path / "model.gguf"
    (folder / "params.json").write_text("{}")
    file.write_bytes(random.Random(0).randbytes(100_000))
    assert [fingerprint(folder), fingerprint(file)] == ["fbb837c3e9da0290", "a29180088f034e6d"]
