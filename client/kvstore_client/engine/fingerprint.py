"""Identities of files, equal wherever they are mounted.

A checkpoint is too large to read, so it gets a fingerprint. That covers the configuration, every weight file's name and
size, and samples of the weights: some of every tensor, or of every few where there are thousands. Two checkpoints that
differ only between the samples need a `weights_tag`.
"""

import contextlib
import hashlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from kvstore_proto.settings.sizes import MIB

SAMPLE_BYTES = 4096
MAX_SAMPLES = 2048  # so that a cold network mount costs seconds at most
MAX_HEADER_BYTES = 100_000_000  # the safetensors format's own limit
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf")
_CONFIG_NAMES = ("config.json", "params.json", "hf_quant_config.json", "quantize_config.json")


def content_digest(path: Path) -> str | None:
    """Of every byte of a file, or of a folder's files and their names in it. None if it cannot be read."""
    digest = hashlib.sha256()
    try:
        for file in sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]:
            digest.update(repr((file.relative_to(path).parts, file.stat().st_size)).encode(errors="replace"))
            with file.open("rb") as stream:
                while chunk := stream.read(MIB):
                    digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()[:16]


def config_digest(checkpoint: Path) -> str | None:
    """Of the model's settings in config.json, less the notes of where and by what it was saved."""
    try:
        config = json.loads((checkpoint / "config.json").read_bytes())
        settings = {key: value for key, value in config.items() if key not in ("_name_or_path", "transformers_version")}
    except (OSError, ValueError, AttributeError):
        return None
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint(checkpoint: Path) -> str | None:
    """Of a folder or a single weight file. None if it holds no weights that can be read."""
    try:
        if not (weights := _weight_files(checkpoint)):
            return None
        digest = hashlib.sha256()
        for file in sorted(checkpoint / name for name in _CONFIG_NAMES):
            if file.exists():
                digest.update(file.read_bytes())
        for file in weights:
            digest.update(repr((file.name, file.stat().st_size)).encode(errors="replace"))
            for sample in _samples(file, max(1, MAX_SAMPLES // len(weights))):
                digest.update(sample)
    except (OSError, ValueError):
        return None
    return digest.hexdigest()[:16]


def contents(checkpoint: Path) -> frozenset[str]:
    """The names of its tensors. A file that does not list them stands for them by its own name and size."""
    names: set[str] = set()
    with contextlib.suppress(OSError, ValueError):
        for file in _weight_files(checkpoint):
            with file.open("rb") as stream:
                names.update(_tensor_spans(_header(file, stream)) or [f"{file.name} {file.stat().st_size}"])
    return frozenset(names)


def _weight_files(checkpoint: Path) -> list[Path]:
    if not checkpoint.is_dir():
        return [checkpoint]
    weights = sorted(file for file in checkpoint.iterdir() if file.suffix in _WEIGHT_SUFFIXES)
    # SGLang loads safetensors where there are any; beside them a .bin is a second copy or a trainer's state.
    return [file for file in weights if file.suffix == ".safetensors"] or weights


def _samples(file: Path, most: int) -> Iterable[bytes]:
    size = file.stat().st_size
    with file.open("rb", buffering=0) as stream:
        yield (header := _header(file, stream))
        # About the middle of each tensor, or its start if it is small.
        middles = sorted(
            max(0, start, (start + end - SAMPLE_BYTES) // 2) for start, end in _tensor_spans(header).values()
        )
        offsets = [min(size, 8 + len(header) + middle) for middle in middles]
        offsets = offsets or list(range(0, size, max(SAMPLE_BYTES, size // most)))
        for offset in offsets[:: max(1, math.ceil(len(offsets) / most))]:
            stream.seek(offset)
            yield stream.read(SAMPLE_BYTES)


def _header(file: Path, stream: BinaryIO) -> bytes:
    """Of a safetensors file; empty for any other."""
    header_bytes = int.from_bytes(stream.read(8), "little")
    is_sound = file.suffix == ".safetensors" and header_bytes <= min(file.stat().st_size, MAX_HEADER_BYTES)
    return stream.read(header_bytes) if is_sound else b""


def _tensor_spans(header: bytes) -> dict[str, tuple[int, int]]:
    try:
        spans = {name: entry["data_offsets"] for name, entry in json.loads(header).items() if name != "__metadata__"}
        return {name: (int(start), int(end)) for name, (start, end) in spans.items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
