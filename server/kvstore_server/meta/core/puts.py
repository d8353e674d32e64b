"""Answers a put: which of its parts are stored already, and where the others go."""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from itertools import accumulate
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import footprints
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests
from kvstore_proto.pages.holders import ALREADY_STORED, HOLDER_BYTES, NOBODY, held_by, ranges, slice_holders
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.placement import WhenFull, Writer
from kvstore_server.meta.core.reservations import Reservation
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.core.waiters import Waiters
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Holders, Tree, lineage
from kvstore_server.meta.eviction.evictor import Room

_MAX_TOO_LONG = 1024

_Ranges = list[tuple[int, int, int]]
_Sizes = list["array[int]"]  # for each write, those of its missing parts


class _Put(NamedTuple):
    """It is the same each time that its writer asks."""

    salt: int
    last_page: bytes
    part: bytes


class Puts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters = Waiters()
        # The last page of each recent put whose prompt did not fit, and the bytes that it had to fit in.
        self._too_long: OrderedDict[tuple[int, bytes], int] = OrderedDict()

    def place(self, request: pb.Place, now: float) -> pb.Placed:
        validation.check_place(request)
        store = self._store
        tree = store.tree(request.namespace, now)
        longest = max((write.digests for write in request.writes), key=len)
        chain = Holders(tree, request.parent + longest, store.nodes.unavailable)
        found = [self._find(chain, write) for write in request.writes]
        missing = [_missing_sizes(write, listed) for write, listed in zip(request.writes, found)]
        if any(number != NOBODY for listed in found for number, _, _ in listed):
            store.gaps.renew([match.span for match in chain.matches if match.span])

        # The write must not evict its own prefix, nor the pages that it is told are stored already.
        path = store.directory.path(chain.matches, chain.pages)
        store.use(path, now)
        reservation = Reservation(bool(request.parent) and store.gaps.is_cut_off(tree, request.parent))
        parents = {span.parent for span in path}
        store.reservations.hold(reservation, [span for span in path if span.digests and span not in parents])

        put = _Put(tree.namespace.salt, longest[-DIGEST_BYTES:], request.writes[0].part)
        chosen = self._choose(request, tree, missing, put, reservation, now)
        if chosen is None:
            store.reservations.close(reservation)
            return pb.Placed(epoch=tree.epoch, ask_again_ms=self._waiters.pause_ms(put))
        ticket = store.reservations.open(reservation, sum(map(len, missing)), now)
        return pb.Placed(epoch=tree.epoch, holders=list(map(_merged, found, chosen)), ticket=ticket)

    def _find(self, chain: Holders, write: pb.Write) -> _Ranges:
        tree, digests = chain.tree, write.digests
        held = chain if chain.digests.endswith(digests) else Holders(tree, digests, self._store.nodes.unavailable)
        first = held.pages - count_digests(digests)
        return ranges(slice_holders(held[tree.part_number(write.part)], first, held.pages))

    def _choose(
        self, request: pb.Place, tree: Tree, missing: _Sizes, put: _Put, reservation: Reservation, now: float
    ) -> list[bytes] | None:
        """For each write, the holders of the missing parts that fit. None if the writer is to ask again."""
        store, writer = self._store, Writer(set(request.local_nodes), set(request.avoided_nodes))
        if request.can_wait and any(missing) and self._waiters.is_behind_another(put, now):
            self._waiters.add(put, now)
            return None
        if store.enforce_memory_limit(now) is Room.UNFINISHED and request.can_wait:
            return None
        limit_bytes, largest_bytes = store.placement.capacity_for(writer)
        limit_bytes = min(limit_bytes, store.quota_bytes.get(tree.namespace.label, limit_bytes))

        def fit(room_bytes: int) -> "tuple[_Sizes, array[int]]":
            leading = _leading(missing, int(room_bytes * _share_of_pages(tree, request)), largest_bytes)
            return leading, sum(leading, array("I"))

        # The rest of a prompt that did not fit would have no head, and would push out the part that has one.
        is_too_long = self._too_long.get((put.salt, request.parent)) == limit_bytes
        fitting, sizes = fit(0 if is_too_long and not tree.span_of(request.parent) else limit_bytes)
        room, holders = store.enforce_quota(tree, sum(sizes), now), b""
        if room is Room.MADE:
            room, holders = store.placement.place(sizes, put.last_page, writer, reservation, now)
        if room is Room.STUCK and len((beside := fit(limit_bytes - _bytes_up_to(reservation.held)))[1]) < len(sizes):
            fitting, sizes = beside
            room, holders = store.placement.place(sizes, put.last_page, writer, reservation, now)
        if room is Room.UNFINISHED and request.can_wait:
            return None
        if room is Room.STUCK and request.can_wait and store.reservations.will_end_soon(now):
            self._waiters.add(put, now)
            return None
        self._waiters.remove(put)
        # If all that is stored is this prompt's own head, a node would ask for evictions in vain.
        is_hopeless = room is Room.STUCK and not store.reservations.by_ticket and store.policy.victim() is None
        if room is not Room.MADE:
            when_full = WhenFull.REFUSE_THE_PART if is_hopeless else WhenFull.OVERBOOK
            _, holders = store.placement.place(sizes, put.last_page, writer, reservation, now, when_full)
        if is_hopeless or len(sizes) < sum(map(len, missing)):
            self._too_long[put.salt, put.last_page] = limit_bytes
            if len(self._too_long) > _MAX_TOO_LONG:
                self._too_long.popitem(last=False)
        ends = list(accumulate(map(len, fitting)))
        return [slice_holders(holders, end - len(some), end) for some, end in zip(fitting, ends)]


def _missing_sizes(write: pb.Write, found: _Ranges) -> "array[int]":
    sizes, missing = footprints(array("I", write.sizes)), array("I")
    for number, start, stop in found:
        if number == NOBODY:
            missing += sizes[start:stop]
    return missing


def _share_of_pages(tree: Tree, request: pb.Place) -> float:
    """Other ranks need room for their shards of the same pages."""
    parts = [tree.parts[tree.part_number(write.part)] for write in request.writes]
    return min(len({part.shard for part in parts}) / min(part.shards for part in parts), 1)


def _leading(missing: _Sizes, room_bytes: int, largest_bytes: int) -> _Sizes:
    """As much of each write as fits, in equal shares so that pages stay whole. A part that no node can hold is free."""
    if sum(map(sum, missing)) <= room_bytes:
        return missing
    ends = [[0, *accumulate(size if size <= largest_bytes else 0 for size in sizes)] for sizes in missing]
    total_bytes = max(sum(its_ends[-1] for its_ends in ends), 1)
    shares = (max(room_bytes, 0) * its_ends[-1] // total_bytes for its_ends in ends)
    return [sizes[: bisect_right(its_ends, share) - 1] for sizes, its_ends, share in zip(missing, ends, shares)]


def _bytes_up_to(spans: list[Span]) -> int:
    counted: set[Span] = set()
    for span in spans:
        for ancestor in lineage(span):
            if ancestor in counted:
                break
            counted.add(ancestor)
    return sum(span.size_bytes for span in counted)


def _merged(found: _Ranges, chosen: bytes) -> bytes:
    pieces, at = [], 0
    for number, start, stop in found:
        if number == NOBODY:
            pieces.append(
                slice_holders(chosen, at, at := at + stop - start).ljust(HOLDER_BYTES * (stop - start), b"\0")
            )
        else:
            pieces.append(held_by(ALREADY_STORED, stop - start))
    return b"".join(pieces)
