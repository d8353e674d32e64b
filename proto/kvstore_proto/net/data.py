"""The caller's side of a connection to a node, for clients and for whatever moves parts between nodes."""

import socket
import time
from collections.abc import Container, Iterator, Sequence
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


def ask_for_entries(connection: socket.socket, sent: bytes, count: int) -> list[tuple[int, ...]]:
    """Over TCP, where entries have no extents."""
    deadline = time.monotonic() + wire.MOST_TRANSFER_S
    _, kind, payload = native.exchange(connection.fileno(), sent, deadline, wire.STALL_S)
    if kind == wire.Kind.MESSAGE:
        wire.parse_message(payload)  # This raises the node's refusal.
    if kind != wire.Kind.ENTRIES or len(payload) != count * wire.ENTRY.size:
        raise ConnectionError("its reply is malformed")
    return list(wire.ENTRY.iter_unpack(payload))


def guess_sizes(rounded_sizes: Sequence[int], found: Container[int]) -> Iterator[list[tuple[int, int]]]:
    """The places and sizes to name in each read of a move. Add the places of the parts that a read brings to `found`.

    A read must name a part's exact size. For one that misses at its rounded size, the next read names all that fit.
    """
    for shortfalls in (range(1), range(1, wire.GRANULE_BYTES)):
        lacking = [(page, size) for page, size in enumerate(rounded_sizes) if page not in found]
        if guesses := [(page, size - shortfall) for page, size in lacking for shortfall in shortfalls]:
            yield guesses
