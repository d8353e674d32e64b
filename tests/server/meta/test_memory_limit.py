"""The service's own memory."""

import gc
import json
import sys

import psutil
import pytest

from kvstore_proto.errors import KVStoreError
from kvstore_proto.pages.holders import NOBODY
from kvstore_proto.pages.names import Namespace, Part
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_server.meta.core import Config
from kvstore_server.meta.memory_limit import FIXED_BYTES, directory_budget
from tests.server.memory.snapshots import Node, snapshot
from tests.server.meta.model import MODEL, PAGE_BYTES, Model, chain
from tests.support.pages import chain as keys_of

IN_A_CONTAINER = {"sys/fs/cgroup/memory.max": str(4 * GIB)}


@pytest.mark.parametrize(("files", "limit_bytes"), [({}, 32 * GIB), (IN_A_CONTAINER, 3 * GIB)])
def test_the_default_follows_the_host_or_the_container(tmp_path, files, limit_bytes):
    assert directory_budget(None, snapshot(tmp_path, [Node()], files=files)) == limit_bytes - FIXED_BYTES


def test_a_limit_that_the_container_could_not_honour_is_refused(tmp_path):
    with pytest.raises(KVStoreError, match="this container has 4 GiB"):
        directory_budget(5 * GIB, snapshot(tmp_path, [Node()], files=IN_A_CONTAINER))


def limited(limit_bytes, capacity_pages=100_000):
    model = Model("hit_density", [capacity_pages * PAGE_BYTES])
    model.config = Config(memory_limit_bytes=limit_bytes)
    model.restart_service()
    return model


def test_a_prompt_too_long_for_the_limit_keeps_its_head_and_the_rest_is_refused():
    model, pages, placed = limited(200_000), chain("long", 2000), []
    for start in range(0, len(pages), 100):
        placed += model.put(pages[start : start + 100], pages[start - 1] if start else b"")[0]
    assert model.lookup(pages) == placed.index(NOBODY) == len(placed) - placed.count(NOBODY) == 1000
    assert model.stats()["directory"]["is_at_limit"]


def test_ranks_share_the_cost_of_their_pages():
    model, pages = limited(200_000), chain("chat", 500)
    parts = [Part("kv", shard, 2).encoded for shard in range(2)]
    for part in parts:
        model.put(pages, parts=[part])
    assert [model.lookup(pages, part=part) for part in parts] == [500, 500]


def test_cleared_pages_that_make_way_are_not_counted_as_evicted():
    model = limited(200_000)
    model.put(chain("old", 700))
    model.clear(MODEL)
    model.place(chain("new", 700))
    directory = model.stats()["directory"]
    assert (directory["evicted_pages"], directory["is_at_limit"]) == (0, False)


def test_a_namespace_that_is_evicted_gives_its_memory_back():
    model = limited(3 * MIB)

    def index_bytes_after(label):
        for number in range(16):
            model.put(chain(number, 1000), namespace=Namespace(label).encoded)
            model.wait(0.25)
        model.maintain()
        return sum(sys.getsizeof(tree._index) + sys.getsizeof(tree.spans) for tree in model.store.trees.values())

    first, *_, last = map(index_bytes_after, "abcd")
    assert last < 1.5 * first


@pytest.mark.slow
def test_a_successor_with_less_memory_evicts_as_the_nodes_report():
    model = Model("hit_density", [1000 * PAGE_BYTES])
    for page in chain("leaf", 900):
        model.put([page])
    limit_bytes = model.store.directory.memory_bytes // 3
    model.config = Config(memory_limit_bytes=limit_bytes)
    model.restart_service()
    assert model.store.directory.memory_bytes <= 1.02 * limit_bytes
    model.maintain()
    model.check()
    assert 290 <= len(model.stored()) <= 300


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_table_grows_with_the_traffic_even_if_maintenance_never_gets_a_turn():
    model = Model("hit_density", [200 * PAGE_BYTES])
    model.put(chain("first", 1))
    model.maintain = lambda: None

    def objects_after(requests):
        for number in requests:
            model.lookup(pages := chain(number, 3), request_id=str(number))
            if number % 2:
                model.put(pages)
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(40_000))
    assert objects_after(range(40_000, 50_000)) < before + 5000


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("pages_a_chain", "chains"), [(1, 100_000), (1000, 700)])
def test_a_real_service_stays_within_its_limit_and_says_that_it_evicts(cluster, pages_a_chain, chains):
    limit_bytes = FIXED_BYTES + 40 * MIB
    client = cluster.start("128MB", memory_limit=limit_bytes).client()
    service, chains_a_put = psutil.Process(cluster.meta.pid), 1000 // pages_a_chain
    idle_bytes = service.memory_info().rss
    for first in range(0, chains, chains_a_put):
        keys = [
            key for number in range(first, first + chains_a_put) for key in ("head", *keys_of(number, pages_a_chain))
        ]
        assert all(client.put(keys, [b"x"] * len(keys)))
    assert client.lookup(keys[-pages_a_chain:]) == pages_a_chain
    assert service.memory_info().rss < min(limit_bytes, idle_bytes + 80 * MIB)
    stats = json.loads(cluster.command("stats", "--json").stdout)
    assert stats["used_bytes"] < stats["capacity_bytes"] / 2
    assert stats["directory"]["evicted_pages"] == stats["evicted_pages"] > pages_a_chain * chains / 2
    assert "raise its memory_limit" in cluster.command("stats").stdout
