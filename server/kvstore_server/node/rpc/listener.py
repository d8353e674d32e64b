"""Accepts clients on the Unix socket and the TCP port."""

import logging
import socket

from kvstore_proto.errors import RefusedError
from kvstore_server.daemon.connections import ConnectionLimit, serve_on_threads, shut_down
from kvstore_server.daemon.unix_socket import UnixSocket
from kvstore_server.node.node import Node
from kvstore_server.node.rpc.connection import Connection, Identity

log = logging.getLogger("kvstore")


class Listener:
    def __init__(self, node: Node, identity: Identity, most_connections: int) -> None:
        self._node = node
        self._identity = identity
        self._limit = ConnectionLimit(most_connections, shut_down)

    def accept_from(self, listener: socket.socket) -> None:
        serve_on_threads(listener, self._limit, self._serve, self._refuse)

    def accept_from_unix(self, unix: UnixSocket) -> None:
        while True:
            serve_on_threads(unix.listener, self._limit, self._serve, self._refuse, until=unix.is_lost)
            unix.restore()

    def _serve(self, client: socket.socket) -> None:
        connection = Connection(self._node, self._identity, client)
        try:
            handshake = connection.shake_hands()
            self._limit.authenticate(client)
            connection.serve(handshake)
        except RefusedError as error:
            log.debug("refused a client: %s", error)
            connection.refuse(str(error))

    def _refuse(self, client: socket.socket) -> None:
        reason = f"this node has {self._limit.most} connections, which is the most"
        Connection(self._node, self._identity, client).refuse(reason)
