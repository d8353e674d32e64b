"""Empties one draining node. The directory drops its copy of a part once another node has reported that part."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_proto.settings.sizes import format_size
from kvstore_server.meta.core.moving.errands import Errands
from kvstore_server.meta.core.moving.moves import MOST_PULL_BYTES, Moves
from kvstore_server.meta.core.moving.order import worthiest_first
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.column import Run
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree
from kvstore_server.meta.eviction.evictor import Room

_MOST_MOVES = 32  # under way from one node
# A move keeps its pages from eviction and its space from writers, so all moves together take little of the cluster,
# and each takes little of its destination.
_MOST_SHARE_UNDER_WAY, _MOST_SHARE_OF_TARGET = 1 / 16, 1 / 16


class Evacuation:
    def __init__(self, store: Store, moves: Moves, node: Node) -> None:
        self.errands = Errands(store.reservations)
        self.trouble = ""  # why it waits, unless that is only for its turn
        self._store = store
        self._moves = moves
        self._node = node
        self._now = 0.0
        self._last_target: Node | None = None
        self._steps = self._run()

    def step(self, now: float) -> bool:
        """False if it must wait."""
        node, self._now, self.trouble = self._node, now, ""
        if node.number in self._store.nodes.unavailable:
            self.trouble = "it has stopped answering the metadata service"
            return False
        # Until the other nodes have reported, the cluster would seem to lack room.
        return node.synced and self._store.is_settled(now) and next(self._steps)

    def _run(self) -> Iterator[bool]:
        """Each pass takes what the last one left: failed moves, and writes that were on their way."""
        while True:
            while not self._node.parts or self._moves.count_from(self._node):
                yield False
            last = None
            for span in worthiest_first(self._store, self._node):
                if span:
                    # A chain that is spread over many nodes would be cut short by the loss of any of them.
                    self._last_target, last = self._last_target if last and span.parent is last else None, span
                    yield from self._move_span(span)
                yield True
            yield False

    def _move_span(self, span: Span) -> Iterator[bool]:
        """It goes by digests, since the span may be split, merged or evicted between steps."""
        tree, digests = span.tree, span.digests
        for part in list(span.columns) if span in self._node.spans else ():
            rest = digests
            while rest and not tree.is_cleared:
                pages = self._move_first(tree, part, rest)
                rest = rest[(pages or 0) * DIGEST_BYTES :]
                yield pages is not None

    def _move_first(self, tree: Tree, part: int, digests: bytes) -> int | None:
        """Returns how many of the first pages it has dealt with, or None if it must wait."""
        nodes = self._store.nodes
        span, offset, _, pages = next(tree.each_match(digests))
        if span is None or part not in span.columns:
            return pages
        numbers, start, stop = run = span.columns[part].runs(offset, offset + pages)[0]
        live = [nodes.by_number[number] for number in numbers if number not in nodes.unavailable]
        if next((holder for holder in live if holder.is_draining), None) is not self._node:
            return stop - start  # Of several draining holders, the first moves the part for them all.
        first_bytes = span.columns[part].sizes[start]
        others = [node for node in nodes.staying() if node.number not in numbers]
        roomy = [node for node in others if node.free_bytes >= first_bytes]
        target = max((node for node in roomy if not self._obstacle(node)), key=self._preference, default=None)
        kept_on = [holder for holder in live if not holder.is_draining]
        # If some client does without the other holders, this copy may be the only one that it can read.
        if kept_on and (target is None or any(map(self._serves_all, kept_on))):
            self._store.directory.drop_from_draining(span, part, run)
            return stop - start
        if target:
            return self._order(span, part, run, target)
        if roomy:
            self.trouble = f"node {roomy[0].info.name!r} has room and cannot get its pages: {self._obstacle(roomy[0])}"
        elif any(node.capacity_bytes >= first_bytes for node in others):
            return self._make_room(span, part, run, others)
        else:
            self.trouble = f"no other node can hold a part of {format_size(first_bytes)}. Start one"
        return None

    def _order(self, span: Span, part: int, run: Run, target: Node) -> int | None:
        moves, (_, start, stop) = self._moves, run
        most_bytes = _MOST_SHARE_UNDER_WAY * self._store.nodes.capacity_bytes
        if moves.count_from(self._node) >= _MOST_MOVES or moves.bytes_under_way() >= most_bytes:
            return None
        ends = list(accumulate(span.columns[part].sizes[start:stop]))
        stop = start + (bisect_right(ends, min(target.free_bytes, _MOST_SHARE_OF_TARGET * target.capacity_bytes)) or 1)
        carry = self.errands.add if moves.obstacle(self._node, target) else None
        self._last_target = target
        return moves.start(span, part, start, stop, self._node, [target], self._now, carry).pages or None

    def _make_room(self, span: Span, part: int, run: Run, others: list[Node]) -> int | None:
        """Evicts in the order of the whole cluster, in which these very pages may come first."""
        _, start, stop = run
        sizes, pages = span.columns[part].sizes[start:stop], span.pages
        wanted_bytes = int(min(sum(sizes), MOST_PULL_BYTES, _MOST_SHARE_OF_TARGET * self._store.nodes.capacity_bytes))

        def shortfall() -> int:
            free = [max(node.free_bytes, 0) for node in others]
            return max(sizes[0] - max(free), wanted_bytes - sum(free)) if span.pages == pages else 0

        return None if self._store.evictor.free_on(others, shortfall, self._now, False) is Room.STUCK else 0

    def _obstacle(self, target: Node) -> str:
        if not target.synced or target.number in self._store.nodes.unavailable:
            return "it is not ready, or has stopped answering"
        why = self._moves.obstacle(self._node, target)
        if why and self.errands.has_courier(self._now):
            return self._moves.obstacle(self._node, target, is_carried=True)
        return why

    def _preference(self, target: Node) -> tuple[int, ...]:
        can_pull = not self._moves.obstacle(self._node, target)
        return self._serves_all(target), can_pull, target is self._last_target, target.free_bytes

    def _serves_all(self, node: Node) -> bool:
        return not node.is_shunned and self._now > node.avoided_until
