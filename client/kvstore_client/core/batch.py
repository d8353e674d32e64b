"""A job is a batch that is packed for the native module, with a record of which pages are done."""

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from kvstore_client.parts import Batch
from kvstore_proto.limits import MAX_PART_BYTES
from kvstore_proto.pages.digests import digest_keys

_ZEROS = re.compile(b"\0+")


class Job:
    """Raises ValueError for a batch that is wrong in itself, which no retry would cure."""

    def __init__(self, batch: Batch, digests: bytes) -> None:
        pages, pieces = len(batch.keys), len(batch.sizes)
        if len(batch.addresses) != pieces:
            raise ValueError(f"{len(batch.addresses)} addresses came with {pieces} sizes")
        try:
            self.addresses, self.sizes = array("Q", batch.addresses), array("Q", batch.sizes)
        except OverflowError:
            raise ValueError("an address or a size is negative or too large") from None
        self.piece_starts: Sequence[int]
        if batch.piece_counts is not None:
            self.piece_counts = array("I", batch.piece_counts)
            self.piece_starts = [0, *accumulate(self.piece_counts)]
        elif pieces < pages or (pieces % pages if pages else pieces):
            raise ValueError(f"{pieces} addresses came with {pages} keys: give each key the same number, at least one")
        else:
            each = pieces // pages if pages else 1
            self.piece_counts = array("I", [each]) * pages
            self.piece_starts = range(0, pieces + 1, each)
        self.page_sizes = _page_sizes(self.sizes, self.piece_starts)
        self.batch = batch
        self.part = batch.part.encoded
        self.digests = digests
        self.parents = bytes(len(digests))  # A put fills them in.
        self.done = bytearray(pages)
        self.faults = bytearray(pages)  # the status of each page's last read, where that failed

    def undone(self, start: int, stop: int) -> Iterator["PageRange"]:
        return (PageRange(self, *zeros.span()) for zeros in _ZEROS.finditer(self.done, start, stop))


class PageRange(NamedTuple):
    """Consecutive pages of a job."""

    job: Job
    start: int
    stop: int


def jobs_for(batches: Sequence[Batch]) -> list[Job]:
    digests: dict[int, bytes] = {}  # Pools often share one list of keys.
    for batch in batches:
        if id(batch.keys) not in digests:
            digests[id(batch.keys)] = digest_keys(batch.keys)
    return [Job(batch, digests[id(batch.keys)]) for batch in batches]


def _page_sizes(sizes: "array[int]", starts: Sequence[int]) -> "array[int]":
    pages = len(starts) - 1
    if not pages:
        return array("I")
    is_uniform = isinstance(starts, range) and sizes == sizes[: starts.step] * pages
    totals = [sum(sizes[: starts[1]])] if is_uniform else [sum(sizes[start:stop]) for start, stop in pairwise(starts)]
    for size_bytes in (min(totals), max(totals)):
        if not 0 < size_bytes <= MAX_PART_BYTES:
            raise ValueError(f"a page has {size_bytes} bytes; it must have from 1 to {MAX_PART_BYTES}")
    return array("I", totals) * (pages if is_uniform else 1)
