"""What a lookup records, when it comes from many ranks, in windows, or for scattered pages."""

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.names import Part
from kvstore_server.meta import events
from kvstore_server.meta.directory.directory import MAX_ANCESTORS, with_ancestors
from tests.server.meta.model import MODEL, PAGE, PAGE_BYTES, Model, chain

RANKS = [Part("kv", shard, 4).encoded for shard in range(4)]
PAGES = chain("prompt", 30)


@pytest.fixture
def model():
    return Model("hit_density", [100_000 * PAGE_BYTES])


def spy(monkeypatch, target, name):
    calls, real = [], getattr(target, name)
    monkeypatch.setattr(target, name, lambda *arguments: (calls.append(arguments), real(*arguments))[1])
    return calls


def look_up_in_windows(model, pages, size=10, part=PAGE, request_id=""):
    lookup = pb.Lookup(namespace=MODEL, parts=[part], request_id=request_id)
    for start in range(0, len(pages), size):
        lookup.digests, lookup.ancestor = b"".join(pages[start : start + size]), pages[start - 1] if start else b""
        lookup.has_window_before, lookup.has_window_after = start > 0, start + size < len(pages)
        lookup.missed_before = model.call(lookup=lookup).found.why_missing or lookup.missed_before


def counts(model):
    stats = model.stats()
    return stats["lookup_pages"], stats["hit_pages"], {why: pages for why, pages in stats["misses"].items() if pages}


def test_the_ranks_of_one_request_record_one_access(model, monkeypatch):
    model.put(PAGES[:20], parts=RANKS)
    touches = spy(monkeypatch, model.store.directory, "touch")
    assert [model.lookup(PAGES, part=part, request_id="one") for part in RANKS] == [20] * 4
    assert (len(touches), counts(model)) == (1, (30, 20, {"never_written": 10}))


def test_a_later_rank_that_finds_more_still_counts_and_so_does_a_later_use(model):
    model.put(PAGES[:20], parts=RANKS)
    model.lookup(PAGES, part=RANKS[0], request_id="one")
    model.put(PAGES[20:], PAGES[19], parts=RANKS)
    model.lookup(PAGES, part=RANKS[1], request_id="one")
    assert counts(model) == (30, 30, {})
    model.wait(1)
    model.lookup(PAGES, part=RANKS[2], request_id="one")
    assert model.store.trees[MODEL].span_of(PAGES[-1]).touched_at == 1


@pytest.mark.parametrize("stored", [0, 5, 10, 25, 30])
def test_a_lookup_in_windows_counts_as_the_whole_would_and_the_policy_hears_of_each_hit_once(
    model, monkeypatch, stored
):
    if stored:
        model.put(PAGES[:stored], parts=RANKS)
    accesses = spy(monkeypatch, model.store.policy, "asked")
    for part in RANKS:
        look_up_in_windows(model, PAGES, part=part, request_id="long")
    assert counts(model) == (30, stored, {"never_written": 30 - stored} if stored < 30 else {})
    assert sum(access.hit_pages for access, _ in accesses) == stored


def test_the_windows_after_a_miss_miss_for_its_reason_until_a_retry_finds_them(model):
    model.put(PAGES)
    model.damage(node := model.nodes[0], next(key for key in node.held if key[3] == PAGES[4]))
    look_up_in_windows(model, PAGES, request_id="long")
    assert counts(model) == (30, 4, {"corrupt": 26})
    model.put(PAGES)
    look_up_in_windows(model, PAGES, request_id="long")
    assert counts(model) == (30, 30, {})


def test_the_reason_that_a_windows_reply_gives_is_not_worked_out_again_to_count_it(model, monkeypatch):
    model.put(PAGES[:5])
    asked = spy(monkeypatch, model.store.reasons, "why_missing")
    look_up_in_windows(model, PAGES, request_id="long")
    assert len(asked) == 1


def test_scattered_pages_do_not_shatter_their_spans(model):
    chains = [chain(number, 100) for number in range(20)]
    for pages in chains:
        model.put(pages)
    for at in range(10, 15):
        assert model.lookup([pages[at] for pages in chains], locate_only=True) == 20
    assert len(model.store.trees[MODEL].spans) == 20
    model.check()


def test_one_use_renews_a_bounded_number_of_ancestors_however_many_chains_it_names(model):
    chains = [chain(number, 50) for number in range(10)]
    for pages in chains:
        model.put(pages)
        for at, page in enumerate(pages):
            model.put(chain(f"branch {page}", 1), pages[at])
    ends = [model.store.trees[MODEL].span_of(pages[-1]) for pages in chains]
    assert len(ends) + 49 <= len(path := with_ancestors(ends)) <= len(ends) + MAX_ANCESTORS
    assert set(ends) <= set(path)


def test_only_the_first_window_has_the_engines_own_ancestor(model):
    lookup = pb.Lookup(namespace=MODEL, digests=PAGES[1], parts=RANKS[:1], ancestor=PAGES[0])
    seen = []
    for lookup.has_window_before in (False, True):
        outputs = model.core.handle("client", pb.Request(lookup=lookup), 0)
        seen += [output.has_ancestor for output in outputs if isinstance(output, events.LookedUp)]
    assert seen == [True, False]
