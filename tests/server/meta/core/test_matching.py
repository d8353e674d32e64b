"""What a router is told about a prefix, and that asking leaves no trace."""

from array import array

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_LOOKUP_STEP_PAGES
from kvstore_proto.pages.digests import NO_DIGEST, digest_keys, split_digests
from kvstore_proto.pages.names import VERSION_TRAIT, Namespace, Part
from kvstore_server.meta.core.store import SUSPECT_AFTER_S
from kvstore_server.meta.directory.span import MAX_SPAN_PAGES
from kvstore_server.meta.directory.versions import RETIRED_AFTER_S
from kvstore_server.meta.messages import Send
from tests.server.meta.model import MODEL, PAGE, PAGE_BYTES, Model, chain

RANKS = [Part("kv", shard, 2).encoded for shard in range(2)]
STATE = Part("state").encoded


def keys(name, pages):
    """Those whose digests `chain` gives."""
    return [f"{name}/{page}" for page in range(pages)]


KEYS = keys("prompt", 10)


def cluster(hosts="abc", policy="lru", pages_each=10_000):
    model = Model(policy, [])
    for host in hosts:
        model.add_node(pages_each * PAGE_BYTES, host, version=2)
    return model


@pytest.fixture
def model():
    return cluster()


def hold(model, index, start, stop, prompt=KEYS, part=PAGE, namespace=MODEL, is_on_disk=False):
    """The node with that index reports those pages of the prompt. It is a full report, so second copies stay."""
    pages = [NO_DIGEST, *split_digests(digest_keys(prompt))]
    parts = pb.Parts(namespace=namespace, part=part, sizes=array("I", [PAGE_BYTES] * (stop - start)).tobytes())
    parts.digests, parts.parents = b"".join(pages[start + 1 : stop + 1]), b"".join(pages[start:stop])
    if is_on_disk:
        parts.idle_s = bytes(8 * (stop - start))
        model.report(model.nodes[index], disk=pb.DiskReport(stored=[parts]))
    else:
        model.report(model.nodes[index], stored=[parts], backlog=True)


def look_up(model, parts, sparse_parts=(), namespace=MODEL):
    """This is how the service learns which parts an engine needs."""
    model.call(lookup=pb.Lookup(namespace=namespace, digests=digest_keys(KEYS), parts=parts, sparse_parts=sparse_parts))


def match(model, prompt=KEYS, label="model", **fields):
    return model.call(match_prefix=pb.MatchPrefixRequest(label=label, keys=prompt, **fields)).matched.namespaces


def held(model, prompt=KEYS):
    """The pages that would hit, and each host's pages in memory and on disk, in the reply's order."""
    (found,) = match(model, prompt)
    return found.pages, [(host.boot_id, host.memory_pages, host.disk_pages) for host in found.hosts]


def id_of(model, namespace):
    return next(listed["id"] for listed in model.stats()["namespaces"] if listed["traits"] == namespace.traits)


def test_each_host_is_listed_with_its_pages_and_the_fullest_comes_first(model):
    hold(model, 0, 0, 2), hold(model, 1, 2, 7), hold(model, 0, 7, 8)
    assert held(model) == (8, [("b", 5, 0), ("a", 3, 0)])


def test_only_the_pages_that_the_prompt_shares_count(model):
    hold(model, 0, 0, 6), hold(model, 1, 6, 10)
    assert held(model, KEYS[:4]) == held(model, KEYS[:4] + keys("fork", 6)) == (4, [("a", 4, 0)])


def test_pages_after_a_gap_do_not_count(model):
    hold(model, 0, 0, 3), hold(model, 1, 4, 10)
    assert held(model) == (3, [("a", 3, 0)])


def test_a_chain_of_several_spans_is_counted_whole(model):
    prompt = keys("long", 3 * MAX_SPAN_PAGES)
    hold(model, 0, 0, 100, prompt), hold(model, 1, 100, len(prompt), prompt)
    assert held(model, prompt[:-1]) == (len(prompt) - 1, [("b", len(prompt) - 101, 0), ("a", 100, 0)])


def test_the_nodes_of_a_host_count_together_and_a_page_on_both_counts_once():
    model = cluster("")
    for address in ("10.0.0.2", "10.0.0.1", "10.0.0.1", "10.0.0.3"):
        node = model.add_node(100 * PAGE_BYTES, "a", version=2)
        node.info.host = address
    model.restart_service()
    hold(model, 0, 0, 4), hold(model, 1, 2, 6), hold(model, 2, 6, 7)
    (host,) = match(model)[0].hosts
    assert (host.memory_pages, sorted(host.addresses)) == (7, ["10.0.0.1", "10.0.0.2"])
    assert sorted(host.node_names) == [node.info.name for node in model.nodes[:3]]


