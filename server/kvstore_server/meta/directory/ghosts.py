"""Why and when pages were removed, in bounded memory.

A ghost is a removed page's key without its bytes, as in ARC (Megiddo and Modha, FAST 2003). A set-associative hash
table holds the latest ones with their reasons. Behind it, two Bloom filters (Bloom, CACM 1970) that take turns remember
many times more, but only that they were here: those are `forgotten`. With two bits set for each of n pages in m bits,
a filter errs at the rate (1 - exp(-2n / m))^2. A page in neither was never written, as far back as the filters reach.
"""

import mmap
from typing import NamedTuple

from kvstore_proto import native
from kvstore_proto.pages.digests import count_digests
from kvstore_server.meta.events import Reason

_MIN_ENTRIES, _ENTRY_BYTES = 1 << 18, 8
_ENTRIES_A_STORED_PAGE = 2
_LEAST_SHARE = 0.9  # of those, before the table is doubled
_FILTER_BYTES_AN_ENTRY = 4
_FILTER_BITS_A_PAGE = 16  # Then a page that was never here is taken for forgotten at most 3 times in 100.
_REASONS = list(Reason)
# An entry's note has the second at which the page left, then the reason.
_REASON_BITS = (len(_REASONS) - 1).bit_length()


class Removal(NamedTuple):
    reason: Reason
    at: float | None  # unknown once forgotten


class Ghosts:
    def __init__(self, now: float) -> None:
        self.reaches_back_to = now
        self.is_past_unknown = False  # pages left before this service began to remember
        self._started_at = self._filter_began_at = now
        # Nothing is allocated until the first page leaves. A store is mostly full by then, so its size is known.
        self._table: mmap.mmap | None = None
        self._filters: list[mmap.mmap] = []  # the newer first
        self._filter_pages = self._wanted_entries = 0

    def add(self, digests: bytes, salt: int, reason: Reason, now: float) -> None:
        if self._table is None:
            entries = max(self._wanted_entries // 8 * 8, _MIN_ENTRIES)
            self._table = _zeros(entries * _ENTRY_BYTES)
            self._filters = [_zeros(entries * _FILTER_BYTES_AN_ENTRY) for _ in range(2)]
        bits, note = self._filters[0], int(now - self._started_at) << _REASON_BITS | _REASONS.index(reason)
        native.add_ghosts(self._table, bits, digests, salt, note)
        self._filter_pages += count_digests(digests)
        if self._filter_pages * _FILTER_BITS_A_PAGE > 8 * len(bits):
            self._filters = [_zeros(len(bits)), bits]
            self.is_past_unknown &= self._filter_began_at == self._started_at
            self._filter_pages, self.reaches_back_to, self._filter_began_at = 0, self._filter_began_at, now

    def find(self, digest: bytes, salt: int) -> Removal | None:
        if self._table and (note := native.find_ghost(self._table, digest, salt)) is not None:
            seconds, reason = divmod(note, 1 << _REASON_BITS)
            return Removal(_REASONS[reason], self._started_at + seconds)
        for bits in self._filters:
            if native.is_in_filter(bits, digest, salt):
                return Removal(Reason.FORGOTTEN, None)
        return None

    def fit(self, stored_pages: int) -> None:
        """Grows with the store."""
        self._wanted_entries = stored_pages * _ENTRIES_A_STORED_PAGE
        if self._table and len(self._table) < _LEAST_SHARE * self._wanted_entries * _ENTRY_BYTES:
            self._table, *self._filters = map(_doubled, (self._table, *self._filters))
            self._filter_pages *= 2


def _zeros(size_bytes: int) -> mmap.mmap:
    """The system fills it as it is used, so making a large one does not stop the service."""
    return mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)


def _doubled(memory: mmap.mmap) -> mmap.mmap:
    """A page's place is a remainder of the size, so two copies end to end hold all that one did."""
    both = _zeros(2 * len(memory))
    both[: len(memory)] = both[len(memory) :] = memory
    return both
