"""What goes when room is needed, how much, and how much in one step."""

import random
from collections import deque

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, presence
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta import events
from kvstore_server.meta.eviction.evictor import MAX_STEP_WORK
from kvstore_server.meta.eviction.registry import POLICIES
from tests.server.meta.model import MODEL, PAGE, PAGE_BYTES, Model, chain

OTHER = Namespace("other").encoded
RANKS = [Part("kv", shard, 2).encoded for shard in range(2)]


@pytest.fixture(params=POLICIES)
def policy(request):
    return request.param


def fill(model, chains, name="filler"):
    for number in range(chains):
        model.put(chain(f"{name} {number}", 10))


def test_a_node_that_holds_only_a_shared_head_frees_nothing_on_the_others(policy):
    model, head = Model(policy, [10 * PAGE_BYTES, 1000 * PAGE_BYTES]), chain("head", 10)
    model.put(head, local_nodes=[1])
    for chat in range(20):
        model.put(chain(chat, 10), head[-1])
    model.report(model.nodes[0], wanted_bytes=PAGE_BYTES)
    assert len(model.stored()) == 210


def test_a_writer_that_reaches_one_node_may_take_a_short_tail_from_another(policy):
    model, pages = Model(policy, [10 * PAGE_BYTES, 1000 * PAGE_BYTES]), chain("chat", 15)
    model.put(pages, local_nodes=[1])
    model.put(new := chain("new", 4), avoided_nodes=[model.nodes[1].info.incarnation])
    assert (model.lookup(new), model.lookup(pages)) == (4, 6)


def test_a_writer_that_reaches_one_node_leaves_a_long_tail_on_another(policy):
    model, pages = Model(policy, [10 * PAGE_BYTES, 1000 * PAGE_BYTES]), chain("chat", 200)
    model.put(pages, local_nodes=[1])
    model.place(chain("new", 4), avoided_nodes=[model.nodes[1].info.incarnation])
    assert model.lookup(pages) == 200


def test_cleared_pages_make_way_before_any_other(policy):
    model = Model(policy, [1000 * PAGE_BYTES])
    model.put(kept := chain("kept", 100), namespace=OTHER)
    fill(model, 88)
    model.clear(MODEL)
    model.place(chain("new", 100))
    assert model.lookup(kept, namespace=OTHER) == 100


@pytest.mark.parametrize("limit", ["capacity", "quota"])
def test_a_put_never_evicts_what_it_is_told_is_stored(policy, limit):
    capacity_pages, quotas = (100, {}) if limit == "capacity" else (1000, {"model": 100 * PAGE_BYTES})
    model, pages = Model(policy, [capacity_pages * PAGE_BYTES], quotas), chain("long", 128)
    model.put(pages[:90])
    (holders,) = model.put(pages)
    assert holders == [ALREADY_STORED] * 90 + [model.nodes[0].number] * 10 + [NOBODY] * 28
    assert model.lookup(pages) == 100


def test_a_prompt_longer_than_the_store_keeps_its_head(policy):
    model, pages = Model(policy, [500 * PAGE_BYTES]), chain("long", 2000)
    model.serve(pages)
    assert model.lookup(pages) == len(model.stored()) > 480


def test_a_page_is_refused_at_once_if_its_own_head_leaves_only_scraps_of_space(policy):
    model, pages = Model(policy, [10 * PAGE_BYTES + 768] * 2), chain("long", 21)
    model.put(pages[:20])
    assert model.place(pages[20:], pages[19], can_wait=True) == [[NOBODY]]


@pytest.mark.slow
def test_prompts_that_are_written_at_once_stay_whole(policy):
    model, pick = Model(policy, [1024 * PAGE_BYTES]), random.Random(0)
    prompts, under_way = [chain(number, 64) for number in range(64)], deque()
    for _ in range(1500):
        while len(under_way) < 8:
            pages = pick.choice([pages for pages in prompts if all(pages is not other for other, _ in under_way)])
            under_way.append((pages, model.lookup(pages)))
        pages, start = under_way.popleft()
        if start < len(pages):
            assert model.stored().issuperset(pages[:start])
            model.put(pages[start : start + 16], pages[start - 1] if start else b"")
            under_way.append((pages, start + 16))


def test_pages_written_after_their_head_was_evicted_take_a_small_share():
    model = Model("lru", [1000 * PAGE_BYTES])
    fill(model, 200)
    tails = [chain(f"tail {number}", 5) for number in range(40)]
    for number, pages in enumerate(tails):
        model.put(pages, chain(f"filler {number}", 10)[-1])
        assert model.lookup(pages, locate_only=True) == 5
    assert sum(page in model.stored() for pages in tails for page in pages) <= 20


