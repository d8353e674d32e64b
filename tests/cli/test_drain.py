"""`kvstore drain`, with real daemons. tests/compatibility/test_upgrade.py has it carry pages to a past release."""

import json
import math
import signal
import sys
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kvstore_cli.common import admin
from kvstore_cli.drain import progress
from kvstore_cli.drain.courier import run_errands
from kvstore_cli.main import app
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.pages.digests import NO_DIGEST, digest_keys
from kvstore_proto.pages.names import Namespace, Part
from tests.support import raw, wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, chain, get, mixed_size, put

KEYS = chain("a", 200)
SIZE = partial(mixed_size, largest=16 * KIB)


def drain(cluster, *arguments):
    """In this process, which saves starting Python. Returns what it printed."""
    command = ["drain", *arguments, "--meta-service-url", cluster.url]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def states(stats):
    return {node["name"]: node["drain"] for node in stats["nodes"]}


def test_a_drained_node_can_be_stopped_and_bad_names_are_refused(cluster):
    cluster.meta = cluster.daemon("meta").spawn()
    nodes = [cluster.daemon("node", dram_size="4MB", node_name=name).spawn() for name in ("one", "twin", "twin")]
    cluster.await_nodes(nodes)
    client = cluster.client(protocol="tcp")
    for start in range(0, len(KEYS), 20):  # These are separate chains, so every node gets some.
        assert all(put(client, KEYS[start : start + 20], SIZE))
    twins = [node["address"] for node in cluster.stats()["nodes"] if node["name"] == "twin"]
    for names, complaint in [(["on"], "There are: one, twin"), (["twin"], twins[1]), (["one", *twins], "every node")]:
        with pytest.raises(KVStoreError, match=complaint):
            drain(cluster, *names)

    assert client.lookup(KEYS) == 200  # The get below goes by this answer, which the drain makes stale.
    report = json.loads(drain(cluster, *twins, "--json"))
    assert report["evicted_pages"] == 0 and all(node["moved_bytes"] > 0 for node in report["nodes"])
    assert all(get(client, KEYS, SIZE))
    assert cluster.command("stats").stdout.count("twin (DRAINED)") == 2
    for node in nodes[1:]:
        node.kill()
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 1)
    assert all(get(client, KEYS, SIZE)) and "is gone" not in cluster.meta.log()


def test_a_node_that_was_drained_may_leave_while_others_drain_but_is_not_drained_once_it_is_back():
    node = progress.Progress(pb.NodeInfo(name="one"))
    node.update(pb.DrainProgress(is_draining=True, is_drained=True), 0)
    for now in (1, 1000):
        node.note_absence("it is not connected", [pb.NodeInfo(name="other")], now)
    assert node.is_drained
    node.note_absence("it is not connected", [pb.NodeInfo(name="one")], 1001)
    with pytest.raises(KVStoreError, match="has restarted"):
        node.check_not_restarted()


@pytest.mark.slow
def test_a_drain_goes_on_through_a_failover_and_after_ctrl_c(cluster):
    leader, standby = cluster.start_with_standby("4MB", move_bandwidth="100KB")
    client = cluster.client()
    assert all(put(client, KEYS, SIZE))
    cluster.add_node("4MB")
    program = ["env", "--default-signal=INT", Path(sys.executable).parent / "kvstore"]
    command = cluster.spawn([*program, "drain", "node0", "--meta-service-url", cluster.url])
    cluster.await_stats(lambda stats: all(node["parts"] for node in stats["nodes"]))
    with cluster.nodes[0].frozen():  # The drain cannot end before the command is interrupted.
        leader.popen.terminate()
        wait_until(lambda: "not connected" in command.log())
        command.popen.send_signal(signal.SIGINT)
        assert command.popen.wait(30) == 130 and "The drain goes on" in command.log()
    cluster.await_stats(lambda stats: states(stats) == {"node0": "drained", "node1": None}, timeout_s=90)
    assert "is drained" in standby.log()
    cluster.nodes[0].kill()
    wait_until(lambda: all(get(client, KEYS, SIZE)))


@pytest.mark.slow
def test_a_source_that_cannot_be_read_is_named_and_the_drain_can_be_undone(cluster, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_S", 0)
    cluster.start()
    cluster.add_node("4MB", data_url="tcp://127.0.0.1:0", advertise_url=f"tcp://127.0.0.1:{cluster.reserve_port()}")
    client = cluster.client(protocol="shm")
    assert all(put(client, KEYS, SIZE))
    cluster.add_node("4MB")
    with pytest.raises(KVStoreError, match=r"cannot read from node 'node0' at 127\.0\.0\.1:\d+: .*refused"):
        drain(cluster, "node0")
    assert "takes writes" in drain(cluster, "node0", "--undo")
    assert states(cluster.stats()) == {"node0": None, "node1": None} and all(get(client, KEYS, SIZE))


@pytest.mark.slow
def test_a_node_that_restarts_with_its_keeper_has_its_pages_and_is_not_called_drained(cluster):
    (cluster.folder / "sockets").mkdir()
    cluster.daemon("keeper", dram_size="4MB").spawn()
    node = cluster.daemon("node", use_keeper=True).spawn()
    cluster.start(move_bandwidth="1KB").await_nodes([node])
    client = cluster.client()
    assert all(put(client, KEYS, SIZE))
    cluster.add_node("4MB")
    with ThreadPoolExecutor(1) as thread:
        command = thread.submit(drain, cluster, "node0")
        cluster.await_stats(lambda stats: states(stats)["node0"] == "draining")
        node.restart()
        with pytest.raises(KVStoreError, match="'node0' has restarted, which ended its drain"):
            command.result(60)
    assert states(cluster.stats()) == {"node0": None, "node1": None}
    wait_until(lambda: all(get(client, KEYS, SIZE)))


@pytest.mark.slow
def test_a_damaged_page_does_not_hold_up_a_drain(cluster):
    client = cluster.start("4MB").client(protocol="shm")
    assert all(put(client, KEYS))
    raw.flip_a_bit(cluster, KEYS[5], 4 * KIB)
    cluster.add_node("4MB")
    assert "can be stopped" in drain(cluster, "node0")
    assert get(client, KEYS) == [key != KEYS[5] for key in KEYS]


@pytest.mark.slow
def test_a_page_that_the_command_carries_keeps_its_age(cluster):
    """The destination is in a cluster of its own, whose service can learn the age only from that node."""
    reader = cluster.start("4MB", page_ttl_s=3600).client()

    def carry(key, idle_s):
        assert all(put(writer, [key]))
        parts = pb.Parts(namespace=Namespace("test").encoded, part=Part().encoded, digests=digest_keys([key]))
        parts.parents, parts.sizes = NO_DIGEST, array("I", [4 * KIB]).tobytes()
        pull = pb.Pull(source=admin.nodes(source.settings)[0], parts=parts, used_at_s=time.monotonic() - idle_s)
        errand = pb.Errand(pull=pull, destination=admin.nodes(cluster.settings)[0])
        return run_errands(cluster.settings, [errand])[0].failure

    with Cluster() as source:
        writer = source.start("4MB").client()
        assert not carry("young", 3000) and not carry("old", 4000)
        assert all("not a past time" in carry("odd", idle_s) for idle_s in (-100, math.inf, math.nan))
    wait_until(lambda: reader.lookup(["old"]) == 0)
    assert get(reader, ["young", "old", "odd"]) == [True, False, False]
