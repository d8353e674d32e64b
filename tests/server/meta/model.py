"""Nodes as plain dicts, talking to the real core through its entrance, and the checks that hold it to them."""

from array import array
from collections import Counter, deque
from itertools import count

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.control import accepted
from kvstore_proto.net.wire import footprint
from kvstore_proto.pages.digests import NO_DIGEST, digest_keys, split_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta import messages
from kvstore_server.meta.admin.stats import stats
from kvstore_server.meta.core import Config, Core
from kvstore_server.meta.directory.span import MAX_SPAN_PAGES, estimate_memory
from kvstore_server.meta.directory.tree import lineage
from kvstore_server.meta.messages import Signal
from kvstore_server.meta.stats.collector import Collector
from kvstore_server.meta.stats.history import History

MODEL = Namespace("model").encoded
PAGE = Part().encoded
PAGE_BYTES = 1024


def chain(name, pages, start=0):
    return split_digests(digest_keys([f"{name}/{page}" for page in range(start, pages)]))


class Node:
    def __init__(self, incarnation, capacity_bytes, boot_id, version):
        self.info = pb.NodeInfo(incarnation=incarnation, name=f"node{incarnation}", capacity_bytes=capacity_bytes)
        self.info.boot_id, self.version = boot_id, version
        self.held = {}  # (namespace, epoch, part, digest) -> (parent, size)
        self.peer = self.number = None
        self.sequence = 0
        self.is_paused = False
        self.writes = deque()  # placed here and not yet arrived

    @property
    def used_bytes(self):
        return sum(size for _, size in self.held.values())

    def apply(self, commands):
        epochs = Epochs.from_message(commands.epochs)
        if commands.HasField("epochs"):
            self.held = {key: value for key, value in self.held.items() if key[1] >= epochs.of(key[0])}
        for drop in commands.drops:
            for digest in split_digests(drop.parts.digests):
                self.held.pop((drop.parts.namespace, drop.parts.epoch, drop.parts.part, digest), None)
        for pull in commands.pulls:
            self.expect(pull)

    def expect(self, pull):
        parts = pull.parts
        keys = [(parts.namespace, parts.epoch, parts.part, digest) for digest in split_digests(parts.digests)]
        values = zip(split_digests(parts.parents), array("I", parts.sizes))
        self.writes.append((pull.ticket, dict(zip(keys, values, strict=True))))


