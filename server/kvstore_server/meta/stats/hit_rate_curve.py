"""The hit rate to expect with less or more memory, or disk.

A share R of the pages, chosen by digest, runs through shadow caches of R times each size, which evict in the real
policy's order. This is the method of Waldspurger et al., "Cache Modeling and Optimization using Miniature Simulations"
(USENIX ATC 2017). The real store's hits on the same sample show the error of the shadow caches, which is taken out:

    hits(size) = hits + (shadow(size) - error(size) - hits in the sample) / R
    error(size) = (shadow(1) - hits in the sample) * min(1, (shadow(inf) - shadow(size)) / (shadow(inf) - shadow(1)))

A shadow cache's error comes from its evictions, so it shrinks as the simulated size grows.

Size is not the only cause of a miss. A page that the real store missed is a hit for a shadow only if the store had
evicted it, and only by the chance that a larger store would not have lost it in some other way since.

A disk gets every page and keeps the most recent, so its shadow needs only a clock of the pages written. A page is there
until the clock has moved on by the disk's size since its last use. Using it moves the clock by the share of a lifetime
that it gains. This is the approximation of Che et al., "Hierarchical Web Caching Systems" (IEEE JSAC 2002).
"""

import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Literal

from kvstore_proto import native
from kvstore_proto.pages.digests import count_digests, slice_digests
from kvstore_server.meta.events import Cohort, LookedUp, Ranking, Reason, Resized, Written
from kvstore_server.meta.stats.survival import Survival

FACTORS = (0.5, 1.0, 2.0, 4.0, math.inf)
_FIRST_DISKS, _OTHER_DISKS = (0, 2, 5, 10, 20), (0, 0.5, 1, 2, 4)  # times the memory, and times the present disks
_UNLIMITED = 32  # times the real size
_LEAST_FACTOR = 0.01
_AS_NOW = FACTORS.index(1.0)
_YOUNG_SHARE = 0.1  # of the capacity
_MIN_ASKED_PAGES = 200
_HALF_LIFE_PAGES = 1 << 19
_MOST_UNSEEN_SHARE = 0.25
_NEW_SIZE_FACTOR = 1.25

Doubt = Literal["little_traffic", "resized", "too_soon", "quota_and_disk"]


class _Group:
    """The sampled pages that one request was the last to use. They are reused head first, and evicted tail first."""

    __slots__ = ("awaits_write", "cohort", "disk_clocks", "kept", "used_at")

    def __init__(self, cohort: Cohort, pages: int, disk_clocks: list[float], now: float, awaits_write: bool) -> None:
        self.cohort, self.used_at = cohort, now
        self.awaits_write = awaits_write  # The request missed some, and has written none since.
        self.disk_clocks = disk_clocks
        self.kept = [pages] * len(FACTORS)  # by each shadow cache


class _ShadowCache:
    def __init__(self, number: int) -> None:
        self.number = number
        self.factor = FACTORS[number]
        self.used_pages = 0
        self.hit_pages = 0.0
        self.by_kind: defaultdict[int, deque[_Group]] = defaultdict(deque)
        self.queued = 0


class _ShadowDisk:
    def __init__(self, number: int) -> None:
        self.number = number
        self.factor = self.size_pages = 0.0
        self.clock = self.hit_pages = 0.0  # The hits include those in memory.

    def age(self, group: _Group | None) -> float:
        """As a share of the time for which it keeps a page. It is 1 if the group is not there."""
        if group is None or not self.size_pages:
            return 1.0
        return min((self.clock - group.disk_clocks[self.number]) / self.size_pages, 1.0)


