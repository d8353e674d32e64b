"""Fixed seeds of the simulator, and proof that it can fail."""

import math
from operator import attrgetter

import pytest

from kvstore_server.meta.core.health import Health
from kvstore_server.meta.core.moving.drains import Drains
from kvstore_server.meta.core.moving.evacuation import Evacuation
from kvstore_server.meta.core.reservations import Reservations
from kvstore_server.meta.directory import gaps
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.eviction import evictor
from kvstore_server.meta.eviction.evictor import Evictor
from kvstore_server.node.core import restore
from kvstore_server.node.core.journal import Journal
from tests.simulator.partial_failures import PartialFailure
from tests.simulator.scenario import Scenario
from tests.simulator.with_disks import WithDisks


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 24))])
def test_the_cluster_keeps_its_promises(seed):
    print(f"Replay it with: python -m tests.simulator --first {seed}")
    scenario = Scenario(seed)
    scenario.run()
    assert scenario.checks.taken_bytes


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_hits_and_puts_recover_while_links_half_work(seed):
    print(f"Replay it with: python -m tests.simulator --partial --first {seed}")
    scenario = PartialFailure(seed)
    scenario.run()
    assert scenario.checks.exercised["a node doubted"], "no client ever met the fault"


@pytest.mark.slow
def test_it_catches_a_put_that_counts_on_a_node_that_its_client_cannot_reach(monkeypatch):
    monkeypatch.setattr(Health, "unreadable", lambda self, _: self._nodes.unavailable)
    with pytest.raises(AssertionError, match="fell from"):
        PartialFailure(0).run()


@pytest.mark.slow
def test_a_seed_replays_exactly():
    def outcome():
        scenario = Scenario(1)
        scenario.run()
        return scenario.cluster.loop.now, scenario.cluster.service.stats(), scenario.checks.exercised

    assert outcome() == outcome()


def _evict_first(evacuation, *_):
    evacuation._store.evictor.step_ahead(1, evacuation._now)


def _forget_drains(drains, store, moves, _, start=Drains.__init__):
    start(drains, store, moves, ())


def _free_all(_, segment_sizes, between=restore._between):
    return between([], segment_sizes)


# What to patch, the complaint to expect, and the first seed that is known to make it.
FAULTS = {
    "freeing one node evicts on all": (Evictor, "_victim_on", lambda self, *_: self._victim(), "for nothing", 6),
    "pages behind an evicted head are kept": (gaps, "CUT_OFF_SHARE", 100, "a lookup can reach", 7),
    "pages with no head wait for ever": (gaps.Gaps, "victim", lambda _: None, "a lookup can reach", 48),
    "a put evicts its own pages": (Reservations, "hold", lambda *_: None, "evicted (it itself|as it arrived)", 3),
    "eviction is one unbroken loop": (evictor, "MAX_STEP_WORK", math.inf, "removals in one step", 66),
    "a node is called drained too soon": (
        Node,
        "is_drained",
        property(attrgetter("is_draining")),
        "called drained",
        42,
    ),
    "a drain evicts while there is room": (Evacuation, "_order", _evict_first, "there was room", 30),
    "a new service forgets the drains": (Drains, "__init__", _forget_drains, "was forgotten", 30),
    "evictions are not saved with the keeper": (Journal, "dropped", lambda *_: None, "saved table", 0),
    "a restart erases kept pages": (restore, "_between", _free_all, "a sound page was called corrupt", 41),
}


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("fault", FAULTS)
def test_it_catches_a_fault_that_is_put_back(fault, monkeypatch):
    *patch, complaint, first = FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(first, first + 150):
            Scenario(seed).run()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_a_cluster_with_disks_keeps_its_promises(seed):
    print(f"Replay it with: python -m tests.simulator --disks --first {seed}")
    scenario = WithDisks(seed)
    scenario.run()
    assert any(node.tier.usage().admitted_bytes for node in scenario.cluster.nodes.values())
