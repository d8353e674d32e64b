"""Counts by namespace in this term, in total and over any recent period."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kvstore_proto.counters import LATENCY_BUCKETS

_FINE_S, _FINE_INTERVALS = 5, 180
_COARSE_S, _COARSE_INTERVALS = 300, 576  # two days

ByNamespace = defaultdict[bytes, Counter[str]]


class _Interval(NamedTuple):
    start: float
    counts: ByNamespace


class Counters:
    def __init__(self, now: float, on_fold: Callable[[bytes, Mapping[str, int]], None]) -> None:
        self._on_fold = on_fold
        # Events add to this, by namespace and name. It is folded into the sums whenever those are read or turned over.
        self.recent: defaultdict[bytes, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        self._total: Counter[str] = Counter()
        self._by_namespace: ByNamespace = defaultdict(Counter)
        self._fine = deque([_Interval(now, defaultdict(Counter))])
        self._coarse: deque[_Interval] = deque(maxlen=_COARSE_INTERVALS)

    @property
    def total(self) -> Counter[str]:
        self.fold()
        return self._total

    @property
    def by_namespace(self) -> ByNamespace:
        self.fold()
        return self._by_namespace

    def move(self, source: bytes, target: bytes) -> None:
        for counts in (self.by_namespace, *(interval.counts for interval in (*self._coarse, *self._fine))):
            if source in counts:
                counts[target].update(counts.pop(source))

    def tick(self, now: float) -> None:
        if now < self._fine[-1].start + _FINE_S:
            return
        self.fold()
        self._fine.append(_Interval(now, defaultdict(Counter)))
        if len(self._fine) > _FINE_INTERVALS:
            old = self._fine.popleft()
            if self._coarse and old.start < self._coarse[-1].start + _COARSE_S:
                _merge(self._coarse[-1].counts, old.counts)
            else:
                self._coarse.append(old)

    def since(self, start: float) -> ByNamespace:
        """The counts from the interval that holds `start` on."""
        self.fold()
        counts: ByNamespace = defaultdict(Counter)
        for interval in reversed([*self._coarse, *self._fine]):
            _merge(counts, interval.counts)
            if interval.start <= start:
                break
        return counts

    def fold(self) -> None:
        while self.recent:
            namespace, counts = self.recent.popitem()
            self._on_fold(namespace, counts)
            for counter in (self._total, self._by_namespace[namespace], self._fine[-1].counts[namespace]):
                counter.update(counts)


def _merge(into: ByNamespace, counts: ByNamespace) -> None:
    for namespace, counter in counts.items():
        into[namespace].update(counter)


class Histogram:
    """Counts by the bit length of a whole number of some unit."""

    def __init__(self) -> None:
        self.counts = [0] * LATENCY_BUCKETS
        self.total = 0.0

    def add(self, value: float, count: int) -> None:
        self.counts[min(int(value).bit_length(), LATENCY_BUCKETS - 1)] += count
        self.total += value * count

    def quantile(self, share: float) -> float | None:
        """Right to within a factor of two. None if it is empty."""
        rank = share * sum(self.counts)
        for bucket, count in enumerate(self.counts):
            if count and rank <= count:
                least = 2**bucket // 2
                return float(least + (2**bucket - least) * rank / count)
            rank -= count
        return None
