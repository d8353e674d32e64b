"""A cluster in steady use, in which some links half work for a while. It must go on at the healthy nodes' pace."""

import random
from collections import Counter, defaultdict
from itertools import count

from kvstore_client.parts import Namespace
from kvstore_proto.net.wire import STALL_S
from kvstore_server.meta.core import Config
from tests.simulator.checks import Checks
from tests.simulator.cluster import Cluster
from tests.simulator.engine import Model, Request
from tests.simulator.links import KINDS, SLOW_S, LinkFault

_NODE_BYTES, _PAGE_BYTES = 64 << 10, 256
_CHATS, _SYSTEM_PAGES, _CHAT_PAGES, _ONE_OFF_PAGES = 3, 4, 8, 24  # Each engine keeps asking for its own chats.
_PAUSE_S = 0.25
# When each phase ends. Those that settle are not held to any rate.
_PHASES = {"warming": 4, "before": 8, "settling": 23, "during": 53, "healing": 120, "after": 128}
_LEAST_SHARE = 0.9  # of the hits and of the stored puts before the fault
_LEAST_PACE = 0.6  # of the requests a second. A node that passes its probes is tried again now and then.
_LONGEST_CALL_S = 4 * max(STALL_S, SLOW_S)


class _Progress(Checks):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.phase, self.by_phase = "warming", defaultdict(Counter)

    def watch_get(self, model, batch, steps):
        return self._timed(super().watch_get(model, batch, steps))

    def watch_put(self, model, batch, prefix_pages, steps):
        done = yield from self._timed(super().watch_put(model, batch, prefix_pages, steps))
        self.by_phase[self.phase].update(put=len(done), stored=done.count(1))
        return done

    def _timed(self, steps):
        started_at = self._loop.now
        result = yield from steps
        assert self._loop.now - started_at < _LONGEST_CALL_S, f"a call took {self._loop.now - started_at:.1f} s"
        return result


class PartialFailure:
    def __init__(self, seed):
        pick = random.Random(seed)
        self.cluster = cluster = Cluster(seed, Config(pick.choice(["hit_density", "lru"])), make_observer=_Progress)
        self.checks = cluster.observer
        hosts = [f"host {number}" for number in range(pick.randint(4, 6))]
        for host in hosts:
            cluster.add_node(_NODE_BYTES, host)
        model = Model(Namespace("model"), _PAGE_BYTES)
        for host in ["no node's host", *pick.sample(hosts, 3)]:  # The first writes to every node.
            cluster.add_engine(model, host)
        self._fills_store = pick.random() < 0.5
        self._kind, nodes = KINDS[seed % len(KINDS)], list(cluster.nodes.values())
        if pick.random() < 0.6:  # Nobody else can use one or two nodes.
            self._bad_nodes, self._bad_host = nodes[: pick.randint(1, 2)], None
        else:  # One host can use only two nodes.
            self._bad_nodes, self._bad_host = pick.sample(nodes, len(nodes) - 2), cluster.engines[0].clients[0].boot_id

    def run(self):
        cluster = self.cluster
        cluster.loop.run(cluster.start())
        workers = [self._work(number, engine) for number, engine in enumerate(cluster.engines)]
        cluster.loop.run(cluster.gather([*workers, self._conduct()]))
        before = self._rates("before")
        assert before["hits"] > 0.8 and before["stored puts"] == 1
        for phase in ("during", "after"):
            for name, rate in self._rates(phase).items():
                least = before[name] * (_LEAST_PACE if name == "requests" else _LEAST_SHARE)
                assert rate >= least, f"{name} fell from {before[name]:.2f} to {rate:.2f} {phase} '{self._kind}'"
        self.checks.exercised[f"links: {self._kind}"] += 1
        cluster.loop.run(cluster.settle())
        cluster.loop.run(cluster.finish_maintenance())
        self.checks.check_at_rest()

    def _rates(self, phase):
        counts, names = self.checks.by_phase[phase], list(_PHASES)
        seconds = _PHASES[phase] - _PHASES[names[names.index(phase) - 1]]
        return {
            "hits": counts["hit"] / counts["asked"],
            "stored puts": counts["stored"] / counts["put"],
            "requests": counts["asked"] / seconds,
        }

    def _work(self, number, engine):
        """Chats under one system prompt, between prompts that never return."""
        system, loop = [f"system {page}" for page in range(_SYSTEM_PAGES)], self.cluster.loop
        for turn in count():
            if self.checks.phase is None:
                return
            keys = system + [f"chat {number} {turn % _CHATS} {page}" for page in range(_CHAT_PAGES)]
            hit_before = engine.hit_pages
            yield from engine.work([Request(keys)])
            self.checks.by_phase[self.checks.phase].update(asked=len(keys), hit=engine.hit_pages - hit_before)
            if self.checks.phase != "healing":
                pages = _ONE_OFF_PAGES if self._fills_store else 1
                yield from engine.work([Request([f"once {number} {turn} {page}" for page in range(pages)])])
            yield loop.sleep(_PAUSE_S * (8 if self.checks.phase == "healing" else 1))

    def _conduct(self):
        loop, started_at = self.cluster.loop, self.cluster.loop.now
        for self.checks.phase, ends_at in _PHASES.items():
            if self.checks.phase == "settling":
                self._harm(started_at + _PHASES["during"])
            while loop.now < started_at + ends_at:
                self._check_blame(self._bad_nodes if self.checks.phase in ("settling", "during", "healing") else [])
                yield loop.sleep(0.5)
        self.checks.phase = None

    def _harm(self, until):
        for node in self._bad_nodes:

            def affects(caller, node=node):
                return caller.boot_id != node.boot_id and self._bad_host in (None, caller.boot_id)

            self.cluster.loop.links.faults.append(LinkFault(self._kind, node, affects, until))
        self.checks.note_fault(until - self.cluster.loop.now + 30)  # That is the longest back-off.

    def _check_blame(self, bad_nodes):
        bad = {node.info.incarnation for node in bad_nodes}
        for client in (client for engine in self.cluster.engines for client in engine.clients):
            its_bad = bad if self._bad_host in (None, client.boot_id) else set()
            for node in client.state.nodes.values():
                is_blamed = node.why_suspect or self.cluster.loop.now < node.slowness.until
                assert node.incarnation in its_bad or not is_blamed, "a healthy node was blamed"
                self.checks.exercised["a node doubted"] += bool(is_blamed)
        for node in self.cluster.service.store.health.shunned:
            assert node.incarnation in bad and not self._bad_host, "one host had a node shunned by all"
            self.checks.exercised["a node shunned"] += 1
