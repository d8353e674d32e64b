"""Whether this process leads, and with which core."""

import gc
import math
import secrets
import threading
import time

from kvstore_proto.errors import SettingsError
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import MetaSettings, Tokens
from kvstore_server.memory.host import read_host
from kvstore_server.meta.admin.trace_recorder import TraceRecorder
from kvstore_server.meta.core import Config, Core
from kvstore_server.meta.leader import EpochSaver, Leader, StoredDrains
from kvstore_server.meta.memory_limit import directory_budget
from kvstore_server.meta.messages import Reconfigured
from kvstore_server.meta.stats.collector import Collector
from kvstore_server.meta.stats.history import History

MOST_DOUBT_S = 5.0  # for which requests wait, once the lease may have ended
_NO_DRAINS = StoredDrains()


class Service:
    def __init__(self, settings: MetaSettings, history: History | None = None) -> None:
        self.query_tokens = Tokens(settings, MetaSettings.query_tokens)
        self.tokens = Tokens(settings, self._cluster_tokens)
        self.asked_at = -math.inf  # when a request last came up, which shows that the event loop runs
        self._settings = settings
        self._history = history or History()
        self._directory_bytes = directory_budget(settings.memory_limit, read_host())
        self._recorder = TraceRecorder(settings.trace_file, settings.trace_max_size) if settings.trace_file else None
        self._leader: Leader | None = None
        self._lease_ends_at = math.inf
        self._lease_changed = threading.Condition()

    def lead(
        self,
        term: int,
        epochs: Epochs,
        save_epochs: EpochSaver,
        until: float = math.inf,
        drains: StoredDrains = _NO_DRAINS,
    ) -> None:
        """Starts with an empty directory, which the nodes fill."""
        self.resign()
        now, config = time.monotonic(), self._config()
        core, world_size = Core(config, epochs, now, drains.incarnations), self._settings.world_size or 0
        collector = Collector(core.ranking, now, self._history, time.time(), world_size, config.page_ttl_s)
        self._leader, self._lease_ends_at = Leader(core, collector, self._recorder, term, save_epochs, drains), until

    def reconfigure(self, settings: MetaSettings) -> None:
        """A standby keeps the settings for when it leads."""
        self._settings = settings
        if self._leader:
            self._leader.handle(None, Reconfigured(self._config()))

    def set_lease(self, until: float, term: int) -> None:
        """Any thread may call this."""
        with self._lease_changed:
            if leader := self._leader:
                leader.term = term
            self._lease_ends_at = until
            self._lease_changed.notify_all()

    def depose(self) -> None:
        """No request is served after this. Any thread may call it, and the event loop must then `resign`."""
        with self._lease_changed:
            self._lease_ends_at = -math.inf
            self._lease_changed.notify_all()

    def resign(self) -> None:
        leader, self._leader = self._leader, None
        if leader:
            leader.resign()

    def free_old_directory(self) -> None:
        """A directory has cycles, so only a full collection frees it. That is slow, so it is done between terms."""
        gc.collect()

    def leader_now(self) -> Leader | None:
        """Asked before each request: a process that was frozen may wake with requests queued and its lease over.

        While the lease is in doubt, this holds up the whole event loop on purpose. Serving is not safe, and a refusal
        would end each node's session, which would empty the directory. Requests wait in their sockets instead.
        """
        self.asked_at = time.monotonic()
        if self._leader and self.asked_at >= self._lease_ends_at:
            with self._lease_changed:
                while 0 <= (doubt_s := time.monotonic() - self._lease_ends_at) < MOST_DOUBT_S:
                    self._lease_changed.wait(MOST_DOUBT_S - doubt_s)
        return self._leader if time.monotonic() < self._lease_ends_at else None

    def _config(self) -> Config:
        settings = self._settings
        return Config(
            policy=settings.eviction_policy,
            high_watermark=settings.evict_threshold_high / 100,
            low_watermark=settings.evict_threshold_low / 100,
            quota_bytes=settings.namespace_quotas,
            first_number=secrets.randbits(62) + 1,
            memory_limit_bytes=self._directory_bytes,
            move_bytes_per_s=settings.move_bandwidth,
            page_ttl_s=settings.page_ttl_s or math.inf,
        )

    def _cluster_tokens(self, settings: MetaSettings) -> tuple[bytes, ...]:
        if not set(tokens := settings.tokens()).isdisjoint(self.query_tokens.accepted):
            raise SettingsError("the new token is the query token, which routers hold: make it another secret")
        return tokens
