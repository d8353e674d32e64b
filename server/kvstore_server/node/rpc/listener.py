"""Where clients come in: the Unix socket, the TCP port, and the limit on their number."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.net import sockets, wire
from kvstore_server.daemon.listening import BACKLOG
from kvstore_server.node.node import Node
from kvstore_server.node.rpc.connection import Connection, Identity

log = logging.getLogger("kvstore")


@contextlib.contextmanager
def unix_listener(folder: Path, incarnation: int, mode: int) -> Iterator[socket.socket]:
    path = folder / wire.socket_name(incarnation)
    draft = path.with_suffix(".new")
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _remove_dead_sockets(folder)
            # Under another name until it listens, or a node that starts now would take it for dead.
            with sockets.unix_address(draft) as address:
                listener.bind(address)
            os.chmod(draft, mode)
            listener.listen(BACKLOG)
            draft.rename(path)
        except OSError as error:
            raise KVStoreError(
                f"cannot make a socket in {folder}: {sockets.cause(error)}. Set socket_dir to a writable folder."
            ) from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _remove_dead_sockets(folder: Path) -> None:
    for path in folder.glob("[0-9a-f]" * 16 + ".sock"):
        with contextlib.suppress(OSError):
            try:
                sockets.dial_unix(path, time.monotonic() + 0.1).close()
            except ConnectionRefusedError:
                if path.is_socket():
                    path.unlink()


class Doors:
    def __init__(self, node: Node, identity: Identity, most_connections: int) -> None:
        self._node = node
        self._identity = identity
        self._most_connections = most_connections
        self._lock = threading.Lock()
        self._admitted = 0
        self._strangers: dict[socket.socket, None] = {}  # have yet to prove the token; oldest first

    def accept_from(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            try:
                connection, _ = listener.accept()
            except OSError:
                time.sleep(0.05)
                continue
            try:
                self._greet(connection)
            except (OSError, RuntimeError) as error:  # The latter when the host has no thread to give.
                log.debug("a connection was dropped: %s", error)
                self._forget(connection)

    def _greet(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        sockets.tune(connection)
        with self._lock:
            is_full = self._admitted + len(self._strangers) >= self._most_connections
            if is_full and (oldest := next(iter(self._strangers), None)):
                del self._strangers[oldest]
                is_full = False
                with contextlib.suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            if not is_full:
                self._strangers[connection] = None
        served = Connection(self._node, self._identity, connection)
        if is_full:
            served.refuse(f"this node has {self._most_connections} connections, which is the most")
            connection.close()
        else:
            threading.Thread(target=self._serve, args=(served, connection), daemon=True).start()

    def _serve(self, served: Connection, connection: socket.socket) -> None:
        try:
            served.open()
            with self._as_admitted(connection):
                served.serve()
        except RefusedError as error:
            log.debug("refused a client: %s", error)
            served.refuse(str(error))
        except OSError:
            pass
        finally:
            self._forget(connection)

    @contextlib.contextmanager
    def _as_admitted(self, connection: socket.socket) -> Iterator[None]:
        with self._lock:
            self._strangers.pop(connection, None)
            self._admitted += 1
        try:
            yield
        finally:
            with self._lock:
                self._admitted -= 1

    def _forget(self, connection: socket.socket) -> None:
        with self._lock:
            self._strangers.pop(connection, None)
            connection.close()
