"""Whether this process leads, and with which core."""

import asyncio
import gc
import math
import secrets
import time

from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import MetaSettings
from kvstore_server.memory.host import read_host
from kvstore_server.meta.admin.trace_recorder import TraceRecorder
from kvstore_server.meta.core import Config, Core
from kvstore_server.meta.leader import EpochSaver, Leader
from kvstore_server.meta.memory_limit import directory_budget
from kvstore_server.meta.stats.collector import Collector

_SESSIONS_END_S = 3.0  # Each keeps its leader until its next request, which comes within a second.


class Service:
    def __init__(self, settings: MetaSettings) -> None:
        self.token = settings.secret()
        self._settings = settings
        self._directory_bytes = directory_budget(settings.memory_limit, read_host())
        self._recorder = TraceRecorder(settings.trace_file, settings.trace_max_size) if settings.trace_file else None
        self._leader: Leader | None = None
        self._lease_ends_at = math.inf

    def lead(self, term: int, epochs: Epochs, save_epochs: EpochSaver, until: float = math.inf) -> None:
        """Starts with an empty directory, which the nodes fill."""
        settings, now = self._settings, time.monotonic()
        watermarks = settings.evict_threshold_high / 100, settings.evict_threshold_low / 100
        first_number = secrets.randbits(62) + 1
        config = Config(
            settings.eviction_policy,
            *watermarks,
            settings.namespace_quotas,
            first_number,
            self._directory_bytes,
            settings.move_bandwidth,
        )
        core = Core(config, epochs, now)
        collector = Collector(core.ranking, now, settings.world_size or 0)
        self.resign()
        self._leader, self._lease_ends_at = Leader(core, collector, self._recorder, term, save_epochs), until

    def extend(self, until: float) -> None:
        self._lease_ends_at = until

    def resign(self) -> None:
        leader, self._leader = self._leader, None
        if leader:
            leader.resign()
            # The old directory must not count against the memory limit if this process leads again.
            asyncio.get_running_loop().call_later(_SESSIONS_END_S, gc.collect)

    def leader_now(self) -> Leader | None:
        """Asked before each request: a process that was frozen may wake with requests queued and its lease over."""
        return self._leader if time.monotonic() < self._lease_ends_at else None
