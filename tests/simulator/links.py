"""Links that half work. As over TCP, what cannot pass is held up until the fault ends, and nothing overtakes it."""

from collections.abc import Callable
from typing import NamedTuple

KINDS = ("cut one way", "cut the other way", "small packets only", "lossy", "slow")
_LOST_SHARE = 0.3
SLOW_S = 2.5  # for each transfer, which is longer than a stall may last


class LinkFault(NamedTuple):
    kind: str
    server: object
    affects: Callable[[object], bool]  # whether a caller's way to the server has the fault
    until: float


class Links:
    def __init__(self, loop):
        self.faults, self._loop = [], loop

    def passes_at(self, sender, receiver, message):
        """Messages in bytes are requests for pages and their statuses, and count as large."""
        for kind, server, affects, until in self.faults:
            is_inward = receiver is server
            if self._loop.now < until and server in (sender, receiver) and affects(sender if is_inward else receiver):
                is_large = isinstance(message, bytes)
                if (
                    kind == ("cut one way" if is_inward else "cut the other way")
                    or (kind == "small packets only" and is_large)
                    or (kind == "lossy" and is_large and self._loop.random.random() < _LOST_SHARE)
                ):
                    return until
        return 0.0

    def transfer_s(self, caller, server):
        """For which a transfer's bytes trickle."""
        now, faults = self._loop.now, (fault for fault in self.faults if fault.kind == "slow")
        return SLOW_S * any(fault.server is server and now < fault.until and fault.affects(caller) for fault in faults)
