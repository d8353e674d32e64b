"""The limit on a daemon's connections, and a thread for each."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

log = logging.getLogger("kvstore")

Connection = TypeVar("Connection")


class ConnectionLimit(Generic[Connection]):
    """At the limit, the oldest unauthenticated connection is closed to admit a new one."""

    def __init__(self, most: int, close: Callable[[Connection], None]) -> None:
        self.most = most
        self._close = close
        self._lock = threading.Lock()
        self._authenticated: set[Connection] = set()
        self._unauthenticated: dict[Connection, None] = {}  # oldest first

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
) -> None:
    """Accepts connections until the listener is closed."""

    def run(handle: Callable[[socket.socket], None], connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            try:
                handle(connection)
            finally:
                limit.remove(connection)

    while listener.fileno() >= 0:
        try:
            connection, _ = listener.accept()
        except OSError:
            time.sleep(0.05)
            continue
        if not limit.admit(connection):
            run(refuse, connection)
            continue
        try:
            threading.Thread(target=run, args=(serve, connection), daemon=True).start()
        except RuntimeError as error:  # The host has no thread to give.
            log.debug("a connection was dropped: %s", error)
            run(shut_down, connection)
