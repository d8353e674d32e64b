"""The service, nodes and engines of one run, and an observer that checks nothing."""

import random
from dataclasses import replace

from kvstore_proto.pages.epochs import Epochs
from tests.simulator.engine import Engine
from tests.simulator.loop import Host, Loop
from tests.simulator.node import Node
from tests.simulator.service import Service

_SETTLE_S = 10.5
_MOST_MAINTENANCE_S = 5.0


class Observer:
    """Told of all that happens. `checks.py` has the one that holds the cluster to its promises."""

    taken_bytes = 0

    def after_step(self, request, outputs):
        """The service has handled one input."""

    def took_in(self, size_bytes):
        """A node has been written to."""
        self.taken_bytes += size_bytes

    def note_prompt(self, model, keys):
        """An engine begins a request."""

    def note_end(self, model, keys):
        """An engine ends a request."""

    def note_fetch(self, model, asked_pages, found_pages, got):
        """A request's lookups and gets have ended. `got` is the first rank's result."""

    def watch_writers(self, model, keys, steps):
        """`steps` returns how many of the pages each rank wrote."""
        return steps

    def watch_get(self, model, batch, steps):
        return (yield from steps)[0]

    def watch_put(self, model, batch, prefix_pages, steps):
        return (yield from steps)[0]


class Cluster:
    def __init__(self, seed, config, delay_s=0.001, maintenance_delay_s=0.0005, make_observer=lambda _: Observer()):
        self.loop, self.config = Loop(random.Random(seed), delay_s), config
        self.nodes, self.engines = {}, []  # Nodes are by incarnation, the dead ones too.
        self.observer = make_observer(self)
        self.service = Service(self.loop, config, Epochs(), maintenance_delay_s, self.observer)
        self._maintenance_delay_s = maintenance_delay_s

    @property
    def live_nodes(self):
        return [node for node in self.nodes.values() if not node.is_dead]

    def add_node(self, capacity_bytes, boot_id):
        incarnation = len(self.nodes) + 1
        self.nodes[incarnation] = Node(self, incarnation, capacity_bytes, boot_id)
        return self.nodes[incarnation]

    def add_engine(self, model, boot_id, **options):
        self.engines.append(Engine(self, f"engine {len(self.engines)}", model, boot_id, **options))
        return self.engines[-1]

    def restart_service(self):
        self.service.kill()
        self.config = replace(self.config, first_number=self.config.first_number + (1 << 32))
        epochs, draining = self.service.saved_epochs, self.service.saved_drains
        self.service = Service(self.loop, self.config, epochs, self._maintenance_delay_s, self.observer, draining)

    def start(self):
        while len(self.service.store.nodes.writable()) < len(self.nodes):
            yield self.loop.sleep(0.05)
        yield from self.gather([client.attach() for engine in self.engines for client in engine.clients])

    def settle(self):
        """Clients send their last counts as they close, and the reservations of failed writes and errands run out."""
        yield from self.gather([client.close() for engine in self.engines for client in engine.clients])
        ends = [node.frozen_until for node in self.nodes.values()] + [fault.until for fault in self.loop.links.faults]
        yield self.loop.sleep(max(*ends, self.loop.now) - self.loop.now + _SETTLE_S)

    def finish_maintenance(self):
        """Each tick may queue work, so a run that ended just after one would not be at rest."""
        deadline = self.loop.now + _MOST_MAINTENANCE_S
        while self.service.is_maintaining:
            assert self.loop.now < deadline, "the service never came to rest"
            yield self.loop.sleep(0.001)

    def gather(self, tasks):
        return self.loop.gather(Host(), tasks)