class Model:
    def __init__(self, policy, capacities_bytes, quota_bytes=None, **config):
        self.now = 0.0
        self.config, self.saved_epochs = Config(policy, quota_bytes=quota_bytes or {}, **config), Epochs()
        self.saved_drains, self.history = (), History()
        self.nodes, self.serials = [], count(1)
        self.restart_service()
        for capacity_bytes in capacities_bytes:
            self.add_node(capacity_bytes)

    @property
    def store(self):
        """The core's inside, which only the checks read."""
        return self.core._store

    def handle(self, peer, request):
        """Delivers all that the core sends to nodes, and returns the rest."""
        rest = []
        for output in list(self.core.handle(peer, request, self.now)):
            node = next((node for node in self.nodes if node.peer and node.peer == getattr(output, "peer", None)), None)
            if node and isinstance(output, messages.Close):
                node.peer = None
            elif node:
                node.apply(accepted(output.reply).orders)
            elif isinstance(output, messages.SaveEpochs):
                self.saved_epochs = output.epochs
                rest += self.handle(None, messages.EpochsSaved())
            elif isinstance(output, messages.SaveDrains):
                self.saved_drains = output.incarnations
                rest += self.handle(None, messages.DrainsSaved())
            elif isinstance(output, messages.Message):
                rest.append(output)
            else:
                self.collector.record(output, self.now)
        return rest

    def call(self, **request):
        sent = self.handle("client", pb.Request(**request))
        return next(accepted(send.reply) for send in sent if isinstance(send, messages.Send) and send.peer == "client")

    def stats(self, since_s=None):
        (snapshot,) = self.core.handle(None, Signal.DESCRIBE, self.now)
        return stats(self.collector, snapshot, since_s, self.now)

    def add_node(self, capacity_bytes, boot_id="", version=1):
        node = Node(next(self.serials), capacity_bytes, boot_id, version)
        self.nodes.append(node)
        self.register(node)
        return node

    def register(self, node):
        node.peer, node.sequence = next(self.serials), 0
        self.handle(node.peer, messages.Opened(node.version))
        self.handle(node.peer, pb.Request(register=pb.Register(node=node.info)))
        node.number = next(
            number for number, info in self.call(list_nodes={}).roster.nodes.items() if info == node.info
        )
        self.report(node, stored=_as_parts(node.held), backlog=True, synced=True)

    def restart_service(self):
        self.core = Core(self.config, self.saved_epochs, self.now, self.saved_drains)
        self.collector = Collector(self.core.ranking, self.now, self.history, page_ttl_s=self.config.page_ttl_s)
        for node in self.nodes:
            self.register(node)

    def kill(self, node):
        self.nodes.remove(node)
        self.handle(node.peer, Signal.DISCONNECTED)

    def clear(self, namespace):
        self.handle(next(self.serials), pb.Request(clear=pb.Clear(namespace=namespace)))

    def report(self, node, **fields):
        node.is_paused, node.sequence = False, node.sequence + 1
        self.handle(node.peer, pb.Request(report=pb.Report(sequence=node.sequence, **fields)))
        self.send_heartbeats(other for other in self.nodes if self.has_drops(other))

    def has_drops(self, node):
        return any(listed.peer == node.peer for listed in self.store.nodes.with_commands)

    def send_heartbeats(self, nodes):
        for node in list(nodes):
            self.handle(node.peer, pb.Request(heartbeat={}))

    def damage(self, node, key):
        self.report(node, damaged=_as_parts({key: node.held.pop(key)}))

    def wait(self, seconds):
        self.now += seconds
        self.send_heartbeats(node for node in self.nodes if not node.is_paused)
        self.handle(None, messages.Tick(self.now))
        self.collector.tick(self.now)
        for node in self.nodes:
            if node.peer is None:
                self.register(node)
        self.send_heartbeats(filter(self.has_drops, self.nodes))

    def maintain(self, steps=100_000):
        for _ in range(steps):
            if not any(isinstance(sent, messages.MaintenanceDue) for sent in self.handle(None, Signal.MAINTAIN)):
                return
        self.send_heartbeats(filter(self.has_drops, self.nodes))

    def holders(self, pages, namespace=MODEL, part=PAGE, **fields):
        lookup = pb.Lookup(namespace=namespace, digests=b"".join(pages), parts=[part], **fields)
        return list(array("H", self.call(lookup=lookup).found.holders[0]))

    def lookup(self, pages, **fields):
        return [*self.holders(pages, **fields), NOBODY].index(NOBODY)

    def place(self, pages, parent=b"", sizes=None, namespace=MODEL, parts=(PAGE,), **fields):
        """Starts a write, and returns the holders of each part. It reaches a node at `arrive`."""
        sizes = sizes or [PAGE_BYTES] * len(pages)
        writes = [pb.Write(part=part, digests=b"".join(pages), sizes=array("I", sizes).tobytes()) for part in parts]
        placed = self.call(place=pb.Place(namespace=namespace, writes=writes, parent=parent, **fields)).placed
        holders = [list(array("H", packed)) for packed in placed.holders]
        parents = [parent or NO_DIGEST, *pages]
        for node in self.nodes:
            entries = {
                (namespace, placed.epoch, part, pages[at]): (parents[at], footprint(sizes[at]))
                for part, numbers in zip(parts, holders)
                for at, number in enumerate(numbers)
                if number == node.number
            }
            if entries:
                node.writes.append((placed.ticket, entries))
        return holders

    def arrive(self, node):
        ticket, entries = node.writes.popleft()
        size_bytes = sum(size for _, size in entries.values())
        while (used_bytes := node.used_bytes) + size_bytes > node.info.capacity_bytes:
            self.report(node, wanted_bytes=size_bytes)
            if node.used_bytes == used_bytes:
                return
        entries = {key: node.held.setdefault(key, value) for key, value in entries.items()}
        self.report(node, stored=_as_parts(entries), ticket=ticket)

    def put(self, pages, parent=b"", **fields):
        holders = self.place(pages, parent, **fields)
        for node in self.nodes:
            while node.writes:
                self.arrive(node)
        self.maintain()
        return holders

    def serve(self, pages, **fields):
        """One request as an engine makes it. Returns the pages hit."""
        hit = self.lookup(pages, **fields)
        for start in range(hit, len(pages), 128):
            self.put(pages[start : start + 128], pages[start - 1] if start else b"", **fields)
        return hit

    def stored(self, namespace=MODEL):
        return {key[3] for node in self.nodes for key in node.held if key[0] == namespace}

    def expected_holders(self, pages, namespace, part, avoided=()):
        epoch, unavailable = self.store.epochs.of(namespace), self.store.nodes.unavailable
        live = [node for node in self.nodes if node.number not in unavailable and node.info.incarnation not in avoided]
        return [{node.number for node in live if (namespace, epoch, part, page) in node.held} for page in pages]

    def check_placement(self, holders, before):
        """A part is left out exactly if a live node that the writer can use had it, and goes only to a live node."""
        live = {listed_node.number for listed_node in self.store.nodes.live()}
        for number, holder in zip(holders, before):
            assert number == ALREADY_STORED if holder else number in live | {NOBODY}

    def check(self):
        """The directory lists what the nodes hold and nothing else, and every sum and link agrees with that."""
        store, listed = self.store, {}
        trees = {span.tree for listed_node in store.nodes.by_number.values() for span in listed_node.spans}
        for tree in trees | set(store.trees.values()):
            listed |= listed_in(tree, store.nodes.by_number)
        by_node = Counter()
        for (*_, number), size in listed.items():
            by_node[number, "bytes"] += size
            by_node[number, "parts"] += 1
        assert store.directory.used_bytes == sum(listed.values())
        single_bytes = sum({key[:-1]: size for key, size in listed.items()}.values())
        assert store.directory.replica_bytes == store.directory.used_bytes - single_bytes
        spans = [span for tree in trees for span in tree.spans]
        assert set(store.directory.replicated) == {span for span in spans if span.size_bytes > span.single_bytes}
        for number, listed_node in store.nodes.by_number.items():
            assert (listed_node.used_bytes, listed_node.parts) == (by_node[number, "bytes"], by_node[number, "parts"])
            assert listed_node.used_bytes <= listed_node.capacity_bytes or store.evictor.cleared
            assert listed_node.free_bytes <= listed_node.capacity_bytes - listed_node.used_bytes
            assert all(span.digests and number in span.node_numbers for span in listed_node.spans)
        connected = {node.number for node in self.nodes}
        current = {
            key: size for key, size in listed.items() if key[-1] in connected and key[1] == store.epochs.of(key[0])
        }
        held = [((*key, node.number), size) for node in self.nodes for key, (_, size) in node.held.items()]
        assert sorted(current.items()) == sorted(held)


