"""One term as leader. It drives the core on the event loop, and does what the core asks."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any, NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings.sizes import format_size
from kvstore_server.daemon import health
from kvstore_server.meta import events, messages
from kvstore_server.meta.admin.stats import stats
from kvstore_server.meta.admin.trace_recorder import TraceRecorder
from kvstore_server.meta.core import Core
from kvstore_server.meta.messages import Signal
from kvstore_server.meta.stats.collector import Collector

log = logging.getLogger("kvstore")

TICK_S = 0.25
_MAINTENANCE_SLICE_S = 0.0005
# Nearly every request asks for maintenance, which mostly finds nothing to do. It then rests for this long.
_MAINTENANCE_REST_S = 0.005
_DRAIN_NEWS = {
    "drain_started": "is draining",
    "drain_undone": "takes writes again",
    "node_drained": "is drained, and can be stopped",
    "node_left": "has left, drained",
}

# Makes the epochs durable, or raises KVStoreError. It is called on a thread.
EpochSaver = Callable[[Epochs], None]


class StoredDrains(NamedTuple):
    """The incarnations of the nodes that drain, and what saves them, on the same terms as an EpochSaver."""

    incarnations: Sequence[int] = ()
    save: Callable[[Sequence[int]], None] = lambda _: None


class Leader:
    def __init__(
        self,
        core: Core,
        collector: Collector,
        recorder: TraceRecorder | None,
        term: int,
        save_epochs: EpochSaver,
        drains: StoredDrains,
    ) -> None:
        self.term = term
        self.collector = collector
        self._core = core
        self._recorder = recorder
        self._save_epochs = save_epochs
        self._save_drains = drains.save
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_maintenance_due = self._is_maintenance_scheduled = self._has_resigned = False
        self._rests_until = 0.0
        self.handle(None, messages.Tick(time.time()))
        self._spawn(self._tick())

    def handle(self, peer: messages.Peer, request: messages.Input) -> None:
        if self._has_resigned:
            return
        now = time.monotonic()
        for output in self._core.handle(peer, request, now):
            if isinstance(output, messages.Send):
                output.peer.send(output.reply)
            elif isinstance(output, messages.MaintenanceDue):
                self._is_maintenance_due = True
            elif isinstance(output, messages.Message):
                self._carry_out(output, now)
            else:
                self.collector.record(output, now)
                self._observe(output)
        if self._is_maintenance_due and not self._is_maintenance_scheduled:
            self._is_maintenance_scheduled = True
            self._loop.call_later(max(self._rests_until - now, 0), self._maintain)

    def snapshot(self) -> events.Snapshot:
        (snapshot,) = self._core.handle(None, Signal.DESCRIBE, time.monotonic())
        assert isinstance(snapshot, events.Snapshot)
        return snapshot

    def resign(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.collector.sample(time.monotonic())
        self.handle(None, Signal.RESIGN)
        self._has_resigned = True
        del self._core, self.collector  # An idle session keeps this object for as long as it stays connected.

    def _carry_out(self, message: messages.Message, now: float) -> None:
        match message:
            case messages.Close():
                message.peer.close()
            case messages.SendStats(asker, since_s, snapshot):
                answer = json.dumps(stats(self.collector, snapshot, since_s, now))
                asker.send(pb.Reply(inspection=pb.Inspection(answer=answer)))
            case messages.SaveEpochs(epochs):
                self._spawn(self._save("epochs", partial(self._save_epochs, epochs), messages.EpochsSaved))
            case messages.SaveDrains(incarnations):
                self._spawn(self._save("drains", partial(self._save_drains, incarnations), messages.DrainsSaved))

    def _observe(self, event: events.Event) -> None:
        match event:
            case events.LookedUp():
                if self._recorder:
                    self._recorder.record(event)
            case events.Written() | events.FirstHit() | events.Removed() | events.UsageReported():
                pass  # These come with most requests, so they are spared the cases below.
            case events.NodeChanged("node_joined", info):
                log.info("node %r joined with %s", info.name, format_size(info.capacity_bytes))
            case events.NodeChanged("node_lost", info, used_bytes):
                log.warning("node %r is gone, with %s of pages", info.name, format_size(used_bytes))
            case events.NodeChanged(change, info) if change in _DRAIN_NEWS:
                log.info("node %r %s", info.name, _DRAIN_NEWS[change])
            case events.Cleared(label, who):
                log.info("%s was cleared by %r", "every namespace" if label is None else repr(label), who)
            case events.EpochsLearnt(node_name):
                log.warning("node %r knows of a clear that the stored state lacks; keeping it", node_name)
            case events.PullFailed(node, source, why):
                log.warning("node %r could not copy pages from node %r: %r", node, source, why[:MAX_LABEL_CHARS])
            case events.EpochsNotSaved(error):
                log.error("%s", error)

    def _maintain(self) -> None:
        """Works for a slice at a time, so that a request that comes meanwhile waits for one slice at most."""
        until = time.monotonic() + _MAINTENANCE_SLICE_S
        try:
            while self._is_maintenance_due and time.monotonic() < until:
                self._is_maintenance_due = False
                self.handle(None, Signal.MAINTAIN)
        except Exception as error:
            health.note_failure("maintenance", error)
            self._is_maintenance_due = False  # The next tick asks again. Trying at once could spin.
        self._is_maintenance_scheduled = self._is_maintenance_due
        if self._is_maintenance_due:
            self._loop.call_soon(self._maintain)
        else:
            self._rests_until = until + _MAINTENANCE_REST_S

    async def _tick(self) -> None:
        while True:
            due_at = time.monotonic() + TICK_S
            await asyncio.sleep(TICK_S)
            late_s = time.monotonic() - due_at
            with health.watched("the tick"):
                self.handle(None, messages.Tick(time.time(), late_s if late_s > TICK_S else 0.0))
                self.collector.tick(time.monotonic())

    async def _save(
        self, what: str, save: Callable[[], None], saved: type[messages.EpochsSaved | messages.DrainsSaved]
    ) -> None:
        try:
            await asyncio.to_thread(save)
            outcome = saved()
        except KVStoreError as error:
            outcome = saved(type(error)(str(error)))  # Its traceback would form a cycle with this frame.
        except Exception as error:  # The host may have no thread to give. Later saves wait for an answer to this one.
            outcome = saved(KVStoreError(f"cannot save the {what}: {error!r}. Try again."))
        with health.watched(f"saving the {what}"):
            self.handle(None, outcome)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
