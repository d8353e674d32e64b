"""Several ranks, each with its own part of every page."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from kvstore_proto.pages.holders import leading
from kvstore_proto.pages.names import VERSION_TRAIT
from kvstore_proto.settings import ClientSettings
from kvstore_server.meta.directory.versions import RETIRED_AFTER_S
from tests.support.pages import KIB, chain

MODEL, PART_BYTES = Namespace("model", page_tokens=64), 16 * KIB
PARTS = [Part("kv", shard, 4) for shard in range(4)]


class Rank:
    def __init__(self, cluster, number):
        settings = ClientSettings(meta_service_url=cluster.url, **cluster.client_settings())
        self.session, self.part = Session(settings, "engine", number), PARTS[number]
        self.memory = ctypes.create_string_buffer(PART_BYTES)
        cluster.callback(self.session.close)

    def lookup(self, keys, request_id):
        return leading(self.session.lookup(MODEL, keys, [self.part], request_id=request_id)[0])

    def write(self, keys, prefix=()):
        return all(self.session.write(MODEL, [self._batch(keys)], prefix)[0])

    def read(self, keys):
        return all(self.session.read(MODEL, [self._batch(keys)])[0])

    def _batch(self, keys):
        pieces = [ctypes.addressof(self.memory)] * len(keys), [PART_BYTES] * len(keys)
        return Batch(self.part, keys, *pieces, counts_as_page=self.part.shard == 0)


@pytest.fixture
def ranks(cluster):
    cluster.start("4MB", "4MB")
    return [Rank(cluster, number) for number in range(4)]


def test_a_page_counts_once_however_many_ranks_and_retries_ask(cluster, ranks):
    for turn in range(1, 4):
        keys = chain("chat", 10 * turn)
        for _retry in range(3):
            (found,) = {rank.lookup(keys, f"request {turn}") for rank in ranks}
        assert all(rank.read(keys[:found]) and rank.write(keys[found:], keys[:found]) for rank in ranks)
    stats = cluster.await_stats(lambda stats: stats["fetched_pages"] == 30 and stats["ranks"] == 4)
    assert (stats["lookup_pages"], stats["hit_pages"], stats["misses"]["never_written"]) == (60, 30, 30)
    assert (stats["pages"], stats["parts"], stats["written_pages"], stats["hit_tokens"]) == (30, 120, 30, 30 * 64)


def test_a_retry_that_hits_counts_as_a_hit_and_a_shorter_one_gains_nothing(cluster, ranks):
    keys = chain("chat", 10)
    ranks[0].lookup(keys, "request")
    assert all(rank.write(keys[:6]) for rank in ranks)
    assert (ranks[0].lookup(keys, "request"), ranks[0].lookup(keys[:4], "request")) == (6, 4)
    stats = cluster.stats()
    assert (stats["lookup_pages"], stats["hit_pages"]) == (10, 6)


def test_a_page_that_lacks_one_ranks_part_is_a_miss_that_why_explains(cluster, ranks):
    keys = chain("chat", 4)
    assert all(rank.write(keys[:2] if rank.part.shard == 2 else keys) for rank in ranks)
    assert [rank.lookup(keys, "request") for rank in ranks] == [4, 4, 2, 4]
    stats = cluster.stats()
    assert (stats["hit_pages"], stats["misses"]["incomplete"]) == (2, 2)
    assert "page 3, which lacks a part (kv of rank 2 of 4)" in cluster.command("why", *keys).stdout


@pytest.mark.slow
def test_the_version_that_ranks_have_left_makes_room_for_the_one_that_they_announce(cluster):
    rank = Rank(cluster.start("4MB", eviction_policy="lru"), 0)
    served, left = (Namespace("policy", {VERSION_TRAIT: name}) for name in ("served", "left"))
    batch = rank._batch(chain("chat", 100))._replace(part=Part())
    rank.session.announce(served)
    assert all(all(rank.session.write(version, [batch])[0]) for version in (served, left))
    time.sleep(RETIRED_AFTER_S + 1)
    assert all(rank.session.write(MODEL, [batch])[0])
    found = [leading(rank.session.lookup(version, batch.keys, [Part()])[0]) for version in (served, left)]
    assert found[0] == 100 and found[1] < 60


@pytest.mark.slow
def test_pages_with_only_some_ranks_parts_make_way_for_whole_ones(cluster, ranks):
    chains = [chain(number, 8) for number in range(80)]  # five times the capacity
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda rank: all(rank.write(keys) for keys in chains), ranks))
    for keys in chains[:20]:  # In step, as real ranks are, they fill the store with whole pages.
        assert all(rank.write(keys) for rank in ranks)
    assert cluster.await_stats(lambda stats: stats["parts"] == 4 * stats["pages"])["pages"] >= 120
