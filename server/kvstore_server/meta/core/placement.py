"""Chooses the nodes for a write, and sets the room aside until the write is reported."""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Collection, Sequence
from itertools import accumulate, count, cycle
from operator import attrgetter
from typing import NamedTuple

from kvstore_proto.net.wire import transfer_timeout_s
from kvstore_proto.pages.holders import NOBODY, held_by
from kvstore_server.meta.directory.nodes import Member, Members
from kvstore_server.meta.eviction.evictor import Evictor

_REMEMBERED_WRITES = 4096
_MAX_PROMISES = 65536
# A write that has not been reported by its deadline never will be.
_PROMISE_GRACE_S = 0.5
# A node that joined a full cluster stops counting as a newcomer when it is this full.
_FILLED = 0.9
# With hundreds of nodes, a scan in Python would cost more than all the rest of a put.
_ROOM, _CAPACITY = attrgetter("room_bytes"), attrgetter("capacity_bytes")


class Writer(NamedTuple):
    """Nodes by incarnation."""

    local: Collection[int] = ()
    avoided: Collection[int] = ()


class _Promise(NamedTuple):
    expires_at: float
    size_bytes: dict[Member, int]


class Placement:
    def __init__(self, members: Members, evictor: Evictor) -> None:
        self.newcomers: set[Member] = set()  # joined a full cluster, and are still much emptier than the rest
        self._members = members
        self._evictor = evictor
        self._tickets = count(members.roster_version)  # unlike those of the service before this one
        self._turns = cycle((True, False))
        self._promises: dict[int, _Promise] = {}
        self._recent: OrderedDict[bytes, Member] = OrderedDict()  # a write's last page, and where it went

    def place(self, sizes: "array[int]", last_page: bytes, writer: Writer, now: float) -> tuple[bytes, int]:
        """A holder for each size, and the ticket. Only what no node could ever hold beside the rest gets none."""
        ticket = next(self._tickets)
        candidates = self._candidates(writer, sum(sizes))
        smallest = min(map(_CAPACITY, candidates), default=0)
        taken: dict[Member, int] = {}
        ends = list(accumulate(sizes))
        holders, at = [], 0
        while at < len(sizes):
            able = candidates
            if ends[at] > smallest:
                able = [member for member in able if member.capacity_bytes - taken.get(member, 0) >= sizes[at]]
            if not able:
                holders.append(held_by(NOBODY, 1))
                at += 1
                continue
            placed_bytes = ends[at] - sizes[at]
            member = self._with_room(able, sizes[at], last_page, writer)
            if member is None:
                wanted_bytes = sum(filter(max(map(_CAPACITY, candidates)).__ge__, sizes[at:]))
                self._make_room(able, sizes[at], wanted_bytes, now)
                member = self._with_room(able, sizes[at], last_page, writer)
            if member:
                room_bytes = member.room_bytes
            else:
                # All the room is promised to other writers. The node will ask for more once they are done.
                member = max(able, key=_ROOM)
                room_bytes = member.capacity_bytes - taken.get(member, 0)
            stop = bisect_right(ends, placed_bytes + room_bytes)
            size_bytes = ends[stop - 1] - placed_bytes
            member.room_bytes -= size_bytes
            taken[member] = taken.get(member, 0) + size_bytes
            holders.append(held_by(member.number, stop - at))
            at = stop
        if taken:
            self._remember(ticket, taken, last_page, now)
        return b"".join(holders), ticket

    def redeem(self, ticket: int, member: Member, size_bytes: int) -> None:
        """That much of the ticket's write has arrived."""
        promise = self._promises.get(ticket)
        if promise is None or member not in promise.size_bytes:
            return
        size_bytes = min(size_bytes, promise.size_bytes[member])
        member.room_bytes += size_bytes
        promise.size_bytes[member] -= size_bytes
        if not any(promise.size_bytes.values()):
            del self._promises[ticket]

    def expire(self, now: float) -> None:
        for ticket in [ticket for ticket, promise in self._promises.items() if promise.expires_at < now]:
            self._withdraw(ticket)

    def _candidates(self, writer: Writer, size_bytes: int) -> list[Member]:
        members = self._members.writable()
        if writer.avoided:
            members = [member for member in members if member.incarnation not in writer.avoided]
        self.newcomers = {
            member
            for member in self.newcomers
            if self._members.is_connected(member) and member.used_bytes <= _FILLED * member.capacity_bytes
        }
        # Newcomers have the only free room, and would get every write. They sit out one write in two.
        if len(self.newcomers) > 0 and next(self._turns):
            settled = [
                member for member in members if member not in self.newcomers or member.incarnation in writer.local
            ]
            if sum(map(_CAPACITY, settled)) >= 2 * size_bytes:
                return settled
        return members

    def _with_room(self, able: Sequence[Member], size_bytes: int, last_page: bytes, writer: Writer) -> Member | None:
        """Where this write's siblings went, else the writer's host, else the most room, which eviction left there."""
        local = [member for incarnation in writer.local if (member := self._members.connected.get(incarnation))]
        for member in (self._recent.get(last_page), *sorted(local, key=_ROOM, reverse=True)):
            if member and member.room_bytes >= size_bytes and member in able:
                return member
        roomiest = max(able, key=_ROOM)
        return roomiest if roomiest.room_bytes >= size_bytes else None

    def _make_room(self, able: Sequence[Member], first_bytes: int, wanted_bytes: int, now: float) -> None:
        def shortfall() -> int:
            rooms: list[int] = list(filter((0).__lt__, map(_ROOM, able))) or [max(map(_ROOM, able))]
            return max(first_bytes - max(rooms), wanted_bytes - max(sum(rooms), 0))

        self._evictor.free_on(able, shortfall, now)

    def _remember(self, ticket: int, taken: dict[Member, int], last_page: bytes, now: float) -> None:
        self._promises[ticket] = _Promise(now + transfer_timeout_s(sum(taken.values())) + _PROMISE_GRACE_S, taken)
        if len(self._promises) > _MAX_PROMISES:
            self._withdraw(next(iter(self._promises)))
        self._recent[last_page] = next(iter(taken))
        if len(self._recent) > _REMEMBERED_WRITES:
            self._recent.popitem(last=False)

    def _withdraw(self, ticket: int) -> None:
        for member, size_bytes in self._promises.pop(ticket).size_bytes.items():
            member.room_bytes += size_bytes
