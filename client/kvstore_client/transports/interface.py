"""One connection to a node: by its Unix socket with its memory mapped, or by TCP."""

import os
import socket
from pathlib import Path
from typing import Any

from kvstore_client.transports.mapping import Mapping
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.host import identity
from kvstore_proto.net import auth, sockets, wire
from kvstore_proto.settings import Address, ClientSettings

SHM_ONLY = ("shm", "host_shm")
TCP_ONLY = ("tcp", "host_tcp")
_MAX_SEGMENTS = 253  # the descriptors that one message can carry


class Link:
    """For one caller at a time. Failures are OSError or KVStoreError, and after one it must be closed."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.mapping: Mapping | None = None
        self.welcome: auth.Fields = {}
        self.why_not_shm = ""  # for a node on this host that is reached by TCP against the settings' wish

    @property
    def path(self) -> str:
        return "shm" if self.socket.family == socket.AF_UNIX else "tcp"

    def ask(self, request: bytes, deadline: float) -> dict[str, Any]:
        return wire.parse_message(native.exchange(self.socket.fileno(), request, deadline)[2])

    def is_hung_up(self) -> bool:
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False
        except OSError:
            pass
        return True

    def close(self) -> None:
        self.socket.close()
        self.mapping = None


def is_on_this_host(node: pb.NodeInfo) -> bool:
    return node.boot_id == identity.boot_id()


def connect(
    node: pb.NodeInfo, settings: ClientSettings, token: bytes | None, deadline: float, mapping: Mapping | None = None
) -> Link:
    """By the best path that the settings allow. `mapping` is the node's memory, if another link has mapped it."""
    why_not_shm = ""
    if settings.protocol not in TCP_ONLY:
        path = (settings.socket_dir or Path(node.socket_dir)) / wire.socket_name(node.incarnation)
        try:
            return _open(sockets.dial_unix(path, deadline), node, None, deadline, mapping)
        except TimeoutError:
            raise
        except OSError as error:
            why_not_shm = _explain_no_shm(node, path, error)
        if settings.protocol in SHM_ONLY:
            raise RefusedError(
                f"protocol {settings.protocol} cannot reach it: {why_not_shm or 'it is on another host'}"
            )
    link = _open(sockets.dial(Address(node.host, node.port), deadline), node, token, deadline, None)
    link.why_not_shm = why_not_shm
    return link


def _explain_no_shm(node: pb.NodeInfo, path: Path, error: OSError) -> str:
    if not is_on_this_host(node):
        return ""
    if isinstance(error, PermissionError):
        remedy = "Run both as one user or group, or widen the node's socket_mode."
    else:
        remedy = f"Mount the node's {node.socket_dir} here at {path.parent}, or set socket_dir to where it is mounted."
    return f"its socket {path} does not open ({sockets.cause(error)}). {remedy}"


def _open(
    connection: socket.socket, node: pb.NodeInfo, token: bytes | None, deadline: float, mapping: Mapping | None
) -> Link:
    link = Link(connection)
    try:
        link.welcome = auth.authenticate(
            lambda fields: link.ask(wire.message(fields), deadline),
            token,
            auth.node_name(node.incarnation),
            incarnation=node.incarnation,
        )
        if link.path == "shm":
            link.mapping = mapping or _map_segments(connection, deadline)
    except (OSError, KVStoreError):
        link.close()
        raise
    return link


def _map_segments(connection: socket.socket, deadline: float) -> Mapping:
    sockets.send(connection, wire.message({"op": "segments"}), deadline)
    connection.settimeout(max(sockets.seconds_left(deadline), 0.001))
    _, fds, _, _ = socket.recv_fds(connection, 1, _MAX_SEGMENTS)
    try:
        connection.setblocking(False)
        if not fds:
            raise ConnectionError("it sent no segment")
        return Mapping(fds)
    finally:
        for fd in fds:
            os.close(fd)