def test_a_long_put_behind_an_evicted_head_is_cut_short_before_it_evicts_anything():
    model, pages = Model("lru", [1000 * PAGE_BYTES]), chain("tail", 256)
    fill(model, 200)
    before = model.stored()
    (first,), (second,) = model.put(pages[:128], chain("filler 0", 10)[-1]), model.put(pages[128:], pages[127])
    assert model.lookup(pages, locate_only=True) == 256 - (first + second).count(NOBODY) == 9
    assert len(before - model.stored()) <= 20


def test_the_cut_is_at_one_page_for_every_write_and_every_try():
    model, pages = Model("lru", [1000 * PAGE_BYTES]), chain("tail", 128)
    fill(model, 200)
    writes = [
        pb.Write(part=part, digests=b"".join(some), sizes=PAGE_BYTES.to_bytes(4, "little") * len(some))
        for part, some in ((PAGE, pages), (Part("state").encoded, pages[-1:]))
    ]
    for _ in range(3):
        model.put(pages, head := chain("filler 0", 10)[-1])
    placed = model.call(place=pb.Place(namespace=MODEL, writes=writes, parent=head)).placed
    assert [presence(holders).count(1) for holders in placed.holders] == [9, 0]


def test_the_batches_of_a_prompt_that_returns_may_overlap_and_arrive_in_any_order():
    model, pages = Model("lru", [1000 * PAGE_BYTES]), chain("chat", 192)
    model.serve(pages)
    fill(model, 120)
    for start in range(0, 192, 64):
        model.place(pages[start : start + 64], pages[start - 1] if start else b"")
    model.nodes[0].writes.reverse()
    model.put([])
    assert model.lookup(pages) == 192


@pytest.mark.parametrize("is_placed_first", [True, False])
def test_a_batch_has_a_head_while_the_one_before_it_has_reached_only_its_second_node(is_placed_first):
    model, pages = Model("lru", [1000 * PAGE_BYTES]), chain("chat", 100)
    model.serve(pages)
    fill(model, 120)
    first, second = model.add_node(30 * PAGE_BYTES), model.add_node(20 * PAGE_BYTES)
    model.place(pages[:50], avoided_nodes=[1])
    if not is_placed_first:
        model.arrive(second)
    model.place(pages[50:], pages[49])
    if is_placed_first:
        model.arrive(second)
    model.arrive(model.nodes[0])
    model.arrive(first)
    assert model.lookup(pages) == 100


@pytest.mark.parametrize("is_other_first", [True, False])
def test_a_chain_keeps_its_head_when_another_writer_puts_that_behind_an_evicted_page(is_other_first):
    model, pages = Model("lru", [1000 * PAGE_BYTES]), chain("chat", 60)
    fill(model, 200)
    own, other = model.nodes[0], model.add_node(PAGE_BYTES)
    model.place(pages[:1], chain("filler 0", 10)[-1], local_nodes=[other.info.incarnation])
    model.place(pages[:5]), model.place(pages[5:], pages[4])
    for node in (other, own, own) if is_other_first else (own, other, own):
        model.arrive(node)
    assert model.lookup(pages) == 60
    model.check()


@pytest.mark.parametrize("is_state_first", [True, False])
def test_a_pool_that_is_written_with_no_prefix_gives_no_head_to_pages_that_are_cut_off(is_state_first):
    model = Model("lru", [1000 * PAGE_BYTES])
    fill(model, 200)
    tails = [chain(f"tail {number}", 5) for number in range(40)]
    for number, pages in enumerate(tails):
        puts = [(pages[:1], b"", Part("state", shard, 2).encoded) for shard in range(2)]
        puts.insert(2 if is_state_first else 0, (pages, chain(f"filler {number}", 10)[-1], PAGE))
        for some, parent, part in puts:
            model.put(some, parent, parts=[part])
    assert sum(page in model.stored() for pages in tails for page in pages) <= 25


def test_after_a_clear_the_rest_of_a_prompt_that_was_too_long_is_taken(policy):
    model, pages = Model(policy, [100 * PAGE_BYTES]), chain("long", 138)
    model.put(pages[:128])
    model.clear(MODEL)
    assert NOBODY not in model.put(pages[128:], pages[127])[0]


def test_pages_that_waited_for_a_head_are_cut_off_with_it():
    model, pages = Model("lru", [1000 * PAGE_BYTES]), chain("tail", 60)
    fill(model, 200)
    model.put(pages[1:], pages[0])
    model.put(pages[:1], chain("filler 0", 10)[-1])
    assert len(model.stored().intersection(pages)) <= 20


