"""A real keeper, and nodes that come and go."""

import contextlib
import ctypes
import json
import shutil
import signal
import socket
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kvstore_proto.net import sockets
from tests.support import memory, raw, wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, MIB, chain, get, mixed_size, page_of, put

KEYS = chain("kept", 64)


def size(key):
    return mixed_size(key, 64 * KIB)


class Host:
    def __init__(self, cluster, dram_size="8MB", prefix=(), **settings):
        self.cluster = cluster
        self.keeper = cluster.daemon("keeper", prefix, dram_size=dram_size, **settings)
        self.node = cluster.daemon("node", prefix, use_keeper=True, **settings)
        (cluster.folder / "sockets").mkdir()
        self.keeper.spawn(), self.node.spawn()
        cluster.start().await_nodes([self.node])
        self.client = cluster.client()
        assert all(put(self.client, KEYS, size))

    def start_node(self):
        self.cluster.await_nodes([self.node.start()])

    def has_every_page(self):
        reader = self.cluster.client()
        return reader.lookup(KEYS) == len(KEYS) and all(get(reader, KEYS, size))


@pytest.fixture
def host(cluster):
    return Host(cluster)


def inodes(process):
    return [path.stat().st_ino for path in memory.memfds(process, "segment")]


def test_every_page_is_back_in_the_same_memory_after_sigterm(host):
    before = inodes(host.node)
    host.node.popen.terminate()
    assert host.node.popen.wait(30) == 0
    host.start_node()
    assert host.has_every_page() and inodes(host.node) == inodes(host.keeper) == before
    assert "got 64 parts back" in host.node.log() and "WARNING" not in host.keeper.log()
    assert "node_restarted" in [event["kind"] for event in host.cluster.stats(since_s=600)["events"]]
    wait_until(lambda: all(get(host.client, KEYS, size)))  # A client that was attached all along finds them too.


@pytest.mark.slow
def test_every_acknowledged_page_is_back_after_each_kill_under_load(cluster, protocol):
    host, acknowledged, is_over = Host(cluster, "256MB"), [], threading.Event()

    def write(writer):
        while not is_over.wait(0.002):
            keys = chain(f"{id(writer)} {len(acknowledged)}", 4)
            acknowledged.extend(key for key, is_stored in zip(keys, put(writer, keys, 1000)) if is_stored)

    with ThreadPoolExecutor(2) as threads:
        writing = [threads.submit(write, cluster.client(protocol=protocol)) for _ in range(2)]
        try:
            for _ in range(3):
                before = len(acknowledged)
                wait_until(lambda before=before: len(acknowledged) > before + 200)
                host.node.kill()
                host.start_node()
        finally:
            is_over.set()
    assert [work.exception() for work in writing] == [None, None]
    assert all(get(cluster.client(protocol=protocol), acknowledged, 1000))


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_million_parts_come_back(cluster):
    """`python -m benchmarks.recovery kept-node-killed` says how soon."""
    host, chains = Host(cluster, "80MB"), [chain(number, 4000) for number in range(250)]
    assert all(all(host.client.put(keys, [b"x"] * len(keys))) for keys in chains)
    host.node.kill()
    host.start_node()
    assert "got 1,000,064 parts back" in host.node.log() and host.has_every_page()
    assert sum(map(cluster.client().lookup, chains)) == 1_000_000


@pytest.mark.slow
def test_a_namespace_cleared_while_the_node_is_down_stays_gone_and_is_erased(host):
    other = host.cluster.client("other")
    put(other, ["secret"])
    host.node.kill()
    host.cluster.await_stats(lambda stats: not stats["parts"])
    time.sleep(3)  # The service dates a removal only to the second or so.
    other.clear()
    assert page_of("secret", 64) in memory.donated_bytes(host.keeper)
    host.start_node()
    assert host.has_every_page() and other.lookup(["secret"]) == 0 and get(other, ["secret"]) == [False]
    wait_until(lambda: page_of("secret", 64) not in memory.donated_bytes(host.keeper))
    assert host.cluster.stats()["misses"]["cleared"] and not host.cluster.stats()["misses"]["node_lost"]


