"""Nodes as plain dicts, talking to a real Store through its messages, and the checks that hold it to them."""

from array import array
from collections import Counter, deque

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import footprint
from kvstore_proto.pages.digests import NO_DIGEST, digest_keys, split_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta.core.store import Room, Store
from kvstore_server.meta.directory.span import MAX_SPAN_PAGES
from kvstore_server.meta.directory.tree import lineage
from kvstore_server.meta.eviction.registry import make_policy

MODEL = Namespace("model").encoded
PAGE = Part().encoded
PAGE_BYTES = 1024


def chain(name, pages, start=0):
    return split_digests(digest_keys([f"{name}/{page}" for page in range(start, pages)]))


class Node:
    def __init__(self, incarnation, capacity_bytes):
        self.info = pb.NodeInfo(incarnation=incarnation, name=f"node{incarnation}", capacity_bytes=capacity_bytes)
        self.held = {}  # (namespace, epoch, part, digest) -> (parent, size)
        self.member = None
        self.silent = False
        self.writes = deque()  # placed here and not yet arrived

    @property
    def used_bytes(self):
        return sum(size for _, size in self.held.values())


class Model:
    def __init__(self, policy, capacities_bytes, room=None):
        self.now = 0.0
        self.policy_name, self.room = policy, room or Room()
        self.store = Store(make_policy(policy), self.room, Epochs(), self.now)
        self.nodes = []
        self.joined = 0
        for capacity_bytes in capacities_bytes:
            self.add_node(capacity_bytes)

    def add_node(self, capacity_bytes):
        self.joined += 1
        node = Node(self.joined, capacity_bytes)
        self.nodes.append(node)
        self.register(node)
        return node

    def register(self, node):
        node.member, node.silent = self.store.register(pb.Register(node=node.info), self.now), False
        self.report(node, stored=_as_parts(node.held), backlog=True, synced=True)

    def restart_service(self):
        self.store = Store(make_policy(self.policy_name), self.room, self.store.epochs, self.now)
        for node in self.nodes:
            node.member = None
        for node in self.nodes:
            self.register(node)

    def kill(self, node):
        self.nodes.remove(node)
        self.store.lose(node.member, self.now)

    def clear(self, namespace):
        epochs = self.store.epochs.after_clear(namespace, self.now)
        self.store.raise_epochs(epochs, self.now)
        for node in self.nodes:
            node.held = {key: value for key, value in node.held.items() if key[1] == epochs.of(key[0])}

    def report(self, node, **fields):
        node.silent = False
        self.store.report(node.member, pb.Report(sequence=node.member.sequence + 1, **fields), self.now)
        self.obey()

    def damage(self, node, key):
        self.report(node, damaged=_as_parts({key: node.held.pop(key)}))

    def obey(self):
        for node in self.nodes:
            for drop in self.store.orders(node.member).drops if node.member else ():
                for digest in split_digests(drop.parts.digests):
                    node.held.pop((drop.parts.namespace, drop.parts.epoch, drop.parts.part, digest), None)

    def wait(self, seconds):
        self.now += seconds
        for node in self.nodes:
            if not node.silent:
                self.store.hear(node.member, self.now)
        self.store.tick(self.now)
        self.obey()
        for node in self.nodes:
            if not self.store.members.is_connected(node.member):
                self.register(node)

    def tidy(self, steps=100_000):
        for _ in range(steps):
            if not self.store.tidy(self.now):
                break
        self.obey()

    def holders(self, pages, namespace=MODEL, part=PAGE, **fields):
        request = pb.Lookup(namespace=namespace, digests=b"".join(pages), parts=[part], **fields)
        found, keep_books = self.store.lookup(request, self.now)
        keep_books()
        return list(array("H", found.holders[0]))

    def lookup(self, pages, **fields):
        return [*self.holders(pages, **fields), NOBODY].index(NOBODY)

    def place(self, pages, parent=b"", sizes=None, namespace=MODEL, parts=(PAGE,), **fields):
        """Starts a write, and returns the holders of each part. It reaches a node at `arrive`."""
        sizes = sizes or [PAGE_BYTES] * len(pages)
        writes = [pb.Write(part=part, digests=b"".join(pages), sizes=array("I", sizes).tobytes()) for part in parts]
        placed = self.store.place(pb.Place(namespace=namespace, writes=writes, parent=parent, **fields), self.now)
        self.obey()
        holders = [list(array("H", packed)) for packed in placed.holders]
        parents = [parent or NO_DIGEST, *pages]
        for node in self.nodes:
            entries = {
                (namespace, placed.epoch, part, pages[at]): (parents[at], footprint(sizes[at]))
                for part, numbers in zip(parts, holders)
                for at, number in enumerate(numbers)
                if number == node.member.number
            }
            if entries:
                node.writes.append((placed.ticket, entries))
        return holders

    def arrive(self, node):
        ticket, entries = node.writes.popleft()
        size_bytes = sum(size for _, size in entries.values())
        if node.used_bytes + size_bytes > node.info.capacity_bytes:
            self.report(node, wanted_bytes=size_bytes)
        entries = {key: node.held.setdefault(key, value) for key, value in entries.items()}
        self.report(node, stored=_as_parts(entries), ticket=ticket)

    def put(self, pages, parent=b"", **fields):
        holders = self.place(pages, parent, **fields)
        for node in self.nodes:
            while node.writes:
                self.arrive(node)
        self.tidy()
        return holders

    def serve(self, pages, **fields):
        """One request as an engine makes it. Returns the pages hit."""
        hit = self.lookup(pages, **fields)
        for start in range(hit, len(pages), 128):
            self.put(pages[start : start + 128], pages[start - 1] if start else b"", **fields)
        return hit

    def stored(self, namespace=MODEL):
        return {key[3] for node in self.nodes for key in node.held if key[0] == namespace}

    def expected_holders(self, pages, namespace, part):
        epoch, absent = self.store.epochs.of(namespace), self.store.members.absent
        live = [node for node in self.nodes if node.member.number not in absent]
        return [
            next((node.member.number for node in live if (namespace, epoch, part, page) in node.held), NOBODY)
            for page in pages
        ]

    def check_placement(self, holders, before):
        """A part is left out exactly if a live node had it, and goes only to a live node."""
        live = {member.number for member in self.store.members.live()}
        for number, holder in zip(holders, before):
            assert number == ALREADY_STORED if holder else number in live | {NOBODY}

    def check(self):
        """The directory lists what the nodes hold and nothing else, and every sum and link agrees with that."""
        store, listed = self.store, {}
        trees = {span.tree for member in store.members.by_number.values() for span in member.spans}
        for tree in trees | set(store.trees.values()):
            listed |= _listed_in(tree, store.members.by_number)
        by_node = Counter()
        for number, size in listed.values():
            by_node[number, "bytes"] += size
            by_node[number, "parts"] += 1
        assert store.directory.used_bytes == sum(size for _, size in listed.values())
        for number, member in store.members.by_number.items():
            assert (member.used_bytes, member.parts) == (by_node[number, "bytes"], by_node[number, "parts"])
            assert member.used_bytes <= member.capacity_bytes or store.chores  # A clear is counted bit by bit.
            assert member.room_bytes <= member.capacity_bytes - member.used_bytes
            assert all(span.digests and number in span.node_numbers for span in member.spans)
        connected = {node.member.number for node in self.nodes}
        current = {key: at for key, at in listed.items() if at[0] in connected and key[1] == store.epochs.of(key[0])}
        held = [(key, (node.member.number, size)) for node in self.nodes for key, (_, size) in node.held.items()]
        assert sorted(current.items()) == sorted(held)


