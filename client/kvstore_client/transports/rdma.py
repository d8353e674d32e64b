"""RDMA: messages go over TCP, and the side that receives the pages has its agent pull them through staging.

No agent sees the caller's memory, so a byte that comes late cannot reach it. Where RDMA fails, TCP stands in.
"""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from kvstore_client.core.backoff import Backoff
from kvstore_client.core.effects import FAILURES, Outcome, RunRound
from kvstore_client.core.nodes import Node
from kvstore_client.core.requests import NodeRequest
from kvstore_client.transports.interface import Connection, NativeRequest
from kvstore_client.transports.tcp import TcpTransport
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, cause
from kvstore_proto.net import wire
from kvstore_proto.net.wire import Status
from kvstore_proto.rdma.agent import Agent, has_agent
from kvstore_proto.rdma.lanes import FAULTS, NODE_IS_BUSY, Lane, Offer
from kvstore_proto.rdma.staging import OF_RANK
from kvstore_proto.settings import Address, ClientSettings, Tokens

log = logging.getLogger("kvstore")

MIN_PAGE_BYTES = 4096  # Each page is a read of its own, so TCP suits smaller ones better.
_LANE_WAIT_S = 0.2
_PROBE_EVERY_S = 0.2
_PROBE_LANE_WAIT_S = 10.0  # Mooncake keeps the lane of a failed read for up to 5 s.
_PROBE_TIMEOUT_S = 2 * wire.STALL_S


@dataclass
class _Route:
    """RDMA between this client and one node."""

    offer: Offer | None = None  # None while it is down. A connection's own may be from before the agent restarted.
    why_down: str = ""
    probes: Backoff = field(default_factory=lambda: Backoff(0.5, 30, forgotten_after_s=30))


