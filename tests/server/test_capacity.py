"""A full store takes writes, and stays full."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial

import pytest

from kvstore_client import Client
from kvstore_proto.limits import MAX_CALL_PAGES
from tests.support import wait_until
from tests.support.pages import KIB, MIB, chain, get, mixed_size, put


@cache
def _reader(url, **settings):
    return Client(url, "test", **settings)


def _read(url, settings, keys, size):
    return get(_reader(url, **settings), keys, size)


@pytest.fixture
def read_elsewhere(cluster, protocol):
    settings = cluster.client_settings(protocol=protocol)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda keys, size: process.submit(_read, cluster.url, settings, keys, size).result()


@pytest.mark.slow
@pytest.mark.parametrize("sizes", ["equal", "mixed"])
def test_five_times_the_capacity(cluster, protocol, read_elsewhere, sizes):
    size = (lambda _: 64 * KIB) if sizes == "equal" else partial(mixed_size, largest=256 * KIB)
    sent_size = 64 * KIB if sizes == "equal" else size
    client, capacity_bytes = cluster.start("32MB", "32MB").client(protocol=protocol), 64 * MIB
    batches, written_bytes = [], 0
    while written_bytes < 5 * capacity_bytes:
        keys = chain(f"batch {len(batches)}", 32)
        assert all(put(client, keys, size))
        assert all(read_elsewhere(keys, sent_size))
        batches.append(keys)
        written_bytes += sum(map(size, keys))
    kept = [key for keys in batches for key, is_got in zip(keys, read_elsewhere(keys, sent_size)) if is_got]
    assert sum(map(size, kept)) >= 0.97 * capacity_bytes


@pytest.mark.slow
def test_pages_from_one_byte_to_128_mib_share_a_node(cluster, protocol, read_elsewhere):
    client = cluster.start("200MB").client(protocol=protocol)
    for turn in range(2):  # The second time, the largest must gather its space from the others.
        sizes = {f"{turn}/{size}": size for size in (1, 63, 64, 65, 4097, MIB + 1, 30 * MIB, 128 * MIB, 2)}
        assert all(put(client, list(sizes), sizes.get))
        assert all(read_elsewhere(list(sizes), sizes.get))


def test_many_writers_in_a_small_full_store(cluster, protocol):
    cluster.start("8MB", "8MB")

    def write(worker):
        client = cluster.client(protocol=protocol)
        return all(all(put(client, chain(f"{worker}/{batch}", 16), 64 * KIB)) for batch in range(30))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write, range(4)))


@pytest.mark.slow
def test_no_stored_page_is_cut_off_from_its_head(cluster):
    client = cluster.start("2MB", "2MB").client()
    for turn in range(12):
        for chat in range(24):
            keys = chain(f"chat {chat}", 8 * (turn + 1))
            found = client.lookup(keys)
            assert all(put(client, keys[found:], prefix=keys[:found]))
    cluster.await_stats(lambda stats: stats["evicted_pages"] and stats["used_bytes"] <= 0.995 * stats["capacity_bytes"])
    reachable = sum(client.lookup(chain(f"chat {chat}", 96)) for chat in range(24))
    assert reachable == cluster.stats()["pages"] > 900


@pytest.mark.slow
def test_a_put_of_the_most_pages_stores_them_all(cluster):
    client, keys = cluster.start("128MB").client(), chain("long", MAX_CALL_PAGES)
    assert all(client.put(keys, [b"x"] * len(keys)))
    assert client.lookup(keys) == len(keys)


@pytest.mark.slow
def test_a_large_put_finds_room_among_tens_of_thousands_of_small_leaves(cluster):
    small, large = cluster.start("32MB").client("small"), cluster.client("large")
    for first in range(0, 30_000, 1000):
        assert all(put(small, [key for child in chain("child", 1000, first) for key in ("head", child)], KIB))
    assert all(put(large, chain("large", 28), MIB)) and all(get(large, chain("large", 28), MIB))
    assert small.lookup(["head"]) == 1


@pytest.mark.slow
def test_an_empty_node_fills_without_taking_all_the_writes(cluster):
    client = cluster.start("8MB").client(protocol="tcp")
    for batch in range(40):
        put(client, chain(f"old {batch}", 4), 64 * KIB)
    cluster.add_node("8MB")
    # As a writer on a third host would, it counts neither node as its own.
    code = """
import kvstore_proto.host.identity
kvstore_proto.host.identity.boot_id = lambda: "elsewhere"
client = Client(url, "test", "tcp")
for batch in range({0}, {1}):
    assert all(pages.put(client, pages.chain(f"new {{batch}}", 4), 65536))
"""
    cluster.run_script(code.format(0, 24))
    assert 2 * MIB <= cluster.stats()["nodes"][1]["used_bytes"] <= 4 * MIB
    cluster.run_script(code.format(24, 100))
    assert cluster.stats()["nodes"][1]["used_bytes"] >= 7 * MIB


def test_a_quota_keeps_one_model_from_flushing_another(cluster):
    cluster.start("8MB", namespace_quotas="greedy=2MB")
    quiet, greedy = cluster.client("quiet"), cluster.client("greedy")
    put(quiet, chain("a", 64), 64 * KIB)
    for batch in range(60):
        assert all(put(greedy, chain(batch, 8), 64 * KIB))
    assert quiet.lookup(chain("a", 64)) == 64
    assert [entry["used_bytes"] for entry in cluster.stats()["namespaces"]] == [4 * MIB, 2 * MIB]


def test_a_lookup_in_windows_is_counted_and_recorded_as_one(cluster):
    cluster.start("16MB", trace_file=(trace := cluster.folder / "trace.jsonl"))
    client, keys = cluster.client(), chain("long", 50_000)
    assert all(client.put(keys[:20_000], [b"x"] * 20_000))
    assert all(client.put(keys[40_000:], [b"x"] * 10_000))
    assert client.lookup(keys) == 20_000
    stats = cluster.stats()
    assert (stats["lookup_pages"], stats["hit_pages"], stats["misses"]["never_written"]) == (50_000, 20_000, 30_000)
    wait_until(lambda: trace.read_text().endswith("\n"))
    assert [len(json.loads(line)["hash_ids"]) for line in trace.read_text().splitlines()] == [50_000]


def test_the_windows_of_lookups_at_once_are_not_mixed_up_in_the_trace(cluster):
    cluster.start("16MB", trace_file=(trace := cluster.folder / "trace.jsonl"))
    client, keys = cluster.client(), chain("long", 50_000)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(client.lookup, [keys, keys[16_384:-1]] * 10))
    wait_until(lambda: trace.read_text().count("\n") == 20)
    lengths = [len(json.loads(line)["hash_ids"]) for line in trace.read_text().splitlines()]
    assert sorted(lengths) == [33_615] * 10 + [50_000] * 10
