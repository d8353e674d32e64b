"""The node's answers on /health and /ready."""

import threading
from concurrent.futures import Future

from kvstore_proto.net import sockets
from kvstore_server.daemon import health
from kvstore_server.daemon.http import ROUTE_TIMEOUT_S, Route
from kvstore_server.node.node import Node


class Probes:
    def __init__(self, is_registered: threading.Event, first_step: str) -> None:
        self.node: Node | None = None  # It is set once the node has its memory.
        self.routes: dict[str, Route] = {"/health": self._health, "/ready": self._readiness}
        self._is_registered = is_registered
        self._first_step = first_step
        self._lock = threading.Lock()
        self._last_try: Future[None] | None = None

    def _health(self) -> tuple[bool, str]:
        self._await_core()
        return health.verdict()

    def _readiness(self) -> tuple[bool, str]:
        if self.node is None:
            return False, f"{self._first_step}\n"
        self._await_core()
        return (True, "registered\n") if self._is_registered.is_set() else (False, "no metadata service\n")

    def _await_core(self) -> None:
        """Takes the node's lock as a request would. Probes share a try, so a stuck lock costs only one thread."""
        if node := self.node:
            with self._lock:
                if (attempt := self._last_try) is None or attempt.done():
                    attempt = Future()
                    sockets.call_on_thread(lambda: node.update(lambda: None), attempt)
                    self._last_try = attempt
            attempt.result(ROUTE_TIMEOUT_S)
