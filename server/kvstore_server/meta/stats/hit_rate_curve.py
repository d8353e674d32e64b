"""The hit rate to expect with less or more memory.

A sample of the pages, chosen by digest, runs through pretend stores of several sizes, which evict in the real policy's
order. What the real store made of the same sample shows the errors of sampling and of pretending, which are taken out.
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from typing import Any

import numpy

from kvstore_proto.pages.digests import count_digests, slice_digests
from kvstore_server.meta.directory.policy import Policy, Visit
from kvstore_server.meta.directory.span import Span

FACTORS = (0.5, 1.0, 2.0, 4.0, math.inf)
_SAMPLED_PAGES = 2048  # in a store of the real size
_REMEMBERED_PAGES = 32 * _SAMPLED_PAGES  # "unlimited" is this
_MIN_ASKED_PAGES = 200
_HALF_LIFE_PAGES = 1 << 19


class _Cohort:
    """The sampled pages that one request was the last to use. They are reused head first, and evicted tail first."""

    __slots__ = ("kept", "run")

    def __init__(self, run: Any, pages: int) -> None:
        self.run = run
        self.kept = [pages] * len(FACTORS)  # by each pretend store


class _Pretend:
    def __init__(self, number: int) -> None:
        self.number = number
        self.factor = FACTORS[number]
        self.used_pages = 0
        self.hit_pages = 0.0
        self.by_kind: defaultdict[int, deque[_Cohort]] = defaultdict(deque)
        self.queued = 0


class Curve:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._capacity_pages = math.inf
        self._asked_pages = self._hit_pages = self._sampled_pages = self._sampled_hit_pages = 0.0
        self._restart(1.0)

    def resize(self, capacity_pages: float) -> None:
        self._capacity_pages = capacity_pages
        if capacity_pages < math.inf:
            share = min(1.0, _SAMPLED_PAGES / capacity_pages)
            if self._share / 4 < share < self._share * 4:
                return
            self._restart(share)

    def asked(self, visit: Visit, path: Sequence[Span]) -> None:
        asked = self._sample(visit.digests, visit.tree.salt)
        self._asked_pages += count_digests(visit.digests)
        self._hit_pages += visit.hit_pages
        self._sampled_pages += len(asked)
        if asked and visit.hit_pages:
            self._sampled_hit_pages += len(
                self._sample(slice_digests(visit.digests, 0, visit.hit_pages), visit.tree.salt)
            )
        for cohort, pages in Counter(map(self._cohorts.get, asked)).items():
            if cohort:
                for store, kept in zip(self._stores, cohort.kept):
                    store.hit_pages += min(pages, kept)
        # A head that many requests share has a run of its own.
        run, salt = self._policy.latest_run, visit.tree.salt
        shared = [span for span in path if span.run != run]
        head = dict.fromkeys(self._sample(b"".join([span.digests for span in shared]), salt) if shared else ())
        ancestors = self._sample(b"".join([span.digests for span in path]), salt) if visit.ancestor else []
        self._use(list(head), shared[-1].run if shared else None)
        self._use([key for key in dict.fromkeys(ancestors + asked) if key not in head], run)
        if self._sampled_pages > 2 * _HALF_LIFE_PAGES:
            self._asked_pages, self._hit_pages = self._asked_pages / 2, self._hit_pages / 2
            self._sampled_pages, self._sampled_hit_pages = self._sampled_pages / 2, self._sampled_hit_pages / 2
            for store in self._stores:
                store.hit_pages /= 2

    def written(self, digests: bytes, salt: int) -> None:
        self._use(
            [key for key in dict.fromkeys(self._sample(digests, salt)) if key not in self._cohorts],
            self._policy.latest_run,
        )

    def estimate(self) -> list[tuple[float, float]]:
        """(factor, hit rate from 0 to 1) for each of FACTORS. Empty while there is too little traffic."""
        if self._sampled_pages < _MIN_ASKED_PAGES:
            return []
        same_size, unlimited = self._stores[FACTORS.index(1.0)].hit_pages, self._stores[-1].hit_pages
        gains = []
        for store in self._stores:
            # A pretend store errs in what it evicts, so less as it evicts less.
            still_missed = min((unlimited - store.hit_pages) / max(unlimited - same_size, 1), 1)
            error = (same_size - self._sampled_hit_pages) * still_missed
            gains.append((store.hit_pages - error - self._sampled_hit_pages) / self._share)
        gains.sort()
        gains = [min(gains[0], 0), 0, *(max(gain, 0) for gain in gains[2:])]
        rates = (min(max((self._hit_pages + gain) / self._asked_pages, 0.0), 1.0) for gain in gains)
        return list(zip(FACTORS, rates))

    def _restart(self, share: float) -> None:
        self._share = share
        self._below = numpy.uint64(int(share * (2**64 - 4096)))
        self._cohorts: OrderedDict[int, _Cohort] = OrderedDict()  # by page, least recent first
        self._young: deque[_Cohort] = deque()  # those that the policy still protects
        self._stores = [_Pretend(number) for number in range(len(FACTORS))]
        self._asked_pages = self._hit_pages = self._sampled_pages = self._sampled_hit_pages = 0.0

    def _sample(self, digests: bytes, salt: int) -> list[int]:
        keys = numpy.frombuffer(digests, "<u8")[1::2] ^ numpy.uint64(salt)
        sampled: list[int] = keys[keys < self._below][:_REMEMBERED_PAGES].tolist()
        return sampled

    def _use(self, keys: list[int], run: Any) -> None:
        if not keys:
            return
        cohorts, new = self._cohorts, _Cohort(run, len(keys))
        left = Counter([cohorts.pop(key, None) for key in keys])
        cohorts.update(dict.fromkeys(keys, new))
        left.update([cohorts.popitem(last=False)[1] for _ in range(len(cohorts) - _REMEMBERED_PAGES)])
        for cohort, pages in left.items():
            if cohort:
                for store in self._stores:
                    self._take(store, cohort, pages)
        self._young.append(new)
        while self._young and math.isfinite(self._policy.worth(self._young[0].run)[0]):
            self._graduate()
        for store in self._stores[:-1]:
            store.used_pages += len(keys)
            self._shrink(store)

    def _graduate(self) -> None:
        cohort = self._young.popleft()
        for store in self._stores[:-1]:
            store.by_kind[self._policy.kind_of(cohort.run)].append(cohort)
            store.queued += 1

    def _take(self, store: _Pretend, cohort: _Cohort, most_pages: int) -> None:
        pages = min(most_pages, cohort.kept[store.number])
        cohort.kept[store.number] -= pages
        store.used_pages -= pages

    def _shrink(self, store: _Pretend) -> None:
        worth, number = self._policy.worth, store.number
        while (excess := store.used_pages - store.factor * self._capacity_pages * self._share) > 0:
            ends = [(queue, end) for queue in store.by_kind.values() if queue for end in (0, -1)]
            if not ends:
                self._graduate()
                continue
            queue, end = min(ends, key=lambda choice: worth(choice[0][choice[1]].run))
            self._take(store, queue[end], math.ceil(excess))
            while queue and not queue[end].kept[number]:
                del queue[end]
                store.queued -= 1
        if store.queued > 2 * store.used_pages + 1024:
            for kind, queue in store.by_kind.items():
                store.by_kind[kind] = deque(cohort for cohort in queue if cohort.kept[number])
            store.queued = sum(map(len, store.by_kind.values()))
