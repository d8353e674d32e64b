"""The nodes as one client sees them: whether each can be trusted to answer, and the idle connections to it."""

from typing import NamedTuple

from kvstore_client.core.effects import (
    FAILURES,
    AskNode,
    Clock,
    Close,
    ConnectToNode,
    IsHungUp,
    Log,
    NodeConnection,
    Steps,
)
from kvstore_client.core.telemetry import Telemetry
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import cause
from kvstore_proto.net import wire
from kvstore_proto.settings.address import Address

SHM_ONLY = ("shm", "host_shm")
TCP_ONLY = ("tcp", "host_tcp")
_CONNECT_TIMEOUT_S = 1.0  # This leaves a put enough time to try another node.
_PROBE_TIMEOUT_S = 0.5
_MAX_IDLE_CONNECTIONS = 16
_PING = wire.message({"op": "ping"})


class Node:
    """After a failure a node is suspect, and calls to it fail at once until a background probe succeeds."""

    def __init__(self, info: pb.NodeInfo, protocol: str, boot_id: str, telemetry: Telemetry, clock: Clock) -> None:
        self.info = info
        self.path = ""  # It is known once the node has been reached.
        self.listed_at = clock()
        self.is_on_this_host = info.boot_id == boot_id
        self.is_barred = protocol in SHM_ONLY and not self.is_on_this_host
        self.why_suspect = "it is on another host" if self.is_barred else ""
        self.watch: NodeConnection | None = None  # An unused connection that keeps the mapping until the node ends.
        self._protocol, self._telemetry, self._clock = protocol, telemetry, clock
        self._idle: list[NodeConnection] = []
        self._is_closed = False

    @property
    def is_local(self) -> bool:
        return self.path == "shm" if self.path and self._protocol not in TCP_ONLY else self.is_on_this_host

    @property
    def needs_probe(self) -> bool:
        """A healthy node on this host is tried once too, so that its memory is mapped before a request needs it."""
        return not self.is_barred if self.why_suspect else self.is_on_this_host and not self.path

    def acquire(self, deadline: float) -> Steps[NodeConnection | None]:
        """Returns a connection, or None if the node is suspect. The caller then calls `release` or `fail`."""
        if self.why_suspect:
            return None
        if self._idle:
            return self._idle.pop()
        try:
            return (yield from self._connect(min(deadline, self._clock() + _CONNECT_TIMEOUT_S)))
        except FAILURES as error:
            yield from self.fail(error)
            return None

    def release(self, connection: NodeConnection) -> Steps[None]:
        is_current = connection.mapping is (self.watch and self.watch.mapping) and not self.why_suspect
        if is_current and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append(connection)
        else:
            yield Close([connection])

    def ask(self, message: bytes, deadline: float) -> Steps[dict[str, object]]:
        """Returns the node's answer, which is empty if it gave none."""
        answer = {}
        if connection := (yield from self.acquire(deadline)):
            try:
                answer = yield AskNode(connection, message, deadline)
                yield from self.release(connection)
            except FAILURES as error:
                yield from self.fail(error)
        return answer

    def find_path(self, deadline: float) -> Steps[None]:
        if not self.path:
            yield from self.ask(_PING, deadline)

    def fail(self, error: BaseException) -> Steps[None]:
        was_healthy, self.why_suspect = not self.why_suspect, self.why_suspect or cause(error) or "it failed"
        idle, self._idle = self._idle, []
        if isinstance(error, TimeoutError):
            self._telemetry.count("timeouts", node=self.info.incarnation)
        if was_healthy:
            where = Address(self.info.host, self.info.port)
            yield Log(f"kvstore cannot use node {self.info.name!r} at {where}: {self.why_suspect}")
        yield Close(idle)

    def probe(self) -> Steps[None]:
        try:
            connection = yield from self._connect(self._clock() + _PROBE_TIMEOUT_S)
        except FAILURES:
            return
        self.why_suspect = "the client is closed" if self._is_closed else ""
        yield from self.release(connection)
        yield Log(f"kvstore reaches node {self.info.name!r} again", is_warning=False)

    def unmap_if_dead(self) -> Steps[None]:
        """Our mapping would keep a dead node's memory allocated, which could stop its successor from starting."""
        if self.watch and (yield IsHungUp(self.watch)):
            yield from self._disconnect()

    def close(self) -> Steps[None]:
        self._is_closed, self.why_suspect = True, "the client is closed"
        yield from self._disconnect()

    def _disconnect(self) -> Steps[None]:
        yield from self.fail(ConnectionError("it has ended"))
        if watch := self.watch:
            self.watch = None
            yield Close([watch])

    def _connect(self, deadline: float) -> Steps[NodeConnection]:
        connection: NodeConnection = yield ConnectToNode(self.info, self.watch, deadline)
        is_new_path, self.path = connection.path != self.path, connection.path
        if connection.mapping and not self.watch and not self._is_closed:
            self.watch = connection
            return (yield from self._connect(deadline))
        if is_new_path and connection.why_not_shm:
            self._telemetry.count("fallbacks", node=self.info.incarnation)
            yield Log(f"kvstore uses TCP for node {self.info.name!r}, which is on this host: {connection.why_not_shm}")
        return connection


class NodeMap(NamedTuple):
    """The nodes, by the numbers that stand for them in a reply of the service."""

    version: int
    nodes: dict[int, Node]

    def suspect_numbers(self) -> set[int]:
        return {number for number, node in self.nodes.items() if node.why_suspect}

    def node_for_copies(self) -> Node | None:
        """The node on this host that keeps copies of remote pages. Every client of the host picks the same one."""
        mapped = [node for node in self.nodes.values() if node.watch and not node.why_suspect]
        return min(mapped, key=lambda node: node.info.incarnation, default=None)
