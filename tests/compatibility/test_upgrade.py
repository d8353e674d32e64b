"""One release takes over from another, with the state that the other stored."""

import base64
import json
import urllib.request
from functools import partial

import pytest

from tests.compatibility.load import assert_upgrade_keeps_the_hit_rate
from tests.compatibility.releases import PAST, TODAY, start
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import chain, get, put

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("past_releases")]

KEYS = chain("a", 32)
CHANGES = [change for past in PAST for change in [(past, TODAY), (TODAY, past)]]

from_each_past_release = pytest.mark.parametrize("past", PAST, ids=str)
up_and_back = pytest.mark.parametrize(("before", "after"), CHANGES, ids=[f"{a} to {b}" for a, b in CHANGES])


def lead(cluster, release, **settings):
    service = release.daemon(cluster, "meta", **settings).start()
    wait_until(lambda: service.http("/ready")[0] == 200)
    return service


def stop(daemon):
    daemon.popen.terminate()
    assert daemon.popen.wait(30) == 0


def stored_epochs(cluster, etcd_url):
    if not etcd_url:
        return json.loads((cluster.folder / "state/epochs.json").read_text())
    request = json.dumps({"key": base64.b64encode(b"/kvstore/kvstore/epochs").decode()}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{etcd_url}/v3/kv/range", request, timeout=10) as reply:
        return json.loads(base64.b64decode(json.load(reply)["kvs"][0]["value"]))


@up_and_back
@pytest.mark.parametrize("place", ["state_dir", "etcd"])
def test_stored_epochs_open_whole(client_processes, cluster, before, after, place):
    etcd_url = cluster.start_etcd() if place == "etcd" else None
    settings = {"ha_enable": True, "etcd_url": etcd_url} if etcd_url else {}
    service = lead(cluster, before, **settings)
    before.kvstore("clear", "--all", "--yes", cluster=cluster)  # This raises the floor, which is stored too.
    cluster.await_nodes([before.daemon(cluster, "node", dram_size="2MB").start()])
    kept, cleared = (client_processes[before].client(cluster, namespace) for namespace in ("kept", "cleared"))
    assert all(put(kept, KEYS)) and all(put(cleared, KEYS))
    stop(service)

    # The node cannot find a service on another port, so the stored state is the only record of this clear.
    elsewhere = f"tcp://127.0.0.1:{cluster.reserve_port()}"
    service = lead(cluster, before, meta_service_url=elsewhere, **settings)
    client_processes[before].client(cluster, "cleared", meta_service_url=elsewhere).clear()
    stop(service)
    written = stored_epochs(cluster, etcd_url)
    assert written["floor"] > 0 and len(written["by_namespace"]) == 1

    # With the node frozen, all that the new service writes back must have come from the stored state.
    with cluster.nodes[0].frozen():
        lead(cluster, after, **settings)
        client_processes[after].client(cluster, "another").clear()
        rewritten = stored_epochs(cluster, etcd_url)
    assert rewritten["floor"] == written["floor"]
    assert rewritten["by_namespace"].items() > written["by_namespace"].items()

    wait_until(lambda: kept.lookup(KEYS) == 32)
    wait_until(lambda: all(put(cleared, ["new"])))
    assert all(get(kept, KEYS)) and cleared.lookup(KEYS) == 0 and not any(get(cleared, KEYS))


@up_and_back
def test_a_standby_waits_for_another_releases_leader_and_then_takes_over(client_processes, cluster, before, after):
    settings = {"ha_enable": True, "etcd_url": cluster.start_etcd()}
    urls = [cluster.url, f"tcp://127.0.0.1:{cluster.reserve_port()}"]
    cluster.url = ",".join(urls)
    leader = lead(cluster, before, listen_url=urls[0], **settings)
    standby = after.daemon(cluster, "meta", listen_url=urls[1], **settings).start()
    cluster.await_nodes([before.daemon(cluster, "node", dram_size="2MB").start()])
    client = client_processes[before].client(cluster, "test")
    wait_until(lambda: all(put(client, KEYS)))
    wait_until(lambda: "standing by" in standby.log())
    stop(leader)
    wait_until(lambda: standby.http("/ready")[0] == 200 and client.lookup(KEYS) == 32)
    assert all(get(client, KEYS))


@from_each_past_release
def test_a_rolling_upgrade_loses_only_the_pages_of_the_node_that_it_restarts(client_processes, cluster, past):
    old_client = client_processes[past].client(start(cluster, past, past), "test")
    assert all(put(old_client, KEYS))
    stop(cluster.meta)
    lead(cluster, TODAY)
    clients = [old_client, client_processes[TODAY].client(cluster, "test")]
    cluster.await_nodes([TODAY.daemon(cluster, "node", dram_size="8MB").start()])
    wait_until(lambda: all(client.lookup(KEYS) == 32 for client in clients))

    # These are more than the old node has space for, so both nodes hold some pages.
    later = chain("later", 600)
    wait_until(lambda: all(put(old_client, later)))
    for client in clients:
        assert client.lookup(later) == 600 and all(get(client, KEYS)) and all(get(client, later))

    (on_new_node,) = [node["parts"] for node in cluster.stats()["nodes"] if node["name"] == "node1"]
    stop(cluster.nodes[0])
    for client in clients:
        wait_until(lambda client=client: client.lookup(KEYS) == 0)
        wait_until(lambda client=client: sum(get(client, later)) == on_new_node > 0)


@from_each_past_release
def test_a_cluster_is_upgraded_under_load_by_draining_one_node_at_a_time(client_processes, past):
    def start_three_nodes(cluster):
        cluster.meta = past.daemon(cluster, "meta").spawn()
        cluster.await_nodes([past.daemon(cluster, "node", dram_size="16MB").spawn() for _ in range(3)])

    def upgrade_service(cluster):
        refused = cluster.command("drain", "node0")
        assert refused.returncode == 1 and "Upgrade kvstore-meta first" in refused.stderr
        stop(cluster.meta)
        lead(cluster, TODAY)
        cluster.await_stats(lambda stats: len(stats["nodes"]) == 3)

    def upgrade_node(cluster, old):
        name = old.settings["node_name"]
        report = TODAY.kvstore("drain", name, cluster=cluster)
        assert report["nodes"][0]["moved_bytes"] > 0 and report["evicted_pages"] == 0
        stop(old)
        cluster.add_node("16MB", node_name=name)

    def steps_of(cluster):
        return [partial(upgrade_service, cluster), *(partial(upgrade_node, cluster, old) for old in cluster.nodes)]

    assert_upgrade_keeps_the_hit_rate(client_processes[past].client, start_three_nodes, steps_of, fill=0.6)


@pytest.mark.timeout(300)
def test_a_full_cluster_is_upgraded_under_load_by_restarting_nodes_that_have_keepers():
    """No past release has a keeper, so each process is replaced by one of today's.

    What engines write again while a node is away pushes others out. As in a fleet, that is little of the store.
    """

    def start_three_nodes(cluster):
        cluster.start()
        for _ in range(3):
            cluster.add_kept_node("64MB")

    def upgrade(cluster, daemon):
        stop(daemon)
        daemon.start()
        cluster.await_nodes(cluster.nodes)
        cluster.await_stats(lambda stats: len(stats["nodes"]) == 3)

    def steps_of(cluster):
        return [partial(upgrade, cluster, daemon) for daemon in (cluster.meta, *cluster.nodes)]

    assert_upgrade_keeps_the_hit_rate(Cluster.client, start_three_nodes, steps_of, fill=1.2)


@from_each_past_release
def test_an_old_node_stays_drained_when_the_service_restarts_and_the_old_service_still_starts(cluster, past):
    start(cluster, TODAY, past).add_node("2MB")
    TODAY.kvstore("drain", "node0", cluster=cluster)
    cluster.meta.restart()
    stats = cluster.await_stats(lambda stats: len(stats["nodes"]) == 2)
    assert {node["name"]: node["drain"] is not None for node in stats["nodes"]} == {"node0": True, "node1": False}
    stop(cluster.meta)
    lead(cluster, past)


@from_each_past_release
def test_a_past_releases_trace_replays_and_can_be_continued(client_processes, cluster, past):
    trace = cluster.folder / "trace.jsonl"

    def record(release, lines):
        service = lead(cluster, release, trace_file=trace)
        client = client_processes[release].client(cluster, "test")
        for name in "abcd" * 5:
            client.lookup(chain(name, 25))
        wait_until(lambda: trace.read_text().count("\n") == lines)
        stop(service)

    def replay(release):
        report = release.kvstore("replay", trace, "--capacities", "50,200")
        half, ample = (result["hit_rate"] for result in report["results"])
        return report["requests"], report["lookup_pages"], report["distinct_pages"], half["optimum"], ample

    record(past, lines=20)
    assert replay(TODAY) == (20, 500, 100, 0.4, {"hit_density": 0.8, "lru": 0.8, "optimum": 0.8})

    # Both releases give a page the same id, so the second half of the trace asks for no new page.
    record(TODAY, lines=40)
    for release in (past, TODAY):
        assert replay(release) == (40, 1000, 100, 0.45, {"hit_density": 0.9, "lru": 0.9, "optimum": 0.9})
