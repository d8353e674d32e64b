"""A clear has three steps: save the new epochs, apply them here and tell the nodes, and reply once they confirm."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.events import Cleared, EpochsLearnt, EpochsNotSaved
from kvstore_server.meta.messages import Message, Peer, SaveEpochs, Send, refusal

_CONFIRM_TIMEOUT_S = 1.0  # A node that has not confirmed by then hears of the clear when it returns.


class _Clear(NamedTuple):
    peer: Peer
    namespace: Namespace | None  # None for every one
    who: str


class Clears:
    def __init__(self, store: Store) -> None:
        self.unix_offset_s = 0.0
        self._store = store
        # The first is being saved. None stands for epochs that were learnt from a node.
        self._queue: deque[_Clear | None] = deque()
        self._saving = store.epochs
        self._unconfirmed: dict[Peer, tuple[int, float]] = {}  # the epoch and the deadline

    def is_waiting(self, peer: Peer) -> bool:
        return peer in self._unconfirmed or any(clear and clear.peer == peer for clear in self._queue)

    def start(self, peer: Peer, request: pb.Clear, now: float) -> Iterator[Message]:
        namespace = Namespace.decode(request.namespace) if request.namespace else None
        return self._enqueue(_Clear(peer, namespace, request.who[:MAX_LABEL_CHARS]), now)

    def exchange_epochs(self, node: Node, its_epochs: pb.Epochs, now: float) -> Iterator[Message]:
        """Tells a new node of past clears. If the stored state was lost, the node may know of more."""
        known = self._store.epochs.merged(Epochs.from_message(its_epochs))
        if known == self._store.epochs:
            yield from self._announce([node])
        else:
            self._store.events.append(EpochsLearnt(node.info.name))
            self._store.raise_epochs(known, now)
            yield from self._announce(list(self._store.nodes.connected.values()))
            yield from self._enqueue(None, now)

    def saved(self, error: KVStoreError | None, now: float) -> Iterator[Message]:
        store, clear = self._store, self._queue.popleft()
        if clear and error:
            yield Send(clear.peer, refusal(error))
        elif clear:
            trees = [tree for tree in store.trees.values() if clear.namespace in (tree.namespace, None)]
            label = clear.namespace.label if clear.namespace else None
            disk_pages = sum(tree.disk.pages for tree in trees if tree.disk)
            store.events.append(Cleared(label, clear.who, sum(tree.pages for tree in trees), disk_pages))
            store.reasons.note_clear(trees, label, clear.who, now)
            store.raise_epochs(self._saving, now)
            yield from self._announce(list(store.nodes.connected.values()))
            self._unconfirmed[clear.peer] = self._saving.latest, now + _CONFIRM_TIMEOUT_S
        elif error:
            store.events.append(EpochsNotSaved(error))
        yield from self._save_next(now)

    def finish(self, now: float) -> Iterator[Message]:
        store = self._store
        for peer, (epoch, deadline) in list(self._unconfirmed.items()):
            is_done = not store.evictor.cleared and all(node.latest_epoch >= epoch for node in store.nodes.live())
            if is_done or now >= deadline:
                del self._unconfirmed[peer]
                yield Send(peer, pb.Reply(done=pb.Done()))

    def _enqueue(self, clear: _Clear | None, now: float) -> Iterator[Message]:
        self._queue.append(clear)
        if len(self._queue) == 1:
            yield from self._save_next(now)

    def _save_next(self, now: float) -> Iterator[Message]:
        while self._queue:
            self._saving = self._store.epochs
            if clear := self._queue[0]:
                encoded = clear.namespace.encoded if clear.namespace else None
                try:
                    self._saving = self._saving.after_clear(encoded, now + self.unix_offset_s)
                except RefusedError as error:
                    self._queue.popleft()
                    yield Send(clear.peer, refusal(error))
                    continue
            yield SaveEpochs(self._saving)
            return

    def _announce(self, nodes: list[Node]) -> Iterator[Message]:
        expiry = self._store.directory.expiry
        epochs, ttl_s = self._store.epochs.to_message(), expiry.ttl_s if expiry.is_on else 0
        reply = pb.Reply(orders=pb.Orders(epochs=epochs, page_ttl_s=ttl_s, lists_disks=True))
        return (Send(node.peer, reply) for node in nodes)
