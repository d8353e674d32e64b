"""The nodes as clients find them, and the choice among a part's holders that follows from it.

A client's own view always rules its own calls. The others hear of it only when clients on enough hosts agree: the node
is then shunned, which means that it is used only where no other will do.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_LABEL_CHARS, MAX_META_CONNECTIONS, MAX_NODES
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.tree import Choice
from kvstore_server.meta.events import Complaints

_HEARD_FOR_S = 5.0  # Clients report every 1 to 3 s.
AVOIDED_FOR_S = 60.0  # A client of protocol 1 names the nodes that it avoids only when it writes.
_LEAST_HOSTS, _LEAST_SHARE_OF_HOSTS = 2, 1 / 3


class View(NamedTuple):
    """How one client finds the nodes, by incarnation."""

    local: Collection[int] = ()
    avoided: Collection[int] = ()
    slow: Collection[int] = ()

    @classmethod
    def of(cls, request: pb.Place | pb.Lookup) -> "View":
        return cls(set(request.local_nodes[:]), set(request.avoided_nodes[:]), set(request.slow_nodes[:]))

    def doubts(self, node: Node) -> bool:
        return node.incarnation in self.slow or (node.is_shunned and node.incarnation not in self.local)


class _Report(NamedTuple):
    at: float
    unreachable: list[int]
    slow: list[int]


class Health:
    def __init__(self, nodes: Nodes) -> None:
        self.shunned: list[Node] = []
        self._nodes = nodes
        # Both have the least recently heard first. A report is kept by host, engine and rank, and only if it complains.
        self._hosts: OrderedDict[str, float] = OrderedDict()
        self._reports: OrderedDict[tuple[str, str, int], _Report] = OrderedDict()
        self._turn = 0

    def hear(self, usage: pb.Usage, now: float) -> None:
        if avoided := usage.avoided_nodes:
            self.note_avoided(avoided, now)
        if not (host := usage.boot_id[:MAX_LABEL_CHARS]):
            return
        self._hosts[host] = now
        self._hosts.move_to_end(host)
        client = host, usage.engine[:MAX_LABEL_CHARS], usage.rank
        self._reports.pop(client, None)
        if usage.unreachable_nodes or usage.slow_nodes:
            self._reports[client] = _Report(now, usage.unreachable_nodes[:MAX_NODES], usage.slow_nodes[:MAX_NODES])
        for table in (self._hosts, self._reports):
            if len(table) > MAX_META_CONNECTIONS:
                table.popitem(last=False)

    def note_avoided(self, incarnations: Iterable[int], now: float) -> None:
        for node in self._connected(incarnations):
            node.avoided_until = now + AVOIDED_FOR_S

    def tick(self, now: float) -> None:
        while self._hosts and next(iter(self._hosts.values())) < now - _HEARD_FOR_S:
            self._hosts.popitem(last=False)
        while self._reports and next(iter(self._reports.values())).at < now - _HEARD_FOR_S:
            self._reports.popitem(last=False)
        by_host: defaultdict[str, set[int]] = defaultdict(set)
        for (host, _, _), report in self._reports.items():
            by_host[host].update(report.unreachable, report.slow)
        hosts = Counter(incarnation for named in by_host.values() for incarnation in named)
        least = max(_LEAST_HOSTS, _LEAST_SHARE_OF_HOSTS * len(self._hosts))
        for node in self.shunned:
            node.is_shunned = False
        self.shunned = self._connected(incarnation for incarnation, count in hosts.items() if count >= least)
        for node in self.shunned:
            node.is_shunned = True

    def complaints(self) -> defaultdict[int, Complaints]:
        """By incarnation."""
        found: defaultdict[int, Complaints] = defaultdict(lambda: Complaints(set(), set()))
        for (_, engine, _), report in self._reports.items():
            for incarnation in report.unreachable:
                found[incarnation].unreachable_from.add(engine)
            for incarnation in report.slow:
                found[incarnation].slow_from.add(engine)
        return found

    def unreadable(self, view: View) -> set[int]:
        """The numbers of the nodes whose parts this client cannot read."""
        unavailable = self._nodes.unavailable
        return unavailable | {node.number for node in self._connected(view.avoided)} if view.avoided else unavailable

    def choice(self, view: View | None, now: float) -> Choice:
        """Prefers a healthy holder, then a near one, and equals take turns.

        With no view, all clients' doubts count, and equals do not: the first may be the only one that it can read.
        """
        nodes, its = self._nodes, view or View()

        def rank(number: int) -> tuple[bool, ...]:
            node = nodes.by_number[number]
            is_avoided = node.incarnation in its.avoided if view else now < node.avoided_until
            return number in nodes.unavailable, is_avoided, its.doubts(node), node.incarnation not in its.local

        def choose(numbers: tuple[int, ...]) -> int:
            best = min(ranks := list(map(rank, numbers)))
            equals = [number for number, its_rank in zip(numbers, ranks) if its_rank == best]
            if view is None:
                return equals[0]
            node = min((nodes.by_number[number] for number in equals), key=lambda node: node.chosen_in_turn)
            node.chosen_in_turn = self._turn = self._turn + 1
            return node.number

        chosen: dict[tuple[int, ...], int] = {}  # One call's pages then come from as few nodes as they can.
        return lambda numbers: chosen.get(numbers) or chosen.setdefault(numbers, choose(numbers))

    def _connected(self, incarnations: Iterable[int]) -> list[Node]:
        return [node for incarnation in incarnations if (node := self._nodes.connected.get(incarnation))]
