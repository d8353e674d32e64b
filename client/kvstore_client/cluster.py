"""Drives the core against a real cluster: performs its effects, and runs its maintenance on background threads."""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from kvstore_client.core import effects
from kvstore_client.core.effects import FAILURES, Effect, Result, Steps
from kvstore_client.core.maintenance import Maintenance
from kvstore_client.core.state import RETRY_EVERY_S, ClientState
from kvstore_client.transports.registry import Transports
from kvstore_client.transports.rounds import run_round
from kvstore_proto.counters import ClientCounter
from kvstore_proto.host import identity
from kvstore_proto.net import control, sockets
from kvstore_proto.net.slots import into_slot
from kvstore_proto.settings import ClientSettings
from kvstore_proto.settings.tokens import REFRESH_EVERY_S, Tokens

log = logging.getLogger("kvstore")

_MOST_TURNS_GIVEN, _TURN_S = 3, 0.0001


class Cluster:
    def __init__(self, settings: ClientSettings, tokens: Tokens, engine: str, rank: int) -> None:
        self.pid = os.getpid()
        self.has_tried = threading.Event()  # It is set after the first background try to reach the service.
        self._tokens = tokens
        self.state = ClientState(settings, engine, rank, identity.boot_id(), time.monotonic)
        self._maintenance = Maintenance(self.state)
        self._transports = Transports(settings, tokens)
        self._own_host = ""  # our address on the way to the service
        self._lock = threading.RLock()  # Reentrant, because a signal handler may call `close` under it.
        self._latest_in_line: object = None  # the operation that last asked for the lock, until it lets go
        self._is_abandoned = False
        self._closed = threading.Event()

    def start(self, wait: bool) -> None:
        """With `wait`, raises KVStoreError unless a metadata service answers in time."""
        if wait:
            try:
                self.run(self._maintenance.attach())
                self._transports.start(self._own_host, self.state.settings.attach_timeout_s)
            except BaseException:
                self.close()
                raise
        tasks = {"kvstore-service": self._maintain_service, "kvstore-nodes": self._maintain_nodes}
        if self.state.settings.token_file:  # It has a thread of its own, since a mount can hang.
            tasks["kvstore-tokens"] = self._refresh_tokens
        for name, task in tasks.items():
            threading.Thread(target=self._repeat, args=(task,), name=name, daemon=True).start()
        atexit.register(self.close)

    def run(self, steps: Steps[Result]) -> Result:
        """Runs one operation on the caller's thread. The core runs under the lock, and its effects outside it."""
        resume: Any = steps.send
        result = None
        try:
            while True:
                if self._latest_in_line:
                    self._give_way()
                self._latest_in_line = steps
                try:
                    with self._lock:
                        effect = resume(result)
                finally:
                    if self._latest_in_line is steps:
                        self._latest_in_line = None
                try:
                    resume, result = steps.send, self._perform(effect)
                except FAILURES as error:
                    resume, result = steps.throw, error
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        finally:
            del result  # An error's traceback refers to this frame, and that cycle could keep a dead node mapped.

    def count(self, name: ClientCounter, value: int, namespace: bytes) -> None:
        with self._lock:
            self.state.telemetry.count(name, value, namespace)

    def close(self) -> None:
        if os.getpid() == self.pid and not self._closed.is_set():
            self._closed.set()
            atexit.unregister(self.close)
            self.run(self._maintenance.close())
            self._transports.close()

    def abandon(self) -> None:
        """Has a background thread close it. The garbage collector calls this, on any thread and under any lock."""
        self._is_abandoned = True

    def _perform(self, effect: Effect) -> Any:
        try:
            match effect:
                case effects.AskService(connection, requests, deadline):
                    return control.exchange(connection, b"".join(map(control.framed, requests)), deadline)
                case effects.RunRound():
                    return run_round(effect)
                case effects.Together(operations):
                    return self._run_together(operations)
                case effects.AskNode(connection, message, deadline):
                    return connection.ask(message, deadline)
                case effects.ConnectToService(address, deadline):
                    connection, admission = control.connect(address, self._tokens.presented, deadline)
                    self._own_host = connection.getsockname()[0]
                    return connection, admission.welcome["term"]
                case effects.ConnectToNode(node, watch, deadline):
                    return self._transports.connect(node, deadline, watch)
                case effects.IsHungUp(connection):
                    return connection.is_hung_up()
                case effects.Close(connections):
                    for connection in connections:
                        connection.close()
                case effects.Sleep(duration_s):
                    return self._closed.wait(duration_s)
                case effects.Log(message, is_warning):
                    log.log(logging.WARNING if is_warning else logging.INFO, "%s", message)
        except BaseException:
            if isinstance(effect, effects.AskService | effects.AskNode):
                effect.connection.close()
            raise

    def _give_way(self) -> None:
        """Lets another thread finish with the lock, rather than wait on it.

        A thread that waits on a lock gets it before it gets the GIL. Beside a busy thread, two that had met there once
        would form a convoy, and each wait for the other and then for the GIL at every step.
        """
        for _ in range(_MOST_TURNS_GIVEN):
            time.sleep(_TURN_S)
            if not self._latest_in_line:
                return

    def _run_together(self, operations: Sequence[Steps[Result]]) -> list[Result]:
        results: list[Future[Result]] = [Future() for _ in operations]
        for steps, result in zip(operations, results):
            try:
                sockets.call_on_thread(partial(self.run, steps), result)
            except RuntimeError:  # The host has no thread to give.
                result.set_result(self.run(steps))
        return [result.result() for result in results]

    def _repeat(self, task: Callable[[], float]) -> None:
        """The task returns the pause before its next turn. If this thread ended, the client would miss for good."""
        has_failed, pause_s = False, 0.0
        while not self._closed.wait(pause_s):
            try:
                if self._is_abandoned:
                    return self.close()
                has_failed, pause_s = False, task()
            except Exception:
                log.log(
                    logging.DEBUG if has_failed else logging.ERROR, "a kvstore background task failed", exc_info=True
                )
                has_failed, pause_s = True, RETRY_EVERY_S

    def _maintain_service(self) -> float:
        self.run(self._maintenance.check_service())
        if not self.state.meta.why_down:
            self._transports.start(self._own_host)
        if not self.has_tried.is_set():
            self.run(self._maintenance.check_nodes())  # A forked child's first call needs the nodes' names resolved.
            self.has_tried.set()
        return into_slot(RETRY_EVERY_S, time.time())

    def _maintain_nodes(self) -> float:
        self.run(self._maintenance.check_nodes())
        return 0 if self._populate_some() else RETRY_EVERY_S

    def _refresh_tokens(self) -> float:
        self._tokens.refresh()
        return REFRESH_EVERY_S

    def _populate_some(self) -> bool:
        watches = [node.watch for node in self.state.node_map.nodes.values()]
        return any(watch and (mapping := watch.mapping) and mapping.populate_some() for watch in watches)
