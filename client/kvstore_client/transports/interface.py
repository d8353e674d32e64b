"""What a transport must do, and the connection to a node that every transport builds on."""

import socket
from abc import ABC, abstractmethod
from typing import Any

from kvstore_client.core.effects import FAILURES, Outcome, RunRound
from kvstore_client.core.requests import NodeRequest
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import data, wire
from kvstore_proto.rdma.lanes import Lane
from kvstore_proto.settings import ClientSettings, Tokens

NativeRequest = tuple[Any, ...]  # as `native.read` takes it


class NoRouteError(Exception):
    """This transport cannot reach the node, so the next is tried. The message is empty unless that is a surprise."""


class Transport(ABC):
    """One client's way to move pages, shared by its threads. tests/client/transports/test_contract.py checks that:

    - A page that is read is OK only if the bytes delivered match the writer's checksum. If not, it is CORRUPT.
    - A page that is missing or corrupt does not affect the others, or the connection.
    - A round ends by its deadline, and soon after a stall. A node that fails costs only its own requests.
    - A failure is reported in the request's Outcome, and closes its connection. It is never raised.
      If TCP might succeed where this transport failed, the Outcome says so, and the core tries again.
    - Only the request's own pieces of the caller's memory are touched, and none once the round has ended.
    """

    def __init__(self, settings: ClientSettings, tokens: Tokens | None) -> None:
        self._settings, self._tokens = settings, tokens

    @staticmethod
    @abstractmethod
    def is_allowed(settings: ClientSettings) -> bool: ...

    def start(self, own_host: str, timeout_s: float) -> None:  # noqa: B027
        """Begins any slow setup, and waits up to that long for it. It is called once. Requests may come before."""

    def close(self) -> None:  # noqa: B027
        """Undoes `start`. Requests may still be under way."""

    @abstractmethod
    def connect(self, node: pb.NodeInfo, deadline: float, watch: "Connection | None") -> "Connection":
        """`watch` is an open connection to the same node, to share with. Raises NoRouteError or one of FAILURES."""

    @abstractmethod
    def begin(
        self, connection: "Connection", request: NodeRequest, of: RunRound, is_first: bool
    ) -> NativeRequest | None:
        """Its share of a native call, or None to wait for the next. A call's first may block briefly, and must go."""

    def finish(self, connection: "Connection", request: NodeRequest, of: RunRound, outcome: Outcome) -> Outcome:
        return outcome


class Connection:
    """An authenticated connection to a node, for one caller at a time."""

    def __init__(
        self, transport: Transport, dialled: socket.socket, node: pb.NodeInfo, tokens: Tokens | None, deadline: float
    ) -> None:
        self.transport = transport
        self.socket = dialled
        self.path = "shm" if dialled.family == socket.AF_UNIX else "tcp"
        self.why_not_shm = ""
        self.mapping: Any = None
        self.lane: Lane | None = None  # while a request goes by RDMA
        self._tokens = tokens
        try:
            self._admission = data.shake_hands(
                dialled, node.incarnation, tokens.presented if tokens else None, deadline
            )
        except FAILURES:
            self.close()
            raise
        self.welcome = self._admission.welcome

    def renewal(self) -> dict[str, bytes]:
        """The fields that each request needs once this client has switched to another token."""
        mac = self._tokens and self._admission.renewal(self._tokens.presented)
        return {"mac": mac} if mac else {}

    def ask(self, message: bytes, deadline: float) -> dict[str, Any]:
        if renewal := self.renewal():
            message = wire.message(wire.parse_message(message[wire.PREFIX.size :]) | renewal)
        return data.ask(self.socket, message, deadline)

    def is_hung_up(self) -> bool:
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def close(self) -> None:
        self.socket.close()
        self.mapping = None
