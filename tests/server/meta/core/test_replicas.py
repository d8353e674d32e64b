"""Parts with several holders: who gets one, which one a reader is sent to, and what they cost."""

from collections import Counter
from dataclasses import replace

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.holders import ALREADY_STORED
from kvstore_server.meta.messages import Opened
from tests.server.meta.model import MODEL, PAGE_BYTES, Model, chain

HEAD = chain("system", 4)


def cluster(hosts="abc", pages_each=1000, version=2, **config):
    model = Model("lru", [])
    model.config = replace(model.config, **config)
    model.restart_service()
    for host in hosts:
        model.add_node(pages_each * PAGE_BYTES, host, version)
    model.handle("client", Opened(2))
    return model


def chat_under(model, head, chats=10):
    model.put(head, local_nodes=[1])
    for chat in range(chats):
        model.serve(head + chain((head[0], chat), 2))


def run(model, seconds):
    for _ in range(4 * seconds):
        model.wait(0.25)
        model.maintain()
        for node in model.nodes:
            while node.writes:
                model.arrive(node)
    model.check()


def holders_of(model, page):
    return [node for node in model.nodes if any(key[3] == page for key in node.held)]


def incarnations(*nodes):
    return [node.info.incarnation for node in nodes]


def complain(model, host, node, kind="unreachable_nodes"):
    usage = pb.Usage(engine=f"engine on {host}", boot_id=host, **{kind: incarnations(node)})
    model.handle("client", pb.Request(usage=usage))


def test_a_writer_that_cannot_reach_the_holder_stores_a_copy_that_outlives_a_restart_of_the_service():
    model = cluster(pages_each=20)  # The copy is more than the share for replicas.
    first, second, third = model.nodes
    model.put(HEAD, local_nodes=incarnations(first))
    confined = {"avoided_nodes": incarnations(first, third)}
    assert model.put(HEAD, **confined) == [[second.number] * 4]
    assert model.put(HEAD, **confined) == [[ALREADY_STORED] * 4]
    model.restart_service()
    model.handle("client", Opened(2))
    run(model, 2)
    assert model.holders(HEAD, **confined) == [second.number] * 4
    assert model.stats()["replica_bytes"] == 4 * PAGE_BYTES and model.stats()["pages"] == 4


def test_two_writers_that_race_leave_one_copy():
    model = cluster()
    for node in model.nodes[:2]:
        model.place(HEAD, local_nodes=incarnations(node))
    run(model, 1)
    assert len(holders_of(model, HEAD[0])) == 1


def test_a_head_that_many_chains_share_is_copied_to_another_host_and_again_after_a_loss():
    model = cluster("aabc")
    chat_under(model, HEAD)
    for _ in range(2):
        run(model, 2)
        holders = holders_of(model, HEAD[0])
        assert len(holders) == len({node.info.boot_id for node in holders}) == 2
        assert model.stats()["replica_bytes"] == 4 * PAGE_BYTES
        model.kill(holders[0])
        assert model.lookup(HEAD) == 4
    assert not model.stats()["misses"]["node_lost"]


def test_a_node_of_protocol_1_is_never_told_to_pull():
    model = cluster(version=1)
    chat_under(model, HEAD)
    run(model, 2)
    assert not model.stats()["replica_bytes"]
    new = model.add_node(1000 * PAGE_BYTES, "d", version=2)
    run(model, 2)
    assert holders_of(model, HEAD[0]) == [model.nodes[0], new]
    assert [node["protocol_version"] for node in model.stats()["nodes"]] == [1, 1, 1, 2]


def test_replicas_keep_to_their_share_and_a_worthier_head_takes_anothers_place():
    model = cluster()  # The share is 60 pages.
    heads = [chain(("head", number), 25) for number in range(4)]
    for head, chats in zip(heads, (8, 12, 6, 40)):
        chat_under(model, head, chats)
        run(model, 2)
        assert model.stats()["replica_bytes"] <= 60 * PAGE_BYTES
    assert [len(holders_of(model, head[0])) for head in heads] == [1, 2, 1, 2]


def test_replicas_keep_to_their_share_of_a_quota():
    model = cluster(quota_bytes={"model": 300 * PAGE_BYTES})
    chat_under(model, HEAD), chat_under(model, chain("long", 25))
    run(model, 2)
    assert model.stats()["replica_bytes"] == 4 * PAGE_BYTES


def test_a_writers_own_copies_stay_while_it_needs_them_and_do_not_keep_a_head_from_being_copied():
    model = cluster()
    first, pages = model.nodes[0], chain("private", 100)
    model.put(pages, local_nodes=incarnations(first))
    model.put(pages, avoided_nodes=incarnations(first))
    chat_under(model, HEAD)
    for _ in range(20):
        complain(model, "b", first, "avoided_nodes")
        run(model, 5)
    assert len(holders_of(model, pages[0])) == len(holders_of(model, HEAD[0])) == 2
    run(model, 75)
    assert (len(holders_of(model, pages[0])), len(holders_of(model, HEAD[0]))) == (1, 2)


