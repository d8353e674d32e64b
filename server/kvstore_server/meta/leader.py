"""One term in office: a store, the nodes that talk to it, and its housekeeping on the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.names import Namespace
from kvstore_proto.settings.sizes import format_size
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Member

log = logging.getLogger("kvstore")

TICK_S = 0.25
_TIDY_SLICE_S = 0.0005
_CLEAR_PATIENCE_S = 1.0  # for nodes to confirm; one that is away hears when it returns

# Makes the epochs durable, or raises KVStoreError. It is called on a thread.
SaveEpochs = Callable[[Epochs], None]


class _Line(NamedTuple):
    send: Callable[[pb.Reply], None]
    hang_up: Callable[[], None]


class Leader:
    def __init__(self, store: Store, term: int, save_epochs: SaveEpochs) -> None:
        self.store = store
        self.term = term
        self._save_epochs = save_epochs
        self._saving = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._lines: dict[Member, _Line] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_tidying = False
        self._spawn(self._keep_time())

    def resign(self) -> None:
        for task in self._tasks:
            task.cancel()
        lines, self._lines = self._lines, {}
        for line in lines.values():
            line.hang_up()

    def register(
        self, request: pb.Register, send: Callable[[pb.Reply], None], hang_up: Callable[[], None], now: float
    ) -> Member:
        member = self.store.register(request, now)
        known = self.store.epochs.merged(Epochs.from_message(request.epochs))
        if known != self.store.epochs:
            log.warning("node %r knows of a clear that the stored state lacks; keeping it", member.info.name)
            self._announce(known)
            self._spawn(self._save_learnt_epochs())
        self._lines[member] = _Line(send, hang_up)
        send(pb.Reply(orders=pb.Orders(epochs=self.store.epochs.to_message())))
        log.info("node %r joined with %s", member.info.name, format_size(member.capacity_bytes))
        return member

    def lose(self, member: Member) -> None:
        if self._lines.pop(member, None):
            log.warning("node %r is gone, with %s of pages", member.info.name, format_size(member.used_bytes))
            self.store.lose(member, time.monotonic())
            self.after_request()

    def start_clear(self, request: pb.Clear, finish: Callable[[KVStoreError | None], None]) -> None:
        async def clear() -> None:
            try:
                await self._clear(request.namespace or None, request.who[:MAX_LABEL_CHARS])
            except KVStoreError as error:
                finish(error)
            else:
                finish(None)

        self._spawn(clear())

    def send_drops(self) -> None:
        for member in list(self.store.directory.with_drops):
            orders = self.store.orders(member)
            if line := self._lines.get(member):
                line.send(pb.Reply(orders=orders))

    def after_request(self) -> None:
        if not self._is_tidying:
            self._is_tidying = True
            self._loop.call_soon(self._tidy)

    def _tidy(self) -> None:
        """A slice at a time, so that requests that come meanwhile wait for one slice at most."""
        self._is_tidying = False
        started = now = time.monotonic()
        while self.store.tidy(now):
            if (now := time.monotonic()) > started + _TIDY_SLICE_S:
                self.after_request()
                break
        self.send_drops()

    async def _keep_time(self) -> None:
        while True:
            before = time.monotonic()
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            # Time for which this process stood still is no node's silence.
            if (paused_s := now - before - TICK_S) > TICK_S:
                for member in self._lines:
                    member.heard_at = min(now, member.heard_at + paused_s)
            self.store.tick(now)
            for member, line in list(self._lines.items()):
                if not self.store.members.is_connected(member):
                    line.hang_up()
            self.after_request()

    async def _clear(self, namespace: bytes | None, who: str) -> None:
        what = repr(Namespace.decode(namespace).label) if namespace else "every namespace"
        async with self._saving:
            epochs = self.store.epochs.after_clear(namespace, time.time())
            await asyncio.to_thread(self._save_epochs, epochs)
        self.store.ledger.cleared(namespace, who, time.monotonic())
        self._announce(epochs)
        log.info("%s was cleared by %r", what, who)
        deadline = time.monotonic() + _CLEAR_PATIENCE_S
        while time.monotonic() < deadline and (
            self.store.chores or any(member.latest_epoch < epochs.latest for member in self.store.members.live())
        ):
            await asyncio.sleep(0.005)

    def _announce(self, epochs: Epochs) -> None:
        self.store.raise_epochs(epochs, time.monotonic())
        news = pb.Reply(orders=pb.Orders(epochs=self.store.epochs.to_message()))
        for line in list(self._lines.values()):
            line.send(news)
        self.after_request()

    async def _save_learnt_epochs(self) -> None:
        async with self._saving:
            try:
                await asyncio.to_thread(self._save_epochs, self.store.epochs)
            except KVStoreError as error:
                log.error("%s", error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
