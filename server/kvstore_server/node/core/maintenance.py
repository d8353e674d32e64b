"""A node's background work: freeing cleared parts, expiring old ones, shortening the journal, and erasing."""

import math
from collections.abc import Iterator, Sequence

from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.effects import Steps, Wait
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.space import ERASE_STEP_BYTES

_PAUSE_S = 0.001  # after each step. Requests are served meanwhile.
_IDLE_S = 0.1
_SILENCE_S = 1.0  # After this long without the service, the node expires parts itself.
_SWEEPS_A_LIFETIME = 16  # A sweep takes all that would be overdue by the next.
_RETRY_JOURNAL_S = 5.0
# The journal is shortened once it has this many items for each part, beside those that its names may take.
_ITEMS_A_PART, _ITEMS_A_PARTITION, _SPARE_ITEMS = 1.5, 300, 10_000


class Maintenance:
    def __init__(self, core: Core, now: float) -> None:
        self._core, self._table = core, core.table
        self._answered_at = now
        self._copies_swept_at = self._parts_swept_at = self._rewritten_at = -math.inf
        self._sweep: Iterator[None] = iter(())
        self._rewrite: Iterator[None] = iter(())

    def begin_erase(self, now: float) -> Steps[bytes]:
        """Does the other work until there are extents to overwrite. The caller must then call `Space.end_erase`."""
        space = self._table.space
        while True:
            if is_busy := self.step(now):
                now = yield Wait(now)  # This only reads the time: a step can take longer than the pause.
                now = yield Wait(now + _PAUSE_S, is_idle=True)
            if extents := space.begin_erase():
                return extents
            if not is_busy:
                now = yield Wait(now + _IDLE_S, is_idle=True)

    def step(self, now: float) -> bool:
        """Does a little of each job. False if none had anything to do."""
        table = self._table
        has_freed = table.space.unerased_bytes < ERASE_STEP_BYTES and table.free_cleared()
        return any([has_freed, self._expire(now), table.journal and self._shorten(table.journal, now)])

    def _expire(self, now: float) -> bool:
        ttl_s = self._table.page_ttl_s
        if self._core.reporter.is_answered:
            self._answered_at = now
        if next(self._sweep, self) is not self:
            return True
        period_s = ttl_s / _SWEEPS_A_LIFETIME
        if ttl_s and now > max(self._answered_at + _SILENCE_S, self._parts_swept_at + period_s):
            self._sweep, self._parts_swept_at = self._expire_parts(now - ttl_s + period_s), now
        elif ttl_s and self._table.copies.partitions and now > self._copies_swept_at + period_s:
            self._sweep, self._copies_swept_at = self._expire_copies(now - ttl_s + period_s), now
        else:
            return False
        return True

    def _expire_parts(self, used_before: float) -> Iterator[None]:
        yield from self._expire_copies(used_before)
        for partition, digests, held in self._table.walk():
            if old := _older(digests, held, used_before):
                self._table.drop(partition, old)
                if self._core.reporter.is_open:
                    self._core.reporter.expired(partition, old)
            yield
        if self._table.disk:
            yield from self._table.disk.expire(used_before)

    def _expire_copies(self, made_before: float) -> Iterator[None]:
        """The service knows nothing of copies, so each goes by the time at which it was made."""
        for partition, digests, held in self._table.copies.walk():
            if old := _older(digests, held, made_before):
                self._table.copies.drop(partition, old)
            yield

    def _shorten(self, journal: Journal, now: float) -> bool:
        if next(self._rewrite, self) is not self:
            return True
        if journal.is_whole:
            partitions = self._table.partitions
            most_items = _ITEMS_A_PART * sum(map(len, partitions.values())) + _ITEMS_A_PARTITION * len(partitions)
            is_due = journal.items > most_items + _SPARE_ITEMS
        else:
            is_due = now > self._rewritten_at + _RETRY_JOURNAL_S
        if is_due:
            self._rewrite, self._rewritten_at = journal.rewrite(self._write_table(journal)), now
        return is_due

    def _write_table(self, journal: Journal) -> Iterator[None]:
        self._table.save_rules()
        for batch in self._table.walk():
            journal.stored(*batch)
            yield


def _older(digests: Sequence[bytes], held: Sequence[bytes], cutoff: float) -> list[bytes]:
    return [digest for digest, used_at in zip(digests, records.last_uses(held)) if used_at <= cutoff]
