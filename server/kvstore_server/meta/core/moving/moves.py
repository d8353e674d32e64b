"""Has nodes pull parts from each other, within the cluster's `move_bandwidth`."""

from bisect import bisect_right
from collections.abc import Callable, Collection
from itertools import accumulate
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_proto.net.wire import MOST_TRANSFER_S, PULLS_SINCE
from kvstore_proto.pages.digests import DIGEST_BYTES, slice_digests
from kvstore_proto.pages.holders import NOBODY, ranges
from kvstore_proto.settings.sizes import MIB
from kvstore_server.meta.core.health import View
from kvstore_server.meta.core.reservations import Reservation
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.events import PullFailed

MOST_PULL_BYTES = 64 * MIB
MAX_MOVES = 256  # under way
_RETRY_AFTER_S = 30.0  # between two nodes whose pull failed
_RETRY_CARRYING_AFTER_S = 2.0  # An operator is waiting.

# Has an order carried out for a node that cannot pull it.
Carry = Callable[[Node, pb.Pull], None]


class Ordered(NamedTuple):
    pages: int = 0
    size_bytes: int = 0


class _Move(NamedTuple):
    span: Span
    first_page: bytes  # of the span. A split leaves it with a new one.
    source: Node
    size_bytes: int
    is_carried: bool


class _Failure(NamedTuple):
    retry_at: float
    why: str


class Moves:
    def __init__(self, store: Store, bytes_per_s: float, now: float) -> None:
        self._store = store
        # A token bucket that holds one second's worth. A part that is larger leaves it in debt.
        self._bytes_per_s, self._allowed_bytes, self._filled_at = bytes_per_s, 0.0, now
        self._under_way: dict[int, _Move] = {}  # by ticket
        # By the incarnations of the source and the destination, and whether the parts were carried.
        self._failures: dict[tuple[int, int, bool], _Failure] = {}

    @property
    def can_start(self) -> bool:
        return self._allowed_bytes > 0 and len(self._under_way) < MAX_MOVES

    def tick(self, now: float) -> None:
        if now > self._filled_at:
            self._allowed_bytes += (now - self._filled_at) * self._bytes_per_s
            self._allowed_bytes, self._filled_at = min(self._allowed_bytes, self._bytes_per_s), now
        nodes, open_tickets = self._store.nodes, self._store.reservations.by_ticket
        for ticket in self._under_way.keys() & open_tickets.keys():
            for node in list(open_tickets[ticket].size_bytes):
                if not nodes.is_connected(node) or node.number in nodes.unavailable:
                    self._store.reservations.give_up(ticket, node)
        self._under_way = {ticket: move for ticket, move in self._under_way.items() if ticket in open_tickets}
        self._failures = {way: failure for way, failure in self._failures.items() if now < failure.retry_at}

    def is_moving(self, span: Span) -> bool:
        return any(move.span is span or span.digests.startswith(move.first_page) for move in self._under_way.values())

    def count_from(self, source: Node) -> int:
        return sum(move.source is source for move in self._under_way.values())

    def bytes_under_way(self) -> int:
        return sum(move.size_bytes for move in self._under_way.values())

    def obstacle(self, source: Node, target: Node, is_carried: bool = False) -> str:
        """Why parts cannot go that way now. It is empty if they can."""
        if not is_carried and target.version < PULLS_SINCE:
            return "its release cannot pull pages"
        failure = self._failures.get((source.incarnation, target.incarnation, is_carried))
        return failure.why if failure else ""

    def start(
        self,
        span: Span,
        part: int,
        start: int,
        stop: int,
        source: Node,
        targets: Collection[Node],
        now: float,
        carry: Carry | None = None,
    ) -> Ordered:
        """Orders the first of those pages that the bandwidth allows onto some of the targets."""
        store, tree, is_carried = self._store, span.tree, carry is not None
        able = [node for node in targets if not self.obstacle(source, node, is_carried)]
        if not (able and self.can_start):
            return Ordered()
        sizes = span.columns[part].sizes[start:stop]
        ends = list(accumulate(sizes))
        sizes = sizes[: bisect_right(ends, min(self._allowed_bytes, MOST_PULL_BYTES)) or 1]
        if store.nodes.draining:  # A drain costs no page while any node has room, so a move takes only free space.
            able = [max(able, key=lambda node: node.free_bytes)]
            if not (sizes := sizes[: bisect_right(ends, able[0].free_bytes)]):
                return Ordered()
        avoided = store.nodes.connected.keys() - {node.incarnation for node in able}
        reservation, view = Reservation(is_pull=True), View(avoided=avoided)
        store.reservations.hold(reservation, [span])
        _, holders = store.placement.place(sizes, span.digests[-DIGEST_BYTES:], view, reservation, now)
        size_bytes = sum(reservation.size_bytes.values())
        ticket, chain = store.reservations.open(reservation, len(sizes), 0, now), span.parent_digest + span.digests
        reservation.expires_at = now + MOST_TRANSFER_S  # However slow a pull is, its node says how it ended.
        for number, first, end in ranges(holders):
            if number != NOBODY:
                target = store.nodes.by_number[number]
                parts = tree.parts_message(part, slice_digests(span.digests, start + first, start + end))
                parts.parents = slice_digests(chain, start + first, start + end)
                parts.sizes = sizes[first:end].tobytes()
                used_at_s = target.clock_s - (now - span.touched_at)
                pull = pb.Pull(source=source.info, parts=parts, ticket=ticket, used_at_s=used_at_s)
                (carry or store.nodes.queue_pull)(target, pull)
                self._under_way[ticket] = _Move(span, span.digests[:DIGEST_BYTES], source, size_bytes, is_carried)
        self._allowed_bytes -= size_bytes
        return Ordered(len(sizes) if size_bytes else 0, size_bytes)

    def give_up(self, ticket: int, target: Node, failure: str, now: float) -> None:
        """No more of the move will reach the target. After a failure, that way is not tried again for a while."""
        if move := self._under_way.get(ticket):
            if failure and not move.span.tree.is_cleared:  # After a clear, neither node is at fault.
                retry_at = now + (_RETRY_CARRYING_AFTER_S if move.is_carried else _RETRY_AFTER_S)
                way = move.source.incarnation, target.incarnation, move.is_carried
                self._failures[way] = _Failure(retry_at, failure[:MAX_LABEL_CHARS])
                self._store.events.append(PullFailed(target.info.name, move.source.info.name, failure))
            self._store.reservations.give_up(ticket, target)

    def forget_if_ended(self, ticket: int) -> bool:
        """True if it was a move, so that another can now start."""
        return ticket not in self._store.reservations.by_ticket and self._under_way.pop(ticket, None) is not None