@pytest.mark.parametrize("why", ["lost", "never written", "partial"])
def test_pages_that_no_lookup_can_reach_go_first_once_their_grace_is_over(policy, why):
    model, pages = Model(policy, [1000 * PAGE_BYTES]), chain("chat", 110)
    fill(model, 70, "old")
    if why == "lost":
        doomed = model.add_node(10 * PAGE_BYTES)
        model.put(pages[:10], local_nodes=[doomed.info.incarnation])
    model.put(pages[10:], b"" if why == "partial" else pages[9], parts=RANKS[:1] if why == "partial" else [PAGE])
    if why == "lost":
        model.kill(doomed)
    fill(model, 28)
    assert sum(page in model.stored() for page in pages) < 20
    assert all(model.lookup(chain(f"old {number}", 10)) == 10 for number in range(70))


def test_ranks_may_write_far_apart_in_a_full_store(policy):
    model, pages = Model(policy, [1000 * PAGE_BYTES]), chain("chat", 10)
    fill(model, 120)
    model.put(pages, parts=RANKS[:1])
    model.wait(20)
    fill(model, 2, "meanwhile")
    model.put(pages, parts=RANKS[1:])
    assert [model.lookup(pages, part=part) for part in RANKS] == [10, 10]


def test_a_partial_page_gets_a_new_grace_when_a_rank_is_told_that_its_part_is_stored(policy):
    model, pages = Model(policy, [1000 * PAGE_BYTES]), chain("chat", 10)
    fill(model, 120)
    for turn in range(2):
        model.put(pages, parts=RANKS[:1])
        fill(model, 8, f"meanwhile {turn}")
    model.put(pages, parts=RANKS[1:])
    assert [model.lookup(pages, part=part) for part in RANKS] == [10, 10]


def test_a_rank_that_comes_after_its_sibling_was_evicted_loses_nothing_at_the_next_try():
    model, pages = Model("lru", [100 * PAGE_BYTES]), chain("chat", 10)
    model.put(pages, parts=RANKS[:1])
    fill(model, 20)
    for part in reversed(RANKS):
        model.put(pages, parts=[part])
    assert [model.lookup(pages, part=part) for part in RANKS] == [10, 10]


@pytest.mark.slow
def test_a_large_put_into_small_leaves_evicts_in_steps(policy):
    model = Model(policy, [2000 * PAGE_BYTES])
    for page in chain("leaf", 1950):
        model.put([page])
    write = pb.Write(part=PAGE, digests=chain("large", 1)[0], sizes=(1000 * PAGE_BYTES).to_bytes(4, "little"))
    request, removals = pb.Request(place=pb.Place(namespace=MODEL, writes=[write], can_wait=True)), []
    while not model.store.reservations.by_ticket:
        outputs = model.core.handle("client", request, 0)
        removals.append(sum(isinstance(output, events.Removed) for output in outputs))
    assert (max(removals), sum(removals)) == (MAX_STEP_WORK, 950)


def test_a_put_waits_for_writes_under_way_but_not_for_abandoned_ones(policy):
    model = Model(policy, [100 * PAGE_BYTES])
    model.place(chain("first", 80))
    assert model.place(chain("second", 80), can_wait=True) == []
    model.wait(0.6)
    assert model.place(chain("second", 80), can_wait=True) == [[model.nodes[0].number] * 80]


def test_puts_that_only_made_way_for_a_waiting_one_do_not_hold_up_others(policy):
    model = Model(policy, [100 * PAGE_BYTES])
    model.place(chain("first", 80))
    assert model.place(chain("second", 80), can_wait=True) == []
    model.wait(0.06)
    assert model.place(chain("small", 1), can_wait=True) == []
    model.arrive(model.nodes[0])
    model.wait(0.06)
    assert model.place(chain("second", 80), can_wait=True)
    assert model.place(chain("another", 1), can_wait=True)


def test_the_space_of_an_abandoned_write_is_promised_again_only_once(policy):
    model = Model(policy, [100 * PAGE_BYTES])
    for name in ("first", "second"):
        assert model.place(chain(name, 80), can_wait=True)
        model.wait(0.6)
    assert model.place(chain("third", 80), can_wait=True) == []


def test_many_nodes_fill_evenly_then_take_each_write_on_one_node_and_stay_nearly_full(policy):
    model = Model(policy, [200 * PAGE_BYTES] * 64)
    fill(model, 640)
    used_pages = [len(node.held) for node in model.nodes]
    assert max(used_pages) - min(used_pages) <= 10
    fill(model, 700, "more")
    placed = [set(model.put(chain(f"new {number}", 10))[0]) for number in range(200)]
    assert sum(len(numbers) == 1 for numbers in placed) > 180 and NOBODY not in set.union(*placed)
    assert len(model.stored()) > 0.98 * 200 * 64
    model.check()
