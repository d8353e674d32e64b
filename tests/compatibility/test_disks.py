"""The disk tier beside past releases, and the files of each released format."""

import json
from pathlib import Path

import pytest

from kvstore_proto.settings import Address
from kvstore_server.node.core.disk import format
from tests.compatibility.releases import PAST, TODAY, start
from tests.server.node.disk import test_daemon
from tests.server.node.disk.test_daemon import PAGE_BYTES, await_recovery
from tests.support.disk import fill
from tests.support.pages import chain, get, put

needs_past = pytest.mark.usefixtures("past_releases")


@pytest.mark.parametrize("sample", sorted(Path(__file__).parent.glob("disk[0-9]*.json")), ids=lambda path: path.stem)
def test_a_stored_disk_opens_whole(cluster, sample):
    """Each sample has the files, in hex, that a node left after a clear of "cleared" and a put of three pages."""
    files = {name: bytes.fromhex(data) for name, data in json.loads(sample.read_text()).items()}
    rules = format.parse_rules(files[format.RULES_NAME])
    assert rules.services == ["127.0.0.1:5000"] and len(rules.epochs.by_namespace) == 1
    files[format.RULES_NAME] = format.pack_rules(rules._replace(services=[str(Address.parse(cluster.url))]))
    (folder := cluster.folder / "drive0").mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    node, _ = test_daemon.start(cluster.start())
    assert await_recovery(cluster, node)["disk"]["pages"] == 3 and "WARNING" not in node.log()
    assert all(get(cluster.client("recorded"), chain("recorded", 3), 100))
    assert json.loads((cluster.folder / "state/epochs.json").read_text())["by_namespace"] == rules.epochs.by_namespace


@needs_past
@pytest.mark.slow
@pytest.mark.parametrize("past", PAST, ids=str)
@pytest.mark.parametrize("path", ["shm", "tcp"])
def test_an_old_client_gets_hits_from_disk(client_processes, cluster, past, path):
    test_daemon.start(cluster.start())
    client = client_processes[past].client(cluster, "test", protocol=path)
    keys = fill(cluster, client, 240, PAGE_BYTES)
    assert client.lookup(keys) == 240 and all(get(client, keys, PAGE_BYTES))
    assert past.kvstore("stats", cluster=cluster)["capacity_bytes"] == 4 << 20


@needs_past
@pytest.mark.slow
@pytest.mark.parametrize("past", PAST, ids=str)
@pytest.mark.parametrize("path", ["shm", "tcp"])
def test_a_hung_drive_costs_an_old_client_only_its_pages(client_processes, cluster, past, path):
    client = client_processes[past].client(cluster.start(eviction_policy="lru"), "test", protocol=path)
    test_daemon.check_a_hung_drive_costs_only_its_pages(cluster, client)


@needs_past
@pytest.mark.slow
@pytest.mark.parametrize("past", PAST, ids=str)
def test_under_an_old_service_a_node_serves_dram_alone_and_uses_its_disk_after_the_upgrade(cluster, past):
    start(cluster, past, TODAY, "4MB", {"disk_dir": (folder := cluster.folder / "disk"), "disk_size": "64MB"})
    client = cluster.client()
    for number in range(12):
        assert all(put(client, keys := chain(number, 8), PAGE_BYTES)) and all(get(client, keys, PAGE_BYTES))
    stats = cluster.stats()
    assert stats["used_bytes"] <= stats["capacity_bytes"] == 4 << 20 and not list(folder.glob("*.pages"))
    assert cluster.command("stats").returncode == cluster.command("why", *keys).returncode == 0
    cluster.meta.kill()
    cluster.daemon("meta").start()
    cluster.await_stats(lambda stats: stats["disk"] and stats["disk"]["pages"] >= 8)
