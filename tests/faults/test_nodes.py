"""A node dies, freezes, is cut off, or holds damaged bytes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kvstore_client import KVStoreError
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.settings import Address
from tests.support import raw, wait_until
from tests.support.pages import KIB, MIB, chain, get, put
from tests.support.relay import Relay, relayed_node

KEYS = chain("a", 16)


def test_a_node_killed_during_writes_loses_only_its_own_pages(cluster, protocol):
    client = cluster.start("64MB").client(protocol=protocol)
    put(client, KEYS)
    doomed = cluster.add_node("256MB")  # With the most room, it gets the writes.
    wait_until(lambda: put(client, chain(time.time(), 1)) and cluster.stats()["nodes"][1]["parts"])
    killer, batches = threading.Timer(0.05, doomed.kill), [chain("first", 4)]
    assert all(put(client, batches[0]))
    killer.start()
    while killer.is_alive():
        batches.append(chain(len(batches), 4))
        assert len(put(client, batches[-1])) == 4
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 1)
    assert all(put(client, chain("later", 16))) and all(get(client, chain("later", 16) + KEYS))
    assert client.lookup(batches[0]) == 0
    assert cluster.stats()["misses"]["node_lost"] == 4


@pytest.mark.slow
def test_an_idle_client_lets_go_of_a_dead_nodes_memory(cluster):
    cluster.start("8MB")
    idle = cluster.script(
        "client = Client(url); pages.put(client, ['k']); print('idle'); __import__('time').sleep(100)"
    )
    wait_until(lambda: "idle" in idle.log())
    maps = Path(f"/proc/{idle.pid}/maps")
    assert "memfd:" in maps.read_text()
    cluster.nodes[0].kill()
    wait_until(lambda: "memfd:" not in maps.read_text())
    assert not [fd for fd in Path(f"/proc/{idle.pid}/fd").iterdir() if fd.exists() and "memfd:" in str(fd.readlink())]


def test_a_frozen_node_costs_one_deadline_and_no_byte_comes_late(cluster, protocol):
    client = cluster.start("32MB").client(protocol=protocol)
    put(client, KEYS, MIB)
    buffers = [bytearray(MIB) for _ in KEYS]
    client.lookup(KEYS)
    with cluster.nodes[0].frozen():
        assert not any(any(client.get(KEYS, buffers)) for _ in range(100))
        assert client.lookup(KEYS) == 0
    wait_until(lambda: client.lookup(KEYS) == 16)
    assert all(get(client, KEYS, MIB))
    assert not any(buffer.strip(b"\0") for buffer in buffers)
    stats = cluster.await_stats(lambda stats: stats["engines"][0]["timeouts"])
    assert stats["engines"][0]["timeouts"] == 1


@pytest.mark.slow
def test_one_slow_node_of_four_ranks_costs_only_its_own_pages(cluster):
    cluster.start("8MB")
    slow, relay = relayed_node(cluster, "8MB")
    ranks = [cluster.client(protocol="tcp") for _ in range(4)]
    keys = chain("a", 96)
    assert all(put(ranks[0], keys, 128 * KIB))
    on_slow = next(node["parts"] for node in cluster.stats()["nodes"] if node["name"] == slow.settings["node_name"])
    relay.tamper = lambda _direction, _offset, data: time.sleep(1) or data
    with ThreadPoolExecutor(4) as threads:
        for got in threads.map(lambda rank: get(rank, keys, 128 * KIB), ranks):
            assert 96 - on_slow <= sum(got) < 96


def test_an_engine_restarts_then_a_node_on_the_same_address(cluster, protocol):
    node = cluster.start().add_node(data_url=f"tcp://127.0.0.1:{cluster.reserve_port()}")
    cluster.run_script(f"assert all(pages.put(Client(url, 'test'), {KEYS}))")
    client = cluster.client(protocol=protocol)
    assert client.lookup(KEYS) == 16 and all(get(client, KEYS))
    cluster.await_nodes([node.restart()])
    assert not any(get(client, KEYS)) and client.lookup(KEYS) == 0
    wait_until(lambda: all(put(client, KEYS)))
    assert all(get(client, KEYS))


def test_a_flipped_bit_in_a_segment_is_a_counted_miss_and_can_be_written_again(cluster, protocol):
    client = cluster.start("8MB").client(protocol=protocol)
    put(client, KEYS)
    raw.flip_a_bit(cluster, KEYS[5], 4 * KIB)
    assert client.lookup(KEYS) == 16
    assert get(client, KEYS) == [page != 5 for page in range(16)]
    stats = cluster.await_stats(lambda stats: stats["engines"][0]["checksum_failures"] == 1)
    assert (stats["misses"]["corrupt"], stats["hit_pages"]) == (1, 15)
    assert client.lookup(KEYS) == 5
    assert "was found damaged" in cluster.command("why", *KEYS).stdout
    assert all(put(client, KEYS)) and all(get(client, KEYS))


@pytest.mark.slow
def test_a_page_that_is_listed_and_not_held_is_unlisted(cluster):
    relay = cluster.enter_context(Relay(Address.parse(cluster.start().url).port))
    cluster.add_node(meta_service_url=relay.url)
    client = cluster.client()
    put(client, KEYS)
    # The node's report comes to name a page that it was never sent.
    held, phantom = digest_keys(["held"]), digest_keys(["phantom"])
    relay.tamper = lambda _direction, _offset, data: data.replace(held, phantom)
    put(client, ["held"], prefix=KEYS)
    relay.tamper = None
    keys = [*KEYS, "phantom"]
    assert client.lookup(keys) == 17
    assert get(client, keys) == [True] * 16 + [False]
    assert client.lookup(keys) == 16
    assert all(put(client, keys)) and all(get(client, keys))


def flip_at(place, wanted_direction):
    def tamper(direction, offset, data):
        if direction != wanted_direction or not offset <= place < offset + len(data):
            return data
        return data[: place - offset] + bytes([data[place - offset] ^ 1]) + data[place - offset + 1 :]

    return tamper


def cut_at(place, wanted_direction):
    return lambda direction, offset, data: (
        None if direction == wanted_direction and offset + len(data) > place else data
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", [flip_at, cut_at])
def test_a_read_damaged_on_the_wire_misses_and_the_page_stays(cluster, fault):
    _, relay = relayed_node(cluster.start(), "32MB")
    put(cluster.client(), KEYS, MIB)
    relay.tamper = fault(5 * MIB + MIB // 2, "out")
    client = cluster.client(protocol="tcp")
    got = get(client, KEYS, MIB)
    assert got[:6] == [True] * 5 + [False]
    relay.tamper = None
    wait_until(lambda: all(get(client, KEYS, MIB)))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [flip_at, cut_at])
def test_a_write_damaged_on_the_wire_is_never_found(cluster, fault):
    _, relay = relayed_node(cluster.start(), "32MB")
    relay.tamper = lambda direction, offset, data: fault(MIB // 2, "in")(direction, offset % MIB, data)
    client = cluster.client(protocol="tcp")
    assert put(client, ["k"], MIB) == [False]
    assert cluster.stats()["pages"] == 0
    relay.tamper = None
    wait_until(lambda: all(put(client, ["k"], MIB)))
    assert get(client, ["k"], MIB) == [True]


@pytest.mark.slow
def test_a_node_that_cannot_be_reached_is_passed_over_and_doctor_names_it(cluster):
    cluster.start("8MB")
    nowhere = f"tcp://127.0.0.1:{cluster.reserve_port()}"
    cluster.add_node("64MB", data_url="tcp://127.0.0.1:0", advertise_url=nowhere, node_name="misnamed")
    client = cluster.client(protocol="tcp")
    for batch in range(5):
        assert all(put(client, chain(batch, 8))) and all(get(client, chain(batch, 8)))
    doctor = cluster.command("doctor", env={"KVSTORE_SOCKET_DIR": str(cluster.folder / "hidden")})
    assert doctor.returncode == 1
    assert f"node 'misnamed' is registered, and cannot be reached at {nowhere[6:]}" in doctor.stdout
    assert "advertise_url" in doctor.stdout
    assert "node 'node0' is on this host and is reached over the network" in doctor.stdout


@pytest.mark.slow
def test_shared_memory_follows_the_socket_not_the_host_name(cluster, caplog):
    cluster.start().add_node(node_name="another-host")
    assert all(put(cluster.client(protocol="shm"), KEYS))

    hidden = cluster.folder / "hidden"
    client = cluster.client(socket_dir=hidden)
    assert all(all(get(client, KEYS)) for _ in range(5))
    assert caplog.text.count("kvstore cannot share memory with node") == 1
    stats = cluster.await_stats(lambda stats: stats["remote_read_bytes"] == 5 * 16 * 4 * KIB)
    assert stats["engines"][0]["fallbacks"] == 1
    with pytest.raises(KVStoreError, match=f"Mount the node's {cluster.folder}/sockets here at {hidden}"):
        cluster.client(socket_dir=hidden, protocol="shm")