def _listed_in(tree, members):
    listed, pages = {}, 0
    for span in tree.spans:
        digests = split_digests(span.digests)
        assert 0 < len(digests) <= MAX_SPAN_PAGES
        assert all(tree.span_of(digest) is span for digest in digests)
        pages += len(digests)
        assert span.children or span.stored_pages(), "an empty leaf was left"
        assert all(child.parent is span and child.digests for child in span.children or ())
        assert len(list(zip(lineage(span), range(len(tree.spans) + 1)))) <= len(tree.spans), "a cycle"
        if span.parent:
            assert span in span.parent.children
            assert span.parent.digests.endswith(span.parent_digest)
        else:
            assert tree.span_of(span.parent_digest) is None, "an orphan's parent is stored"
        for part, column in span.columns.items():
            holders = array("H", column.holders)
            assert len(holders) == len(column.sizes) == len(digests)
            for digest, number, size in zip(digests, holders, column.sizes):
                assert bool(number) == bool(size)
                if number:
                    assert span in members[number].spans
                    listed[tree.namespace.encoded, tree.epoch, tree.parts[part].encoded, digest] = number, size
    assert pages == sum(map(len, tree._index))
    assert all(span.digests and not span.parent for family in tree._orphans.values() for span in family)
    assert tree.pages == len({key[3] for key in listed})
    assert tree.used_bytes == sum(size for _, size in listed.values())
    return listed


def _as_parts(entries):
    grouped = {}
    for (*name, digest), (parent, size) in entries.items():
        grouped.setdefault(tuple(name), []).append((digest, parent, size))
    messages = []
    for (namespace, epoch, part), rows in grouped.items():
        digests, parents, sizes = zip(*rows)
        packed = {"digests": b"".join(digests), "parents": b"".join(parents), "sizes": array("I", sizes).tobytes()}
        messages.append(pb.Parts(namespace=namespace, epoch=epoch, part=part, **packed))
    return messages
