"""Draining a node: what moves, in which order, what goes when room is short, and what the next service knows."""

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.net.control import accepted
from kvstore_proto.pages.digests import split_digests
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta import messages
from tests.server.meta.core.test_replicas import HEAD, chat_under, cluster, holders_of, incarnations, run
from tests.server.meta.model import MODEL, PAGE_BYTES, chain

START, UNDO = pb.Drain.START, pb.Drain.UNDO
OTHER = Namespace("other").encoded


def ask(model, *nodes, action=pb.Drain.WATCH, **fields):
    return model.call(drain=pb.Drain(action=action, nodes=incarnations(*nodes), **fields)).draining


def progress(model, node):
    return ask(model, node).nodes[0]


def fill(model, node, name, chains, pages=10):
    """The first chain is the least recently used."""
    written = [chain((name, number), pages) for number in range(chains)]
    for pages in written:
        model.put(pages, local_nodes=incarnations(node))
    return written


def states(model):
    return [node["drain"] for node in model.stats()["nodes"]]


def test_a_drained_node_can_be_stopped_with_no_page_lost_and_no_alarm():
    model = cluster(pages_each=100)
    first = model.nodes[0]
    written = [pages for node in model.nodes for pages in fill(model, node, node.number, 6)]
    ask(model, first, action=START)
    assert states(model) == ["draining", None, None]
    run(model, 3)
    assert states(model) == ["drained", None, None] and not first.held
    assert progress(model, first) == pb.DrainProgress(
        node=1, is_draining=True, is_drained=True, moved_bytes=60 * PAGE_BYTES
    )
    model.kill(first)
    assert all(model.lookup(pages) == 10 for pages in written)
    kinds = [event["kind"] for event in model.stats()["events"]]
    assert kinds[-3:] == ["drain_started", "node_drained", "node_left"]


def test_a_drained_node_whose_host_is_switched_off_is_never_suspect():
    model = cluster()
    ask(model, first := model.nodes[0], action=START)
    model.nodes.remove(first)
    run(model, 2)
    assert not model.stats()["silent_nodes"] and model.stats()["events"][-1]["kind"] == "node_left"


def test_the_worthiest_pages_move_first_and_heads_before_tails_within_the_bandwidth():
    model = cluster("ab", move_bytes_per_s=8 * PAGE_BYTES)
    first, second = model.nodes
    cold, hot, warm = fill(model, first, "chat", 3, pages=8)
    model.lookup(hot)
    model.lookup(hot[:3])  # This splits the chain, whose head is then the worthier part.
    model.put(tail := chain("tail", 8), cold[-1], local_nodes=incarnations(first))
    model.lookup(warm)
    ask(model, first, action=START)
    run(model, 2)
    assert len(second.held) == 16
    run(model, 3)
    assert [key[3] for key in second.held] == warm + cold + tail + hot


def test_where_room_is_short_the_least_valuable_pages_of_the_whole_cluster_go():
    model = cluster(pages_each=100)
    by_age = [fill(model, node, (turn, node.number), 1)[0] for turn in range(9) for node in model.nodes]
    ask(model, first := model.nodes[0], action=START)
    run(model, 4)
    hits = [model.lookup(pages) for pages in by_age]
    assert hits == sorted(hits) and 195 <= sum(hits) <= 200
    assert progress(model, first).is_drained and progress(model, first).evicted_pages == 270 - sum(hits)


def test_a_draining_node_gets_no_write_and_no_replica_until_that_is_undone():
    model = cluster("ab")
    first, _ = model.nodes
    ask(model, first, action=START)
    chat_under(model, HEAD)
    run(model, 2)
    assert not first.held
    ask(model, first, action=UNDO)
    model.restart_service()
    assert model.put(chain("later", 2), local_nodes=incarnations(first)) == [[first.number] * 2]


def test_a_write_that_was_placed_before_the_drain_is_waited_for_and_moved():
    model = cluster("ab")
    first, second = model.nodes
    model.place(HEAD, local_nodes=incarnations(first))
    ask(model, first, action=START)
    model.wait(1)
    assert not progress(model, first).is_drained
    run(model, 1)
    assert progress(model, first).is_drained and model.holders(HEAD) == [second.number] * 4


