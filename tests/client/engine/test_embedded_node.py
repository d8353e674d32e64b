"""A process stands in for a rank, and starts a real node."""

import re
import socket

import psutil
import pytest

from tests.support import wait_until
from tests.support.pages import MIB, chain, get, put


def rank(cluster, dram_size, **more):
    settings = {
        "meta_service_url": cluster.url,
        "dram_size": dram_size,
        "socket_dir": str(cluster.folder),
        "pin": "off",
        **more,
    }
    return cluster.script(
        f"""
import time
from kvstore_client.engine.embedded_node import ensure_embedded_node
from kvstore_proto.settings import BackendSettings, load
for backend in range(2):
    ensure_embedded_node(load(BackendSettings, overrides={settings}), ranks_on_host=8, host_pool_bytes=64 << 20)
print("attached")
time.sleep(100)
"""
    )


def test_a_rank_runs_one_node_that_ends_with_it(cluster):
    cluster.start("8MB")
    process = rank(cluster, "16MB")
    wait_until(lambda: "attached" in process.log())
    (child,) = psutil.Process(process.pid).children()
    assert "this host already has a kvstore-node" in process.log()
    client = cluster.client()
    assert all(put(client, chain("a", 20), MIB)) and all(get(client, chain("a", 20), MIB))
    process.kill()
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 1)
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_an_embedded_node_is_started_again_each_time_that_it_ends(cluster, end):
    process, client = rank(cluster.start(), "16MB"), cluster.client()
    wait_until(lambda: "attached" in process.log())
    for delay_s in (1, 2):
        (child,) = psutil.Process(process.pid).children()
        getattr(child, end)()
        wait_until(lambda delay_s=delay_s: f"starts again, empty, in {delay_s} s" in process.log())
        keys = chain(delay_s, 4)
        wait_until(lambda keys=keys: all(put(client, keys)))
        assert all(get(client, keys))


@pytest.mark.slow
def test_an_embedded_node_that_cannot_start_again_says_why_and_keeps_trying(cluster):
    port = cluster.reserve_port()
    process = rank(cluster.start(), "16MB", data_url=f"tcp://127.0.0.1:{port}")
    wait_until(lambda: "attached" in process.log())
    (child,) = psutil.Process(process.pid).children()
    with process.frozen():
        child.kill()
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
        squatter = socket.create_server(("127.0.0.1", port))
    with squatter:
        wait_until(lambda: re.search("starts again, empty, in 2 s: cannot listen on", process.log()))
    client = cluster.client()
    wait_until(lambda: all(put(client, ["k"])))


def test_a_ranks_refusal_counts_its_siblings(cluster):
    process = rank(cluster.start(), "100000GB")
    assert process.popen.wait(60) == 1
    assert re.search("for each of 8 ranks.*host pools that other ranks have yet to take", process.log(), re.S)
