"""Shared memory: messages go over the node's Unix socket, and the client copies to and from its mapped segments."""

import os
import socket
from array import array
from pathlib import Path

from kvstore_client.core.effects import RunRound
from kvstore_client.core.nodes import TCP_ONLY
from kvstore_client.core.requests import NodeRequest
from kvstore_client.transports.interface import Connection, NativeRequest, NoRouteError, Transport
from kvstore_client.transports.mapping import Mapping
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import cause
from kvstore_proto.host import identity, socket_folder
from kvstore_proto.net import sockets, wire
from kvstore_proto.settings import ClientSettings

_MAX_SEGMENTS = 253  # One message can carry this many file descriptors.


class ShmTransport(Transport):
    @staticmethod
    def is_allowed(settings: ClientSettings) -> bool:
        return settings.protocol not in TCP_ONLY

    def connect(self, node: pb.NodeInfo, deadline: float, watch: Connection | None) -> Connection:
        path = (self._settings.socket_dir or Path(node.socket_dir)) / wire.socket_name(node.incarnation)
        try:
            dialled = sockets.dial_unix(path, deadline)
            # A folder that was set here is the operator's own choice.
            if not self._settings.socket_dir and (user := socket_folder.stranger_behind(dialled, path.parent)):
                dialled.close()
                raise NoRouteError(
                    f"its socket {path} is served by user {user}, who may be posing as the node."
                    f" If that user does run the node, set socket_dir to {path.parent} here."
                )
            # No token is needed, because the socket's permissions guard it.
            connection = Connection(self, dialled, node, None, deadline)
            connection.mapping = (watch and watch.mapping) or _map_segments(connection.socket, deadline)
        except TimeoutError:
            raise
        except OSError as error:
            raise NoRouteError(_explain(node, path, error) if is_on_this_host(node) else "") from None
        return connection

    def begin(self, connection: Connection, request: NodeRequest, of: RunRound, is_first: bool) -> NativeRequest:
        hint = {"segment": _nearest_segment(request.node.info)} if of.op == "write" else {}
        message = request.message(of.op, **hint, **of.fields)
        return connection.socket.fileno(), message, *request.packed(), connection.mapping.packed


def is_on_this_host(node: pb.NodeInfo) -> bool:
    return node.boot_id == identity.boot_id()


def _explain(node: pb.NodeInfo, path: Path, error: OSError) -> str:
    if isinstance(error, PermissionError):
        remedy = "Run both as one user or group, or widen the node's socket_mode."
    else:
        remedy = f"Mount the node's {node.socket_dir} here at {path.parent}, or set socket_dir to where it is mounted."
    return f"its socket {path} does not open ({cause(error)}). {remedy}"


def _map_segments(connection: socket.socket, deadline: float) -> Mapping:
    fds = array("i")
    try:
        sockets.send(connection, wire.message({"op": "segments"}), deadline)
        connection.settimeout(max(sockets.seconds_left(deadline), 0.001))
        # A program that another thread starts now must not keep the node's memory. `recv_fds` ignores its flags.
        space_bytes = socket.CMSG_SPACE(_MAX_SEGMENTS * fds.itemsize)
        _, ancillary, flags, _ = connection.recvmsg(1, space_bytes, socket.MSG_CMSG_CLOEXEC)
        fds.frombytes(b"".join([data for _, kind, data in ancillary if kind == socket.SCM_RIGHTS]))
        connection.setblocking(False)
        if flags & socket.MSG_CTRUNC:
            raise ConnectionError("this process has no free file descriptors for its segments")
        if not fds:
            raise ConnectionError("it sent no segment")
        return Mapping(fds)
    except OSError:
        connection.close()
        raise
    finally:
        for fd in fds:
            os.close(fd)


def _nearest_segment(node: pb.NodeInfo) -> int:
    if len(node.segments) < 2:
        return 0
    here = identity.numa_node()
    return next((number for number, segment in enumerate(node.segments) if segment.numa_node == here), 0)