class HitRateCurve:
    def __init__(self, ranking: Ranking, survival: Survival, eviction: Reason, sample_pages: int) -> None:
        """`eviction` is the reason that more room would cure.

        The sample has `sample_pages` in a cache of the real size, or in an eighth of the disks if that is larger.
        """
        self.set_aside = 0.0  # the share of the real size that is taken by traffic which the shadows do not see
        self._ranking, self._survival, self._eviction = ranking, survival, eviction
        self._sample_pages, self._remembered_pages = sample_pages, _UNLIMITED * sample_pages
        self._size, self._capacity_pages = Resized(math.inf), math.inf
        self._counted_at_pages = 0.0  # the size of the store to which the counts belong
        # A gain is no longer true once the memory has been added. At a new size, the counts start again after this
        # many sampled pages, by when the store has filled, or a node that was only restarting is back.
        self._settling_pages = 0
        self._restart(1.0)

    def resize(self, capacity_pages: float, disk_factor: float = 0.0) -> None:
        had_disk, self._size = bool(self._size.disk_factor), Resized(capacity_pages, disk_factor)
        share = self._share
        if capacity_pages < math.inf:
            share = min(1.0, self._sample_pages / capacity_pages / max(disk_factor / 8, 1))
        if not self._share / 4 < share < self._share * 4 or had_disk != bool(disk_factor):
            self._restart(share)
        if capacity_pages == math.inf:
            return
        for disk, first, other in zip(self._disks, _FIRST_DISKS, _OTHER_DISKS):
            disk.factor = other * disk_factor if disk_factor else first
            disk.size_pages = disk.factor * capacity_pages * self._share
        size_pages = capacity_pages * (1 + disk_factor)
        if self._sampled_pages < _MIN_ASKED_PAGES or not self._counted_at_pages:
            self._counted_at_pages = size_pages
        if 1 / _NEW_SIZE_FACTOR < size_pages / self._counted_at_pages < _NEW_SIZE_FACTOR:
            self._capacity_pages, self._settling_pages = capacity_pages, 0
        else:
            # The shadows do not shrink yet, since what a lost node took is allowed for in another way.
            self._capacity_pages = max(self._capacity_pages, capacity_pages)
            self._settling_pages = self._settling_pages or math.ceil(2 * capacity_pages * self._share)

    def count(self, lookup: LookedUp) -> None:
        """By itself, this is for a lookup that would fare the same at every size."""
        self._asked_pages += count_digests(lookup.digests)
        self._hit_pages += lookup.hit_pages

    def looked_up(self, lookup: LookedUp, now: float) -> None:
        self.count(lookup)
        salt = lookup.namespace.salt
        asked = self._sample(lookup.digests, salt)
        if not asked and not lookup.has_ancestor:  # In a large store, most lookups end here.
            return
        hits = len(self._sample(slice_digests(lookup.digests, 0, lookup.hit_pages), salt)) if asked else 0
        self._count_in_shadows(lookup, list(map(self._groups.get, asked)), hits, now)
        # A head that many requests share has a cohort of its own.
        shared = [span for span in lookup.path if span[1] != lookup.cohort]
        head = dict.fromkeys(self._sample(b"".join([digests for digests, _ in shared]), salt) if shared else ())
        ancestors = self._sample(b"".join([digests for digests, _ in lookup.path]), salt) if lookup.has_ancestor else []
        self._use(list(head), shared[-1][1] if shared else None, now)
        rest = [key for key in dict.fromkeys(ancestors + asked) if key not in head]
        self._use(rest, lookup.cohort, now, awaits_write=hits < len(asked))
        if self._sampled_pages > 2 * _HALF_LIFE_PAGES:
            self._scale_counts(0.5)
        if self._settling_pages:
            self._settling_pages = max(self._settling_pages - len(asked), 0)
            if not self._settling_pages:
                self._scale_counts(0)
                self.resize(*self._size)

    def written(self, write: Written, now: float) -> None:
        if keys := self._sample(write.digests, write.namespace.salt):
            for group in filter(None, map(self._groups.get, keys)):
                group.awaits_write = False
            self._use([key for key in dict.fromkeys(keys) if key not in self._groups], write.cohort, now)

    def doubt(self) -> Doubt | None:
        """Why there is no estimate."""
        if self.set_aside and self._size.disk_factor:  # The disks hold pages that the shadows do not see.
            return "quota_and_disk"
        if self._sampled_pages < _MIN_ASKED_PAGES:
            return "little_traffic"
        if self._settling_pages:
            return "resized"
        # After a restart new pages read as forgotten too, so that doubt ends once the shadows have filled.
        is_cold = len(self._groups) < 2 * self._capacity_pages * self._share
        return "too_soon" if is_cold and self._unseen_pages > _MOST_UNSEEN_SHARE * self._sampled_pages else None

    def estimate(self) -> list[tuple[float, float]]:
        """(factor, hit rate from 0 to 1) for each of FACTORS. Empty while there is a doubt."""
        return list(zip(FACTORS, self._rates([cache.hit_pages for cache in self._caches], _AS_NOW)))

    def estimate_disks(self) -> list[tuple[float, float]]:
        """The same for disks of some multiples of the memory. The first is none."""
        rates = self._rates([disk.hit_pages for disk in self._disks], self._present_disk.number)
        return list(zip([disk.factor for disk in self._disks], rates)) if self._disks[-1].factor else []

    def _count_in_shadows(self, lookup: LookedUp, groups: list[_Group | None], hits: int, now: float) -> None:
        """`groups` are those of the lookup's sampled pages, of which the real store had the first `hits`."""
        hit_pages = _tally(groups[:hits])
        self._sampled_pages += len(groups)
        self._sampled_hit_pages += hits - hit_pages.get(None, 0)
        # The shadows know nothing of what was stored before they started, so it counts alike at every size.
        self._unseen_pages += (groups if lookup.reason is Reason.FORGOTTEN else groups[:hits]).count(None)
        for group, pages in _tally(groups).items():
            if group is None:
                continue
            sure = hit_pages.get(group, 0)
            chance = self._chance_with_room(lookup, group, now) if sure < pages else 0.0
            on_disk = sure + chance * (pages - sure)
            in_memory = [kept if kept <= sure else sure + chance * (min(kept, pages) - sure) for kept in group.kept]
            is_on_disk = self._present_disk.age(group) < 1
            for cache, its_hits in zip(self._caches, in_memory):
                cache.hit_pages += on_disk if is_on_disk else its_hits
            for disk in self._disks:
                disk.hit_pages += on_disk if disk.age(group) < 1 else in_memory[_AS_NOW]

    def _chance_with_room(self, lookup: LookedUp, group: _Group, now: float) -> float:
        """That of a hit on pages that the lookup missed, had nothing been evicted."""
        # The shadows remember further back than the directory, which takes long evicted pages for new ones.
        was_written = lookup.reason is Reason.NEVER_WRITTEN and not group.awaits_write
        if was_written or lookup.reason in (self._eviction, Reason.FORGOTTEN):
            return self._survival.chance(lookup.namespace.label, group.used_at, now)
        return 0.0

    def _scale_counts(self, factor: float) -> None:
        self._asked_pages *= factor
        self._hit_pages *= factor
        self._sampled_pages *= factor
        self._sampled_hit_pages *= factor
        self._unseen_pages *= factor
        for cache in self._caches:
            cache.hit_pages *= factor
        for disk in self._disks:
            disk.hit_pages *= factor

    def _rates(self, shadow_hits: list[float], as_now: int) -> list[float]:
        if self.doubt():
            return []
        same_size, unlimited = shadow_hits[as_now], self._caches[-1].hit_pages
        gains = []
        for hit_pages in shadow_hits:
            still_missed = min((unlimited - hit_pages) / max(unlimited - same_size, 1), 1)
            error = (same_size - self._sampled_hit_pages) * still_missed
            gains.append((hit_pages - error - self._sampled_hit_pages) / self._share)
        gains.sort()
        gains = [*(min(gain, 0) for gain in gains[:as_now]), 0, *(max(gain, 0) for gain in gains[as_now + 1 :])]
        return [min(max((self._hit_pages + gain) / self._asked_pages, 0.0), 1.0) for gain in gains]

    def _restart(self, share: float) -> None:
        self._share = share
        self._below = int(share * (2**64 - 4096))
        self._groups: OrderedDict[int, _Group] = OrderedDict()  # by page, least recent first
        self._young: deque[tuple[_Group, int]] = deque()  # those that the policy protects, and the pages used before
        self._used_pages = 0
        self._caches = [_ShadowCache(number) for number in range(len(FACTORS))]
        self._disks = [_ShadowDisk(number) for number in range(len(_FIRST_DISKS))]
        self._present_disk = self._disks[_OTHER_DISKS.index(1 if self._size.disk_factor else 0)]
        self._asked_pages = self._hit_pages = self._sampled_pages = self._sampled_hit_pages = 0.0
        self._unseen_pages = 0.0
        self._counted_at_pages, self._settling_pages = 0.0, 0

    def _sample(self, digests: bytes, salt: int) -> list[int]:
        return native.sample_digests(digests, salt, self._below)[: self._remembered_pages]

    def _use(self, keys: list[int], cohort: Cohort, now: float, awaits_write: bool = False) -> None:
        if not keys:
            return
        groups = self._groups
        left = _tally([groups.pop(key, None) for key in keys])
        for disk in self._disks[1:]:
            disk.clock += sum([pages * disk.age(group) for group, pages in left.items()])
        new = _Group(cohort, len(keys), [disk.clock for disk in self._disks], now, awaits_write)
        groups.update(dict.fromkeys(keys, new))
        forgotten = [(groups.popitem(last=False)[1], 1) for _ in range(len(groups) - self._remembered_pages)]
        for group, pages in (*left.items(), *forgotten):
            if group:
                for cache in self._caches:
                    self._take(cache, group, pages)
        self._young.append((new, self._used_pages))
        self._used_pages += len(keys)
        while self._young and self._is_first_due():
            self._graduate()
        for cache in self._caches[:-1]:
            cache.used_pages += len(keys)
            self._shrink(cache)

    def _is_first_due(self) -> bool:
        """A request that never writes stays young for long, and must not hold up those behind it."""
        group, used_before = self._young[0]
        most_pages = _YOUNG_SHARE * min(self._capacity_pages * self._share, self._remembered_pages)
        is_overtaken = len(self._young) > 2 and self._used_pages - used_before > most_pages
        return is_overtaken or math.isfinite(self._ranking.worth(group.cohort)[0])

    def _graduate(self) -> None:
        group, _ = self._young.popleft()
        for cache in self._caches[:-1]:
            cache.by_kind[self._ranking.kind_of(group.cohort)].append(group)
            cache.queued += 1

    def _take(self, cache: _ShadowCache, group: _Group, most_pages: int) -> None:
        pages = min(most_pages, group.kept[cache.number])
        group.kept[cache.number] -= pages
        cache.used_pages -= pages

    def _shrink(self, cache: _ShadowCache) -> None:
        worth, number = self._ranking.worth, cache.number
        size_pages = max(cache.factor - self.set_aside, _LEAST_FACTOR) * self._capacity_pages * self._share
        while (excess := cache.used_pages - size_pages) > 0:
            ends = [(queue, end) for queue in cache.by_kind.values() if queue for end in (0, -1)]
            if not ends:
                self._graduate()
                continue
            queue, end = min(ends, key=lambda choice: worth(choice[0][choice[1]].cohort))
            self._take(cache, queue[end], math.ceil(excess))
            while queue and not queue[end].kept[number]:
                del queue[end]
                cache.queued -= 1
        if cache.queued > 2 * cache.used_pages + 1024:
            for kind, queue in cache.by_kind.items():
                cache.by_kind[kind] = deque(group for group in queue if group.kept[number])
            cache.queued = sum(map(len, cache.by_kind.values()))


def _tally(groups: Iterable[_Group | None]) -> dict[_Group | None, int]:
    """For the one or two pages that are usual, a Counter takes ten times as long."""
    pages: dict[_Group | None, int] = {}
    for group in groups:
        pages[group] = pages.get(group, 0) + 1
    return pages
