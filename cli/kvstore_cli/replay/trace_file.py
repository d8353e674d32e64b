"""Reads a trace in Mooncake's format: a line of JSON for each request."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

from kvstore_proto.errors import SettingsError

_GZIP_MAGIC = b"\x1f\x8b"


def read_trace(path: Path, block_tokens: int) -> list[list[int]]:
    """Each request's full pages, numbered from 0 in order of first use. SGLang never stores a partial page."""
    numbers: dict[int | str, int] = {}
    requests: list[list[int]] = []
    for line_number, line in _lines(path):
        if text := line.strip().lstrip("\ufeff"):  # Files that were joined have a BOM in the middle.
            try:
                ids = _full_pages(text, block_tokens)
            except ValueError as error:
                # A full disk or a crash cuts the last line, and so does reading a trace while it is recorded.
                if requests and not line.endswith("\n") and text.startswith("{") and not text.endswith("}"):
                    print(f"{path}, line {line_number}: left out, because it is cut short", file=sys.stderr)
                    break
                raise SettingsError(f"{path}, line {line_number}: {error}") from None
            requests.append(list(dict.fromkeys(numbers.setdefault(page, len(numbers)) for page in ids)))
    if not numbers:
        raise SettingsError(f"{path} has no request with a full page of {block_tokens} tokens")
    return requests


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    line_number = 0
    try:
        with path.open("rb") as file:
            stream = io.BufferedReader(gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(_GZIP_MAGIC) else file
            text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="replace")
            for line_number, line in enumerate(text, 1):
                yield line_number, line.rstrip("\x1a")
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise SettingsError(f"{path}: the gzip data is cut short or damaged after line {line_number}") from None
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None


def _full_pages(line: str, block_tokens: int) -> list[int | str]:
    try:
        request = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not JSON ({getattr(error, 'msg', error)}). A trace has one request to a line.") from None
    ids = request.get("hash_ids") if isinstance(request, dict) else None
    if not isinstance(ids, list) or not all(type(page) in (int, str) for page in ids):
        raise ValueError('a request needs "hash_ids", a list of whole numbers')
    tokens = request.get("input_length")
    if tokens is None:
        return ids
    if type(tokens) not in (int, float) or not 0 <= tokens < 2**53:
        raise ValueError('"input_length" must be a number of tokens')
    full_pages = int(tokens) // block_tokens
    if len(ids) > full_pages + 1:
        raise ValueError(
            f"{len(ids)} hash_ids are too many for {tokens} tokens at {block_tokens} a block: set --block-tokens"
        )
    return ids[:full_pages]
