"""Identifies files by their content, so that it does not matter where they are mounted.

A checkpoint is too large to read, so it gets a fingerprint. That covers the configuration, every weight file's name and
size, and samples of the weights: some of every tensor, or of every few where there are thousands. Two checkpoints that
differ only between the samples need a `weights_tag`.
"""

import contextlib
import hashlib
import json
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from kvstore_proto.settings.sizes import MIB

SAMPLE_BYTES = 4096
MAX_SAMPLES = 2048  # With this many, a cold network mount costs seconds at most.
MAX_HEADER_BYTES = 100_000_000  # This is the safetensors format's own limit.
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_CONFIG_NAMES = ("config.json", "params.json", "hf_quant_config.json", "quantize_config.json")


def short_digest(data: bytes | Iterable[bytes]) -> str:
    """The first 16 hex digits of a SHA-256."""
    digest = hashlib.sha256()
    for chunk in [data] if isinstance(data, bytes) else data:
        digest.update(chunk)
    return digest.hexdigest()[:16]


def content_digest(path: Path) -> str | None:
    """A digest of every byte of a file, or of a folder's files and their names. It is None if they cannot be read."""
    try:
        return short_digest(_all_bytes(path))
    except OSError:
        return None


def config_digest(checkpoint: Path) -> str | None:
    """A digest of the model's settings in config.json, without the notes of where and by what it was saved."""
    try:
        config = json.loads((checkpoint / "config.json").read_bytes())
        settings = {key: value for key, value in config.items() if key not in ("_name_or_path", "transformers_version")}
    except (OSError, ValueError, AttributeError):
        return None
    return short_digest(json.dumps(settings, sort_keys=True).encode())


def fingerprint(checkpoint: Path) -> str | None:
    """`checkpoint` is a folder or a single weight file. The result is None if it has no weights that can be read."""
    try:
        weights = _weight_files(checkpoint)
        return short_digest(_sampled_bytes(checkpoint, weights)) if weights else None
    except (OSError, ValueError):
        return None


def tensor_names(checkpoint: Path) -> frozenset[str]:
    """A file that does not list its tensors counts as one, named by the file's name and size."""
    names: set[str] = set()
    with contextlib.suppress(OSError, ValueError):
        for file in _weight_files(checkpoint):
            with file.open("rb") as stream:
                names.update(_tensor_ranges(_header(file, stream)) or [f"{file.name} {file.stat().st_size}"])
    return frozenset(names)


def _all_bytes(path: Path) -> Iterable[bytes]:
    for file in sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]:
        yield repr((file.relative_to(path).parts, file.stat().st_size)).encode(errors="replace")
        with file.open("rb") as stream:
            yield from iter(partial(stream.read, MIB), b"")


def _sampled_bytes(checkpoint: Path, weights: list[Path]) -> Iterable[bytes]:
    yield from (file.read_bytes() for file in sorted(checkpoint / name for name in _CONFIG_NAMES) if file.exists())
    for file in weights:
        yield repr((file.name, file.stat().st_size)).encode(errors="replace")
        yield from _samples(file, max(1, MAX_SAMPLES // len(weights)))


def _weight_files(checkpoint: Path) -> list[Path]:
    if not checkpoint.is_dir():
        return [checkpoint]
    weights = sorted(file for file in checkpoint.iterdir() if file.suffix in _WEIGHT_SUFFIXES)
    # Engines load safetensors where there are any. Beside them, a .bin is a second copy or a trainer's state.
    return [file for file in weights if file.suffix == ".safetensors"] or weights


def _samples(file: Path, most: int) -> Iterable[bytes]:
    size = file.stat().st_size
    with file.open("rb", buffering=0) as stream:
        yield (header := _header(file, stream))
        # Sample the middle of each tensor, or its start if it is small.
        ranges = _tensor_ranges(header).values()
        middles = sorted(max(0, start, (start + end - SAMPLE_BYTES) // 2) for start, end in ranges)
        offsets = [min(size, 8 + len(header) + middle) for middle in middles]
        offsets = offsets or list(range(0, size, max(SAMPLE_BYTES, size // most)))
        for offset in offsets[:: max(1, math.ceil(len(offsets) / most))]:
            stream.seek(offset)
            yield stream.read(SAMPLE_BYTES)


def _header(file: Path, stream: BinaryIO) -> bytes:
    """The header of a safetensors file. It is empty for any other file."""
    header_bytes = int.from_bytes(stream.read(8), "little")
    is_sound = file.suffix == ".safetensors" and header_bytes <= min(file.stat().st_size, MAX_HEADER_BYTES)
    return stream.read(header_bytes) if is_sound else b""


def _tensor_ranges(header: bytes) -> dict[str, tuple[int, int]]:
    try:
        ranges = {name: entry["data_offsets"] for name, entry in json.loads(header).items() if name != "__metadata__"}
        return {name: (int(start), int(end)) for name, (start, end) in ranges.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
