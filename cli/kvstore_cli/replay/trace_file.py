"""Reads a trace in Mooncake's format: a line of JSON for each request.

A page is a block of tokens together with all that precede it. Mooncake's `hash_ids` are chained: each names such a
prefix. Others, such as Qwen-Bailian's, name a block by its own tokens, so one id can stand for many pages.
"""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from kvstore_proto.errors import SettingsError

_GZIP_MAGIC = b"\x1f\x8b"
_RECORDED_BLOCK_TOKENS = 512


def read_trace(path: Path, block_tokens: int) -> list[list[int]]:
    """Each request's full pages, numbered from 0 in order of first use. SGLang never stores a partial page."""
    numbers: dict[int | str, int] = {}
    requests: list[list[int]] = []
    predecessors: dict[int, int] = {}
    unchained_line = None
    for line_number, line in _lines(path):
        if text := line.strip().lstrip("\ufeff"):  # Files that were joined have a BOM in the middle.
            try:
                request = _parse(text)
                ids = _full_pages(request, block_tokens)
            except ValueError as error:
                # A full disk or a crash cuts the last line, and so does reading a trace while it is recorded.
                if requests and not line.endswith("\n") and text.startswith("{") and not text.endswith("}"):
                    print(f"{path}, line {line_number}: left out, because it is cut short", file=sys.stderr)
                    break
                raise SettingsError(f"{path}, line {line_number}: {error}") from None
            requests.append(blocks := [numbers.setdefault(block, len(numbers)) for block in ids])
            if not unchained_line and not _is_recorded(request) and not _is_chained(blocks, predecessors):
                unchained_line = line_number
    if not numbers:
        raise SettingsError(f"{path} has no request with a full page of {block_tokens} tokens")
    if not unchained_line:
        return [list(dict.fromkeys(pages)) for pages in requests]
    print(
        f"{path}: its hash_ids name blocks rather than prefixes, as line {unchained_line} shows,"
        " so a block counts as the same page only after the same blocks",
        file=sys.stderr,
    )
    return _number_prefixes(requests)


def _is_recorded(request: dict[str, Any]) -> bool:
    """Whether kvstore-meta wrote it. Its ids are hashes of keys, and a key names one page wherever it comes."""
    ids = request["hash_ids"]
    return (
        request.get("output_length") == 0
        and request.get("input_length") == len(ids) * _RECORDED_BLOCK_TOKENS
        and all(isinstance(page, int) and 0 <= page < 2**53 for page in ids)
        and max(ids, default=0) >= 2**32
    )


def _is_chained(blocks: list[int], predecessors: dict[int, int]) -> bool:
    """A chained id always follows the same id. A request's first id says nothing: it may start in mid-chain."""
    return len(set(blocks)) == len(blocks) and all(
        predecessors.setdefault(block, before) == before for before, block in pairwise(blocks)
    )


def _number_prefixes(requests: list[list[int]]) -> list[list[int]]:
    numbers: dict[tuple[int, int], int] = {}
    chained = []
    for blocks in requests:
        page = -1
        chained.append([page := numbers.setdefault((page, block), len(numbers)) for block in blocks])
    return chained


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


def _parse(line: str) -> dict[str, Any]:
    if line.startswith("["):
        raise ValueError("this is a JSON array, and a trace has one request to a line: convert it with jq -c '.[]'")
    try:
        request = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not JSON ({getattr(error, 'msg', error)}). A trace has one request to a line.") from None
    ids = request.get("hash_ids") if isinstance(request, dict) else None
    if not isinstance(ids, list) or not all(type(page) in (int, str) or _is_whole(page) for page in ids):
        raise ValueError('a request needs "hash_ids", a list of whole numbers')
    return dict(request)


def _is_whole(value: object) -> bool:
    """A data frame may write 7 as 7.0. From 2**53 on, such a number may have been rounded into another id."""
    return isinstance(value, float) and value.is_integer() and abs(value) < 2**53


def _full_pages(request: dict[str, Any], block_tokens: int) -> list[int | str]:
    ids: list[int | str] = request["hash_ids"]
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
