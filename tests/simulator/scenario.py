"""What a seed stands for: the nodes, the models, their engines and traffic, and what goes wrong meanwhile."""

import contextlib
import math
import random

from kvstore_client.parts import Namespace
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_server.meta.core import Config
from tests.simulator.checks import Checks
from tests.simulator.cluster import Cluster
from tests.simulator.drainer import Drainer
from tests.simulator.engine import Model, Request
from tests.simulator.links import KINDS, SLOW_S, LinkFault
from tests.support.workloads import conversations

_MOST_REQUESTS = 300
_MOST_DRAIN_S = 30.0  # Earlier faults may still be under way.


class Scenario:
    make_checks = Checks
    part_sizes = (64, 128, 128, 256, 256, 512, 2048)
    written_capacities = 4  # Traffic stops once this many times the capacity has been asked for and missed.

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.capacity_bytes = pick.choice([128, 256, 512]) << 10
        self.models = [self._model(number) for number in range(pick.choice([1, 1, 2, 3]))]
        quotas = {self.models[-1].namespace.label: int(pick.uniform(0.2, 0.6) * self.capacity_bytes)}
        config = Config(
            pick.choice(["hit_density", "hit_density", "lru"]),
            quota_bytes=quotas if pick.random() < 0.25 else {},
            memory_limit_bytes=pick.choice([math.inf] * 9 + [200_000]),
        )
        delay_s = pick.choice([0.0002, 0.001, 0.004])
        self.cluster = cluster = Cluster(seed, config, delay_s, delay_s * pick.choice([0.1, 1, 5]), self.make_checks)
        self.checks = cluster.observer
        self.hosts = [f"host {number}" for number in range(pick.randint(1, 4))]
        weights = [pick.choice([1, 1, 2, 5]) for _ in self.hosts]
        for host, weight in zip(self.hosts, weights):
            self._start_node(self.capacity_bytes * weight // sum(weights), host)
        self._served = 0
        self._workers = []
        for model in self.models:
            requests = self._traffic(model)
            # Ranks cannot keep their pages whole if each of their batches flushes the store.
            most_pages = self.capacity_bytes // model.page_bytes // 16 or 1 if len(model.parts) > 1 else math.inf
            for _ in range(pick.randint(1, 4)):
                options = {
                    "batch_pages": min(pick.choice([8, 32, 128]), most_pages),
                    "compute_s": delay_s * pick.choice([0, 5, 30]),
                }
                engine = cluster.add_engine(model, pick.choice([*self.hosts, "no node's host"]), **options)
                self._workers += [engine.work(requests) for _ in range(pick.choice([1, 1, 2, 6]))]
        self._faults = pick.choices(self._kinds_of_fault(), k=pick.choice([0, 0, 1, 2, 4]))

    def run(self):
        cluster = self.cluster
        cluster.loop.run(cluster.start())
        cluster.loop.run(cluster.gather([*self._workers, self._disturb()]))
        cluster.loop.run(self._settle())
        cluster.loop.run(cluster.finish_maintenance())
        self.checks.check_at_rest()

    def _settle(self):
        return self.cluster.settle()

    def _start_node(self, size_bytes, host, former=None):
        return self.cluster.add_node(size_bytes, host).borrow(former)

    def _model(self, number):
        pick = self.random
        ranks, part_bytes = pick.choice([1, 1, 1, 2, 2, 4]), pick.choice(self.part_sizes)
        return Model(
            Namespace(f"model {number}", page_tokens=16 * number),
            part_bytes,
            ranks,
            is_replicated=ranks > 1 and pick.random() < 0.4,
        )

    def _traffic(self, model):
        """Conversations, prompts of up to twice the store, or very many one-page leaves."""
        pick, capacity_pages = random.Random(self.random.random()), self.capacity_bytes // model.page_bytes
        kind = pick.choice(["conversations", "conversations", "long", "leaves"])
        if kind == "long":
            length = max(int(capacity_pages * pick.choice([0.03, 0.06, 0.15, 0.4, 2])), 1)
            prompts = (range(at := pick.randrange(24) << 20, at + length) for _ in range(_MOST_REQUESTS))
        elif kind == "leaves":
            # Each child comes after the head that it hangs from, so one put brings many leaves.
            prompts = (
                [page for child in range(1, 33) for page in (0, 64 * number + child)]
                for number in range(_MOST_REQUESTS)
            )
        else:
            scale = max(capacity_pages / 400, 0.3)
            sizes = [scale * pick.choice(means) for means in ([1, 10], [2, 10], [1, 4])]
            prompts = conversations(pick.getrandbits(20), _MOST_REQUESTS, 40, 3, *sizes, pick.choice([0.5, 0.9]), 1)
        own_memory, blind, aborted = (pick.choice([0, 0, share]) for share in (0.3, 0.3, 0.1))
        for pages in prompts:
            if self._progress() >= 1:
                return
            self._served += 1
            keys = list(map(str, pages))
            if kind == "leaves":
                yield Request(keys, looks_up=False)
            else:
                start = pick.randrange(len(keys)) if pick.random() < own_memory else 0
                yield Request(keys, start, looks_up=pick.random() >= blind, writes=pick.random() >= aborted)

    def _progress(self):
        return max(
            self._served / _MOST_REQUESTS, self.checks.taken_bytes / (self.written_capacities * self.capacity_bytes)
        )

    def _kinds_of_fault(self):
        rare = [self._join, self._leave, self._freeze, self._break_session, self._break_connections, self._damage]
        return [*rare, self._restart, *[self._clear, self._harm_link, self._drain, self._restart_node] * 2]

    def _disturb(self):
        loop = self.cluster.loop
        for fault, progress in zip(self._faults, sorted(self.random.uniform(0.1, 0.9) for _ in self._faults)):
            while self._progress() < progress:
                yield loop.sleep(0.01)
            self.checks.check_now()
            if task := fault():
                yield from task

    def _node(self):
        return self.random.choice(self.cluster.live_nodes)

    def _join(self):
        self._add_node()

    def _add_node(self):
        size_bytes = int(self.capacity_bytes * self.random.choice([0.1, 0.5, 1]))
        return self._start_node(size_bytes, self.random.choice([*self.hosts, "a new host"]))

    def _leave(self):
        if len(self.cluster.live_nodes) > 1:
            self._node().kill()
            self.checks.note_fault(0)

    def _restart_node(self):
        """It is killed, and the next gets its memory from their keeper. A clear or a new service may come between."""
        node, seconds = self._node(), self.random.choice([0, 0.05, 0.5, 2])
        node.kill()
        self.checks.note_fault(seconds)
        yield from self.random.choice([tuple, tuple, self._clear, self._restart])() or ()
        yield self.cluster.loop.sleep(seconds)
        self.checks.check_restored(node, self._start_node(node.core.capacity_bytes, node.boot_id, node))
        self.checks.note_fault(0)

    def _freeze(self):
        seconds = self.random.choice([0.3, 2, 4])
        self._node().frozen_until = self.cluster.loop.now + seconds
        self.checks.note_fault(seconds)

    def _break_session(self):
        if session := self._node().session:
            session.break_now()
            self.checks.note_fault(0)

    def _break_connections(self):
        for socket in list(self.random.choice([self.cluster.service, self._node()]).sockets):
            if self.random.random() < 0.5:
                socket.break_now()
        self.checks.note_fault(0)

    def _harm_link(self):
        """That of a node or the service, to one host or to all others."""
        cluster, seconds = self.cluster, self.random.choice([0.5, 2, 4])
        server, host = (
            self.random.choice([cluster.service, self._node(), self._node()]),
            self.random.choice([*self.hosts, None]),
        )
        kind = self.random.choice(KINDS[:2] if server is cluster.service else KINDS)

        def affects(caller):
            return caller.boot_id != server.boot_id and host in (None, caller.boot_id)

        cluster.loop.links.faults.append(LinkFault(kind, server, affects, cluster.loop.now + seconds))
        self.checks.note_fault(seconds + SLOW_S)

    def _damage(self):
        node = self._node()
        held = [(name, *page) for name, pages in node.core.table.partitions.items() for page in pages.items()]
        for partition, digest, record in self.random.sample(held, len(held) // 50):
            node.damage(record)
            self.checks.note_damage(partition, digest)

    def _clear(self):
        engine = self.random.choice(self.cluster.engines)
        with contextlib.suppress(KVStoreError):
            yield from engine.clients[0].clear(engine.model.namespace)

    def _drain(self):
        """One or two nodes, which are then stopped or take writes again. A node that cannot pull may join first."""
        cluster, pick = self.cluster, self.random
        nodes = pick.sample(cluster.live_nodes, min(pick.choice([1, 1, 2]), len(cluster.live_nodes)))
        if len(nodes) == len(cluster.live_nodes) or pick.random() < 0.5:
            self._add_node().version = pick.choice([1, 2])
            yield cluster.loop.sleep(0.05)
        drainer, ending = Drainer(cluster, nodes), pick.choice(["stop", "stop", "undo", "undo early"])
        with contextlib.suppress(RefusedError), self.checks.watch_drain(nodes):  # The others may be reconnecting.
            yield from drainer.change(pb.Drain.START)
            yield from drainer.wait(cluster.loop.now + 5 * cluster.loop.delay_s())
            if pick.random() < 0.3:
                self._restart()
            if ending != "undo early":
                assert (yield from drainer.wait(cluster.loop.now + _MOST_DRAIN_S)), "a drain never ended"
                self.checks.exercised.update({"drains ended": 1, "errands": drainer.errands_run})
            if ending == "stop":
                for node in nodes:
                    self.checks.check_can_stop(node)
                    node.kill()
            else:
                yield from drainer.change(pb.Drain.UNDO)

    def _restart(self):
        self.cluster.restart_service()
        self.checks.note_restart()
