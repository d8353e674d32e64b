"""Chooses the nodes for a write, and has room made on them."""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate, cycle
from operator import attrgetter
from typing import NamedTuple

from kvstore_proto.pages.holders import NOBODY, held_by
from kvstore_server.meta.core.health import Health, View
from kvstore_server.meta.core.reservations import Reservation
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.eviction.evictor import Evictor, Room

_REMEMBERED_WRITES = 4096
# A node that joined a full cluster stops counting as new when it is this full.
_FILLED = 0.9
# With hundreds of nodes, a scan costs as much as all the rest of a put. So one scan finds this many, for as many puts.
_SHORTLIST = 16
_FREE_BYTES, _CAPACITY = attrgetter("free_bytes"), attrgetter("capacity_bytes")


class WhenFull(Enum):
    """What to do if room is not made for a part."""

    RESERVE_NOTHING = auto()
    OVERBOOK = auto()  # The node then asks for evictions itself.
    REFUSE_THE_PART = auto()


class Capacity(NamedTuple):
    """Of some nodes."""

    total_bytes: int = 0
    largest_bytes: int = 0
    smallest_bytes: int = 0


class Placement:
    def __init__(self, nodes: Nodes, health: Health, evictor: Evictor) -> None:
        self.new_nodes: set[Node] = set()  # joined a full cluster, and are still much emptier than the rest
        self._nodes = nodes
        self._health = health
        self._evictor = evictor
        self._turns = cycle((True, False))
        self._recent: OrderedDict[bytes, Node] = OrderedDict()  # a write's last page, and where it went
        self._emptiest: tuple[Sequence[Node], list[Node]] = (), []  # a list, and its emptiest nodes of late
        self._emptiest_uses = 0
        self._measured: tuple[Sequence[Node], Capacity] = (), Capacity()  # the list last asked about

    def capacity_for(self, writer: View) -> Capacity:
        return self._capacity_of(self._usable(writer))

    def place(
        self,
        sizes: "array[int]",
        last_page: bytes,
        writer: View,
        reservation: Reservation,
        now: float,
        when_full: WhenFull = WhenFull.RESERVE_NOTHING,
        follows: Node | None = None,
    ) -> tuple[Room, bytes]:
        """A holder for each size. A part gets none if no node could hold it beside the rest."""
        usable, favourites = self._usable(writer), self._favourites(last_page, writer, follows)
        taken, ends = reservation.size_bytes, list(accumulate(sizes))
        candidates = self._preferred(usable, writer, ends[-1] if sizes else 0)
        smallest = self._capacity_of(usable).smallest_bytes
        holders, at = [], 0
        has_room = not sizes or max(map(_FREE_BYTES, favourites), default=0) >= ends[-1]
        if not has_room and ends[-1] <= smallest and when_full is WhenFull.RESERVE_NOTHING:
            self._gather_space(candidates, ends[-1], now)
        while at < len(sizes):
            able = candidates
            if ends[at] > smallest:
                able = [node for node in able if node.capacity_bytes - taken.get(node, 0) >= sizes[at]]
            node, room = (
                self._with_space(able, sizes[at], ends[-1] - ends[at], favourites) if able else None,
                Room.STUCK,
            )
            if able and node is None:
                wanted_bytes = sum(filter(max(map(_CAPACITY, able)).__ge__, sizes[at:]))
                room = self._free_space(able, sizes[at], wanted_bytes, now)
                if room is not Room.UNFINISHED or when_full is WhenFull.OVERBOOK:
                    node = self._with_space(able, sizes[at], ends[-1] - ends[at], favourites)
            if node:
                free_bytes = node.free_bytes
            elif candidates is not usable:
                candidates = usable
                continue
            elif not able or when_full is WhenFull.REFUSE_THE_PART:
                holders.append(held_by(NOBODY, 1))
                at += 1
                continue
            elif when_full is WhenFull.OVERBOOK:
                node = max(able, key=_FREE_BYTES)
                free_bytes = node.capacity_bytes - taken.get(node, 0)
            else:
                reservation.return_space()
                return room, b""
            placed_bytes = ends[at] - sizes[at]
            stop = bisect_right(ends, placed_bytes + free_bytes)
            reservation.take(node, ends[stop - 1] - placed_bytes)
            holders.append(held_by(node.number, stop - at))
            at = stop
        if taken:
            self._recent[last_page] = next(iter(taken))
            if len(self._recent) > _REMEMBERED_WRITES:
                self._recent.popitem(last=False)
        return Room.MADE, b"".join(holders)

    def _capacity_of(self, nodes: Sequence[Node]) -> Capacity:
        if nodes is not self._measured[0]:
            each = list(map(_CAPACITY, nodes)) or [0]
            self._measured = nodes, Capacity(sum(each), max(each), min(each))
        return self._measured[1]

    def _usable(self, writer: View) -> list[Node]:
        nodes = self._nodes.writable()
        return [node for node in nodes if node.incarnation not in writer.avoided] if writer.avoided else nodes

    def _preferred(self, nodes: list[Node], writer: View, size_bytes: int) -> list[Node]:
        for node in list(self.new_nodes):
            if not self._nodes.is_connected(node) or node.used_bytes > _FILLED * node.capacity_bytes:
                self.new_nodes.remove(node)
        if writer.slow or self._health.shunned:
            sound = [node for node in nodes if not writer.doubts(node)]
            nodes = sound if sum(map(_CAPACITY, sound)) >= 2 * size_bytes else nodes
        # New nodes have the only free space, so skip them for every second write to spread the load.
        if len(self.new_nodes) > 0 and next(self._turns):
            settled = [node for node in nodes if node not in self.new_nodes or node.incarnation in writer.local]
            if sum(map(_CAPACITY, settled)) >= 2 * size_bytes:
                return settled
        return nodes

    def _favourites(self, last_page: bytes, writer: View, follows: Node | None) -> list[Node]:
        """The node of this write's sibling parts, then those of the writer's host, then that of the page before.

        A chain that is spread over many nodes would be cut short by the loss of any of them.
        """
        local = [node for incarnation in writer.local if (node := self._nodes.connected.get(incarnation))]
        if len(local) > 1:
            local.sort(key=lambda node: (node is not follows, -node.free_bytes))
        return [node for node in (self._recent.get(last_page), *local, follows) if node and not node.is_draining]

    def _gather_space(self, able: Sequence[Node], size_bytes: int, now: float) -> None:
        """Evicts until one node can take a whole write, within the space that would be kept free ahead in any case."""
        if self._find_emptiest(able, size_bytes).free_bytes >= size_bytes:
            return
        most_free_bytes = size_bytes + int(self._evictor.spare_share * self._capacity_of(able).total_bytes)

        def shortfall() -> int:
            free = list(filter((0).__lt__, map(_FREE_BYTES, able)))
            lacking_bytes, allowed_bytes = size_bytes - max(free, default=0), most_free_bytes - sum(free)
            # Among many nodes a victim is seldom on the emptiest, and taking just what that lacks would take many.
            return allowed_bytes if lacking_bytes > 0 and len(able) > _SHORTLIST else min(lacking_bytes, allowed_bytes)

        self._evictor.free_on(able, shortfall, now, is_for_write=True)

    def _free_space(self, able: Sequence[Node], first_bytes: int, wanted_bytes: int, now: float) -> Room:
        def in_all() -> int:
            return wanted_bytes - sum(filter((0).__lt__, map(_FREE_BYTES, able)))

        room = self._evictor.free_on(able, in_all, now, is_for_write=True)
        # Small victims free a little on every node, and a large part needs its space on one.
        for node in sorted(able, key=_FREE_BYTES, reverse=True) if room is Room.MADE else ():
            room = self._evictor.free_on([node], lambda: first_bytes - max(map(_FREE_BYTES, able)), now, True)
            if room is not Room.STUCK:
                break
        return room

    def _with_space(
        self, able: Sequence[Node], next_bytes: int, rest_bytes: int, favourites: list[Node]
    ) -> Node | None:
        """The first favourite that can take half as much of the write as the emptiest node can, or else that node."""
        usable = [node for node in favourites if node.free_bytes >= next_bytes and node in able]
        if usable and usable[0].free_bytes >= next_bytes + rest_bytes:
            return usable[0]
        best = self._find_emptiest(able, next_bytes + rest_bytes)
        enough_bytes = min(best.free_bytes, next_bytes + rest_bytes) / 2
        for node in usable:
            if node.free_bytes >= enough_bytes:
                return node
        return best if best.free_bytes >= next_bytes else None

    def _find_emptiest(self, able: Sequence[Node], enough_bytes: int) -> Node:
        """It may be only one of the emptiest, if it has enough."""
        if len(able) <= 2 * _SHORTLIST or able is not self._nodes.writable():
            return max(able, key=_FREE_BYTES)
        self._emptiest_uses += 1
        if able is self._emptiest[0] and self._emptiest_uses <= _SHORTLIST:
            node: Node = max(self._emptiest[1], key=_FREE_BYTES)
            if node.free_bytes >= enough_bytes:
                return node
        self._emptiest, self._emptiest_uses = (able, sorted(able, key=_FREE_BYTES, reverse=True)[:_SHORTLIST]), 0
        return self._emptiest[1][0]
