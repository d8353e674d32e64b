"""Fills a new table from the journal that the node before it left with the keeper."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy

from kvstore_proto.net.wire import EXTENT, GRANULE_BYTES, SEGMENT_SHIFT
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core.journal import Journal, Kind, UnsoundError
from kvstore_server.node.core.records import EXTENTS, Partition
from kvstore_server.node.core.table import Held, Table

# A record's head as 64-bit words: the time, the size and the parent's start, ..., the checksum and a count of extents.
_HEAD_WORDS = EXTENTS.start // 8
_Words = numpy.ndarray[Any, numpy.dtype[numpy.int64]]


def restore(table: Table, segment_sizes: Sequence[int], journal: Journal, is_used: bool) -> str:
    """Returns what was wrong with the journal, if anything. `is_used` is False for memory that no node has had."""
    problem = ""
    try:
        try:
            for entry in journal.replay():
                _apply(table, *entry)
        except UnsoundError as error:
            problem = str(error)
        table.partitions = {name: held for name, held in table.partitions.items() if held and not table.is_stale(name)}
        free_extents = _between([_extents(held) for held in table.partitions.values()], segment_sizes)
    except (UnsoundError, ValueError, TypeError, LookupError, AttributeError):
        problem, table.partitions = "its entries are malformed, or name space that they cannot have", {}
        free_extents = _between([], segment_sizes)
        journal.is_whole = False
    if not journal.is_whole:
        journal.start_empty()
    if is_used:
        table.space.restore(free_extents)
    table.space.set_erases_all(bool(table.page_ttl_s))
    table.has_dropped |= bool(problem)
    table.journal = journal
    table.save_rules()
    return problem


def _apply(table: Table, kind: int, *fields: Any) -> None:
    if kind == Kind.RULES:
        incarnation, has_dropped, page_ttl_s, floor, by_namespace, services, *_ = fields
        # The message refuses values of the wrong kind.
        table.epochs = Epochs.from_message(Epochs(floor, by_namespace).to_message())
        table.incarnation, table.page_ttl_s = int(incarnation), float(page_ttl_s)
        table.services = list(map(str, services))
        table.has_dropped |= bool(has_dropped)
        return
    partition = Partition(*fields[:3])
    held = table.partitions.get(partition) or table.partitions.setdefault(partition, Held())
    if kind == Kind.STORED:
        held.update(zip(fields[3], fields[4], strict=True))
    else:
        table.has_dropped = True
        for digest in fields[3]:
            held.pop(digest, None)


def _extents(held: Held) -> _Words:
    """The start and the end of each extent, once the records are checked. It also sets the partition's size."""
    lengths = numpy.fromiter(map(len, held.values()), numpy.int64, len(held))
    counts, spare_bytes = numpy.divmod(lengths - EXTENTS.start, EXTENT.size)
    _require(set(map(len, held)) == {DIGEST_BYTES} and counts.min() > 0 and not spare_bytes.any())
    words, heads = numpy.frombuffer(b"".join(held.values()), "<i8"), (lengths.cumsum() - lengths) // 8
    is_extent = numpy.ones(len(words), bool)
    is_extent[heads[:, None] + numpy.arange(_HEAD_WORDS)] = False
    starts, sizes = words[is_extent].reshape(-1, 2).T
    _require((words[heads + _HEAD_WORDS - 1] >> 32 == counts).all() and numpy.isfinite(words[heads].view("<f8")).all())
    _require((sizes > 0).all() and (sizes < 1 << 32).all() and not (starts % GRANULE_BYTES).any())
    _require((numpy.add.reduceat(sizes, counts.cumsum() - counts) == words[heads + 1] & 0xFFFFFFFF).all())
    footprints = -(-sizes // GRANULE_BYTES) * GRANULE_BYTES
    held.size_bytes = int(footprints.sum())
    return numpy.stack([starts, starts + footprints], axis=1)


def _between(used: list[_Words], segment_sizes: Sequence[int]) -> bytes:
    """The extents of the free space. All that is outside the segments counts as used, so one check covers both."""
    edges = [
        (number << SEGMENT_SHIFT, (number << SEGMENT_SHIFT) + size_bytes - size_bytes % GRANULE_BYTES)
        for number, size_bytes in enumerate(segment_sizes)
    ]
    outside = numpy.array([-1 << 63, *chain.from_iterable(edges), (1 << 63) - 1], numpy.int64).reshape(-1, 2)
    taken = numpy.concatenate([outside, *used])
    taken = taken[taken[:, 0].argsort(kind="stable")]
    starts, ends = taken[:-1, 1], taken[1:, 0]
    _require((starts <= ends).all())
    return numpy.stack([starts, ends - starts], axis=1)[starts < ends].astype("<i8").tobytes()


def _require(is_sound: object) -> None:
    if not is_sound:
        raise UnsoundError
