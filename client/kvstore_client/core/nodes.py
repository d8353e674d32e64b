"""The nodes as one client sees them: whether each can be trusted to answer, and the idle connections to it."""

import ipaddress
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kvstore_client.core.backoff import Backoff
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
from kvstore_proto.pages.digests import NO_DIGEST
from kvstore_proto.settings.address import Address

SHM_ONLY = ("shm", "host_shm")
TCP_ONLY = ("tcp", "host_tcp")
_CONNECT_TIMEOUT_S = 1.0  # This leaves a put enough time to try another node.
_PROBE_TIMEOUT_S = 1.0
_MAX_IDLE_CONNECTIONS = 16
_IDLE_FOR_S = 10.0  # A node has room for only so many connections.
# A request over TCP is late if it takes longer than this, plus its bytes and pages at these rates.
# They are low because dozens of ranks may share one link.
_SLOW_BASE_S, _SLOW_BYTES_PER_S, _SLOW_PAGES_PER_S = 0.25, 2.5e6, 10e3
_LATE_AGAIN_S = 30.0
# A read of pages that cannot exist, which nodes of every release serve. It moves 80 KiB one way and 48 KiB back, so it
# fails on a link that passes only small packets.
_PROBED_PAGES = 4096
PROBE = wire.message(
    {"op": "read", "namespace": b"", "epoch": 0, "part": b""}
    | {"digests": NO_DIGEST * _PROBED_PAGES, "sizes": b"\1\0\0\0" * _PROBED_PAGES}
)


