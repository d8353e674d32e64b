"""Keeps the worthiest heads on two hosts, within a small share of the memory, and drops replicas that nobody needs."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile

from kvstore_server.meta.core.health import AVOIDED_FOR_S
from kvstore_server.meta.core.moving.moves import Moves
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.directory import MAX_ANCESTORS
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree, lineage

REPLICA_SHARE = 0.02  # of the capacity, and of a namespace's quota
# Replicas that clients wrote for themselves may use up the share. This much of it is copied all the same.
_VITAL_SHARE = 1 / 8
_PLAN_EVERY_S, _PLAN_WHEN_IDLE_EVERY_S = 0.5, 10.0
_PAUSE_A_HEAD_S = 0.01  # While the nodes stay as they are, this keeps planning under about 1% of the time.
_MOST_TRIMMED_SPANS = 256  # looked at in one plan
_MOST_HOLDERS = 4  # Holders that are suspect or shunned get stand-ins up to this many in all.


class Replication:
    def __init__(self, store: Store, moves: Moves) -> None:
        self._store = store
        self._moves = moves
        self._now = self._planned_at = -math.inf
        self._planned_for: object = None  # what the last plan saw, if it left nothing to do
        self._planned_with: object = None  # the state of the nodes, at the last plan
        self._ranked_heads = 0
        self._planning: Iterator[None] | None = None

    def tick(self, now: float) -> None:
        store, self._now = self._store, now
        nodes = store.nodes.map_version, len(store.nodes.writable()), store.health.shunned
        situation, pause_s = (store.heads.requests, nodes), _PLAN_EVERY_S
        if situation == self._planned_for:
            pause_s = _PLAN_WHEN_IDLE_EVERY_S
        elif nodes == self._planned_with:
            pause_s = max(pause_s, _PAUSE_A_HEAD_S * self._ranked_heads)
        if now >= self._planned_at + pause_s and self._planning not in store.tasks:
            self._planning, self._planned_at, self._planned_for = self._plan(), now, situation
            self._planned_with = nodes
            store.tasks.append(self._planning)

    def _plan(self) -> Iterator[None]:
        """Works in short steps, between which the tree may change."""
        store, worths = self._store, []
        for entry in store.heads.worths():
            worths.append(entry)
            yield
        self._ranked_heads = len(worths)
        budget_bytes = REPLICA_SHARE * store.nodes.capacity_bytes
        wanted: dict[Span, int] = {}  # the worthiest first, each with the bytes of all those before its head
        wanted_bytes: Counter[Tree] = Counter()
        for _, fork in sorted(worths, key=lambda entry: -entry[0]):
            spans = list(takewhile(lambda span: span not in wanted, islice(lineage(fork), MAX_ANCESTORS)))
            size_bytes, before_bytes = sum(span.single_bytes for span in spans), wanted_bytes.total()
            quota_bytes = REPLICA_SHARE * store.quota_bytes.get(fork.tree.namespace.label, math.inf)
            if size_bytes <= min(budget_bytes - before_bytes, quota_bytes - wanted_bytes[fork.tree]):
                wanted.update(dict.fromkeys(reversed(spans), before_bytes))
                wanted_bytes[fork.tree] += size_bytes
            yield
        lacking = [span for span in wanted if span.layers == len(span.columns)]
        yield from self._trim(wanted, budget_bytes - sum(span.single_bytes for span in lacking))
        room_bytes = budget_bytes - store.directory.replica_bytes
        for span, before_bytes in wanted.items():
            if room_bytes > 0 or before_bytes < _VITAL_SHARE * budget_bytes:
                room_bytes -= self._replicate(span)
                yield

    def _trim(self, wanted: dict[Span, int], most_bytes: float) -> Iterator[None]:
        """A replica stays while some client does without another of its holders, since that client was told True."""
        directory, nodes = self._store.directory, self._store.nodes
        for span in list(islice(directory.replicated, _MOST_TRIMMED_SPANS)):
            if directory.replica_bytes <= most_bytes:
                return
            if span in directory.replicated:
                directory.replicated.move_to_end(span)
                if span not in wanted and all(self._serves_all(nodes.by_number[at]) for at in span.holder_numbers()):
                    directory.drop_replicas(span)
                    self._planned_for = None
            yield

    def _replicate(self, span: Span) -> int:
        """Returns the bytes ordered."""
        nodes, ordered_bytes = self._store.nodes, 0
        if span.tree.is_cleared:
            return 0
        if not self._moves.can_start or self._moves.is_moving(span):
            self._planned_for = None
            return 0
        for part, column in list(span.columns.items()):
            for numbers, start, stop in column.runs(0, span.pages):
                live = [nodes.by_number[number] for number in numbers if number not in nodes.unavailable]
                live = [node for node in live if not node.is_draining]  # The drain moves those copies.
                if live and len(numbers) < _MOST_HOLDERS and (targets := self._targets(numbers, live)):
                    source = max(live, key=self._is_sound)
                    ordered_bytes += self._moves.start(span, part, start, stop, source, targets, self._now).size_bytes
        self._planned_for = None if ordered_bytes else self._planned_for
        return ordered_bytes

    def _targets(self, numbers: tuple[int, ...], live: list[Node]) -> list[Node]:
        """Where another copy could go, if one is needed. With no other host, another node of the same one will do."""
        sound = list(filter(self._is_sound, live))
        hosts = {node.info.boot_id for node in sound}
        if len(hosts) > 1:
            return []
        others = [node for node in self._store.nodes.writable() if node.number not in numbers and not node.is_shunned]
        return [node for node in others if node.info.boot_id not in hosts] or (others if len(sound) < 2 else [])

    def _serves_all(self, node: Node) -> bool:
        """After a full report, the clients that avoid the node may not have said so yet."""
        return self._is_sound(node) and self._now > max(node.avoided_until, node.recovered_at + AVOIDED_FOR_S)

    def _is_sound(self, node: Node) -> bool:
        return node.number not in self._store.nodes.unavailable and not node.is_shunned and not node.is_draining
