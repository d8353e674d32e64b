"""`kvstore stats` and `kvstore why`: a reason for every miss."""

import ctypes
import json
import re

import pytest

from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from tests.support.pages import KIB, chain, get, put


def stop_of(cluster, keys, *flags):
    return json.loads(cluster.command("why", *keys, "--json", *flags).stdout)["namespaces"][0]["stop"]


@pytest.mark.slow
def test_never_asked_for_is_told_from_found_and_not_fetched_and_from_missed(cluster):
    client = cluster.start("8MB").client()
    put(client, chain("unasked", 5)), put(client, chain("unfetched", 7)), put(client, chain("fetched", 11))
    client.lookup(chain("unfetched", 7)), client.lookup(chain("fetched", 24)), get(client, chain("fetched", 11))
    cluster.await_stats(lambda stats: stats["fetched_pages"] == 11)
    stats = json.loads(cluster.command("stats", "--json").stdout)
    assert (stats["never_asked_pages"], stats["found_not_fetched_pages"], stats["misses"]["never_written"]) == (
        5,
        7,
        13,
    )
    assert (stats["pages"], stats["used_bytes"], stats["lookup_pages"], stats["hit_pages"]) == (23, 92 * KIB, 31, 18)
    assert (stats["nodes"][0]["hit_pages"], stats["local_read_bytes"], stats["remote_read_bytes"]) == (18, 44 * KIB, 0)
    text = cluster.command("stats").stdout
    for words in (r"test +35.5% +31 pages", r"found, and not fetched +7 ", "5 never asked for", r"never written +13 "):
        assert re.search(words, text), text


def test_never_written_is_told_from_evicted(cluster):
    client = cluster.start("1MB", eviction_policy="lru").client()
    old, new = chain("old", 200), chain("new", 100)
    put(client, old), put(client, new)
    kept = cluster.await_stats(lambda stats: stats["used_bytes"] <= 0.995 * stats["capacity_bytes"])["pages"] - 100
    assert re.search(
        rf"{kept} of 200 pages stored\n  {kept} pages on node0\n.* page {kept + 1}, which was evicted \d+ s ago",
        cluster.command("why", *old).stdout,
    )
    assert "page 101, which was never written" in cluster.command("why", *chain("new", 110)).stdout
    client.lookup(old), client.lookup(chain("new", 110))
    misses = cluster.stats()["misses"]
    assert (misses["evicted"], misses["never_written"]) == (200 - kept, 10)


@pytest.mark.slow
def test_asking_why_changes_no_counter_and_no_order(cluster):
    client = cluster.start("1MB", eviction_policy="lru").client()
    put(client, chain("first", 100)), put(client, chain("second", 100))
    cluster.command("why", *chain("first", 100))
    assert (cluster.stats()["lookup_pages"], cluster.stats()["never_asked_pages"]) == (0, 200)
    put(client, chain("third", 100))
    # A lookup is a use, and eviction may still be going on. So the pages that should stay are asked for first.
    assert client.lookup(chain("second", 100)) == 100 > client.lookup(chain("first", 100))


@pytest.mark.slow
def test_cleared_unreachable_and_lost_pages_name_who_or_where_and_since_lists_the_changes(cluster):
    client = cluster.start("8MB").client(engine_name="trainer")
    put(client, ["cleared"])
    client.clear()
    put(client, ["lost"])
    assert "by trainer" in cluster.command("why", "cleared").stdout
    cluster.nodes[0].freeze()
    cluster.await_stats(lambda stats: stats["silent_nodes"])
    assert "which is on node node0, last heard from" in cluster.command("why", "lost").stdout
    cluster.nodes[0].kill()
    cluster.await_stats(lambda stats: not stats["silent_nodes"])
    assert "which was lost with node node0" in cluster.command("why", "lost").stdout
    changes = cluster.command("stats", "--since", "1h").stdout
    for words in ("service started", "trainer cleared test (1 page)", "node0 was lost, with 4 KiB", "Advice: No node"):
        assert words in changes


def test_a_page_under_another_namespace_comes_with_the_setting_that_differs(cluster):
    session = Session(cluster.start("8MB").settings, "engine", 0)
    cluster.callback(session.close)
    ours, theirs = (Namespace("model", {"dtype": dtype, "layout": "page_first"}) for dtype in ("fp8", "bf16"))
    session.write(
        theirs, [Batch(Part(), ["k"], [ctypes.addressof(page := ctypes.create_string_buffer(8))], [len(page)])]
    )
    session.lookup(ours, chain("a", 200), [Part()])
    our_id = cluster.stats()["namespaces"][1]["id"]
    assert "dtype is fp8 here and bf16 there" in cluster.command("why", "k", "--namespace", our_id).stdout
    assert "Advice: Engines serving model do not share pages: dtype is fp8" in cluster.command("stats").stdout


@pytest.mark.slow
def test_after_a_restart_an_eviction_is_forgotten_rather_than_guessed(cluster):
    client = cluster.start("1MB", eviction_policy="lru").client()
    for name in "abcd":
        put(client, chain(name, 100))
    assert stop_of(cluster, chain("a", 100))["reason"] == "evicted"
    cluster.meta.restart()
    cluster.await_stats(lambda stats: stats["pages"])
    assert "for a reason that has been forgotten" in cluster.command("why", *chain("a", 100)).stdout


def test_a_page_that_goes_between_the_lookup_and_the_get_is_a_miss_with_its_reason(cluster):
    client = cluster.start("1MB", eviction_policy="lru").client()
    for name, remove in {
        "evicted": lambda: put(client, chain("flood", 256)),
        "cleared": cluster.client().clear,
    }.items():
        put(client, keys := chain(name, 10))
        assert client.lookup(keys) == 10
        remove()
        assert not any(get(client, keys))
    stats = cluster.await_stats(lambda stats: sum(stats["misses"].values()) == 20)
    assert (stats["hit_pages"], stats["misses"]["evicted"], stats["misses"]["cleared"]) == (0, 10, 10)
