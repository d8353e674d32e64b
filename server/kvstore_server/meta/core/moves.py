"""Has nodes pull parts from each other, within the cluster's `move_bandwidth`."""

from array import array
from bisect import bisect_right
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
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

_MOST_PULL_BYTES = 64 * MIB
MAX_MOVES = 256  # under way
_RETRY_AFTER_S = 30.0  # between two nodes whose pull failed


class _Move(NamedTuple):
    span: Span
    first_page: bytes  # of the span. A split leaves it with a new one.
    source: Node


class Moves:
    def __init__(self, store: Store, bytes_per_s: float, now: float) -> None:
        self._store = store
        # A token bucket that holds one second's worth. A part that is larger leaves it in debt.
        self._bytes_per_s, self._allowed_bytes, self._filled_at = bytes_per_s, 0.0, now
        self._under_way: dict[int, _Move] = {}  # by ticket
        self._failed_at: dict[tuple[int, int], float] = {}  # by the incarnations of the source and the destination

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
        self._failed_at = {pair: at for pair, at in self._failed_at.items() if now < at + _RETRY_AFTER_S}

    def is_moving(self, span: Span) -> bool:
        return any(move.span is span or span.digests.startswith(move.first_page) for move in self._under_way.values())

    def start(
        self, span: Span, part: int, start: int, stop: int, source: Node, targets: Collection[Node], now: float
    ) -> int:
        """Orders the first of those pages that the bandwidth allows onto some of the targets. Returns their bytes."""
        store, tree = self._store, span.tree
        able = {
            node.incarnation
            for node in targets
            if node.version >= PULLS_SINCE and (source.incarnation, node.incarnation) not in self._failed_at
        }
        if not (able and self.can_start):
            return 0
        sizes = span.columns[part].sizes[start:stop]
        sizes = sizes[: bisect_right(list(accumulate(sizes)), min(self._allowed_bytes, _MOST_PULL_BYTES)) or 1]
        reservation, view = Reservation(is_pull=True), View(avoided=store.nodes.connected.keys() - able)
        store.reservations.hold(reservation, [span])
        _, holders = store.placement.place(sizes, span.digests[-DIGEST_BYTES:], view, reservation, now)
        size_bytes = sum(reservation.size_bytes.values())
        ticket, chain = store.reservations.open(reservation, len(sizes), 0, now), span.parent_digest + span.digests
        reservation.expires_at = now + MOST_TRANSFER_S  # However slow a pull is, its node says how it ended.
        for number, first, end in ranges(holders):
            if number != NOBODY:
                parts = tree.parts_message(part, slice_digests(span.digests, start + first, start + end))
                parts.parents, parts.sizes = (
                    slice_digests(chain, start + first, start + end),
                    sizes[first:end].tobytes(),
                )
                parts.idle_s = array("d", [now - span.touched_at]).tobytes() * (end - first)
                store.nodes.queue_pull(
                    store.nodes.by_number[number], pb.Pull(source=source.info, parts=parts, ticket=ticket)
                )
                self._under_way[ticket] = _Move(span, span.digests[:DIGEST_BYTES], source)
        self._allowed_bytes -= size_bytes
        return size_bytes

    def note_failure(self, node: Node, report: pb.Report, now: float) -> None:
        if move := self._under_way.get(report.ticket):
            self._failed_at[move.source.incarnation, node.incarnation] = now
            self._store.events.append(PullFailed(node.info.name, move.source.info.name, report.pull_failure))
            self._store.reservations.give_up(report.ticket, node)
