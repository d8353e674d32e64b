"""The nodes that the service knows: whether they are alive, and what they have yet to be told."""

import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from itertools import islice

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_NODES
from kvstore_proto.pages.holders import node_numbers
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.messages import Peer

_REMEMBERED_CHANGES = 64  # A client that is further behind gets the whole node map.


class Node:
    """A node for the length of one session. One that reconnects gets a new number, and reports everything again."""

    def __init__(self, peer: Peer, number: int, info: pb.NodeInfo, version: int, now: float) -> None:
        self.peer = peer
        self.number = number
        self.info = info
        self.version = version  # of the protocol, as agreed with it
        self.incarnation = info.incarnation
        self.capacity_bytes = info.capacity_bytes
        self.used_bytes = self.parts = self.copy_bytes = self.unerased_bytes = 0
        self.disk: pb.DiskUsage | None = None  # as it last said
        self.free_bytes = info.capacity_bytes  # neither used nor reserved for a write
        self.spans: OrderedDict[Span, None] = OrderedDict()
        self.heard_at = now
        self.opened_at = now  # when its session began, which was before it read any clock that it tells us
        self.clock_s = self._first_clock_s = 0.0  # its own, in the last and the first message that had it
        self.sequence = 0  # of the last report applied
        self.latest_epoch = 0
        self.synced = False  # Its full report is complete.
        self.avoided_until = -math.inf  # Until then, some client is taken to do without it.
        self.recovered_at = -math.inf  # when its full report last brought parts
        self.is_shunned = False  # Clients on several hosts find it slow or out of reach.
        self.chosen_in_turn = 0  # when a reader was last sent here rather than to an equal holder
        self.is_draining = False  # It gets no writes, and its parts are moved to other nodes.
        self.moved_bytes = 0  # that it has handed over in this drain

    def note_clock(self, clock_s: float) -> None:
        self.clock_s, self._first_clock_s = clock_s, self._first_clock_s or clock_s

    @property
    def clock_read_at(self) -> float:
        """The earliest that it can have read `clock_s`, by our clock. The message may have been long on its way."""
        return self.opened_at + self.clock_s - self._first_clock_s

    @property
    def is_drained(self) -> bool:
        """It holds nothing, and no write is on its way to it."""
        return self.is_draining and self.synced and self.free_bytes == self.capacity_bytes


class Nodes:
    def __init__(self, first_map_version: int) -> None:
        self.by_number: dict[int, Node] = {}  # lost ones too, until their pages are out of the directory
        self.connected: dict[int, Node] = {}  # by incarnation
        self.by_peer: dict[Peer, Node] = {}
        self.unavailable: set[int] = set()  # numbers of the suspect and the lost, whose pages lookups pass over
        self.with_commands: dict[Node, pb.Reply] = {}  # chosen and not yet sent
        self.draining: set[Node] = set()  # of the connected
        self.capacity_bytes = 0  # of the connected that are not draining
        self.map_version = first_map_version
        self._to_drain: set[int] = set()  # incarnations
        self._changed: deque[int] = deque(maxlen=_REMEMBERED_CHANGES)  # a node's number for each version of the map
        self._maps: dict[int, pb.Roster] = {}  # the present one, by the version that it is told as changes from
        self._writable: list[Node] | None = None
        self._free_numbers = deque(islice(node_numbers(), 2 * MAX_NODES))

    def live(self) -> Iterator[Node]:
        return (node for node in self.connected.values() if node.number not in self.unavailable)

    def writable(self) -> list[Node]:
        """The live ones that have reported all, and are not draining. It is the same list until that changes."""
        if self._writable is None:
            self._writable = [node for node in self.live() if node.synced and not node.is_draining]
        return self._writable

    def staying(self) -> list[Node]:
        return [node for node in self.connected.values() if not node.is_draining]

    def drain_only(self, incarnations: Iterable[int]) -> None:
        """This also holds for those that connect later."""
        self._to_drain = set(incarnations)
        for node in self.connected.values():
            self._set_draining(node, node.incarnation in self._to_drain)

    def set_synced(self, node: Node) -> None:
        node.synced, self._writable = True, None

    def set_unavailable(self, node: Node, is_unavailable: bool) -> None:
        (self.unavailable.add if is_unavailable else self.unavailable.remove)(node.number)
        self._writable = None

    def is_connected(self, node: Node) -> bool:
        return self.connected.get(node.incarnation) is node

    def join(self, peer: Peer, info: pb.NodeInfo, version: int, now: float) -> Node:
        if len(self.connected) >= MAX_NODES or not self._free_numbers:
            raise RefusedError(f"the cluster has {MAX_NODES} nodes, which is the most")
        node = Node(peer, self._free_numbers.popleft(), info, version, now)
        self.by_number[node.number] = self.connected[node.incarnation] = self.by_peer[peer] = node
        self.capacity_bytes += node.capacity_bytes
        self._set_draining(node, node.incarnation in self._to_drain)
        self._change_map(node)
        return node

    def lose(self, node: Node) -> None:
        del self.connected[node.incarnation], self.by_peer[node.peer]
        self.with_commands.pop(node, None)
        self.set_unavailable(node, True)
        self.capacity_bytes -= 0 if node.is_draining else node.capacity_bytes
        self.draining.discard(node)
        self._change_map(node)

    def forget(self, node: Node) -> None:
        del self.by_number[node.number]
        self.unavailable.remove(node.number)
        self._free_numbers.append(node.number)

    def queue_drop(self, node: Node, parts: pb.Parts, is_on_disk: bool = False) -> None:
        if self.is_connected(node):
            commands = self._commands_for(node)
            (commands.disk_drops if is_on_disk else commands.drops).add(parts=parts, seen_sequence=node.sequence)

    def queue_renewal(self, node: Node, parts: pb.Parts) -> None:
        if self.is_connected(node):
            commands = self._commands_for(node)
            commands.renewals.append(parts)
            commands.renewed_at_s = commands.renewed_at_s or node.clock_s

    def queue_pull(self, node: Node, pull: pb.Pull) -> None:
        self._commands_for(node).pulls.append(pull)

    def take_commands(self, node: Node) -> pb.Reply:
        reply = self.with_commands.pop(node, None) or pb.Reply()
        reply.orders.acked_sequence = node.sequence
        return reply

    def node_map(self, since: int = 0) -> pb.Roster:
        """What has changed since that version, if it is a recent one. Otherwise it is the whole map."""
        since = since if 0 < self.map_version - since <= len(self._changed) else 0
        if since not in self._maps:
            infos = {node.number: node.info for node in self.connected.values()}
            changed = set(islice(reversed(self._changed), self.map_version - since)) if since else set(infos)
            nodes, gone = {number: infos[number] for number in changed & infos.keys()}, changed - infos.keys()
            self._maps[since] = pb.Roster(version=self.map_version, since_version=since, nodes=nodes, gone=gone)
        return self._maps[since]

    def _commands_for(self, node: Node) -> pb.Orders:
        return (self.with_commands.get(node) or self.with_commands.setdefault(node, pb.Reply())).orders

    def _change_map(self, node: Node) -> None:
        self.map_version += 1
        self._changed.append(node.number)
        self._maps.clear()

    def _set_draining(self, node: Node, is_draining: bool) -> None:
        if is_draining != node.is_draining:
            node.is_draining, node.moved_bytes, self._writable = is_draining, 0, None
            (self.draining.add if is_draining else self.draining.remove)(node)
            self.capacity_bytes += -node.capacity_bytes if is_draining else node.capacity_bytes
