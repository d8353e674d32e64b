"""The caller's side of a session with the metadata service, whatever carries it."""

import socket
import time
from collections.abc import Callable

from google.protobuf.message import DecodeError, Message

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.net import auth, sockets, wire
from kvstore_proto.settings.address import Address

Call = Callable[[pb.Request], pb.Reply]
HOW_TO_START = "Start one with `kvstore up` or `kvstore-meta`, or correct meta_service_url."

# A deposed leader steps down long before this. Forgetting lets a cluster move to a new etcd, or do without one.
_TERM_MEMORY_S = 60.0


class Fence:
    """Refuses a service that was elected before the one last heard from."""

    def __init__(self) -> None:
        self._term = 0
        self._heard_at = 0.0

    def check(self, term: int) -> None:
        if 0 < term < self._term and time.monotonic() - self._heard_at < _TERM_MEMORY_S:
            raise UnavailableError("it is no longer the leader")
        self.note(term)

    def note(self, term: int) -> None:
        self._term, self._heard_at = term, time.monotonic()


def accepted(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("refusal"):
        raise (UnavailableError if reply.refusal.try_again else RefusedError)(reply.refusal.message)
    return reply


def fields_of(message: Message) -> auth.Fields:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


def open_session(call: Call, token: bytes | None) -> int:
    """Does the handshake, and returns the service's term."""

    def exchange(fields: auth.Fields) -> auth.Fields:
        if "mac" in fields:
            return fields_of(accepted(call(pb.Request(proof=fields))).welcome)
        return fields_of(accepted(call(pb.Request(hello=fields))).challenge)

    return int(auth.authenticate(exchange, token, auth.META)["term"])


def framed(request: pb.Request) -> bytes:
    return wire.frame(wire.Kind.CONTROL, request.SerializeToString())


def exchange(connection: socket.socket, frames: bytes, deadline: float) -> pb.Reply:
    """Sends the frames, if any, and reads one reply, with a single release of the GIL."""
    _, kind, payload = native.exchange(connection.fileno(), frames, deadline)
    if kind != wire.Kind.CONTROL:
        raise ConnectionError("it is a node, not a metadata service")
    try:
        return pb.Reply.FromString(payload)
    except DecodeError:
        raise ConnectionError("its reply is malformed") from None


def connect(address: Address, token: bytes | None, fence: Fence, deadline: float) -> tuple[socket.socket, int]:
    """An open session in bare frames, and the service's term."""
    connection = sockets.dial(address, deadline)
    try:
        term = open_session(lambda request: exchange(connection, framed(request), deadline), token)
        fence.check(term)
    except BaseException:
        connection.close()
        raise
    return connection, term
