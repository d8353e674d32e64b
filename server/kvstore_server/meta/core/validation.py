"""Refuses a message that is malformed or past a limit, before it changes anything."""

import math
from array import array
from collections.abc import Sequence

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import (
    MAX_CALL_PAGES,
    MAX_CALL_PARTS,
    MAX_DRIVES,
    MAX_FRAME_BYTES,
    MAX_LABEL_CHARS,
    MAX_LOOKUP_STEP_PAGES,
    MAX_NAME_BYTES,
    MAX_NODES,
    MAX_PART_BYTES,
    MAX_QUERY_BYTES,
)
from kvstore_proto.pages.digests import DIGEST_BYTES


def check_lookup(digests: bytes, parts: int, ancestor: bytes, request_id: str) -> None:
    pages = _pages(digests)
    _within("parts in a lookup", parts, 1, MAX_CALL_PARTS)
    _within("pages times parts in a lookup", pages * parts, 0, MAX_FRAME_BYTES // 4)
    if ancestor:
        _within("ancestors in a lookup", _pages(ancestor), 0, 1)
    _within("characters in a request id", len(request_id), 0, MAX_LABEL_CHARS)


def check_match(request: pb.MatchPrefixRequest) -> None:
    _within("keys in a match", len(request.keys), 0, MAX_LOOKUP_STEP_PAGES)
    _within("bytes in a match", request.ByteSize(), 0, MAX_QUERY_BYTES)


def check_place(parent: bytes, writes: Sequence[tuple[bytes, bytes, bytes]]) -> None:
    """Each write is its part, its digests and its sizes."""
    _within("parts in a put", len(writes), 1, MAX_CALL_PARTS)
    _within("parents in a put", _pages(parent), 0, 1)
    for _, digests, sizes in writes:
        _check_sizes(sizes, _pages(digests))


def check_drain(request: pb.Drain) -> None:
    _within("nodes in a drain", len(request.nodes), 1, MAX_NODES)
    _within("outcomes in a drain", len(request.outcomes), 0, MAX_NODES)
    if request.action not in pb.Drain.Action.values():
        raise RefusedError("this service does not know that action of a drain. Upgrade kvstore-meta.")


def check_register(request: pb.Register) -> None:
    _within("bytes in a node's description", request.node.ByteSize(), 1, MAX_NAME_BYTES)
    check_disk(request.disk)


def check_disk(usage: pb.DiskUsage) -> None:
    _within("bytes about a node's disk", usage.ByteSize(), 0, MAX_DRIVES * MAX_NAME_BYTES)


def check_clock(clock_s: float) -> None:
    if not math.isfinite(clock_s):
        raise RefusedError("a node's clock is malformed")


def check_report(report: pb.Report) -> None:
    for parts in report.stored:
        _check_stored(parts)
    for parts in (*report.damaged, *report.expired):
        _pages(parts.digests)
    if report.HasField("disk"):
        disk = report.disk
        for parts in disk.stored:
            _check_stored(parts)
            if not parts.idle_s:
                raise RefusedError("a report of a disk lacks its parts' ages")
        for parts in (*disk.evicted, *disk.damaged, *disk.expired, *disk.lost, *disk.reclaiming):
            _pages(parts.digests)


def _check_stored(parts: pb.Parts) -> None:
    pages = _pages(parts.digests)
    _within("parents in a report", _pages(parts.parents), pages, pages)
    _check_sizes(parts.sizes, pages)
    if ages := parts.idle_s:
        _within("bytes of ages", len(ages), 8 * pages, 8 * pages)
        if not math.isfinite(sum(array("d", ages))):  # It could not be put in order.
            raise RefusedError("the ages in a report are malformed")


def _pages(digests: bytes) -> int:
    pages, rest = divmod(len(digests), DIGEST_BYTES)
    if rest:
        raise RefusedError(f"digests have {DIGEST_BYTES} bytes each, and {len(digests)} bytes came")
    _within("pages in a call", pages, 0, MAX_CALL_PAGES)
    return pages


def _check_sizes(packed: bytes, pages: int) -> None:
    _within("bytes of sizes", len(packed), 4 * pages, 4 * pages)
    for size_bytes in native.measure_sizes(packed)[1:] if pages else ():
        _within("bytes in a page", size_bytes, 1, MAX_PART_BYTES)


def _within(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        raise RefusedError(f"{count} {what}: it must be from {least} to {most}")
