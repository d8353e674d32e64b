"""The keeper's protocol. A node borrows the memory from its keeper, and a new keeper from that node, in the same way.

    borrower                                                 lender
    {oldest_version, newest_version, name}              -->
                                                        <--  {version, segments, pinned, is_used}, or {refusal}

Each message is a line of JSON. The loan comes with file descriptors: the table, each segment, and then any others,
which are only to be held and passed on. It lasts while the connection is open. A side that ends on purpose first sends
one byte. Fields are only ever added, because a keeper outlives many releases of the node.
"""

import json
import socket
from dataclasses import dataclass
from typing import Any

from kvstore_proto.errors import KVStoreError, RefusedError, cause
from kvstore_proto.net.wire import field
from kvstore_server.memory import Donation, segment

OLDEST_VERSION = VERSION = 1
KEEPER_SOCKET, NODE_SOCKET = "keeper.sock", "borrower.sock"
_MAX_MESSAGE_BYTES, _MAX_FDS = 32768, 253


@dataclass
class Loan:
    donation: Donation
    table_fd: int
    is_used: bool = False  # Some node has had it.


def borrow(connection: socket.socket, name: str) -> Loan:
    """Waits for as long as the lender takes. Raises OSError if it has gone, and RefusedError if it says no."""
    connection.setblocking(True)
    _send(connection, {"oldest_version": OLDEST_VERSION, "newest_version": VERSION, "name": name})
    answer, fds = _receive(connection)
    try:
        segments = [
            segment.attach(fds[at], int(about["numa_node"]), bool(about["huge_pages"]))
            for at, about in enumerate(answer["segments"], 1)
        ]
        return Loan(
            Donation(segments, bool(answer["pinned"]), fds[len(segments) + 1 :]), fds[0], bool(answer["is_used"])
        )
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise KVStoreError(
            f"cannot map the memory that was lent: {cause(error)}. Check ulimit -v and ulimit -n."
        ) from None


def read_request(connection: socket.socket) -> str:
    """Returns the borrower's name. Raises as `borrow` does."""
    hello, _ = _receive(connection, most_fds=0)
    oldest, newest = field(hello, "oldest_version", int), field(hello, "newest_version", int)
    if newest < OLDEST_VERSION or oldest > VERSION:
        raise RefusedError(
            f"it speaks versions {OLDEST_VERSION} to {VERSION} of the keeper's protocol, and was asked for {oldest} to"
            f" {newest}. Upgrade the older of the keeper and the node."
        )
    return field(hello, "name", str)


def lend(connection: socket.socket, loan: Loan) -> None:
    donation = loan.donation
    segments = [{"numa_node": made.numa_node, "huge_pages": made.huge_pages} for made in donation.segments]
    answer = {"version": VERSION, "segments": segments, "pinned": donation.pinned, "is_used": loan.is_used}
    _send(connection, answer, loan.table_fd, *(made.fd for made in donation.segments), *donation.claim_fds)
    loan.is_used = True


def refuse(connection: socket.socket, why: str) -> None:
    _send(connection, {"refusal": why})


def _send(connection: socket.socket, message: dict[str, object], *fds: int) -> None:
    socket.send_fds(connection, [json.dumps(message).encode() + b"\n"], fds)


def _receive(connection: socket.socket, most_fds: int = _MAX_FDS) -> tuple[dict[str, Any], list[int]]:
    """A Unix socket delivers so short a message whole."""
    line, fds, _, _ = socket.recv_fds(connection, _MAX_MESSAGE_BYTES, most_fds)
    if not line:
        raise ConnectionResetError("it has ended")
    try:
        message = dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        raise RefusedError("a message is malformed") from None
    if "refusal" in message:
        raise RefusedError(str(message["refusal"]))
    return message, fds
