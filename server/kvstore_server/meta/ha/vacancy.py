"""A standby's watch on the leader's key, which decides when it may campaign."""

import math
import time

from kvstore_server.meta.ha.etcd import LEADER, RESIGNED, Entry, Etcd
from kvstore_server.meta.ha.tenure import LEASE_S

# A lease that runs out shows under 2 s left for 2 s. One that etcd ends on waking from a stall does so for 0.5 s.
_RUNNING_OUT_S = 0.9
_MOST_UNSEEN_S = 0.8  # In a longer gap between two looks, the leader may have renewed its lease.


class Vacancy:
    """A missing key does not prove that its leader has stopped.

    etcd can end a lease early: a member that led it, stalled and woke revokes every lease, and an etcd that lost its
    data has none. The leader then serves on, until it next asks. So unless we saw the lease run out, or the leader
    resign, we wait for the length of a lease. A healthy leader takes its key back meanwhile.
    """

    def __init__(self, etcd: Etcd) -> None:
        self.holder: Entry | None = None
        self._etcd = etcd
        self._short_since = math.inf
        self._opens_at = self._looked_at = -math.inf

    def is_open(self) -> bool:
        holder = self._etcd.get(LEADER)
        if time.monotonic() - self._looked_at > _MOST_UNSEEN_S:
            self._short_since = math.inf
        self._looked_at = time.monotonic()
        if holder:
            is_short = self._etcd.whole_seconds_left(holder.lease_id) < 2
            # A lease that is short at first sight is most likely our own, from before a restart.
            since = self._short_since if holder == self.holder else -math.inf
            self._short_since = min(since, time.monotonic()) if is_short else math.inf
        elif self.holder:
            has_stopped = time.monotonic() - self._short_since > _RUNNING_OUT_S or self._has_resigned(self.holder)
            self._opens_at = -math.inf if has_stopped else time.monotonic() + LEASE_S
        self.holder = holder
        return holder is None and time.monotonic() >= self._opens_at

    def _has_resigned(self, holder: Entry) -> bool:
        resigned = self._etcd.get(RESIGNED)
        return resigned is not None and resigned.value == holder.lease_id.encode()