@pytest.mark.slow
def test_a_node_that_moves_to_another_cluster_brings_no_page_and_no_clear(host):
    assert host.cluster.command("clear", "--all", input="y\n").returncode == 0
    wait_until(lambda: all(put(host.client, KEYS, size)))
    host.node.kill()
    settings = {"use_keeper": True, "socket_dir": host.cluster.folder / "sockets"}
    with Cluster() as other:
        other.daemon("node", **settings).start().kill()  # No service answers yet, as if its address were mistyped.
        host.start_node()
        assert host.has_every_page()
        host.node.kill()
        client = other.start("1MB").client()
        assert all(put(client, ["own"]))
        assert "another meta_service_url" in other.add_node(**settings).log()
        assert get(client, ["own", KEYS[0]]) == [True, False] and client.lookup(KEYS) == 0
        wait_until(lambda: not memory.donated_bytes(host.keeper).strip(b"\0"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("harm", "said", "are_first_pages_back"),
    [
        (lambda table: table[:-10], "it is torn", True),
        (lambda table: table[:-10] + bytes(10), "it is damaged", True),
        (lambda table: b"x" * len(table), "its header is damaged", False),
        (lambda table: table[:16] + struct.pack("<I", 2) + table[20:], "of format 2, and this release reads", False),
    ],
    ids=["torn", "damaged", "overwritten", "later"],
)
def test_a_node_says_what_is_wrong_with_its_table_and_starts_with_the_sound_part(
    host, harm, said, are_first_pages_back
):
    put(host.client, ["last"])
    host.node.kill()
    (table,) = memory.memfds(host.keeper, "table")
    table.write_bytes(harm(table.read_bytes()))
    host.start_node()
    assert said in host.node.log() and host.has_every_page() == are_first_pages_back
    client = host.cluster.client()
    assert client.lookup(["last"]) == 0 and all(put(client, KEYS, size))
    host.node.kill()
    host.start_node()
    assert host.has_every_page() and "saved table" not in host.node.log()


@pytest.mark.slow
def test_a_node_says_that_it_waits_for_a_missing_keeper_or_for_another_node(cluster):
    first = cluster.daemon("node", use_keeper=True).spawn()
    cluster.start()
    wait_until(lambda: "Start kvstore-keeper" in first.log())
    cluster.daemon("keeper", dram_size="1MB").start()
    cluster.await_nodes([first])
    put(cluster.client(), ["a"])
    second = cluster.daemon("node", use_keeper=True).spawn()
    wait_until(lambda: "node 'node0' has its memory, and only one node can" in second.log())
    first.kill()
    cluster.await_nodes([second])
    assert get(cluster.client(), ["a"]) == [True]


@pytest.mark.slow
def test_a_node_that_takes_its_own_memory_beside_a_keeper_says_so(host):
    assert "use_keeper is not set" in host.cluster.add_node().log()


@pytest.mark.slow
def test_a_second_keeper_is_refused(host):
    second = host.cluster.daemon("keeper", dram_size="8MB").spawn()
    assert second.popen.wait(30) == 1 and "another keeper is running" in second.log()
    host.node.kill()
    host.start_node()
    assert host.has_every_page()


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "is_folder_removed"), [(signal.SIGKILL, False), (signal.SIGTERM, True)])
def test_a_node_outlives_its_keeper_and_a_new_one_adopts_its_memory(host, ending, is_folder_removed):
    before = inodes(host.keeper)
    host.keeper.popen.send_signal(ending)
    assert host.keeper.popen.wait(30) in (0, -signal.SIGKILL) and host.has_every_page()
    if is_folder_removed:
        shutil.rmtree(host.cluster.folder / "sockets")
        wait_until((host.cluster.folder / "sockets/borrower.sock").exists)
    with host.node.frozen():
        host.keeper.spawn()
        wait_until(lambda: "waiting for it to hand that over" in host.keeper.log())
        assert not inodes(host.keeper)
    host.keeper.await_ready()
    host.node.kill()
    host.start_node()
    assert host.has_every_page() and inodes(host.keeper) == before


@pytest.mark.slow
def test_a_writer_that_was_paused_across_the_restart_causes_only_misses(host):
    writer = raw.node_connection(host.cluster)
    reserved = raw.pieces(writer, "write", "slow", MIB)
    host.node.kill()
    host.start_node()
    free_bytes = 8 * MIB - host.cluster.stats()["used_bytes"]
    client, later = host.cluster.client(), chain("later", free_bytes // (256 * KIB) - 1)
    assert all(put(client, later, 256 * KIB))
    for address, size_bytes in reserved:
        ctypes.memset(address, 0xEE, size_bytes)
    assert 0 < get(client, later, 256 * KIB).count(False) <= 6 and host.has_every_page()
    writer.close()


_ENGINE = """
import time
client = Client(url, "test", lookup_timeout_s=10)
assert all(pages.get(client, ["mapped"]))
taken = [bytearray(b"x") * (160 << 20)]
for _ in range(100):  # The memory runs out here. At full speed, an engine could outrun the freeing.
    taken.append(bytearray(b"x") * (2 << 20))
    time.sleep(0.06)
taken.append(bytearray(b"x") * (280 << 20))
"""


@pytest.mark.slow
def test_when_memory_runs_out_the_cache_goes_and_the_engine_gets_its_memory(cluster):
    with memory.container(1024 * MIB) as (inside, _), contextlib.closing(cluster):
        host = Host(cluster, "640MB", inside, memory_reserve="128MB")
        put(host.client, ["mapped"])
        # An open file keeps the memory, as the mapping of an engine that is too busy to notice would.
        with memory.memfds(host.keeper, "segment")[0].open("rb") as segment:
            cluster.run_script(_ENGINE, prefix=inside)
            first, second = sorted(daemon.popen.wait(30) for daemon in (host.keeper, host.node))
            assert Path(f"/proc/self/fd/{segment.fileno()}").stat().st_blocks * 512 < 320 * MIB
        # The kernel may kill the second as well, while that one frees the memory.
        assert first == -9 and (second == -9 or "the kernel ran out of memory" in host.keeper.log() + host.node.log())


@pytest.mark.slow
def test_another_container_that_runs_out_of_memory_costs_no_page_when_the_node_is_killed(host):
    with memory.container(64 * MIB) as (inside, _):
        assert host.cluster.spawn([*inside, sys.executable, "-c", "b'x' * (256 << 20)"]).popen.wait(60) == -9
    host.node.kill()
    host.start_node()
    assert host.has_every_page()


@pytest.mark.parametrize(
    ("hello", "said"),
    [
        ({"oldest_version": 1, "newest_version": 7, "name": "later", "new_field": 1}, '"version": 1'),
        ({"oldest_version": 6, "newest_version": 7, "name": "later"}, "versions 1 to 1 of the keeper's protocol"),
    ],
)
def test_a_keeper_serves_any_later_node_that_still_speaks_its_version(cluster, hello, said):
    (cluster.folder / "sockets").mkdir()
    cluster.daemon("keeper", dram_size="1MB").start()
    for message in (b"GET / HTTP/1.0\r\n\r\n", json.dumps(hello).encode()):
        with socket.socket(socket.AF_UNIX) as peer, sockets.unix_address(cluster.folder / "sockets/keeper.sock") as at:
            peer.connect(at)
            peer.sendall(message)
            answer = peer.recv(4096).decode()
    assert said in answer
