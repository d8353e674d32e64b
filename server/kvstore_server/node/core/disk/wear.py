"""How much the drives may be written: `disk_write_limit`, and what is written beyond the pages that were admitted."""

import math
from collections.abc import Callable

from kvstore_proto import kvstore_pb2 as pb

EXTRA_SHARE = 0.2  # of the bytes admitted, for indexes, padding and heads that are written again
MOST_CREDIT_SHARE = 1 / 8  # of the disk, which that allowance may add up to
_DAY_S = 86400.0
_SAVED_IN_STEPS_OF_S = 60.0
# The limit is a token bucket. In any day it gives its refill, one burst, and at most one more burst as debt.
BURST_SHARE = 1 / 24
_BURST_S = _DAY_S * BURST_SHARE / (1 - 2 * BURST_SHARE)


class Wear:
    def __init__(
        self, limit_bytes: int | None, full_at: float, disk_bytes: int, clock: Callable[[], float], usage: pb.DiskUsage
    ) -> None:
        """`clock` gives Unix time. The bucket is kept as the time when it is full again, which suits a restart."""
        self.credit_bytes = 0.0  # that may yet be written as extra
        self._bytes_per_s = limit_bytes * BURST_SHARE / _BURST_S if limit_bytes else math.inf
        self._full_at = min(full_at, clock() + 2 * _BURST_S) if limit_bytes else 0.0
        self._most_credit_bytes, self._clock, self._usage = MOST_CREDIT_SHARE * disk_bytes, clock, usage

    @property
    def full_at(self) -> float:
        """It is rounded up, so that it seldom needs saving."""
        return math.ceil(self._full_at / _SAVED_IN_STEPS_OF_S) * _SAVED_IN_STEPS_OF_S

    def allows(self, size_bytes: float, left_share: float = 0.0) -> bool:
        """Whether that would leave this share of a burst in the bucket. -1 allows the most debt."""
        now = self._clock()
        return self._bytes_per_s == math.inf or self._after(size_bytes, now) - now <= (1 - left_share) * _BURST_S

    def spend(self, size_bytes: int) -> None:
        if self._bytes_per_s < math.inf:
            self._full_at = self._after(size_bytes, self._clock())

    def note_write(self, size_bytes: int, admitted_bytes: int = 0) -> None:
        """The admitted bytes were spent when their run was."""
        self._usage.written_bytes += size_bytes
        self._usage.admitted_bytes += admitted_bytes
        self.spend(size_bytes - admitted_bytes)
        credit_bytes = self.credit_bytes + (1 + EXTRA_SHARE) * admitted_bytes - size_bytes
        self.credit_bytes = min(max(credit_bytes, -self._most_credit_bytes), self._most_credit_bytes)

    def note_rules(self, size_bytes: int) -> None:
        """They are not spent. They hold the bucket, so each save would call for another."""
        self._usage.written_bytes += size_bytes
        self.credit_bytes -= size_bytes

    def allows_extra(self, size_bytes: int) -> bool:
        return size_bytes <= self.credit_bytes and self.allows(size_bytes, -1)

    def _after(self, size_bytes: float, now: float) -> float:
        return max(self._full_at, now) + size_bytes / self._bytes_per_s
