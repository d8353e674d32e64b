"""How the client treats nodes and a service that half work, on a virtual clock."""

import pytest

from kvstore_client.core import effects
from kvstore_proto.net.wire import STALL_S, Status
from kvstore_proto.pages.digests import digest_keys
from tests.client.core.world import World

KEYS = ["a", "b", "c"]


@pytest.fixture
def world():
    return World()


def spread(world):
    """One page on each node."""
    world.holders = {digest_keys([key]): number for number, key in enumerate(KEYS, 1)}


def suspects(world):
    return world.state.node_map.suspect_numbers()


def background(world, seconds):
    """Runs the background tasks for that long, and returns their effects."""
    seen, until = [], world.now + seconds
    while world.now < until:
        for check in (world.maintenance.check_nodes, world.maintenance.check_service):
            world.run(check())
            seen += world.effects
        world.now += 0.2
    return seen


def test_a_transfer_that_keeps_moving_finishes_and_one_that_crawls_past_the_cap_is_stored_elsewhere():
    world = World(transfer_timeout_s=20)
    world.put(KEYS)
    world.transfer_s = {1: 19}
    assert world.get(KEYS) == [1, 1, 1]
    world.transfer_s, started_at = {1: 21}, world.now
    assert world.get(KEYS) == [0, 0, 0]
    assert world.now - started_at == 20 and suspects(world) == {1}
    assert world.put(KEYS) == world.get(KEYS) == [1, 1, 1]


def test_a_link_that_damages_pages_has_them_stored_elsewhere(world):
    world.put(KEYS)
    world.read_status, world.node_answer = Status.CORRUPT, {"held": b"\1\1\1", "damaged": 0}
    assert world.get(KEYS) == [0, 0, 0]
    assert world.put(KEYS) == [1, 1, 1] and set(world.holders.values()) == {2}


def test_one_hiccup_does_not_make_a_node_slow_and_two_do(world):
    world.transfer_s = {1: 0.6}
    for key in KEYS:
        world.put([key])
    assert list(world.holders.values()) == [1, 1, 2]


def test_a_frozen_node_is_found_out_by_a_probe_when_the_cap_is_too_short_to_tell():
    world = World(transfer_timeout_s=0.3)
    world.put(KEYS)
    world.frozen = {1}
    assert world.get(KEYS) == [0, 0, 0] and not suspects(world)
    background(world, 0.1)
    assert suspects(world) == {1}


@pytest.mark.parametrize("is_connected", [False, True])
def test_two_frozen_nodes_cost_one_wait_and_none_of_a_thirds_pages(world, is_connected):
    spread(world)
    if is_connected:
        world.get(KEYS)
    world.frozen = {1, 2}
    assert world.get(KEYS) == [0, 0, 1]
    assert world.now <= STALL_S and suspects(world) == {1, 2}


def test_a_put_gets_past_two_stalled_nodes(world):
    world.passes_only_small_packets = {1, 2}
    assert world.put(KEYS) == [1, 1, 1]
    assert set(world.holders.values()) == {3}


def test_a_put_is_not_true_for_pages_on_a_node_that_this_client_has_yet_to_find_out_of_reach(world):
    spread(world)
    world.frozen = {2}
    assert world.put(KEYS) == world.get(KEYS) == [1, 1, 1]
    assert list(world.holders.values()) == [1, 1, 3]


def test_a_node_that_passes_only_small_packets_stays_suspect_is_probed_ever_less_and_returns(world):
    world.passes_only_small_packets = {1}
    world.put(KEYS)
    probes = [effect for effect in background(world, 100) if isinstance(effect, effects.AskNode)]
    assert suspects(world) == {1} and 15 < len(probes) < 25
    assert list(world.usage.unreachable_nodes) == [1]
    world.passes_only_small_packets = set()
    background(world, 6)
    assert not suspects(world) and not world.usage.unreachable_nodes


def test_a_node_that_passes_each_probe_and_then_stalls_takes_ever_less_of_the_time(world):
    stalls = 0
    while world.now < 300:
        world.passes_only_small_packets, started_at = {1}, world.now
        assert world.put([str(world.now)]) == [1]
        world.passes_only_small_packets, stalls = set(), stalls + (world.now > started_at)
        background(world, 0.1)
    assert 4 < stalls < 15


def test_a_slow_node_is_reported_and_gets_no_writes_for_a_while(world):
    world.transfer_s = {1: 3}
    assert world.put(["a"]) == world.put(["b"]) == [1]
    background(world, 2)
    assert list(world.holders.values()) == [1, 2] and list(world.usage.slow_nodes) == [1] and not suspects(world)
    world.transfer_s, world.now = {}, world.now + 60
    world.put(["c"])
    assert list(world.holders.values()) == [1, 2, 1]


def test_one_slow_lookup_does_not_take_the_service_down(world):
    world.put(KEYS)
    for _ in range(3):
        world.frozen = {"a"}
        assert world.lookup(KEYS) == [0, 0, 0]
        world.frozen = set()
        assert world.lookup(KEYS) == [1, 1, 1]


def test_a_refusal_during_an_outage_is_logged_once(world):
    world.frozen = {"a"}
    background(world, 5)
    world.refusal = "it speaks protocol version 7"
    (warning,) = [effect for effect in background(world, 5) if isinstance(effect, effects.Log)]
    assert "version 7" in warning.message


def test_idle_connections_to_nodes_are_closed(world):
    spread(world)
    world.get(KEYS)
    background(world, 8)
    world.get(KEYS[:1])
    background(world, 8)
    assert {connection.to for connection in world.open} == {"a", 1}


def test_a_node_with_a_name_is_first_dialled_outside_any_call():
    world = World(node_host="node.example")
    assert [type(effect) for effect in world.effects].count(effects.ConnectToNode) == 3
    assert world.put(KEYS) == [1, 1, 1] and "ConnectToNode" not in world.kinds()