def test_a_drain_outlives_the_service_and_the_nodes_session_but_not_the_node():
    model = cluster("ab", move_bytes_per_s=8 * PAGE_BYTES)
    first, second = model.nodes
    written = fill(model, first, "chat", 2)
    ask(model, first, action=START)
    run(model, 1)
    assert first.held and second.held
    model.restart_service()
    run(model, 6)
    model.register(first)
    assert states(model) == [None, "drained"] and all(model.lookup(pages) == 10 for pages in written)
    model.kill(first)
    restarted = model.add_node(100 * PAGE_BYTES, "a")
    assert model.put(HEAD, local_nodes=incarnations(restarted)) == [[restarted.number] * 4]


def test_a_new_service_evicts_nothing_for_a_drain_while_nodes_are_still_reporting():
    model = cluster(pages_each=100)
    written = [pages for node in model.nodes for pages in fill(model, node, node.number, 6)]
    ask(model, model.nodes[0], action=START)
    late = model.nodes.pop()
    model.restart_service()
    run(model, 2)
    model.nodes.append(late)
    model.register(late)
    run(model, 6)
    assert states(model)[0] == "drained" and all(model.lookup(pages) == 10 for pages in written)


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_drain_waits_a_while_for_a_node_that_may_be_restarting_before_it_evicts(comes_back):
    model = cluster(pages_each=100)
    first, second, _ = model.nodes
    written = [pages for node in model.nodes for pages in fill(model, node, node.number, 6)]
    ask(model, first, action=START)
    model.kill(second)
    run(model, 5)
    if comes_back:
        model.nodes.append(second)
        model.register(second)
    run(model, 10)
    assert progress(model, first).is_drained and bool(model.stats()["evicted_pages"]) != comes_back
    assert all(model.lookup(pages) == 10 for pages in written) == comes_back


def test_nodes_drain_together_and_a_head_that_they_shared_is_on_two_hosts_again():
    model = cluster("abcd")
    chat_under(model, HEAD)
    run(model, 2)
    holders, stored = holders_of(model, HEAD[0]), model.stored()
    assert len(holders) == 2
    for node in holders:
        ask(model, node, action=START)
    run(model, 12)
    assert not any(node.held for node in holders) and model.stored() == stored
    assert len(holders_of(model, HEAD[0])) == 2


def test_a_replica_takes_only_free_space_until_the_drain_is_over():
    model = cluster("ab", pages_each=100)
    first, full = model.nodes
    fill(model, full, "other", 7, pages=14)
    roomy = model.add_node(1000 * PAGE_BYTES, "a", version=2)
    chat_under(model, HEAD)
    stored = model.stored()
    ask(model, first, action=START)
    run(model, 12)
    assert progress(model, first).is_drained and model.stored() == stored
    assert [len(holders_of(model, page)) for page in HEAD] == [2, 2, 1, 1]
    model.kill(first)
    run(model, 2)
    assert all(holders_of(model, page) == [full, roomy] for page in HEAD)


def test_a_copy_that_a_client_needs_is_moved_though_another_node_holds_the_page():
    model = cluster()
    first, second, third = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    model.put(HEAD, avoided_nodes=incarnations(first), local_nodes=incarnations(second))
    ask(model, second, action=START)
    run(model, 1)
    assert model.holders(HEAD, avoided_nodes=incarnations(first)) == [third.number] * 4


def test_moving_a_namespace_that_is_at_its_quota_evicts_none_of_it():
    model = cluster("ab", quota_bytes={"model": 40 * PAGE_BYTES})
    fill(model, model.nodes[0], "chat", 4)
    ask(model, model.nodes[0], action=START)
    run(model, 2)
    assert len(model.nodes[1].held) == 40


def test_the_last_node_is_not_drained_even_by_two_commands_at_once():
    model = cluster("ab")
    asked = [
        output
        for node in model.nodes
        for output in model.core.handle(
            node.info.name, pb.Request(drain={"action": START, "nodes": incarnations(node)}), 0
        )
    ]
    assert [output for output in asked if isinstance(output, messages.SaveDrains)] == [messages.SaveDrains((1,))]
    granted, refused = (
        sent.reply for sent in model.handle(None, messages.DrainsSaved()) if isinstance(sent, messages.Send)
    )
    assert granted.draining.nodes[0].is_draining
    with pytest.raises(RefusedError, match="every node"):
        accepted(refused)


