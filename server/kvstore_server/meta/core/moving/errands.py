"""The moves from one node that `kvstore drain` makes as a courier, because their destinations cannot pull."""

import math
from array import array
from collections import deque
from collections.abc import Iterable

from kvstore_proto import kvstore_pb2 as pb
from kvstore_server.meta.core.moving.moves import MOST_PULL_BYTES, Moves
from kvstore_server.meta.core.reservations import Reservations
from kvstore_server.meta.directory.nodes import Node

# A courier that says nothing for this long has gone. If it was only slow, what it brings later is still taken.
_GONE_AFTER_S = 10.0


class Errands:
    def __init__(self, reservations: Reservations) -> None:
        self._open_tickets = reservations.by_ticket
        self._waiting: deque[pb.Errand] = deque()
        self._heard_at = -math.inf

    def has_courier(self, now: float) -> bool:
        return now < self._heard_at + _GONE_AFTER_S

    def add(self, destination: Node, pull: pb.Pull) -> None:
        self._open_tickets[pull.ticket].expires_at = self._heard_at + _GONE_AFTER_S
        self._waiting.append(pb.Errand(pull=pull, destination=destination.info))

    def take(self, now: float) -> list[pb.Errand]:
        """Gives the courier about one pull's worth, so that it is soon heard from again."""
        self._heard_at, taken, taken_bytes = now, [], 0
        self._waiting = deque(errand for errand in self._waiting if errand.pull.ticket in self._open_tickets)
        for errand in self._waiting:
            self._open_tickets[errand.pull.ticket].expires_at = now + _GONE_AFTER_S
        while self._waiting and taken_bytes < MOST_PULL_BYTES:
            taken.append(self._waiting.popleft())
            taken_bytes += sum(array("I", taken[-1].pull.parts.sizes))
        return taken

    def untaken_tickets(self) -> list[int]:
        return [errand.pull.ticket for errand in self._waiting]


def end_errands(outcomes: Iterable[pb.Outcome], reservations: Reservations, moves: Moves, now: float) -> None:
    """An errand that arrived whole has been ended already, by its destination's report."""
    for outcome in outcomes:
        if reservation := reservations.by_ticket.get(outcome.ticket):
            for destination in list(reservation.size_bytes):
                moves.give_up(outcome.ticket, destination, outcome.failure, now)
            moves.forget_if_ended(outcome.ticket)
