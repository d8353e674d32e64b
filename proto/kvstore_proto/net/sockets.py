"""Connecting, sending and receiving by a deadline on `time.monotonic()`'s clock. Failures are OSErrors."""

import contextlib
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

from kvstore_proto import native
from kvstore_proto.net import wire
from kvstore_proto.settings.address import Address

_MAX_UNIX_PATH_BYTES = 107
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}

Value = TypeVar("Value")

_dialled: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()
_resolving: "dict[Address, futures.Future[list[Any]]]" = {}


def dial(address: Address, deadline: float) -> socket.socket:
    """A non-blocking connection. The name is resolved each time, and no proxy is asked."""
    choices = resolve(address, deadline)
    for family, _, _, _, target in choices[:-1]:
        with contextlib.suppress(OSError):
            return connect(family, target, time.monotonic() + seconds_left(deadline) / len(choices))
    return connect(choices[-1][0], choices[-1][4], deadline)


def dial_unix(path: Path, deadline: float) -> socket.socket:
    with unix_address(path) as target:
        return connect(socket.AF_UNIX, target, deadline)


def resolve(address: Address, deadline: float) -> list[Any]:
    with contextlib.suppress(socket.gaierror):
        return socket.getaddrinfo(*address, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    # The resolver takes no deadline, so it gets a thread: one for each name, however many callers wait.
    mine: futures.Future[list[Any]] = futures.Future()
    answer = _resolving.setdefault(address, mine)
    if answer is mine:
        answer.add_done_callback(lambda _: _resolving.pop(address))
        call_on_thread(lambda: socket.getaddrinfo(*address, type=socket.SOCK_STREAM), answer)
    try:
        return answer.result(seconds_left(deadline))
    except futures.TimeoutError:
        raise TimeoutError(f"{address.host} did not resolve in time") from None


@contextlib.contextmanager
def unix_address(path: Path) -> Iterator[str]:
    """A name for the path that is short enough for a socket's address."""
    if len(os.fsencode(path)) <= _MAX_UNIX_PATH_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH | os.O_CLOEXEC)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def tune(connection: socket.socket) -> None:
    """Makes small messages leave at once, and a connection to a host that has vanished fail within a minute."""
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in {socket.TCP_NODELAY: 1, **_KEEPALIVE}.items():
            connection.setsockopt(socket.IPPROTO_TCP, option, value)


def send(connection: socket.socket, data: bytes, deadline: float) -> None:
    native.send(connection.fileno(), data, b"", b"", b"", deadline)


def receive(connection: socket.socket, size_bytes: int, deadline: float) -> bytes:
    return native.receive(connection.fileno(), 0, b"", b"", b"", b"", size_bytes, deadline)[1]


def receive_frame(connection: socket.socket, most_bytes: int, deadline: float) -> bytes:
    """The payload. A frame that is too large is refused before any of it is read."""
    _, size_bytes = wire.parse_prefix(receive(connection, wire.PREFIX.size, deadline), most_bytes)
    return receive(connection, size_bytes, deadline)


def seconds_left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def call_on_thread(call: Callable[[], Value], result: futures.Future[Value]) -> None:
    """For a call that takes no deadline. An executor would not do, because it joins its threads when Python exits."""

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="kvstore-call", daemon=True).start()


def connect(family: int, target: Any, deadline: float) -> socket.socket:
    connection = socket.socket(family)
    _dialled.add(connection)
    try:
        connection.settimeout(max(seconds_left(deadline), 0.001))
        connection.connect(target)
        connection.setblocking(False)
        tune(connection)
    except OSError:
        connection.close()
        raise
    return connection


def _close_inherited() -> None:
    """A node frees a writer's reservation when the connection closes, so a forked child must not hold it open."""
    for connection in list(_dialled):
        connection.close()
    _resolving.clear()


os.register_at_fork(after_in_child=_close_inherited)
