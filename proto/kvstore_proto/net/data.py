"""The caller's side of a connection to a node, for clients and for nodes that pull."""

import socket
from typing import Any

from kvstore_proto import native
from kvstore_proto.net import auth, wire


def ask(connection: socket.socket, message: bytes, deadline: float) -> dict[str, Any]:
    """Returns the node's answer, which is empty if it consists of entries."""
    _, kind, payload = native.exchange(connection.fileno(), message, deadline)
    return {} if kind == wire.Kind.ENTRIES else wire.parse_message(payload)


def shake_hands(connection: socket.socket, incarnation: int, token: bytes | None, deadline: float) -> auth.Admission:
    def exchange(fields: auth.Fields) -> auth.Fields:
        return ask(connection, wire.message(fields), deadline)

    return auth.authenticate(exchange, token, auth.node_name(incarnation), incarnation=incarnation)
