"""Chooses the nodes for a write, and reserves the space until the write is reported."""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Collection, Sequence
from itertools import accumulate, count, cycle
from operator import attrgetter
from typing import NamedTuple

from kvstore_proto.net.wire import transfer_timeout_s
from kvstore_proto.pages.holders import NOBODY, held_by
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.eviction.evictor import Evictor

_REMEMBERED_WRITES = 4096
_MAX_RESERVATIONS = 65536
# A write that has not been reported by its deadline never will be.
_RESERVATION_GRACE_S = 0.5
# A node that joined a full cluster stops counting as new when it is this full.
_FILLED = 0.9
# With hundreds of nodes, a scan in Python would cost more than all the rest of a put.
_FREE_BYTES, _CAPACITY = attrgetter("free_bytes"), attrgetter("capacity_bytes")


class Writer(NamedTuple):
    """Nodes by incarnation."""

    local: Collection[int] = ()
    avoided: Collection[int] = ()


class _Reservation(NamedTuple):
    expires_at: float
    size_bytes: dict[Node, int]


class Placement:
    def __init__(self, nodes: Nodes, evictor: Evictor, first_ticket: int) -> None:
        self.new_nodes: set[Node] = set()  # joined a full cluster, and are still much emptier than the rest
        self._nodes = nodes
        self._evictor = evictor
        self._tickets = count(first_ticket)
        self._turns = cycle((True, False))
        self._reservations: dict[int, _Reservation] = {}
        self._recent: OrderedDict[bytes, Node] = OrderedDict()  # a write's last page, and where it went

    def place(self, sizes: "array[int]", last_page: bytes, writer: Writer, now: float) -> tuple[bytes, int]:
        """A holder for each size, and the ticket. A part gets none only if no node could hold it beside the rest."""
        ticket = next(self._tickets)
        candidates = self._candidates(writer, sum(sizes))
        smallest = min(map(_CAPACITY, candidates), default=0)
        taken: dict[Node, int] = {}
        ends = list(accumulate(sizes))
        holders, at = [], 0
        while at < len(sizes):
            able = candidates
            if ends[at] > smallest:
                able = [node for node in able if node.capacity_bytes - taken.get(node, 0) >= sizes[at]]
            if not able:
                holders.append(held_by(NOBODY, 1))
                at += 1
                continue
            placed_bytes = ends[at] - sizes[at]
            node = self._with_space(able, sizes[at], last_page, writer)
            if node is None:
                wanted_bytes = sum(filter(max(map(_CAPACITY, candidates)).__ge__, sizes[at:]))
                self._free_space(able, sizes[at], wanted_bytes, now)
                node = self._with_space(able, sizes[at], last_page, writer)
            if node:
                free_bytes = node.free_bytes
            else:
                # Other writers have reserved all the space. The node will ask for evictions once they are done.
                node = max(able, key=_FREE_BYTES)
                free_bytes = node.capacity_bytes - taken.get(node, 0)
            stop = bisect_right(ends, placed_bytes + free_bytes)
            size_bytes = ends[stop - 1] - placed_bytes
            node.free_bytes -= size_bytes
            taken[node] = taken.get(node, 0) + size_bytes
            holders.append(held_by(node.number, stop - at))
            at = stop
        if taken:
            self._reserve(ticket, taken, len(sizes), last_page, now)
        return b"".join(holders), ticket

    def commit(self, ticket: int, node: Node, size_bytes: int) -> None:
        """That much of the ticket's write has arrived."""
        reservation = self._reservations.get(ticket)
        if reservation is None or node not in reservation.size_bytes:
            return
        size_bytes = min(size_bytes, reservation.size_bytes[node])
        node.free_bytes += size_bytes
        reservation.size_bytes[node] -= size_bytes
        if not any(reservation.size_bytes.values()):
            del self._reservations[ticket]

    def expire(self, now: float) -> None:
        for ticket in [ticket for ticket, reservation in self._reservations.items() if reservation.expires_at < now]:
            self._cancel(ticket)

    def _candidates(self, writer: Writer, size_bytes: int) -> list[Node]:
        nodes = self._nodes.writable()
        if writer.avoided:
            nodes = [node for node in nodes if node.incarnation not in writer.avoided]
        self.new_nodes = {
            node
            for node in self.new_nodes
            if self._nodes.is_connected(node) and node.used_bytes <= _FILLED * node.capacity_bytes
        }
        # New nodes have the only free space, so skip them for every second write to spread the load.
        if len(self.new_nodes) > 0 and next(self._turns):
            settled = [node for node in nodes if node not in self.new_nodes or node.incarnation in writer.local]
            if sum(map(_CAPACITY, settled)) >= 2 * size_bytes:
                return settled
        return nodes

    def _with_space(self, able: Sequence[Node], size_bytes: int, last_page: bytes, writer: Writer) -> Node | None:
        """Prefers the node of this write's sibling parts, then the writer's host, then the most free space."""
        local = [node for incarnation in writer.local if (node := self._nodes.connected.get(incarnation))]
        for node in (self._recent.get(last_page), *sorted(local, key=_FREE_BYTES, reverse=True)):
            if node and node.free_bytes >= size_bytes and node in able:
                return node
        emptiest = max(able, key=_FREE_BYTES)
        return emptiest if emptiest.free_bytes >= size_bytes else None

    def _free_space(self, able: Sequence[Node], first_bytes: int, wanted_bytes: int, now: float) -> None:
        def shortfall() -> int:
            free: list[int] = list(filter((0).__lt__, map(_FREE_BYTES, able))) or [max(map(_FREE_BYTES, able))]
            return max(first_bytes - max(free), wanted_bytes - max(sum(free), 0))

        self._evictor.free_on(able, shortfall, now)

    def _reserve(self, ticket: int, taken: dict[Node, int], pages: int, last_page: bytes, now: float) -> None:
        self._reservations[ticket] = _Reservation(
            now + transfer_timeout_s(sum(taken.values()), pages) + _RESERVATION_GRACE_S, taken
        )
        if len(self._reservations) > _MAX_RESERVATIONS:
            self._cancel(next(iter(self._reservations)))
        self._recent[last_page] = next(iter(taken))
        if len(self._recent) > _REMEMBERED_WRITES:
            self._recent.popitem(last=False)

    def _cancel(self, ticket: int) -> None:
        for node, size_bytes in self._reservations.pop(ticket).size_bytes.items():
            node.free_bytes += size_bytes
