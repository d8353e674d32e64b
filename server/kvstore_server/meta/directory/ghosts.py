"""Why and when pages were removed, in bounded memory.

A ghost is a removed page's key without its bytes, as in ARC (Megiddo and Modha, FAST 2003). A set-associative hash
table holds the latest ones with their reasons. Behind it, two Bloom filters (Bloom, CACM 1970) that take turns remember
many times more, but only that they were here: those are `forgotten`. With two bits set for each of n pages in m bits,
a filter errs at the rate (1 - exp(-2n / m))^2. A page in neither was never written, as far back as the filters reach.
"""

from typing import NamedTuple

import numpy

from kvstore_server.meta.events import Reason

_WAYS = 8  # entries in a bucket, of which the oldest is replaced
_MIN_BUCKETS = 1 << 15
_ENTRIES_A_STORED_PAGE = 2
_FILTER_BYTES_A_BUCKET = 32
_FILTER_BITS_A_PAGE = 16  # Then a page that was never here is taken for forgotten at most 3 times in 100.
_PENDING_BYTES, _MAX_PENDING = 1 << 14, 64  # Ghosts go in together, since each call of numpy is slow.
_REASONS = list(Reason)
# An entry is a page's fingerprint above these bits, and below them the second at which it left, then the reason.
_NOTE_BITS, _REASON_BITS = 32, (len(_REASONS) - 1).bit_length()


class Removal(NamedTuple):
    reason: Reason
    at: float | None  # unknown once forgotten


class Ghosts:
    def __init__(self, now: float) -> None:
        self.reaches_back_to = now
        self.is_past_unknown = False  # pages left before this service began to remember
        self._started_at = self._filter_began_at = now
        self._buckets = numpy.full((_MIN_BUCKETS, _WAYS), 0, numpy.uint64)
        self._next_way = numpy.full(_MIN_BUCKETS, 0, numpy.uint8)
        self._filters = [numpy.full(_MIN_BUCKETS * _FILTER_BYTES_A_BUCKET, 0, numpy.uint8) for _ in range(2)]
        self._filter_pages = 0
        self._pending: list[tuple[bytes, int, int]] = []
        self._pending_bytes = 0

    def add(self, digests: bytes, salt: int, reason: Reason, now: float) -> None:
        self._pending.append((digests, salt, int(now - self._started_at) << _REASON_BITS | _REASONS.index(reason)))
        self._pending_bytes += len(digests)
        if self._pending_bytes > _PENDING_BYTES or len(self._pending) > _MAX_PENDING:
            self._flush(now)

    def find(self, digest: bytes, salt: int) -> Removal | None:
        for digests, its_salt, note in reversed(self._pending):
            if its_salt == salt and digest in digests:
                return self._removal(note)
        low, high = int.from_bytes(digest[:8], "little") ^ salt, int.from_bytes(digest[8:], "little") ^ salt
        bucket = low % len(self._buckets)
        entries, oldest = self._buckets[bucket].tolist(), int(self._next_way[bucket])
        for entry in reversed(entries[oldest:] + entries[:oldest]):
            if entry and entry >> _NOTE_BITS == high >> _NOTE_BITS:
                return self._removal(entry % (1 << _NOTE_BITS))
        for bits in self._filters:
            if all(bits[(key >> 3) % len(bits)] >> (key & 7) & 1 for key in (low, high)):
                return Removal(Reason.FORGOTTEN, None)
        return None

    def fit(self, stored_pages: int) -> None:
        """Grows with the store. A key's place is its low bits, so two copies end to end hold all that one did."""
        if stored_pages * _ENTRIES_A_STORED_PAGE > self._buckets.size:
            self._buckets, self._next_way = numpy.tile(self._buckets, (2, 1)), numpy.tile(self._next_way, 2)
            self._filters = [numpy.tile(bits, 2) for bits in self._filters]
            self._filter_pages *= 2

    def _removal(self, note: int) -> Removal:
        seconds, reason = divmod(note, 1 << _REASON_BITS)
        return Removal(_REASONS[reason], self._started_at + seconds)

    def _flush(self, now: float) -> None:
        digests, salts, notes = zip(*self._pending)
        self._pending, self._pending_bytes = [], 0
        counts = [len(some) // 16 for some in digests]
        keys = numpy.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)
        keys = keys ^ numpy.repeat(numpy.array(salts, numpy.uint64), counts)[:, None]
        buckets = (keys[:, 0] % numpy.uint64(len(self._buckets))).astype(numpy.intp)
        shift = numpy.uint64(_NOTE_BITS)
        entries = keys[:, 1] >> shift << shift | numpy.repeat(numpy.array(notes, numpy.uint64), counts)
        while len(buckets):  # Pages that share a bucket go in one after another.
            _, first = numpy.unique(buckets, return_index=True)
            chosen = buckets[first]
            self._buckets[chosen, self._next_way[chosen]] = entries[first]
            self._next_way[chosen] = (self._next_way[chosen] + 1) % _WAYS
            if len(first) == len(buckets):
                break
            buckets, entries = numpy.delete(buckets, first), numpy.delete(entries, first)

        bits, flat = self._filters[0], keys.ravel()
        places = (flat >> numpy.uint64(3)) % numpy.uint64(len(bits))
        masks = numpy.uint8(1) << (flat & numpy.uint64(7)).astype(numpy.uint8)
        numpy.bitwise_or.at(bits, places.astype(numpy.intp), masks)
        self._filter_pages += len(keys)
        if self._filter_pages * _FILTER_BITS_A_PAGE > 8 * len(bits):
            self._filters.reverse()
            self._filters[0][:] = 0
            self.is_past_unknown &= self._filter_began_at == self._started_at
            self._filter_pages, self.reaches_back_to, self._filter_began_at = 0, self._filter_began_at, now
