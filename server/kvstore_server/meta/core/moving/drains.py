"""Which nodes drain. A change is saved first, then applied and answered, so that the next service knows of it too."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.limits import MAX_NODES
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.moving.errands import end_errands
from kvstore_server.meta.core.moving.evacuation import Evacuation
from kvstore_server.meta.core.moving.moves import Moves
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.events import NodeChange, NodeChanged
from kvstore_server.meta.messages import Message, Peer, SaveDrains, Send, refusal


@dataclass(slots=True)
class _Drain:
    evacuation: Evacuation
    evicted_before: int  # pages, by the evictor's count
    evicted_until_drained: int | None = None


class Drains:
    def __init__(self, store: Store, moves: Moves, saved: Sequence[int]) -> None:
        self._store = store
        self._moves = moves
        self._saved = self._saving = tuple(saved)  # incarnations, the oldest first
        self._changes: deque[tuple[Peer, pb.Drain]] = deque()  # The first is being saved.
        self._drains: dict[Node, _Drain] = {}
        self._awake: deque[Node] = deque()  # those that may have something to do, in turn
        store.nodes.drain_only(saved)

    def is_waiting(self, peer: Peer) -> bool:
        return any(asker == peer for asker, _ in self._changes)

    def serve(self, peer: Peer, request: pb.Drain, now: float) -> Iterator[Message]:
        validation.check_drain(request)
        if request.action != pb.Drain.WATCH:
            self._changes.append((peer, request))
            if len(self._changes) == 1:
                yield from self._save_next()
            return
        end_errands(request.outcomes, self._store.reservations, self._moves, now)
        self.tick()
        reply = self._progress(request)
        for node in self._connected(request) if request.is_courier else ():
            if drain := self._drains.get(node):
                reply.draining.errands.extend(drain.evacuation.errands.take(now))
        yield Send(peer, reply)

    def saved(self, error: KVStoreError | None) -> Iterator[Message]:
        (peer, request), nodes = self._changes.popleft(), self._store.nodes
        if error:
            yield Send(peer, refusal(error))
        else:
            before, self._saved = set(nodes.draining), self._saving
            nodes.drain_only(self._saved)
            for node in self._connected(request):
                if node.is_draining != (node in before):
                    self._note("drain_started" if node.is_draining else "drain_undone", node)
            self.tick()
            yield Send(peer, self._progress(request))
        yield from self._save_next()

    def tick(self) -> None:
        """Follows the nodes as they connect and leave."""
        store, evicted_pages = self._store, self._store.evictor.evicted_pages
        for node, drain in self._drains.items():
            if node not in store.nodes.draining:  # No courier will come for its errands, which hold space and pages.
                store.tasks.appendleft(store.reservations.cancel(drain.evacuation.errands.untaken_tickets()))
        self._drains = {
            node: self._drains.get(node) or _Drain(Evacuation(store, self._moves, node), evicted_pages)
            for node in sorted(store.nodes.draining, key=lambda node: node.number)
        }
        self.wake()

    def wake(self) -> None:
        """The one that has moved least goes first, so that they share the bandwidth."""
        self._awake = deque(sorted(self._drains, key=lambda node: node.moved_bytes))

    def step(self, now: float) -> bool:
        """Does one short step. False if there was nothing to do.

        Call it when the store has no work of its own, so that the evictions that the last move caused are counted.
        """
        if not self._awake:
            return False
        node = self._awake.popleft()
        if node in self._store.nodes.draining:
            drain = self._drains[node]
            if node.is_drained and drain.evicted_until_drained is None:
                drain.evicted_until_drained = self._store.evictor.evicted_pages
                self._note("node_drained", node)
            if drain.evacuation.step(now):
                self._awake.append(node)
        return True

    def _save_next(self) -> Iterator[Message]:
        while self._changes:
            peer, request = self._changes[0]
            try:
                self._saving = self._after(request)
            except RefusedError as error:
                self._changes.popleft()
                yield Send(peer, refusal(error))
            else:
                yield SaveDrains(self._saving)
                return

    def _after(self, request: pb.Drain) -> tuple[int, ...]:
        nodes, named = self._store.nodes, dict.fromkeys(request.nodes)
        kept = [incarnation for incarnation in self._saved if incarnation not in named]
        if request.action == pb.Drain.UNDO:
            return tuple(kept)
        if all(node.incarnation in named for node in nodes.staying()):
            raise RefusedError(
                "that would drain every node, and leave nowhere for the pages to go."
                " Start another node first, or undo another node's drain."
            )
        # A node that is away may only be reconnecting, so it is forgotten when its place is needed, and no sooner.
        kept.sort(key=nodes.connected.__contains__)
        return (*kept, *named)[-MAX_NODES:]

    def _progress(self, request: pb.Drain) -> pb.Reply:
        answer = pb.Draining()
        for node in self._connected(request):
            progress = answer.nodes.add(node=node.incarnation, left_bytes=node.used_bytes)
            if drain := self._drains.get(node):
                until = drain.evicted_until_drained
                progress.is_draining, progress.is_drained = True, node.is_drained and until is not None
                progress.moved_bytes, progress.trouble = node.moved_bytes, drain.evacuation.trouble
                progress.evicted_pages = (
                    self._store.evictor.evicted_pages if until is None else until
                ) - drain.evicted_before
        return pb.Reply(draining=answer)

    def _connected(self, request: pb.Drain) -> list[Node]:
        connected = self._store.nodes.connected
        return [connected[incarnation] for incarnation in dict.fromkeys(request.nodes) if incarnation in connected]

    def _note(self, change: NodeChange, node: Node) -> None:
        self._store.events.append(NodeChanged(change, node.info, node.used_bytes))
