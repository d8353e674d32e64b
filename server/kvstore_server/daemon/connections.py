"""The limit on a daemon's connections, and a thread for each."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from kvstore_server.daemon import health
from kvstore_server.daemon.acceptor import RETRY_S, Acceptor

_WAKE_EVERY_S = 1.0
_MOST_CLOSING = 8

Connection = TypeVar("Connection")


class ConnectionLimit(Generic[Connection]):
    """At the limit, the oldest unauthenticated connection is closed to admit a new one.

    It keeps its descriptor until its thread or the event loop next runs. Accepting is quicker than that, so a burst of
    callers would take every descriptor if the listener did not wait for `has_room`.
    """

    def __init__(self, most: int, close: Callable[[Connection], None]) -> None:
        self.most = most
        self._close = close
        self._lock = threading.Condition()
        self._open: set[Connection] = set()
        self._authenticated: set[Connection] = set()
        self._unauthenticated: dict[Connection, None] = {}  # oldest first

    def has_room(self, timeout_s: float = 0) -> bool:
        with self._lock:
            return self._lock.wait_for(lambda: len(self._open) < self.most + _MOST_CLOSING, timeout_s)

    def note_opened(self, connection: Connection) -> None:
        with self._lock:
            self._open.add(connection)

    def note_closed(self, connection: Connection) -> None:
        with self._lock:
            self._open.discard(connection)
            self._lock.notify()

    def admit(self, connection: Connection) -> bool:
        """False if authenticated connections take up every place."""
        with self._lock:
            if len(self._authenticated) + len(self._unauthenticated) >= self.most:
                if not self._unauthenticated:
                    return False
                oldest = next(iter(self._unauthenticated))
                del self._unauthenticated[oldest]
                self._close(oldest)
            self._unauthenticated[connection] = None
            return True

    def authenticate(self, connection: Connection) -> None:
        with self._lock:
            self._unauthenticated.pop(connection, None)
            self._authenticated.add(connection)

    def remove(self, connection: Connection) -> None:
        """Call before closing it. Otherwise `admit` could shut down another socket that has taken its descriptor."""
        with self._lock:
            self._unauthenticated.pop(connection, None)
            self._authenticated.discard(connection)


def shut_down(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def serve_on_threads(
    listener: socket.socket,
    limit: ConnectionLimit[socket.socket],
    serve: Callable[[socket.socket], None],
    refuse: Callable[[socket.socket], None] = shut_down,
    *,
    turn_away: Callable[[socket.socket], None] = shut_down,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Accepts connections until the listener is closed or `until`, which is asked about once a second, holds.

    `refuse` answers a caller who is past the limit, and `turn_away` one for whom there is no descriptor.
    """

    def run(handle: Callable[[socket.socket], None], connection: socket.socket) -> None:
        with health.logged("serving a connection"), connection, contextlib.suppress(OSError):
            try:
                handle(connection)
            finally:
                limit.remove(connection)
        limit.note_closed(connection)

    def has_room() -> bool:
        return limit.has_room(_WAKE_EVERY_S)

    def admit(connection: socket.socket) -> None:
        limit.note_opened(connection)
        if not limit.admit(connection):
            return run(refuse, connection)
        try:
            threading.Thread(target=run, args=(serve, connection), daemon=True).start()
        except RuntimeError as error:  # The host has no thread to give.
            health.note_failure("accepting connections", error)
            run(shut_down, connection)

    poller = select.poll()
    poller.register(listener, select.POLLIN)
    with contextlib.closing(Acceptor(listener, turn_away)) as acceptor:
        while listener.fileno() >= 0 and not until():
            if poller.poll(_WAKE_EVERY_S * 1000) and not acceptor.accept_waiting(admit, has_room):
                time.sleep(RETRY_S)