def test_a_drain_that_cannot_be_stored_does_not_begin():
    model = cluster("ab")
    list(model.core.handle("client", pb.Request(drain={"action": START, "nodes": [1]}), 0))
    sent = model.handle(None, messages.DrainsSaved(KVStoreError("the disk is full")))
    assert sent[0].reply.refusal.message == "the disk is full" and states(model) == [None, None]


def test_nothing_is_evicted_when_the_other_nodes_have_gone():
    model = cluster("ab", pages_each=100)
    first, second = model.nodes
    fill(model, first, "chat", 5)
    ask(model, first, action=START)
    model.kill(second)
    run(model, 12)
    assert len(first.held) == 50 and "no other node" in progress(model, first).trouble


def test_pages_wait_for_a_courier_rather_than_evict_while_a_node_that_cannot_pull_has_room():
    model = cluster("ab", pages_each=100)
    first, full = model.nodes
    fill(model, first, "chat", 3), fill(model, full, "other", 9)
    old = model.add_node(100 * PAGE_BYTES, "c", version=1)
    stored = model.stored()
    ask(model, first, action=START)
    run(model, 2)
    assert not old.writes and model.stored() == stored
    assert "cannot pull" in progress(model, first).trouble
    for _ in range(8):
        for errand in ask(model, first, is_courier=True).errands:
            assert errand.destination == old.info
            old.expect(errand.pull)
        run(model, 1)
    assert progress(model, first).is_drained and model.stored() == stored


def test_what_a_courier_took_and_never_brought_is_ordered_again():
    model = cluster("ab", version=1)
    first, _ = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    ask(model, first, action=START)
    taken = []
    for _ in range(13):
        taken += ask(model, first, is_courier=True).errands
        run(model, 1)
    assert [split_digests(errand.pull.parts.digests) for errand in taken] == [HEAD, HEAD]


def test_an_undone_drain_frees_the_space_and_the_pages_of_errands_that_no_courier_took():
    model = cluster("ab", pages_each=100, version=1)
    first, _ = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    ask(model, first, action=START), ask(model, first, is_courier=True)
    run(model, 1)
    ask(model, first, action=UNDO)
    model.maintain()
    model.put(pages := chain("nearly as large as the store", 197))
    assert model.lookup(pages) == 197


def test_a_failed_pull_is_left_to_a_courier():
    model = cluster("ab")
    first, second = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    ask(model, first, action=START)
    model.wait(0.25), model.maintain()
    model.report(second, ticket=second.writes.pop()[0], pull_failure="no route to host")
    run(model, 1)
    assert "no route to host" in ask(model, first, is_courier=True).nodes[0].trouble
    run(model, 1)
    assert len(ask(model, first, is_courier=True).errands) == 1


def test_a_pull_that_a_clear_overtakes_does_not_hold_up_the_drain():
    model = cluster("ab")
    first, second = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    model.place(later := chain("later", 2), namespace=OTHER, local_nodes=incarnations(first))
    ask(model, first, action=START)
    model.wait(0.25), model.maintain()
    model.clear(MODEL)
    model.report(second, ticket=second.writes.pop()[0], pull_failure="4 parts were missing or damaged")
    run(model, 2)
    assert progress(model, first).is_drained and model.stored(OTHER) == set(later)
    assert "pull_failed" not in [event["kind"] for event in model.stats()["events"]]


def test_a_move_does_not_extend_a_pages_life():
    model = cluster("ab", version=1, page_ttl_s=10)
    first, second = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    run(model, 6)
    ask(model, first, action=START), ask(model, first, is_courier=True)
    run(model, 1)
    (errand,) = ask(model, first, is_courier=True).errands
    assert errand.pull.used_at_s <= -6  # The clocks of the model's nodes stand at 0.
    second.expect(errand.pull)
    run(model, 2)
    assert len(second.held) == 4
    run(model, 2)
    assert not second.held
