"""The client's decisions, on a virtual clock."""

import pytest

from kvstore_client.core import effects
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import UnavailableError
from kvstore_proto.limits import MAX_STEP_PAGES
from kvstore_proto.net.wire import STALL_S, Status
from kvstore_proto.pages.digests import count_digests, digest_keys
from tests.client.core.world import NAMESPACE, World

KEYS = ["a", "b"]


@pytest.fixture
def world():
    return World()


def test_a_get_after_a_lookup_is_one_round_until_the_answer_expires(world):
    assert world.put(KEYS) == [1, 1]
    assert (world.lookup(KEYS), world.kinds()) == ([1, 1], ["AskService"])
    assert (world.get(KEYS), world.kinds()) == ([1, 1], ["RunRound"])
    world.now += 6
    assert (world.get(KEYS), world.kinds()) == ([1, 1], ["AskService", "RunRound"])


def test_a_stale_answer_costs_one_more_try(world):
    world.put(KEYS), world.lookup(KEYS)
    world.holders = dict.fromkeys(world.holders, 2)
    assert world.get(KEYS) == [1, 1]
    assert world.kinds() == ["RunRound", "AskNode", "AskService", "ConnectToNode", "RunRound"]


def test_a_second_try_asks_only_for_the_pages_that_moved_and_routes_them_by_the_range(world):
    """Other threads' calls wait for each step of the core, and routing a million pages singly takes seconds."""
    keys = [f"page {number}" for number in range(8)]
    world.put(keys), world.lookup(keys)
    digests = list(world.holders)
    world.holders |= dict.fromkeys(digests[1:4] + digests[6:], 2)
    assert world.get(keys) == [1] * 8
    ((request, _),) = world.effects[-1].requests
    assert [(start, stop) for _, start, stop in request.ranges] == [(1, 4), (6, 8)]


def test_a_frozen_node_costs_one_deadline_and_is_suspect_until_a_probe_succeeds(world):
    world.put(KEYS)
    world.frozen = {1}
    assert world.get(KEYS) == world.get(KEYS) == world.lookup(KEYS) == [0, 0]
    assert world.now == pytest.approx(STALL_S)
    world.now += 1
    world.run(world.maintenance.check_nodes())
    world.frozen, world.now = set(), world.now + 1
    assert world.lookup(KEYS) == [0, 0]
    world.run(world.maintenance.check_nodes())
    assert world.lookup(KEYS) == world.get(KEYS) == [1, 1]


def test_a_put_tries_another_node(world):
    world.frozen = {1}
    assert world.put(KEYS) == [1, 1]
    assert set(world.holders.values()) == {2}


def test_a_put_is_not_retried_across_a_clear(world):
    world.frozen = {1}
    world.on_effect = lambda effect: isinstance(effect, effects.ConnectToNode) and setattr(world, "epoch", 1)
    assert world.put(KEYS) == [0, 0]
    assert not world.holders


def test_a_frozen_leader_costs_two_deadlines_and_the_standby_is_tried_first(world):
    world.put(KEYS)
    world.frozen, world.terms = {"a"}, {"a": 1, "b": 2}
    assert world.lookup(KEYS) == world.lookup(KEYS) == [0, 0]
    assert (world.lookup(KEYS), world.kinds()) == ([0, 0], [])
    world.run(world.maintenance.check_service())
    assert world.lookup(KEYS) == [1, 1]
    assert world.now == pytest.approx(2 * world.state.settings.lookup_timeout_s, abs=0.01)


def test_a_lower_term_is_refused_for_a_few_seconds(world):
    world.put(KEYS)
    world.frozen, world.terms = {"a"}, {"a": 1, "b": 2}
    world.lookup(KEYS), world.lookup(KEYS), world.run(world.maintenance.check_service())
    world.frozen = {"b"}
    world.lookup(KEYS), world.lookup(KEYS), world.run(world.maintenance.check_service())
    assert "no longer the leader" in str(world.state.meta.why_down)
    assert {connection.to for connection in world.open} == {1}
    world.now += 5
    world.run(world.maintenance.check_service())
    assert world.lookup(KEYS) == [1, 1]


def test_a_clear_retries_until_its_deadline(world):
    world.frozen = {"a"}
    world.lookup(KEYS), world.lookup(KEYS)
    with pytest.raises(UnavailableError):
        world.run(world.state.clear(NAMESPACE.encoded, "a test"))
    assert set(world.kinds()) == {"Sleep"} and 6 <= world.now < 7