def listed_in(tree, nodes):
    """Sizes by namespace, epoch, part, digest and node number."""
    listed, pages = {}, 0
    for span in tree.spans:
        digests = split_digests(span.digests)
        assert 0 < len(digests) <= MAX_SPAN_PAGES
        assert all(tree.span_of(digest) is span for digest in digests)
        pages += len(digests)
        assert span.children or span.holds or span.stored_pages(), "an empty leaf was left"
        assert (span.queued is not None) == (span.is_leaf and not span.holds)
        assert span.memory_bytes == estimate_memory(span.pages, span.layers)
        assert all(child.parent is span and child.digests for child in span.children or ())
        assert len(list(zip(lineage(span), range(len(tree.spans) + 1)))) <= len(tree.spans), "a cycle"
        if span.parent:
            assert span in span.parent.children
            assert span.parent.digests.endswith(span.parent_digest)
        else:
            assert tree.span_of(span.parent_digest) is None, "an orphan's parent is stored"
        for part, column in span.columns.items():
            layers = [array("H", layer) for layer in (column.holders, *column.replicas)]
            for digest, size, *numbers in zip(digests, column.sizes, *layers, strict=True):
                holders = [number for number in numbers if number]
                assert bool(holders) == bool(size) and numbers[: len(set(holders))] == holders
                for number in holders:
                    assert span in nodes[number].spans
                    listed[tree.namespace.encoded, tree.epoch, tree.parts[part].encoded, digest, number] = size
    assert pages == len(tree._index)
    assert all(span.digests and not span.parent for family in tree._orphans.values() for span in family)
    assert tree.pages == len({key[3] for key in listed})
    assert tree.used_bytes == sum(listed.values())
    return listed


def _as_parts(entries):
    grouped = {}
    for (*name, digest), (parent, size) in entries.items():
        grouped.setdefault(tuple(name), []).append((digest, parent, size))
    parts = []
    for (namespace, epoch, part), rows in grouped.items():
        digests, parents, sizes = zip(*rows)
        packed = {"digests": b"".join(digests), "parents": b"".join(parents), "sizes": array("I", sizes).tobytes()}
        parts.append(pb.Parts(namespace=namespace, epoch=epoch, part=part, **packed))
    return parts