class Node:
    """After a failure a node is suspect, and calls to it fail at once until a background probe succeeds.

    After late requests it is slow for a while, and the service sends this client elsewhere when it can.
    """

    def __init__(self, info: pb.NodeInfo, protocol: str, boot_id: str, telemetry: Telemetry, clock: Clock) -> None:
        self.info = info
        self.incarnation = info.incarnation
        self.path = ""  # It is known once the node has been reached.
        self.listed_at = clock()
        self.is_local = self.is_on_this_host = info.boot_id == boot_id
        self.is_barred = protocol in SHM_ONLY and not self.is_on_this_host
        self.why_suspect = "it is on another host" if self.is_barred else ""
        if not self.is_on_this_host and _is_name(
            info.host
        ):  # A probe then waits for the name server, and no call does.
            self.why_suspect = self.why_suspect or "its name is yet to be resolved"
        self.has_failed = False  # It is suspect because it was tried.
        self.slowness = Backoff(1, 60, forgotten_after_s=30)
        self.watch: NodeConnection | None = None  # An unused connection that keeps the mapping until the node ends.
        self._protocol, self._telemetry, self._clock = protocol, telemetry, clock
        self._failed_probes = Backoff(0.2, 4, forgotten_after_s=5)
        self._relapses = Backoff(0.1, 30, forgotten_after_s=10)  # A node may pass each probe, and fail each time after.
        self._late_at = -math.inf
        self._is_doubted = False  # A call ran out of time with it, which may be no fault of its own.
        self._idle: list[tuple[float, NodeConnection]] = []  # each with the time of its last use, the oldest first
        self._is_closed = False

    @property
    def is_connected(self) -> bool:
        return bool(self._idle)

    @property
    def needs_probe(self) -> bool:
        """A healthy node on this host is tried once too, so that its memory is mapped before a request needs it."""
        if not self.why_suspect:
            return self._is_doubted or (self.is_on_this_host and not self.path)
        return not self.is_barred and self._clock() >= max(self._failed_probes.until, self._relapses.until)

    def acquire(self, deadline: float) -> Steps[NodeConnection | None]:
        """Returns a connection, or None if the node is suspect. The caller then calls `release` or `fail`."""
        if self.why_suspect:
            return None
        if self._idle:
            return self._idle.pop()[1]
        try:
            return (yield from self._connect(min(deadline, self._clock() + _CONNECT_TIMEOUT_S)))
        except FAILURES as error:
            yield from self.fail(error, deadline)
            return None

    def release(self, connection: NodeConnection) -> Steps[None]:
        is_current = connection.mapping is (self.watch and self.watch.mapping) and not self.why_suspect
        if is_current and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append((self._clock(), connection))
        else:
            yield Close([connection])

    def ask(self, message: bytes, deadline: float, timeout_s: float = wire.STALL_S) -> Steps[dict[str, object]]:
        """Returns the node's answer, which is empty if it gave none."""
        connection = yield from self.acquire(deadline)
        return (yield from self.ask_on(connection, message, deadline, timeout_s)) if connection else {}

    def ask_on(
        self, connection: NodeConnection, message: bytes, deadline: float, timeout_s: float = wire.STALL_S
    ) -> Steps[dict[str, object]]:
        """The same on a connection that the caller has acquired, which this gives back."""
        answer = {}
        try:
            answer = yield AskNode(connection, message, min(deadline, self._clock() + timeout_s))
            yield from self.release(connection)
        except FAILURES as error:
            yield from self.fail(error, deadline)
        return answer

    def reach(self, deadline: float) -> Steps[bool]:
        """Whether it takes a connection. Its path is then known."""
        if connection := (yield from self.acquire(deadline)):
            yield from self.release(connection)
        return connection is not None

    def note_time(self, elapsed_s: float, sizes: Sequence[int]) -> bool:
        """A request for pages of these sizes took that long. Returns whether it was later than any hiccup explains."""
        if self.path != "tcp" or (late_s := elapsed_s - _SLOW_BASE_S) <= 0:
            return False
        if (late_s := late_s - sum(sizes) / _SLOW_BYTES_PER_S - len(sizes) / _SLOW_PAGES_PER_S) <= 0:
            return False
        self._note_late(elapsed_s, late_s)
        return late_s > wire.STALL_S

    def note_damage(self) -> Steps[None]:
        """Pages that were sound at one end failed their checksums at the other. No probe would show that."""
        if self.path == "tcp":
            self._relapses.strike(self._clock())
            yield from self._suspect(ConnectionError("bytes change on the way between it and this host"))

    def fail(self, error: BaseException, deadline: float = math.inf) -> Steps[None]:
        """If the caller's own deadline has passed, another node may have used up the time, so a probe decides."""
        if isinstance(error, TimeoutError):
            self._telemetry.count("timeouts", node=self.incarnation)
            if self._clock() >= deadline:
                self._is_doubted = True
                return
            if not self.why_suspect:
                self._relapses.strike(self._clock())
                self._note_late(wire.STALL_S, wire.STALL_S)  # A lossy link passes probes, and stalls now and then.
        yield from self._suspect(error)

    def probe(self) -> Steps[None]:
        self._is_doubted, was_suspect = False, bool(self.why_suspect)
        try:
            connection = yield from self._connect(self._clock() + _CONNECT_TIMEOUT_S)
            yield AskNode(connection, PROBE, self._clock() + _PROBE_TIMEOUT_S)
        except FAILURES as error:
            self._failed_probes.strike(self._clock())
            yield from self._suspect(error)
            return
        if has_returned := was_suspect and self.has_failed:
            self.has_failed = False
        if was_suspect and not self._is_closed:
            self.why_suspect = ""
        yield from self.release(connection)
        if has_returned:
            yield Log(f"kvstore reaches node {self.info.name!r} again", is_warning=False)

    def close_idle(self, for_s: float = _IDLE_FOR_S) -> Steps[None]:
        if old := [connection for used_at, connection in self._idle if used_at <= self._clock() - for_s]:
            del self._idle[: len(old)]
            yield Close(old)

    def unmap_if_dead(self) -> Steps[None]:
        """Our mapping would keep a dead node's memory allocated, which could stop its successor from starting."""
        if self.watch and (yield IsHungUp(self.watch)):
            yield from self._disconnect()

    def close(self) -> Steps[None]:
        self._is_closed, self.has_failed, self.why_suspect = True, True, "the client is closed"
        yield from self._disconnect()

    def _note_late(self, elapsed_s: float, late_s: float) -> None:
        """One pause of either host or of the service makes all the requests under way late, so those count once."""
        now = self._clock()
        is_again, self._late_at = now - _LATE_AGAIN_S < self._late_at <= now - elapsed_s, now
        if self.path == "tcp" and (is_again or late_s > wire.STALL_S):
            self.slowness.strike(now, 10 * late_s)  # Trying it again then costs a tenth of the time.

    def _suspect(self, error: BaseException) -> Steps[None]:
        is_news, self.has_failed = not self.has_failed, True
        idle, self._idle = self._idle, []
        if is_news:
            self.why_suspect, where = cause(error) or "it failed", Address(self.info.host, self.info.port)
            yield Log(f"kvstore cannot use node {self.info.name!r} at {where}: {self.why_suspect}")
        yield Close([connection for _, connection in idle])

    def _disconnect(self) -> Steps[None]:
        yield from self._suspect(ConnectionError("it has ended"))
        if watch := self.watch:
            self.watch = None
            yield Close([watch])

    def _connect(self, deadline: float) -> Steps[NodeConnection]:
        connection: NodeConnection = yield ConnectToNode(self.info, self.watch, deadline)
        is_new_path, self.path = connection.path != self.path, connection.path
        self.is_local = self.is_on_this_host if self._protocol in TCP_ONLY else self.path == "shm"
        if connection.mapping and not self.watch and not self._is_closed:
            self.watch = connection
            return (yield from self._connect(deadline))
        if is_new_path and connection.why_not_shm:
            self._telemetry.count("fallbacks", node=self.info.incarnation, transport="shm")
            yield Log(
                f"kvstore cannot share memory with node {self.info.name!r} on this host: {connection.why_not_shm}"
            )
        return connection


def _is_name(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return bool(host)
    return False


class NodeMap(NamedTuple):
    """The nodes, by the numbers that stand for them in a reply of the service."""

    version: int
    nodes: dict[int, Node]

    def suspect_numbers(self) -> set[int]:
        return {number for number, node in self.nodes.items() if node.why_suspect}

    def add_view(self, request: pb.Lookup | pb.Place | pb.Usage, now: float, failed: Collection[Node] = ()) -> None:
        """Tells the service how this client finds the nodes. Those that `failed` are avoided too."""
        for node in self.nodes.values():
            if node.why_suspect or node in failed:
                request.avoided_nodes.append(node.incarnation)
            elif now < node.slowness.until:
                request.slow_nodes.append(node.incarnation)
            elif node.is_local and not isinstance(request, pb.Usage):
                request.local_nodes.append(node.incarnation)

    def node_for_copies(self) -> Node | None:
        """The node on this host that keeps copies of remote pages. Every client of the host picks the same one."""
        mapped = [node for node in self.nodes.values() if node.watch and not node.why_suspect]
        return min(mapped, key=lambda node: node.info.incarnation, default=None)
