"""Answers a put: which of its parts are stored already, and where the others go."""

from array import array
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import attrgetter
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
_FIELDS, _PARENT = attrgetter("part", "digests", "sizes"), attrgetter("parent")

_Ranges = list[tuple[int, int, int]]
_Sizes = list["array[int]"]  # for each write, those of its missing parts


class _Write(NamedTuple):
    part: int
    sizes: "array[int]"  # as allocated
    found: _Ranges  # where this writer can read its parts


@dataclass(slots=True)
class _Put:
    tree: Tree
    writes: list[_Write]
    can_wait: bool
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
        return self.tree.namespace.salt, self.last_page, self.tree.parts[self.writes[0].part]

    def estimate_memory(self, pages: int) -> int:
        """Its share of what that many of its pages would add to the directory."""
        return estimate_memory(min(pages, self.new_pages), len(self.writes) * self.ranks) // self.ranks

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

    def place(self, request: pb.Place, writer: View, now: float) -> pb.Reply:
        store, parent, asked = self._store, request.parent, list(map(_FIELDS, request.writes))
        validation.check_place(parent, asked)
        if writer.avoided:
            store.health.note_avoided(writer.avoided, now)
        chain, writes = self._find_readable(store.tree(request.namespace, now), parent, asked, writer, now)
        if stored_on := {number for write in writes for number, _, _ in write.found if number != NOBODY}:
            store.gaps.renew([span for span, _, _, _ in chain.matches if span])
        tree, path = chain.tree, store.directory.path(chain.matches, chain.pages)
        # A page that is only on disk is stored again, so that a slow disk cannot keep it from its writer.
        if tree.disk:
            store.use_on_disk(tree, tree.disk.matches(chain.digests), chain.pages, path, now)
        store.use(path, now)
        put, cut_pages = self._begin(chain, parent, writes, request.can_wait, writer, path)
        reservation, reply = put.reservation, pb.Reply()
        (placed := reply.placed).epoch = tree.epoch
        missing = [_missing_sizes(write, cut_pages) for write in writes]
        chosen = self._choose(put, missing, now)
        if chosen is None:
            store.reservations.close(reservation)
            placed.ask_again_ms = self._waiters.pause_ms(put.name)
            return reply

        missing_parts = sum(map(len, missing))
        is_cut_short = cut_pages > 0 or sum(map(len, chosen)) < HOLDER_BYTES * missing_parts
        store.gaps.note_placed(tree, put.last_page, is_cut_short, put.limit_bytes)
        if not is_cut_short and not reservation.is_cut_off:
            reservation.coming = ((tree, put.last_page),)
        if put.new_pages and path and path[-1].children:  # One more chain forks from this head.
            store.heads.note_use(path)
        memory_bytes = put.estimate_memory(max(map(len, chosen)) // HOLDER_BYTES)
        placed.ticket = store.reservations.open(reservation, missing_parts, memory_bytes, now)
        placed.holders.extend(list(map(_merged, writes, chosen)))
        if stored_on:
            placed.stored_on.extend(stored_on)
        return reply

    def _find_readable(
        self, tree: Tree, parent: bytes, asked: list[tuple[bytes, bytes, bytes]], writer: View, now: float
    ) -> tuple[Holders, list[_Write]]:
        """The put's longest chain from its parent on, and its writes."""
        health = self._store.health
        unreadable, make_choice = health.unreadable(writer), partial(health.choice, writer, now)
        longest = max([digests for _, digests, _ in asked], key=len)
        chain, writes = Holders(tree, parent + longest, unreadable, make_choice), []
        for name, digests, packed_sizes in asked:
            held = chain if longest.endswith(digests) else Holders(tree, digests, unreadable, make_choice)
            part, sizes = tree.part_number(name), footprints(array("I", packed_sizes))
            writes.append(_Write(part, sizes, ranges(held[part][(held.pages - len(sizes)) * HOLDER_BYTES :])))
        return chain, writes

    def _begin(
        self, chain: Holders, parent: bytes, writes: list[_Write], can_wait: bool, writer: View, path: list[Span]
    ) -> tuple[_Put, int]:
        """Also returns how many of its last pages are refused for want of a head."""
        store, tree, longest = self._store, chain.tree, chain.digests[len(parent) :]
        most_pages = store.gaps.pages_allowed_after(tree, parent) if parent else None
        # The write must not evict its own prefix, nor the pages that it is told are stored already.
        reservation, parents = Reservation(most_pages is not None), set(map(_PARENT, path))
        store.reservations.hold(reservation, [span for span in path if span.digests and span not in parents])
        limit_bytes, largest_bytes, _ = store.placement.capacity_for(writer)
        limit_bytes = min(limit_bytes, store.quota_bytes.get(tree.namespace.label, limit_bytes))
        if store.gaps.was_cut_short(tree, parent, limit_bytes):
            most_pages = 0
        put = _Put(
            tree,
            writes,
            can_wait,
            longest[-DIGEST_BYTES:],
            writer,
            reservation,
            limit_bytes,
            largest_bytes,
            _ranks(tree, writes),
            sum([pages for span, _, _, pages in chain.matches if span is None]),
            store.nodes.by_number.get(_holder_to_follow(path)),
        )
        return put, 0 if most_pages is None else max(count_digests(longest) - most_pages, 0)

    def _choose(self, put: _Put, missing: _Sizes, now: float) -> list[bytes] | None:
        """For each write, the holders of as many of its missing parts as fit. None if the writer is to ask again."""
        store, waiters = self._store, self._waiters
        if waiters and put.can_wait and any(missing) and waiters.is_behind_another(put.name, now):
            return None
        fitting = put.leading(missing, put.limit_bytes)
        if put.new_pages and (memory_bytes := put.estimate_memory(max(map(len, fitting)))):
            room = store.enforce_memory_limit(store.reservations.memory_bytes + memory_bytes, now)
            if room is not Room.MADE and self._must_wait(put, room, now):
                return None
            if self._is_hopeless(room):
                fitting = put.leading(fitting, 0)
        room = store.enforce_quota(put.tree, sum(map(sum, fitting)), now) if store.quota_bytes else Room.MADE
        if room is Room.MADE:
            room, holders = self._place(put, fitting, WhenFull.RESERVE_NOTHING, now)
        if room is not Room.MADE:
            if room is Room.STUCK:
                beside_its_head = put.leading(fitting, put.limit_bytes - _bytes_up_to(put.reservation.held))
                if beside_its_head != fitting:
                    room, holders = self._place(put, fitting := beside_its_head, WhenFull.RESERVE_NOTHING, now)
            if self._must_wait(put, room, now):
                return None
            if self._is_hopeless(room):
                _, holders = self._place(put, fitting, WhenFull.REFUSE_THE_PART, now)
                holders = slice_holders(holders, 0, presence(holders).rfind(1) + 1)
            elif room is not Room.MADE:
                _, holders = self._place(put, fitting, WhenFull.OVERBOOK, now)
        if waiters:
            waiters.remove(put.name)
        at = 0
        return [slice_holders(holders, at, at := at + len(sizes)) for sizes in fitting]

    def _place(self, put: _Put, fitting: _Sizes, when_full: WhenFull, now: float) -> tuple[Room, bytes]:
        sizes = sum(fitting[1:], fitting[0])
        return self._store.placement.place(
            sizes, put.last_page, put.writer, put.reservation, now, when_full, put.follows
        )

    def _must_wait(self, put: _Put, room: Room, now: float) -> bool:
        if put.can_wait and room is Room.STUCK and self._store.reservations.are_worth_waiting_for(now):
            self._waiters.add(put.name, now)
            return True
        return put.can_wait and room is Room.UNFINISHED

    def _is_hopeless(self, room: Room) -> bool:
        """Whether all that is stored is the put's own head, so that no later eviction could help."""
        store = self._store
        return room is Room.STUCK and not store.reservations.by_ticket and store.policy.victim() is None


def _holder_to_follow(path: list[Span]) -> int:
    """That of the last stored page, unless many chains fork there. They would all fill one node."""
    if not path or len(path[-1].children or ()) >= _MOST_FOLLOWERS:
        return NOBODY
    for column in path[-1].columns.values():
        return int.from_bytes(column.holders[-HOLDER_BYTES:], "little")
    return NOBODY


def _missing_sizes(write: _Write, cut_pages: int) -> "array[int]":
    """It leaves out that many pages at the end, which is the same page for all of a put's writes."""
    missing, most = array("I"), max(len(write.sizes) - cut_pages, 0)
    for number, start, stop in write.found:
        if number == NOBODY:
            missing += write.sizes[start : min(stop, most)]
    return missing


def _ranks(tree: Tree, writes: list[_Write]) -> int:
    parts = [tree.parts[write.part] for write in writes]
    if len(parts) == 1:
        return parts[0].shards
    return -(-min(part.shards for part in parts) // len({part.shard for part in parts}))


def _bytes_up_to(spans: list[Span]) -> int:
    counted: set[Span] = set()
    for span in spans:
        for ancestor in lineage(span):
            if ancestor in counted:
                break
            counted.add(ancestor)
    return sum(span.size_bytes for span in counted)


def _merged(write: _Write, chosen: bytes) -> bytes:
    pieces, at = [], 0
    for number, start, stop in write.found:
        if number == NOBODY:
            pieces.append(
                slice_holders(chosen, at, at := at + stop - start).ljust(HOLDER_BYTES * (stop - start), b"\0")
            )
        else:
            pieces.append(held_by(ALREADY_STORED, stop - start))
    return b"".join(pieces)
