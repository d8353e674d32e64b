"""What is set aside for a write from its placement until it is reported: space, and the pages that it hangs from."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from kvstore_proto.net.wire import transfer_timeout_s
from kvstore_proto.pages.digests import NO_DIGEST
from kvstore_server.meta.directory.directory import Directory, Listed
from kvstore_server.meta.directory.gaps import Gap, Gaps
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.span import Span

MAX_RESERVATIONS = 65536
# A write that has not been reported by its deadline never will be.
_GRACE_S = 0.5


@dataclass(slots=True)
class Reservation:
    is_cut_off: bool = False  # Its head was evicted, so its pages are held only while it is being placed.
    is_pull: bool = False  # A node is copying parts that are stored already.
    held: list[Span] = field(default_factory=list)
    size_bytes: dict[Node, int] = field(default_factory=dict)
    memory_bytes: int = 0  # that its pages will take in the directory
    coming: tuple[Gap, ...] = ()  # those of its pages that others may hang from, if it is to be stored with its head
    arrived: list[Listed] = field(default_factory=list)
    opened_at: float = 0.0
    expires_at: float = 0.0

    def take(self, node: Node, size_bytes: int) -> None:
        node.free_bytes -= size_bytes
        self.size_bytes[node] = self.size_bytes.get(node, 0) + size_bytes

    def return_space(self) -> None:
        while self.size_bytes:
            node, size_bytes = self.size_bytes.popitem()
            node.free_bytes += size_bytes


class Reservations:
    def __init__(self, directory: Directory, gaps: Gaps, first_ticket: int) -> None:
        self.by_ticket: OrderedDict[int, Reservation] = OrderedDict()
        self.memory_bytes = 0
        self._directory = directory
        self._gaps = gaps
        self._tickets = count(first_ticket)

    def hold(self, reservation: Reservation, spans: list[Span]) -> None:
        for span in spans:
            self._directory.hold(span)
            reservation.held.append(span)

    def open(self, reservation: Reservation, pages: int, memory_bytes: int, now: float) -> int:
        """Returns the ticket."""
        ticket, reservation.memory_bytes = next(self._tickets), memory_bytes
        self.memory_bytes += memory_bytes
        reservation.expires_at = now + transfer_timeout_s(sum(reservation.size_bytes.values()), pages) + _GRACE_S
        self.by_ticket[ticket], reservation.opened_at = reservation, now
        for page in reservation.coming:
            self._gaps.expect(page)
        if reservation.is_cut_off:
            self._release(reservation)
        if not reservation.size_bytes:
            self.close(self.by_ticket.pop(ticket))
        elif len(self.by_ticket) > MAX_RESERVATIONS:
            self.close(self.by_ticket.popitem(last=False)[1])
        return ticket

    def commit(self, ticket: int, node: Node, size_bytes: int, listed: list[Listed]) -> None:
        """That much of the ticket's write has arrived. Its pieces come in any order, so each is held for the rest."""
        reservation = self.by_ticket.get(ticket)
        if reservation and node in reservation.size_bytes:
            reservation.take(node, -min(size_bytes, reservation.size_bytes[node]))
            if not any(reservation.size_bytes.values()):
                self.close(self.by_ticket.pop(ticket))
            elif not reservation.is_cut_off:
                reservation.arrived += listed
                self.hold(reservation, [span for span, _ in listed])
                self._expect_parents(reservation, listed)
                return
        self._note(listed)

    def give_up(self, ticket: int, node: Node) -> None:
        """Nothing more of the ticket's write will reach this node."""
        if reservation := self.by_ticket.get(ticket):
            self.commit(ticket, node, reservation.size_bytes.get(node, 0), [])

    def is_pull(self, ticket: int) -> bool:
        return ticket in self.by_ticket and self.by_ticket[ticket].is_pull

    def close(self, reservation: Reservation) -> None:
        reservation.return_space()
        self.memory_bytes -= reservation.memory_bytes
        for page in reservation.coming:
            self._gaps.stop_expecting(page)
        self._note(reservation.arrived)
        self._release(reservation)

    def are_worth_waiting_for(self, now: float) -> bool:
        """False if they all seem abandoned, so that their space may be promised again.

        That is done once. An overbooked write that fails is abandoned in its turn, and a crowd of them would never end.
        """
        if (latest := next(reversed(self.by_ticket.values()), None)) is None:
            return False
        nodes = self._directory.nodes.connected.values()
        return now < latest.opened_at + _GRACE_S or any(node.free_bytes < 0 for node in nodes)

    def expired(self, now: float) -> list[int]:
        return [ticket for ticket, reservation in self.by_ticket.items() if reservation.expires_at < now]

    def cancel(self, tickets: list[int]) -> Iterator[None]:
        """Closes one at each step."""
        for ticket in tickets:
            if reservation := self.by_ticket.pop(ticket, None):
                self.close(reservation)
                yield

    def _expect_parents(self, reservation: Reservation, listed: list[Listed]) -> None:
        """A piece may overtake the one before it. The next put must not then seem to follow an evicted page."""
        orphans = [span for span, _ in listed if span.parent is None and span.parent_digest != NO_DIGEST]
        pages = tuple((span.tree, span.parent_digest) for span in orphans)
        reservation.coming += pages
        for page in pages:
            self._gaps.expect(page)

    def _release(self, reservation: Reservation) -> None:
        while reservation.held:
            self._directory.release(reservation.held.pop())

    def _note(self, listed: list[Listed]) -> None:
        for span, new_pages in listed:
            if new_pages:
                self._gaps.note_written(span, new_pages)