def test_closing_leaves_no_connection_open(world):
    world.put(KEYS)
    world.run(world.maintenance.close())
    assert not world.open
    assert (world.put(KEYS), world.kinds()) == ([0, 0], [])


def test_a_long_put_is_placed_in_windows_each_after_the_one_before(world):
    keys = [f"page {number}" for number in range(2 * MAX_STEP_PAGES + 1)]
    assert all(world.put(keys))
    places = [effect.requests[0].place for effect in world.effects if isinstance(effect, effects.AskService)]
    assert [count_digests(place.writes[0].digests) for place in places] == [1, MAX_STEP_PAGES, MAX_STEP_PAGES]
    assert [place.parent for place in places] == [b"", digest_keys(keys[:1]), digest_keys([keys[MAX_STEP_PAGES]])]


def test_a_put_stops_waiting_for_room_after_ten_seconds(world):
    world.is_making_room = True
    assert world.put(KEYS) == [1, 1]
    assert world.now == pytest.approx(10, abs=0.1)


def test_a_bad_checksum_is_corruption_only_if_the_node_still_has_the_page(world):
    world.put(KEYS)
    world.lookup(KEYS)
    world.read_status, world.node_answer = Status.CORRUPT, {"held": b"\1\0"}
    assert world.get(KEYS) == [0, 0]
    counts = {(count.name, count.reason): count.value for count in world.state.telemetry.take().counts}
    assert counts["corrupt_pages", ""] == counts["checksum_failures", ""] == counts["unread_pages", "evicted"] == 1


def test_a_long_lookup_goes_in_windows_and_a_clear_between_them_hides_the_earlier(world):
    keys, asked = list("abcde"), []
    world.put(keys[:4])
    assert (world.lookup(keys), world.kinds()) == ([1, 1, 1, 1, 0], ["AskService"])
    world.window_pages = 2
    world.lookup(keys)

    def note(effect):
        lookup = effect.requests[0].lookup
        asked.append((lookup.digests, lookup.ancestor, lookup.has_window_before, lookup.has_window_after))
        world.epoch += len(asked) == 5

    world.on_effect = note
    assert world.lookup(keys) == [1, 1, 1, 1, 0]
    assert asked == [
        (digest_keys(["a", "b"]), b"", False, True),
        (digest_keys(["c", "d"]), digest_keys(["b"]), True, True),
        (digest_keys(["e"]), digest_keys(["d"]), True, False),
    ]
    assert world.lookup(keys) == [0, 0, 1, 1, 0]


def test_a_lookup_with_no_request_id_gets_one_only_if_the_service_has_it_cut_into_windows(world):
    world.window_pages, ids = 2, []
    world.lookup(KEYS)
    world.on_effect = lambda effect: ids.append(effect.requests[0].lookup.request_id)
    for keys, given in (("ab", ""), ("abc", ""), ("abc", "own"), ("abc", "")):
        world.lookup(list(keys), request_id=given)
    assert ids == ["", "made 1", "made 1", "own", "own", "made 2", "made 2"]


def test_changes_to_the_node_map_keep_the_nodes_that_they_do_not_name(world, monkeypatch):
    before, changes = world.state.node_map.nodes, pb.Roster(version=3, since_version=1, gone=[2])
    changes.nodes[7].incarnation = 70
    monkeypatch.setattr(world, "_serve", lambda _: pb.Reply(roster=changes))
    world.run(world.maintenance.check_service())
    version, nodes = world.state.node_map
    assert (version, set(nodes), nodes[1], nodes[3], nodes[7].incarnation) == (3, {1, 3, 7}, before[1], before[3], 70)


def test_in_a_large_cluster_a_client_reports_seldom_unless_it_has_a_version_or_a_complaint(world, monkeypatch):
    roster = pb.Roster(version=2, nodes={number: pb.NodeInfo(incarnation=number) for number in range(1, 300)})
    monkeypatch.setattr(world, "_serve", lambda _: pb.Reply(roster=roster))

    def reports_in_a_minute():
        reports = 0
        for _ in range(600):
            world.now += 0.1001
            world.run(world.maintenance.check_service())
            reports += "AskService" in world.kinds()
        return reports

    assert reports_in_a_minute() == 20
    world.state.telemetry.served_version = b"some weights"
    assert reports_in_a_minute() == 60
    world.state.telemetry.served_version = b""
    world.run(world.state.nodes[5].fail(ConnectionError()))
    assert reports_in_a_minute() == 60
