"""Where pages are: asked of the metadata service, and remembered so that the get after a lookup need not ask again."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from kvstore_client.cluster import Attachment
from kvstore_client.core.batch import Job
from kvstore_client.core.nodes import Roster
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES
from kvstore_proto.pages.digests import count_digests, find_digests
from kvstore_proto.pages.holders import HOLDER_BYTES, presence, slice_holders

_REMEMBERED_LOOKUPS = 32
_REMEMBERED_S = 5.0
_EXTRA_S_A_PART = 5e-6  # A very long lookup gets more time.


class Location(NamedTuple):
    """Of one part of some pages."""

    epoch: int
    roster: Roster
    holders: bytes


class _Remembered(NamedTuple):
    expires_at: float
    namespace: bytes
    digests: bytes
    by_part: dict[bytes, Location]


class Locations:
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._recent: deque[_Remembered] = deque(maxlen=_REMEMBERED_LOOKUPS)

    def ask(self, lookup: pb.Lookup, digests: bytes, deadline: float = math.inf) -> list[Location]:
        """One for each part, then each sparse part. Raises KVStoreError."""
        parts, pages = [*lookup.parts, *lookup.sparse_parts], count_digests(digests)
        if pages > MAX_CALL_PAGES:
            raise RefusedError(f"a call has {pages} pages; the most is {MAX_CALL_PAGES}")
        started_at = time.monotonic()
        timeout_s = self._attachment.settings.lookup_timeout_s + _EXTRA_S_A_PART * pages * len(parts)
        lookup.digests = digests
        reply, roster = self._attachment.call(pb.Request(lookup=lookup), min(started_at + timeout_s, deadline))
        located = [Location(reply.found.epoch, roster, holders) for holders in reply.found.holders]
        if [len(location.holders) for location in located] != [pages * HOLDER_BYTES] * len(parts):
            raise RefusedError("the metadata service's reply does not match the lookup")
        if not lookup.locate_only:
            by_part = dict(zip(parts, located))
            self._recent.appendleft(_Remembered(started_at + _REMEMBERED_S, lookup.namespace, digests, by_part))
        self._attachment.usage.time("locate" if lookup.locate_only else "lookup", started_at)
        return located

    def locate(self, namespace: bytes, jobs: Sequence[Job], deadline: float) -> dict[Job, Location]:
        by_digests: dict[bytes, list[Job]] = {}
        for job in jobs:
            by_digests.setdefault(job.digests, []).append(job)
        located: dict[Job, Location] = {}
        for digests, alike in by_digests.items():
            lookup = pb.Lookup(namespace=namespace, parts=[job.part for job in alike], locate_only=True)
            located.update(zip(alike, self.ask(lookup, digests, deadline)))
        return located

    def recall(self, namespace: bytes, job: Job) -> Location | None:
        """From a lookup that found all of the job's pages just now. A stale answer can only cost a second try."""
        now = time.monotonic()
        for expires_at, its_namespace, digests, by_part in self._recent.copy():
            if expires_at < now:
                break
            if its_namespace == namespace and job.part in by_part and (at := find_digests(digests, job.digests)) >= 0:
                epoch, roster, holders = by_part[job.part]
                holders = slice_holders(holders, at, at + len(job.done))
                return None if 0 in presence(holders) else Location(epoch, roster, holders)
        return None

    def forget(self) -> None:
        self._recent.clear()