class RdmaTransport(TcpTransport):
    def __init__(self, settings: ClientSettings, tokens: Tokens | None) -> None:
        super().__init__(settings, tokens)
        self.kind = settings.rdma_transport or "rdma"
        self.agent = Agent(settings, OF_RANK, settings.device_names(rank=0))
        self._routes: WeakKeyDictionary[Node, _Route] = WeakKeyDictionary()
        self._corrupt: WeakKeyDictionary[NodeRequest, bytes] = WeakKeyDictionary()  # and the statuses that RDMA gave
        self._closed = threading.Event()

    @staticmethod
    def is_allowed(settings: ClientSettings) -> bool:
        return has_agent(settings)

    def start(self, own_host: str, timeout_s: float) -> None:
        self.agent.start(own_host)
        threading.Thread(target=self._probe_failed_routes, name="kvstore-rdma-probes", daemon=True).start()
        self.agent.has_tried.wait(timeout_s)

    def close(self) -> None:
        self._closed.set()
        self.agent.close()

    def connect(self, node: pb.NodeInfo, deadline: float, watch: Connection | None) -> Connection:
        connection = super().connect(node, deadline, watch)
        if self.agent.host:
            self.agent.start(dialable_host(self.agent.host, connection))
        return connection

    def begin(self, connection: Connection, request: NodeRequest, of: RunRound, is_first: bool) -> NativeRequest | None:
        lanes = self.agent.lanes if _is_worth_staging(request) and not request.needs_tcp else None
        if lanes and (offer := self._route_to(request.node, connection).offer):
            if lane := lanes.take(_LANE_WAIT_S if is_first else 0):
                connection.lane = lane
                return self._staged(connection, request, of, lane, offer)
            if not lanes.is_starved:
                return None
        return super().begin(connection, request, of, is_first)

    def finish(self, connection: Connection, request: NodeRequest, of: RunRound, outcome: Outcome) -> Outcome:
        lane, connection.lane, error = connection.lane, None, outcome.error
        if not lane:
            if (Status.CORRUPT, Status.OK) in zip(self._corrupt.pop(request, b""), outcome.statuses):
                self._fail(request.node, "bytes change on the way")
            return outcome._replace(stands_in_for=self.kind) if _is_worth_staging(request) else outcome
        if not error:
            lane.give_back()
            if Status.CORRUPT not in outcome.statuses:
                return outcome._replace(transport=self.kind)
            self._corrupt[request] = outcome.statuses  # TCP will show whether those pages are bad in themselves.
            return Outcome(b"", None, needs_tcp=True)
        lane.close()
        if fault := _fault_of_rdma(error, of):
            self._fail(request.node, fault)
        if isinstance(error, TimeoutError) or time.monotonic() >= of.deadline:  # TCP would do no better.
            return outcome._replace(error=TimeoutError(), transport=self.kind)
        return Outcome(b"", error, needs_tcp=True)

    def probe(self, node: pb.NodeInfo) -> Offer:
        """Moves a page each way. Raises one of FAILURES, which names the cause."""
        with contextlib.closing(self.connect(node, time.monotonic() + _PROBE_TIMEOUT_S, None)) as connection:
            offer, lanes = self._offer_of(node, connection), self.agent.lanes
            if not lanes or not (lane := lanes.take(_PROBE_LANE_WAIT_S)):
                raise KVStoreError("every lane of this client is busy" if lanes else self.agent.why_down)
            try:
                lane.probe(offer)
            except KVStoreError as error:
                raise KVStoreError(
                    f"this host could not pull from the node's agent at {offer.engine}: {error}"
                ) from None
            connection.ask(wire.message({"op": "probe", **lane.offer._asdict()}), time.monotonic() + _PROBE_TIMEOUT_S)
        return offer

    def _staged(
        self, connection: Connection, request: NodeRequest, of: RunRound, lane: Lane, offer: Offer
    ) -> NativeRequest:
        if of.op == "write":
            segments, (native_lane, fields) = None, lane.sending()
        else:
            sizes = [segment.size_bytes for segment in request.node.info.segments]
            segments = b"".join(map(wire.SEGMENT.pack, offer.segment_addresses, sizes))
            native_lane, fields = lane.receiving_from(offer), {"extents_only": True}
        message = request.message(of.op, **fields, **of.fields, **connection.renewal())
        return connection.socket.fileno(), message, *request.packed(), segments, native_lane

    def _route_to(self, node: Node, connection: Connection) -> _Route:
        if node not in self._routes:
            try:
                self._routes[node] = _Route(self._offer_of(node.info, connection))
            except KVStoreError as error:
                self._routes.setdefault(node, _Route())
                self._fail(node, str(error))
        return self._routes[node]

    def _offer_of(self, node: pb.NodeInfo, connection: Connection) -> Offer:
        welcome = connection.welcome
        if "transport" not in welcome:
            raise KVStoreError(f"the node offers none: {welcome.get('why_no_rdma', 'it is of an earlier release')}")
        if welcome["transport"] != self.kind:
            raise KVStoreError(f"the node's protocol is {welcome['transport']}")
        return Offer.parse(welcome, len(node.segments))

    def _fail(self, node: Node, why: str) -> None:
        route = self._routes[node]
        route.probes.strike(time.monotonic())
        if route.offer or why != route.why_down:
            log.warning("kvstore uses TCP in place of %s for node %r: %s", self.kind, node.info.name, why)
        route.offer, route.why_down = None, why

    def _probe_failed_routes(self) -> None:
        while not self._closed.wait(_PROBE_EVERY_S):
            for node in filter(None, (reference() for reference in self._routes.keyrefs() if self.agent.offer)):
                route = self._routes[node]
                if not route.offer and not node.why_suspect and time.monotonic() >= route.probes.until:
                    try:
                        route.offer = self.probe(node.info)
                        log.info("kvstore uses %s for node %r again", self.kind, node.info.name)
                    except FAILURES as error:
                        self._fail(node, cause(error))


def dialable_host(own_host: str, to_node: Connection) -> str:
    """On the service's host, the address on the way to the service may be one that no other host can dial."""
    other_host: str = to_node.socket.getsockname()[0]
    return other_host if Address(own_host, 0).is_loopback and not Address(other_host, 0).is_loopback else own_host


def _fault_of_rdma(error: Exception, of: RunRound) -> str | None:
    """None if the node itself has failed, or is only busy."""
    if isinstance(error, RefusedError):
        return None if str(error) == NODE_IS_BUSY else str(error)
    if isinstance(error, TimeoutError) and of.op == "write":  # The node may not have had the time to say.
        return "a put timed out"
    return FAULTS.get(getattr(error, "errno", 0))


def _is_worth_staging(request: NodeRequest) -> bool:
    return sum(request.page_sizes) >= MIN_PAGE_BYTES * len(request.page_sizes)
