"""Answers a put: which of its parts are stored already, and where the others go."""

from array import array
from bisect import bisect_right
from collections.abc import Hashable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import footprints
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests
from kvstore_proto.pages.holders import ALREADY_STORED, HOLDER_BYTES, NOBODY, held_by, presence, ranges, slice_holders
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.health import View
from kvstore_server.meta.core.placement import WhenFull
from kvstore_server.meta.core.reservations import Reservation
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.core.waiters import Waiters
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.span import Span, estimate_memory
from kvstore_server.meta.directory.tree import Holders, Tree, lineage
from kvstore_server.meta.eviction.evictor import Room

_MOST_FOLLOWERS = 3

_Ranges = list[tuple[int, int, int]]
_Sizes = list["array[int]"]  # for each write, those of its missing parts


class _Put(NamedTuple):
    request: pb.Place
    tree: Tree
    last_page: bytes
    writer: View
    reservation: Reservation
    limit_bytes: int  # for its whole prompt
    largest_bytes: int  # for one part
    ranks: int  # how many such puts make its pages whole
    new_pages: int  # that no rank has written yet
    follows: Node | None

    @property
    def name(self) -> Hashable:
        """It is the same each time that its writer asks."""
        return self.tree.namespace.salt, self.last_page, self.request.writes[0].part

    def estimate_memory(self, pages: int) -> int:
        """Its share of what that many of its pages would add to the directory."""
        return estimate_memory(min(pages, self.new_pages), len(self.request.writes) * self.ranks) // self.ranks

    def leading(self, missing: _Sizes, room_bytes: int) -> _Sizes:
        """The parts that fit, in equal shares so that pages stay whole. One that no node can hold is free."""
        room_bytes //= self.ranks
        if sum(map(sum, missing)) <= room_bytes:
            return missing
        ends = [[0, *accumulate(size if size <= self.largest_bytes else 0 for size in sizes)] for sizes in missing]
        total_bytes = max(sum(its_ends[-1] for its_ends in ends), 1)
        shares = (max(room_bytes, 0) * its_ends[-1] // total_bytes for its_ends in ends)
        return [sizes[: bisect_right(its_ends, share) - 1] for sizes, its_ends, share in zip(missing, ends, shares)]


class Puts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters = Waiters()

    def place(self, request: pb.Place, writer: View, now: float) -> pb.Placed:
        validation.check_place(request)
        store = self._store
        store.health.note_avoided(writer.avoided, now)
        chain, found = self._find_readable(request, writer, now)
        if stored_on := {number for listed in found for number, _, _ in listed} - {NOBODY}:
            store.gaps.renew([match.span for match in chain.matches if match.span])
        tree, path = chain.tree, store.directory.path(chain.matches, chain.pages)
        # A page that is only on disk is stored again, so that a slow disk cannot keep it from its writer.
        if tree.disk:
            store.use_on_disk(tree, list(tree.disk.matches(chain.digests)), chain.pages, path, now)
        store.use(path, now)
        put, cut_pages = self._begin(request, writer, chain, path)
        reservation = put.reservation
        missing = [_missing_sizes(write, listed, cut_pages) for write, listed in zip(request.writes, found)]
        chosen = self._choose(put, missing, now)
        if chosen is None:
            store.reservations.close(reservation)
            return pb.Placed(epoch=tree.epoch, ask_again_ms=self._waiters.pause_ms(put.name))

        is_cut_short = cut_pages > 0 or sum(map(len, chosen)) < HOLDER_BYTES * sum(map(len, missing))
        store.gaps.note_placed(tree, put.last_page, is_cut_short, put.limit_bytes)
        if not is_cut_short and not reservation.is_cut_off:
            reservation.last_page = tree, put.last_page
        if put.new_pages and path and path[-1].children:  # One more chain forks from this head.
            store.heads.note_use(path)
        memory_bytes = put.estimate_memory(max(map(len, chosen)) // HOLDER_BYTES)
        ticket = store.reservations.open(reservation, sum(map(len, missing)), memory_bytes, now)
        holders = list(map(_merged, found, chosen))
        return pb.Placed(epoch=tree.epoch, holders=holders, ticket=ticket, stored_on=stored_on)

    def _find_readable(self, request: pb.Place, writer: View, now: float) -> tuple[Holders, list[_Ranges]]:
        """The put's longest chain from its parent on, and for each write, where this writer can read its parts."""
        tree, health = self._store.tree(request.namespace, now), self._store.health
        unreadable, make_choice = health.unreadable(writer), partial(health.choice, writer, now)
        longest = max((write.digests for write in request.writes), key=len)
        chain, found = Holders(tree, request.parent + longest, unreadable, make_choice), []
        for write in request.writes:
            held = chain if longest.endswith(write.digests) else Holders(tree, write.digests, unreadable, make_choice)
            first = held.pages - count_digests(write.digests)
            found.append(ranges(slice_holders(held[tree.part_number(write.part)], first, held.pages)))
        return chain, found

    def _begin(self, request: pb.Place, writer: View, chain: Holders, path: list[Span]) -> tuple[_Put, int]:
        """Also returns how many of its last pages are refused for want of a head."""
        store, tree = self._store, chain.tree
        most_pages = store.gaps.pages_allowed_after(tree, request.parent) if request.parent else None
        # The write must not evict its own prefix, nor the pages that it is told are stored already.
        reservation, parents = Reservation(is_cut_off=most_pages is not None), {span.parent for span in path}
        store.reservations.hold(reservation, [span for span in path if span.digests and span not in parents])
        limit_bytes, largest_bytes = store.placement.capacity_for(writer)
        limit_bytes = min(limit_bytes, store.quota_bytes.get(tree.namespace.label, limit_bytes))
        if store.gaps.was_cut_short(tree, request.parent, limit_bytes):
            most_pages = 0
        longest = chain.digests[len(request.parent) :]
        put = _Put(
            request,
            tree,
            longest[-DIGEST_BYTES:],
            writer,
            reservation,
            limit_bytes,
            largest_bytes,
            _ranks(tree, request),
            new_pages=sum(match.pages for match in chain.matches if not match.span),
            follows=store.nodes.by_number.get(_holder_to_follow(path)),
        )
        return put, 0 if most_pages is None else max(count_digests(longest) - most_pages, 0)

    def _choose(self, put: _Put, missing: _Sizes, now: float) -> list[bytes] | None:
        """For each write, the holders of as many of its missing parts as fit. None if the writer is to ask again."""
        store = self._store
        if put.request.can_wait and any(missing) and self._waiters.is_behind_another(put.name, now):
            return None
        fitting = put.leading(missing, put.limit_bytes)
        if memory_bytes := put.estimate_memory(max(map(len, fitting))):
            room = store.enforce_memory_limit(store.reservations.memory_bytes + memory_bytes, now)
            if self._must_wait(put, room, now):
                return None
            if self._is_hopeless(room):
                fitting = put.leading(fitting, 0)

        def place(when_full: WhenFull = WhenFull.RESERVE_NOTHING) -> tuple[Room, bytes]:
            sizes = sum(fitting, array("I"))
            return store.placement.place(sizes, put.last_page, put.writer, put.reservation, now, when_full, put.follows)

        room, holders = store.enforce_quota(put.tree, sum(map(sum, fitting)), now), b""
        if room is Room.MADE:
            room, holders = place()
        if room is Room.STUCK:
            beside_its_head = put.leading(fitting, put.limit_bytes - _bytes_up_to(put.reservation.held))
            if beside_its_head != fitting:
                fitting = beside_its_head
                room, holders = place()
        if self._must_wait(put, room, now):
            return None
        self._waiters.remove(put.name)
        if self._is_hopeless(room):
            _, holders = place(WhenFull.REFUSE_THE_PART)
            holders = slice_holders(holders, 0, presence(holders).rfind(1) + 1)
        elif room is not Room.MADE:
            _, holders = place(WhenFull.OVERBOOK)
        ends = list(accumulate(map(len, fitting)))
        return [slice_holders(holders, end - len(some), end) for some, end in zip(fitting, ends)]

    def _must_wait(self, put: _Put, room: Room, now: float) -> bool:
        if put.request.can_wait and room is Room.STUCK and self._store.reservations.are_worth_waiting_for(now):
            self._waiters.add(put.name, now)
            return True
        return put.request.can_wait and room is Room.UNFINISHED

    def _is_hopeless(self, room: Room) -> bool:
        """Whether all that is stored is the put's own head, so that no later eviction could help."""
        store = self._store
        return room is Room.STUCK and not store.reservations.by_ticket and store.policy.victim() is None


def _holder_to_follow(path: list[Span]) -> int:
    """That of the last stored page, unless many chains fork there. They would all fill one node."""
    if not path or len(path[-1].children or ()) >= _MOST_FOLLOWERS:
        return NOBODY
    last_holders = (column.holders[-HOLDER_BYTES:] for column in path[-1].columns.values())
    return int.from_bytes(next(last_holders, b""), "little")


def _missing_sizes(write: pb.Write, found: _Ranges, cut_pages: int) -> "array[int]":
    """It leaves out that many pages at the end, which is the same page for all of a put's writes."""
    sizes, missing = footprints(array("I", write.sizes)), array("I")
    sizes = sizes[: max(len(sizes) - cut_pages, 0)]
    for number, start, stop in found:
        if number == NOBODY:
            missing += sizes[start:stop]
    return missing


def _ranks(tree: Tree, request: pb.Place) -> int:
    parts = [tree.parts[tree.part_number(write.part)] for write in request.writes]
    return -(-min(part.shards for part in parts) // len({part.shard for part in parts}))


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