def test_moves_keep_to_the_bandwidth():
    model = cluster(move_bytes_per_s=10 * PAGE_BYTES)
    chat_under(model, chain("long", 50))
    run(model, 3)
    assert 20 * PAGE_BYTES <= model.stats()["replica_bytes"] <= 31 * PAGE_BYTES
    run(model, 4)
    assert model.stats()["replica_bytes"] == 50 * PAGE_BYTES


def test_a_pull_that_fails_is_tried_on_another_node_and_its_space_is_returned():
    model = cluster()
    chat_under(model, HEAD)
    model.wait(1), model.maintain()
    (failing,) = [node for node in model.nodes if node.writes]
    model.report(failing, ticket=failing.writes.popleft()[0], pull_failure="timed out")
    assert not model.store.reservations.by_ticket
    run(model, 2)
    assert len(holders := holders_of(model, HEAD[0])) == 2 and failing not in holders
    assert [event["why"] for event in model.stats()["events"] if event["kind"] == "pull_failed"] == ["timed out"]


def test_a_slow_pull_lands_and_one_whose_node_is_lost_is_ordered_again():
    model = cluster("abcd")
    chat_under(model, HEAD)
    for is_lost in (True, False):
        for _ in range(30):
            model.wait(1), model.maintain()
        (pulling,) = [node for node in model.nodes if node.writes]
        assert len(pulling.writes) == 1
        (model.kill if is_lost else model.arrive)(pulling)
    assert model.stats()["replica_bytes"] == 4 * PAGE_BYTES and not model.store.reservations.by_ticket


def test_a_clear_and_an_eviction_take_every_copy():
    model = cluster(pages_each=100)
    for remove in (lambda: model.clear(MODEL), lambda: [model.serve(chain(other, 50)) for other in range(12)]):
        chat_under(model, HEAD)
        run(model, 2)
        assert len(holders_of(model, HEAD[0])) == 2
        remove()
        run(model, 1)
        assert not holders_of(model, HEAD[0]) and not model.stats()["replica_bytes"]


@pytest.fixture
def replicated():
    model = cluster()
    chat_under(model, HEAD)
    run(model, 2)
    return model, *holders_of(model, HEAD[0])


def sent_to(model, **view):
    return Counter(number for _ in range(10) for number in set(model.holders(HEAD, **view)))


def test_a_reader_gets_its_nearest_healthy_holder_and_equals_take_turns(replicated):
    model, one, other = replicated
    assert sent_to(model) == {one.number: 5, other.number: 5}
    assert sent_to(model, local_nodes=incarnations(other)) == {other.number: 10}
    for doubt in ("avoided_nodes", "slow_nodes"):
        assert sent_to(model, **{doubt: incarnations(other)}) == {one.number: 10}
    one.is_paused = True
    model.wait(2)
    assert sent_to(model, local_nodes=incarnations(one)) == {other.number: 10}


def test_for_a_client_of_protocol_1_the_service_goes_by_what_others_and_its_own_puts_have_said(replicated):
    model, one, other = replicated
    model.handle("client", Opened(1))
    assert sent_to(model) == {one.number: 10}
    complain(model, "elsewhere", one, "avoided_nodes")
    assert sent_to(model) == {other.number: 10}
    model.put(chain("its own", 1), avoided_nodes=incarnations(other))
    assert sent_to(model) == {one.number: 10}


@pytest.mark.parametrize(("kind", "shown"), [("unreachable_nodes", "unreachable_from"), ("slow_nodes", "slow_from")])
def test_one_host_cannot_have_a_node_shunned_and_two_can_until_they_stop(kind, shown):
    model = cluster()
    bad = model.add_node(100_000 * PAGE_BYTES, "d", 2)  # With the most room, it gets the writes.

    def gets_writes(**writer):
        model.wait(0.25)
        return model.put(chain((model.now, "new"), 1), **writer) == [[bad.number]]

    for rank in range(8):
        usage = pb.Usage(engine=f"engine {rank}", boot_id="a", **{kind: incarnations(bad)})
        model.handle("client", pb.Request(usage=usage))
    assert gets_writes()
    complain(model, "b", bad, kind)
    assert not gets_writes() and gets_writes(local_nodes=incarnations(bad))
    assert model.stats()["nodes"][-1]["is_shunned"] and "engine on b" in model.stats()["nodes"][-1][shown]
    model.wait(1), model.wait(1)
    model.handle("client", pb.Request(usage=pb.Usage(engine="engine on b", boot_id="b")))
    assert gets_writes()


def test_a_long_prompt_stays_on_one_node_and_the_chats_under_one_head_do_not():
    model = cluster("abcd")
    model.serve(long := chain("long", 600))
    assert len(set(model.holders(long))) == 1
    chat_under(model, HEAD, chats=30)
    assert len({model.holders(chain((HEAD[0], chat), 1))[0] for chat in range(30)}) == 4