def test_a_page_with_replicas_counts_for_each_of_its_hosts(model):
    hold(model, 0, 0, 10), hold(model, 1, 0, 4), hold(model, 2, 2, 5)
    assert held(model) == (10, [("a", 10, 0), ("b", 4, 0), ("c", 3, 0)])


def test_a_hit_needs_every_shard_and_a_host_counts_by_its_share_of_them(model):
    hold(model, 0, 0, 10, part=RANKS[0])
    assert not match(model)
    hold(model, 0, 0, 4, part=RANKS[1]), hold(model, 1, 4, 8, part=RANKS[1])
    assert held(model) == (8, [("a", 6, 0), ("b", 2, 0)])


def test_a_page_counts_as_on_disk_unless_the_same_host_has_it_in_memory(model):
    hold(model, 0, 0, 3), hold(model, 0, 0, 5, is_on_disk=True), hold(model, 1, 0, 9, is_on_disk=True)
    assert held(model) == (9, [("a", 3, 2), ("b", 0, 9)])


def test_a_prefix_that_is_only_on_disk_is_found(model):
    hold(model, 2, 0, 6, is_on_disk=True)
    assert held(model) == (6, [("c", 0, 6)])


def test_a_page_with_a_shard_in_each_tier_is_not_lost_to_rounding(model):
    hold(model, 0, 0, 3, part=RANKS[0]), hold(model, 0, 0, 3, part=RANKS[1], is_on_disk=True)
    assert held(model) == (3, [("a", 1, 2)])


def test_a_hit_ends_at_the_last_page_that_has_the_sparse_parts(model):
    hold(model, 0, 0, 10), look_up(model, [PAGE], [STATE])
    assert not match(model)
    hold(model, 0, 2, 3, part=STATE), hold(model, 0, 6, 7, part=STATE)
    assert (held(model), held(model, KEYS[:6])) == ((7, [("a", 7, 0)]), (3, [("a", 3, 0)]))


def test_a_namespace_with_only_sparse_parts_hits_without_its_first_page(model):
    hold(model, 1, 5, 7, part=STATE), look_up(model, [], [STATE])
    assert held(model) == (7, [("b", 2, 0)])


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_suspect_node_holds_nothing_until_it_returns(model, is_on_disk):
    for index, start, stop in (0, 0, 4), (1, 0, 8), (2, 8, 10):
        hold(model, index, start, stop, is_on_disk=is_on_disk)
    before = held(model)
    model.nodes[1].is_paused = True
    model.wait(SUSPECT_AFTER_S + 0.1)
    assert held(model) == (4, [("a", 0, 4) if is_on_disk else ("a", 4, 0)])
    model.send_heartbeats(model.nodes)
    assert held(model) == before and before[0] == 10


def test_a_lost_node_holds_nothing_even_before_its_pages_are_unlisted(model):
    hold(model, 0, 0, 4), hold(model, 1, 0, 10)
    model.kill(model.nodes[1])
    assert held(model) == (4, [("a", 4, 0)])
    model.maintain()
    assert held(model) == (4, [("a", 4, 0)])


def test_a_cleared_namespace_has_no_match(model):
    hold(model, 0, 0, 10), model.clear(MODEL)
    assert not match(model)


def test_the_namespaces_of_a_label_come_longest_hit_first_and_an_id_picks_one(model):
    long, short = Namespace("model", {"dtype": "fp8"}, 64), Namespace("model", {"dtype": "bf16"}, 16)
    hold(model, 0, 0, 8, namespace=long.encoded), hold(model, 1, 0, 3, namespace=short.encoded)
    hold(model, 2, 0, 10, namespace=Namespace("other").encoded)
    found = [(each.id, each.page_tokens, each.pages, each.hosts[0].boot_id) for each in match(model)]
    assert found == [(id_of(model, long), 64, 8, "a"), (id_of(model, short), 16, 3, "b")]
    assert [each.pages for each in match(model, namespace_id=id_of(model, short))] == [3]
    assert not match(model, label="other", namespace_id=id_of(model, short))


