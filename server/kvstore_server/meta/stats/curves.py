"""Which traffic each curve sees. One is for memory and disks, and a namespace with a quota has one for that.

While a quota rather than the memory does most of a namespace's evicting, it binds. More memory would then change
nothing for that namespace, and the others could not have its share. So the memory's curve sets both aside.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from kvstore_server.meta.events import EvictedFromMemory, LookedUp, QuotaSize, Ranking, Reason, Resized, Written
from kvstore_server.meta.stats.hit_rate_curve import HitRateCurve
from kvstore_server.meta.stats.survival import Survival

_MEMORY_SAMPLE_PAGES, _QUOTA_SAMPLE_PAGES = 2048, 512
MAX_QUOTA_CURVES = 8
_IDLE_S = 600.0  # A namespace then gives up its curve to one that waits.


@dataclass
class Quota:
    size: QuotaSize
    used_at: float
    curve: HitRateCurve | None = None
    lead_pages: float = 0.0  # how many more pages the quota has lately evicted than the memory has

    @property
    def binds(self) -> bool:
        return self.lead_pages > 0


class Curves:
    def __init__(self, ranking: Ranking, page_ttl_s: float) -> None:
        self.survival = Survival(page_ttl_s)
        self.memory = HitRateCurve(ranking, self.survival, Reason.EVICTED, _MEMORY_SAMPLE_PAGES)
        self.quotas: dict[bytes, Quota] = {}  # by encoded namespace
        self._ranking, self._has_disk = ranking, False

    def looked_up(self, lookup: LookedUp, now: float) -> None:
        quota = self._use(lookup.namespace.encoded, now)
        if quota and quota.curve:
            quota.curve.looked_up(lookup, now)
        if quota and quota.binds:
            self.memory.count(lookup)
        else:
            self.memory.looked_up(lookup, now)

    def written(self, write: Written, now: float) -> None:
        quota = self._use(write.namespace.encoded, now)
        if quota and quota.curve:
            quota.curve.written(write, now)
        if not (quota and quota.binds):
            self.memory.written(write, now)

    def evicted(self, eviction: EvictedFromMemory) -> None:
        if quota := self.quotas.get(eviction.namespace.encoded):
            most_pages, did_bind = quota.size.capacity_pages, quota.binds
            lead_pages = quota.lead_pages + eviction.pages * (1 if eviction.reason is Reason.OVER_QUOTA else -1)
            quota.lead_pages = min(max(lead_pages, -most_pages), most_pages)
            if quota.binds != did_bind:
                self._set_aside()

    def resize(self, size: Resized) -> None:
        self.memory.resize(*size)
        if self._has_disk != bool(size.disk_factor):  # A disk catches what a quota evicts, so past gains do not hold.
            self._has_disk = not self._has_disk
            for quota in self.quotas.values():
                quota.curve = None

    def set_quotas(self, sizes: Mapping[bytes, QuotaSize], now: float) -> None:
        before, self.quotas = self.quotas, {}
        for encoded, size in sizes.items():
            quota = before.get(encoded)
            if quota is None or quota.size.size_bytes != size.size_bytes:
                quota = Quota(size, now)
            quota.size, self.quotas[encoded] = size, quota
            if math.isinf(size.capacity_pages):  # The namespace is empty.
                quota.lead_pages = 0
            if quota.curve:
                quota.curve.resize(size.capacity_pages)
        self._set_aside()

    def _set_aside(self) -> None:
        self.memory.set_aside = sum(quota.size.memory_share for quota in self.quotas.values() if quota.binds)

    def _use(self, encoded: bytes, now: float) -> Quota | None:
        if (quota := self.quotas.get(encoded)) is None:
            return None
        quota.used_at = now
        if quota.curve is None:
            followed = [other for other in self.quotas.values() if other.curve]
            if len(followed) >= MAX_QUOTA_CURVES:
                idlest = min(followed, key=lambda other: other.used_at)
                if idlest.used_at > now - _IDLE_S:
                    return quota
                idlest.curve = None
            quota.curve = HitRateCurve(self._ranking, self.survival, Reason.OVER_QUOTA, _QUOTA_SAMPLE_PAGES)
            quota.curve.resize(quota.size.capacity_pages)
        return quota
