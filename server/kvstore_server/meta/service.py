"""Whether this process leads, and with which store."""

import math
import time

from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import MetaSettings
from kvstore_server.meta.admin.trace_recorder import Recorder
from kvstore_server.meta.core.store import Room, Store
from kvstore_server.meta.eviction.registry import make_policy
from kvstore_server.meta.leader import Leader, SaveEpochs


class Service:
    def __init__(self, settings: MetaSettings) -> None:
        self.token = settings.secret()
        self._settings = settings
        self._recorder = Recorder(settings.trace_file, settings.trace_max_size) if settings.trace_file else None
        self._leader: Leader | None = None
        self._lease_ends_at = math.inf

    def lead(self, term: int, epochs: Epochs, save_epochs: SaveEpochs, until: float = math.inf) -> None:
        """Starts with an empty directory, which the nodes fill."""
        settings = self._settings
        room = Room(settings.evict_threshold_high / 100, settings.evict_threshold_low / 100, settings.namespace_quotas)
        store = Store(make_policy(settings.eviction_policy), room, epochs, time.monotonic())
        store.world_size, store.on_visit = settings.world_size or 0, self._recorder.record if self._recorder else None
        self.resign()
        self._leader, self._lease_ends_at = Leader(store, term, save_epochs), until

    def extend(self, until: float) -> None:
        self._lease_ends_at = until

    def resign(self) -> None:
        leader, self._leader = self._leader, None
        if leader:
            leader.resign()

    def leader_now(self) -> Leader | None:
        """Asked before each request: a process that was frozen may wake with requests queued and its lease over."""
        return self._leader if time.monotonic() < self._lease_ends_at else None