def test_of_more_than_eight_namespaces_that_have_the_first_page_the_newest_are_matched(model):
    for number in range(10):
        hold(model, 0, 0, 10 - number, namespace=Namespace("model", {"run": str(number)}).encoded)
    for number in range(10):
        hold(model, 0, 0, 1, ["other"], namespace=Namespace("model", {"adapter": str(number)}).encoded)
    assert [each.pages for each in match(model)] == [8, 7, 6, 5, 4, 3, 2, 1]


def test_empty_namespaces_with_only_sparse_parts_do_not_hide_an_older_hit(model):
    hold(model, 0, 0, 10)
    for number in range(8):
        look_up(model, [], [STATE], Namespace("model", {"run": str(number)}).encoded)
    assert held(model) == (10, [("a", 10, 0)])


def test_weights_that_no_engine_serves_any_more_are_matched_only_by_id(model):
    old, new = (Namespace("model", {VERSION_TRAIT: version}) for version in "12")
    hold(model, 0, 0, 10, namespace=old.encoded), hold(model, 1, 0, 2, namespace=new.encoded)
    assert len(match(model)) == 2
    for _ in range(int(RETIRED_AFTER_S) + 1):
        model.handle("client", pb.Request(usage=pb.Usage(served_version=new.encoded)))
        model.wait(1)
    assert [each.pages for each in match(model, namespace_id=id_of(model, old))] == [10]
    assert held(model) == (2, [("b", 2, 0)])


def test_a_page_size_that_the_reply_cannot_hold_is_given_as_unknown(model):
    hold(model, 0, 0, 10, namespace=Namespace("model", page_tokens=1 << 32).encoded)
    assert [(each.page_tokens, each.pages) for each in match(model)] == [(0, 10)]


@pytest.mark.parametrize("label", ["unknown", "", "mode", "x" * 10_000], ids=len)
def test_an_unknown_label_has_no_match_and_makes_no_namespace(model, label):
    hold(model, 0, 0, 10)
    assert not match(model, label=label)
    assert list(model.store.trees) == [MODEL]


@pytest.mark.parametrize("prompt", [[], [""], ["\0", "é"], KEYS[1:], ["other", *KEYS[1:]]])
def test_keys_that_do_not_begin_with_a_stored_page_have_no_match(model, prompt):
    hold(model, 0, 0, 1), hold(model, 0, 2, 10), hold(model, 0, 0, 1, is_on_disk=True)
    assert not match(model, prompt)


def test_a_repeated_key_counts_as_in_a_lookup(model):
    hold(model, 0, 0, 10)
    pages = model.lookup(chain("prompt", 2) * 2)
    assert held(model, KEYS[:2] * 2) == (pages, [("a", pages, 0)])


def test_a_request_past_a_limit_is_refused_and_the_next_is_answered(model):
    hold(model, 0, 0, 10)
    with pytest.raises(RefusedError, match="keys in a match"):
        match(model, keys("prompt", MAX_LOOKUP_STEP_PAGES + 1))
    with pytest.raises(RefusedError, match="bytes in a match"):
        match(model, ["x" * (4 << 20)])
    assert held(model, keys("prompt", MAX_LOOKUP_STEP_PAGES)) == (10, [("a", 10, 0)])


def test_asking_changes_no_statistic_and_counts_as_no_use_in_either_tier(model):
    hold(model, 0, 0, 4), hold(model, 1, 0, 8, is_on_disk=True)
    model.wait(1)

    def state():
        spans = [span for tier in model.store.trees[MODEL].tiers for span in tier.spans]
        return model.stats(), [(span.pages, span.touched_at, span.asked) for span in spans]

    before = state()
    for prompt in KEYS, KEYS[:2]:
        request = pb.Request(match_prefix=pb.MatchPrefixRequest(label="model", keys=prompt))
        (only_output,) = model.core.handle("router", request, model.now)
        assert isinstance(only_output, Send) and only_output.reply.matched.namespaces
    assert state() == before


@pytest.mark.parametrize("policy", ["lru", "hit_density"])
def test_asking_saves_no_page_from_eviction_as_a_lookup_does(policy):
    def kept_after(ask):
        model = cluster("a", policy, pages_each=100)
        model.serve(chain("prompt", 10))
        for number in range(30):
            ask(model), model.serve(chain(number, 10)), model.wait(1)
        return model.stored()

    undisturbed = kept_after(lambda model: None)
    assert kept_after(match) == undisturbed != kept_after(lambda model: model.lookup(chain("prompt", 10)))
