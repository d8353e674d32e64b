"""Exponential back-off."""

import math


class Backoff:
    """Each pause is twice the one before, unless that one ended long ago."""

    def __init__(self, first_s: float, most_s: float, forgotten_after_s: float) -> None:
        self.until = -math.inf
        self._first_s, self._most_s, self._forgotten_after_s = first_s, most_s, forgotten_after_s
        self._pause_s = first_s

    def strike(self, now: float, least_s: float = 0.0) -> None:
        """Starts the next pause. During one it does nothing, since calls that run side by side fail together."""
        if now >= self.until:
            is_forgotten = now > self.until + self._forgotten_after_s
            self._pause_s = min(max(self._first_s if is_forgotten else 2 * self._pause_s, least_s), self._most_s)
            self.until = now + self._pause_s
