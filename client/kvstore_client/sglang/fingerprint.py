"""Identities of files, equal wherever they are mounted.

A checkpoint is too large to read, so it gets a fingerprint. That covers the configuration, every weight file's name and
size, and samples of the weights: some of every tensor, or of every few where there are thousands. Two checkpoints that
differ only between the samples need a `weights_tag`.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from pathlib import Path

from kvstore_proto.sizes import MIB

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
        files = sorted(checkpoint.iterdir()) if checkpoint.is_dir() else [checkpoint]
        weights = [file for file in files if file.suffix in _WEIGHT_SUFFIXES or file == checkpoint]
        # SGLang loads safetensors where there are any; beside them a .bin is a second copy or a trainer's state.
        weights = [file for file in weights if file.suffix == ".safetensors"] or weights
        if not weights:
            return None
        digest = hashlib.sha256()
        for file in files:
            if file.name in _CONFIG_NAMES:
                digest.update(file.read_bytes())
        for file in weights:
            digest.update(repr((file.name, file.stat().st_size)).encode(errors="replace"))
            for sample in _samples(file, max(1, MAX_SAMPLES // len(weights))):
                digest.update(sample)
    except OSError:
        return None
    return digest.hexdigest()[:16]


def _samples(file: Path, most: int) -> Iterable[bytes]:
    size = file.stat().st_size
    with file.open("rb", buffering=0) as stream:
        offsets = []
        header_bytes = int.from_bytes(stream.read(8), "little")
        if file.suffix == ".safetensors" and header_bytes <= min(size, MAX_HEADER_BYTES):
            header = stream.read(header_bytes)
            yield header
            offsets = [min(size, 8 + header_bytes + middle) for middle in _tensor_middles(header)]
        offsets = offsets or list(range(0, size, max(SAMPLE_BYTES, size // most)))
        for offset in offsets[:: max(1, math.ceil(len(offsets) / most))]:
            stream.seek(offset)
            yield stream.read(SAMPLE_BYTES)


def _tensor_middles(header: bytes) -> list[int]:
    """Where to sample each tensor of a safetensors file: about its middle, or its start if it is small."""
    try:
        spans = [entry["data_offsets"] for name, entry in json.loads(header).items() if name != "__metadata__"]
        return sorted(max(0, int(start), int(start + end - SAMPLE_BYTES) // 2) for start, end in spans)
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
