"""What one client knows of its cluster. Every operation of the core works on this."""

from collections import deque
from typing import NamedTuple

from kvstore_client.core.effects import Clock, Log, Result, Sleep, Steps
from kvstore_client.core.meta_client import MetaClient
from kvstore_client.core.nodes import Node, NodeMap
from kvstore_client.core.telemetry import Telemetry
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.settings.models import ClientSettings

RETRY_EVERY_S = 0.2
_CLEAR_TIMEOUT_S = 5.0
_WARN_EVERY_S = 600.0
_RECENT_LOOKUPS = 32


class Location(NamedTuple):
    """Where one part of some pages is held."""

    epoch: int
    node_map: NodeMap
    holders: bytes
    why_missing: str = ""  # the reason for the first page that has no holder, if the service gave one


class RecentLookup(NamedTuple):
    expires_at: float
    namespace: bytes
    digests: bytes
    by_part: dict[bytes, Location]


class ClientState:
    def __init__(self, settings: ClientSettings, engine: str, rank: int, boot_id: str, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.telemetry = Telemetry(engine, rank, settings.world_size, clock)
        self.meta = MetaClient(settings.meta_addresses, clock)
        self.node_map = NodeMap(0, {})
        self.window_pages = 0  # of a long lookup. It is 0 if the service takes only whole ones.
        self.nodes: dict[int, Node] = {}  # by incarnation, with those that left the node map a short while ago
        self.recent_lookups: deque[RecentLookup] = deque(maxlen=_RECENT_LOOKUPS)  # newest first
        self.boot_id = boot_id
        self._warned_at: dict[str, float] = {}

    def ask(self, *requests: pb.Request, deadline: float) -> Steps[tuple[pb.Reply, NodeMap]]:
        """Returns the service's reply to the last request, and the node map for its numbers. Raises KVStoreError."""
        node_map = self.node_map
        requests[-1].roster_version, requests[-1].takes_roster_changes = node_map.version, True
        reply = yield from self.meta.call(requests, deadline)
        if reply.HasField("roster"):
            roster, self.window_pages = reply.roster, reply.roster.window_pages
            kept = node_map.nodes if roster.since_version else {}
            infos = {number: node.info for number, node in kept.items() if number not in roster.gone} | {**roster.nodes}
            nodes = {number: self._node_for(info) for number, info in infos.items()}
            node_map = self.node_map = NodeMap(roster.version, nodes)
        return reply, node_map

    def clear(self, namespace: bytes, who: str) -> Steps[None]:
        """Retries for long enough to outlast a restart or a failover of the service. Raises KVStoreError."""
        request = pb.Request(clear=pb.Clear(namespace=namespace, who=who.encode(errors="replace").decode()))
        deadline = self.clock() + _CLEAR_TIMEOUT_S
        try:
            while True:
                try:
                    yield from self.ask(request, deadline=deadline)
                    return
                except KVStoreError as error:
                    if isinstance(error, RefusedError) or self.clock() > deadline or (yield Sleep(RETRY_EVERY_S)):
                        raise
        finally:
            self.recent_lookups.clear()

    def or_miss(self, call: str, steps: Steps[Result]) -> Steps[Result | None]:
        """Turns a failure of the service into None, because a fault must never reach an engine as an exception."""
        try:
            return (yield from steps)
        except RefusedError as error:
            if self.clock() - self._warned_at.get(call, -_WARN_EVERY_S) >= _WARN_EVERY_S:
                self._warned_at[call] = self.clock()
                yield Log(f"a kvstore {call} failed: {error}")
        except KVStoreError as error:  # MetaClient has already logged that the service is down.
            if isinstance(error.__cause__, TimeoutError):
                self.telemetry.count("timeouts")
        return None

    def _node_for(self, info: pb.NodeInfo) -> Node:
        if info.incarnation not in self.nodes:
            own = pb.NodeInfo.FromString(info.SerializeToString())  # `info` itself would keep the whole reply alive.
            self.nodes[info.incarnation] = Node(own, self.settings.protocol, self.boot_id, self.telemetry, self.clock)
        return self.nodes[info.incarnation]
