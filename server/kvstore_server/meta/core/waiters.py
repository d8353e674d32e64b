"""Puts that wait for other writes to end. One that has waited for long goes before all others, or it could starve.

Those others do not join the queue, which would then keep itself going long after its cause.
"""

from collections import OrderedDict
from collections.abc import Hashable
from itertools import islice

MAX_WAITERS = 16384
_FIRST_AFTER_S = 0.05
_MOST_PAUSE_MS = 50
_GONE_AFTER_S = 0.2  # A writer that still waits asks again far sooner.


class Waiters:
    def __init__(self) -> None:
        self._asked_at: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()  # first and last, oldest first

    def __bool__(self) -> bool:
        return bool(self._asked_at)

    def is_behind_another(self, put: Hashable, now: float) -> bool:
        """It also notes that the put is still asking."""
        if put in self._asked_at:
            self.add(put, now)
        while self._asked_at:
            oldest, (first_at, last_at) = next(iter(self._asked_at.items()))
            if now < last_at + _GONE_AFTER_S:
                return oldest != put and now > first_at + _FIRST_AFTER_S
            del self._asked_at[oldest]
        return False

    def pause_ms(self, put: Hashable) -> int:
        """Those far back ask seldom, so that a crowd does not keep the service from ending the writes under way."""
        return [*islice(self._asked_at, _MOST_PAUSE_MS - 1), put].index(put) + 1

    def add(self, put: Hashable, now: float) -> None:
        if put in self._asked_at or len(self._asked_at) < MAX_WAITERS:
            self._asked_at[put] = self._asked_at.get(put, (now, now))[0], now

    def remove(self, put: Hashable) -> None:
        self._asked_at.pop(put, None)
