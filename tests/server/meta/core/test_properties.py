"""Random histories of everything that can happen to the store, held to the model after every step."""

import random

import pytest

from kvstore_proto.pages.holders import NOBODY
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta.directory.directory import Victim
from kvstore_server.meta.directory.tree import lineage
from kvstore_server.meta.eviction.registry import POLICIES
from tests.server.meta.model import MODEL, PAGE, Model, chain

LIMITED = Namespace("limited").encoded
QUOTA_BYTES = 20_000
PARTS = [PAGE, Part("kv", 0, 2).encoded, Part("kv", 1, 2).encoded, Part("state").encoded]


class History:
    def __init__(self, policy, seed):
        self.random = random.Random(seed)
        self.scale = self.random.choice([1, 1, 1, 25])  # the larger makes chains longer than a span
        capacities = [self.capacity_bytes() for _ in range(self.random.randint(1, 3))]
        self.model = Model(policy, capacities, {"limited": QUOTA_BYTES})
        self.chains = [chain(name, 12 * self.scale) for name in range(3)]
        self.disorder = self.random.choice([0, 0.1, 0.6])

    def capacity_bytes(self):
        return self.random.choice([4_000, 16_000, 50_000]) * self.scale

    def pages(self):
        """Some pages and the one before: a range of a branching chain, or else any keys at all."""
        pick = self.random
        pages = pick.choice(self.chains)
        if pick.random() < self.disorder:
            pool = pages[:10] + pick.choice(self.chains)[-10:]
            return pick.choices(pool, k=pick.randint(0, 8)), pick.choice([b"", *pool])
        if pick.random() < 0.3:
            pages = pages[: pick.randint(0, len(pages))] + chain(pick.random(), pick.randint(1, 8 * self.scale))
            self.chains = [*self.chains[-9:], pages]
        start = pick.choice([0, pick.randrange(len(pages))])
        parent = pages[start - 1] if start and pick.random() < 0.8 else b""
        return pages[start : pick.randint(start + 1, len(pages))], parent

    def namespace(self):
        return self.random.choice([MODEL, MODEL, LIMITED])

    def node(self):
        return self.random.choice(self.model.nodes)

    def lookup(self):
        (pages, parent), namespace, part = self.pages(), self.namespace(), self.random.choice(PARTS)
        fields = {"request_id": self.random.choice(["", "a", "b"]), "locate_only": self.random.random() < 0.2}
        expected = self.model.expected_holders(pages, namespace, part)
        named = self.model.holders(pages, namespace, part, ancestor=parent, **fields)
        assert all(number in (holders or {NOBODY}) for number, holders in zip(named, expected, strict=True))

    def place(self):
        pick, (pages, parent), namespace = self.random, self.pages(), self.namespace()
        parts = pick.sample(PARTS, pick.randint(1, 3))
        choices = pick.choice([[512], [1, 64, 700, 3000], [100, 100, 30_000]])
        sizes = pick.choices(choices, k=len(pages))
        writer = pick.choice([{}, {}, {"local_nodes": [self.node().info.incarnation]}])
        writer |= pick.choice([{}, {}, {}, {"avoided_nodes": [self.node().info.incarnation]}])
        before = [
            self.model.expected_holders(pages, namespace, part, writer.get("avoided_nodes", ())) for part in parts
        ]
        tree = self.model.store.tree(namespace, self.model.now)
        prefix = {span for page in (parent, *pages) if page for span in lineage(tree.span_of(page))}
        whole_parts = max(len(parts), *(Part.decode(part).shards for part in parts))  # The other rank needs room too.
        needed_bytes = whole_parts * sum(size + 63 for size in sizes) + sum(span.size_bytes for span in prefix)
        has_head = not parent or tree.span_of(parent)
        holders = self.model.place(pages, parent, sizes, namespace, parts, **writer)
        for numbers, expected in zip(holders, before):
            self.model.check_placement(numbers, expected)
        largest = max((listed_node.capacity_bytes for listed_node in self.model.store.nodes.live()), default=0)
        if not writer and has_head and needed_bytes <= min(largest, QUOTA_BYTES if namespace == LIMITED else largest):
            assert all(NOBODY not in numbers for numbers in holders), "a write that fits was refused"

    def arrive(self):
        if waiting := [node for node in self.model.nodes if node.writes]:
            self.model.arrive(self.random.choice(waiting))

    def abandon(self):
        self.node().writes.clear()

    def damage(self):
        if (node := self.node()).held:
            self.model.damage(node, self.random.choice(list(node.held)))

    def maintain(self):
        self.model.maintain(self.random.choice([1, 3, 1000]))

    def wait(self):
        self.model.wait(self.random.choice([0.1, 2, 6, 31]))

    def pause(self):
        self.node().is_paused = True

    def replace_node(self):
        if len(self.model.nodes) > self.random.randint(1, 3):
            self.model.kill(self.node())
        else:
            self.model.add_node(self.capacity_bytes())

    def reconnect(self):
        self.model.register(self.node())

    def clear(self):
        self.model.clear(self.random.choice([None, MODEL, LIMITED]))

    def restart(self):
        self.model.restart_service()

    def run(self, steps):
        weights = {self.lookup: 20, self.place: 25, self.arrive: 45, self.maintain: 12, self.wait: 5, self.damage: 3}
        rare = [self.abandon, self.pause, self.replace_node, self.reconnect, self.clear, self.restart]
        weights |= dict.fromkeys(rare, 1)
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()
            self.model.check()

    def settle(self):
        """At rest no space is reserved, the quota holds, and the policy can find every last page to evict."""
        model = self.model
        model.wait(31)
        model.maintain()
        model.check()
        nodes = model.store.nodes.by_number.values()
        assert all(
            listed_node.free_bytes == listed_node.capacity_bytes - listed_node.used_bytes for listed_node in nodes
        )
        assert len(model.store.nodes.by_number) == len(model.nodes)
        assert sum(tree.used_bytes for name, tree in model.store.trees.items() if name == LIMITED) <= QUOTA_BYTES
        while leaf := model.store.policy.victim():
            model.store.directory.cut_tail(Victim(leaf), model.now)
        model.maintain()
        model.check()
        assert not any(tree.spans for tree in model.store.trees.values())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 80), marks=pytest.mark.slow)], ids=["few", "many"])
def test_the_directory_lists_what_the_nodes_hold(policy, seeds):
    for seed in seeds:
        print("seed", seed)
        history = History(policy, seed)
        history.run(250)
        history.settle()
