"""The caller's side of a session with the metadata service, in bare frames or over gRPC."""

import math
import socket
from collections.abc import Callable

from google.protobuf.message import DecodeError, Message

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.net import auth, sockets, wire
from kvstore_proto.settings.address import Address

Call = Callable[[pb.Request], pb.Reply]


def accepted(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("refusal"):
        raise (UnavailableError if reply.refusal.try_again else RefusedError)(reply.refusal.message)
    return reply


def fields_of(message: Message) -> auth.Fields:
    return {field.name: getattr(message, field.name) for field in message.DESCRIPTOR.fields}


def open_session(call: Call, token: bytes | None) -> auth.Admission:
    """Does the handshake. The welcome has the service's `term`, which the caller checks against its Fence."""

    def exchange(fields: auth.Fields) -> auth.Fields:
        if "mac" in fields:
            return fields_of(accepted(call(pb.Request(proof=fields))).welcome)
        return fields_of(accepted(call(pb.Request(hello=fields))).challenge)

    return auth.authenticate(exchange, token, auth.META)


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


def connect(
    address: Address, token: bytes | None, deadline: float, dial_deadline: float = math.inf
) -> tuple[socket.socket, auth.Admission]:
    """Opens a session in bare frames."""
    connection = sockets.dial(address, min(deadline, dial_deadline))
    try:
        return connection, open_session(lambda request: exchange(connection, framed(request), deadline), token)
    except BaseException:
        connection.close()
        raise
