"""Connecting, sending and receiving by a deadline on `time.monotonic()`'s clock. Failures are OSErrors."""

import contextlib
import errno
import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

from kvstore_proto import native
from kvstore_proto.net import resolver, wire
from kvstore_proto.net.resolver import Target
from kvstore_proto.settings.address import Address

_MAX_UNIX_PATH_BYTES = 107
_HEAD_START_S = 0.1
# These say only that this host lacks one of the two IP versions, so another address's failure says more.
_NO_SUCH_NETWORK = (errno.ENETUNREACH, errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_KEEPALIVE = {socket.TCP_KEEPIDLE: 30, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 3}

Value = TypeVar("Value")

_dialled: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def dial(address: Address, deadline: float) -> socket.socket:
    """A non-blocking connection to whichever of the host's addresses answers first. No proxy is asked."""
    targets = resolver.resolve(address, deadline)
    if len(targets) == 1:
        return connect(*targets[0], deadline)
    connection, target = _race(targets, deadline)
    resolver.prefer(address, target)
    return connection


def dial_unix(path: Path, deadline: float) -> socket.socket:
    with unix_address(path) as target:
        return connect(socket.AF_UNIX, target, deadline)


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


def _race(targets: list[Target], deadline: float) -> tuple[socket.socket, Target]:
    """Happy Eyeballs (RFC 8305): each address gets a short head start, and keeps trying while the next ones begin."""
    head_start_s = min(_HEAD_START_S, seconds_left(deadline) / (2 * len(targets)))
    untried, errors = targets[::-1], []
    attempts: dict[int, tuple[socket.socket, Target]] = {}
    poller = select.poll()
    try:
        while untried or attempts:
            if untried:
                try:
                    attempt = _begin_connecting(target := untried.pop())
                except OSError as error:
                    errors.append(error.errno or errno.EIO)
                    continue
                attempts[attempt.fileno()] = attempt, target
                poller.register(attempt, select.POLLOUT)
            ready = poller.poll(1000 * (head_start_s if untried else min(seconds_left(deadline) + 0.001, 3600)))
            if not ready and not untried:
                raise TimeoutError("timed out")
            for fd, _ in ready:
                if not (code := attempts[fd][0].getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    return attempts.pop(fd)
                errors.append(code)
                poller.unregister(fd)
                attempts.pop(fd)[0].close()
    finally:
        for attempt, _ in attempts.values():
            attempt.close()
    code = min(errors, key=_NO_SUCH_NETWORK.__contains__)
    raise OSError(code, os.strerror(code))


def _begin_connecting(target: Target) -> socket.socket:
    connection = socket.socket(target.family)
    _dialled.add(connection)
    try:
        connection.setblocking(False)
        tune(connection)
        with contextlib.suppress(BlockingIOError):
            connection.connect(target.sockaddr)
    except OSError:
        connection.close()
        raise
    return connection


def _close_inherited() -> None:
    """A node frees a writer's reservation when the connection closes, so a forked child must not hold it open."""
    for connection in list(_dialled):
        connection.close()


os.register_at_fork(after_in_child=_close_inherited)
