"""The service's own memory."""

import gc
import json

import psutil
import pytest

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_server.meta.memory_limit import FIXED_BYTES, directory_budget
from tests.server.memory.snapshots import Node, snapshot
from tests.server.meta.model import PAGE_BYTES, Model, chain
from tests.support.pages import chain as keys_of

IN_A_CONTAINER = {"sys/fs/cgroup/memory.max": str(4 * GIB)}


@pytest.mark.parametrize(("files", "limit_bytes"), [({}, 32 * GIB), (IN_A_CONTAINER, 3 * GIB)])
def test_the_default_follows_the_host_or_the_container(tmp_path, files, limit_bytes):
    assert directory_budget(None, snapshot(tmp_path, [Node()], files=files)) == limit_bytes - FIXED_BYTES


@pytest.mark.parametrize(("limit_bytes", "words"), [(MIB, "168 MiB or more"), (5 * GIB, "this container has 4 GiB")])
def test_a_limit_that_cannot_hold_is_refused(tmp_path, limit_bytes, words):
    with pytest.raises(KVStoreError, match=words):
        directory_budget(limit_bytes, snapshot(tmp_path, [Node()], files=IN_A_CONTAINER))


def test_a_successor_with_less_memory_evicts_as_the_nodes_report():
    model = Model("hit_density", [1000 * PAGE_BYTES])
    for page in chain("leaf", 900):
        model.put([page])
    limit_bytes = model.store.directory.memory_bytes // 3
    model.config = type(model.config)(memory_limit_bytes=limit_bytes)
    model.restart_service()
    assert model.store.directory.memory_bytes <= 1.02 * limit_bytes
    model.maintain()
    model.check()
    assert 290 <= len(model.stored()) <= 300


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_no_table_grows_with_the_traffic_even_if_maintenance_never_gets_a_turn():
    model = Model("hit_density", [200 * PAGE_BYTES])
    model.maintain = lambda: None

    def objects_after(requests):
        for number in requests:
            model.lookup(pages := chain(number, 3), request_id=str(number))
            if number % 2:
                model.put(pages)
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(40_000))
    assert objects_after(range(40_000, 60_000)) < before + 5000


@pytest.mark.slow
@pytest.mark.timeout(300)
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
