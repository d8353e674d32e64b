"""Accepts clients on the Unix socket and the TCP port."""

import contextlib
import logging
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from kvstore_proto.errors import KVStoreError, RefusedError, cause
from kvstore_proto.net import sockets, wire
from kvstore_server.daemon.connections import ConnectionLimit, serve_on_threads, shut_down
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
                f"cannot make a socket in {folder}: {cause(error)}. Set socket_dir to a writable folder."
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


class Listener:
    def __init__(self, node: Node, identity: Identity, most_connections: int) -> None:
        self._node = node
        self._identity = identity
        self._limit = ConnectionLimit(most_connections, shut_down)

    def accept_from(self, listener: socket.socket) -> None:
        serve_on_threads(listener, self._limit, self._serve, self._refuse)

    def _serve(self, client: socket.socket) -> None:
        connection = Connection(self._node, self._identity, client)
        try:
            connection.shake_hands()
            self._limit.authenticate(client)
            connection.serve()
        except RefusedError as error:
            log.debug("refused a client: %s", error)
            connection.refuse(str(error))

    def _refuse(self, client: socket.socket) -> None:
        reason = f"this node has {self._limit.most} connections, which is the most"
        Connection(self._node, self._identity, client).refuse(reason)
