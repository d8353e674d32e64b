"""The host's own node as an L2: a remote page that many ranks want crosses the network once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.pages import KIB, MIB, chain, get, put
from tests.support.relay import relayed_node

KEYS, PAGE_BYTES = chain("shared", 32), 128 * KIB


@pytest.fixture
def wire(cluster):
    """The pages lie on a node that readers reach only through this relay. Their own host's node is empty."""
    _, relay = relayed_node(cluster.start(), "8MB", socket_dir=cluster.folder / "other-host")
    put(cluster.client(), KEYS, PAGE_BYTES)
    cluster.add_node("24MB")
    return relay


def ranks(cluster, count, local_copies="always"):
    return [cluster.client(socket_dir=cluster.folder / "sockets", local_copies=local_copies) for _ in range(count)]


def crossings_for(wire, readers):
    def read(rank):
        return rank.lookup(KEYS) == 32 and all(get(rank, KEYS, PAGE_BYTES))

    before = len(wire.seen["out"])
    with ThreadPoolExecutor(len(readers)) as threads:
        assert all(threads.map(read, readers))
    return pytest.approx((len(wire.seen["out"]) - before) / (32 * PAGE_BYTES), rel=0.01)


@pytest.mark.parametrize(("local_copies", "crossings"), [("always", 1), ("never", 16)])
def test_sixteen_readers(cluster, wire, local_copies, crossings):
    assert crossings_for(wire, ranks(cluster, 16, local_copies)) == crossings


def test_in_a_full_store_too_and_for_the_space_of_one_batch(cluster, wire):
    readers = ranks(cluster, 16)
    for batch in range(40):
        assert all(put(readers[0], chain(batch, 8), PAGE_BYTES)) and readers[0].lookup(KEYS) == 32
    before = cluster.await_stats(lambda stats: stats["used_bytes"] <= 0.995 * stats["capacity_bytes"])
    assert before["evicted_pages"] and before["capacity_bytes"] - before["used_bytes"] < MIB
    assert crossings_for(wire, readers) == 1
    after = cluster.stats()
    assert 0 < before["nodes"][1]["parts"] - after["nodes"][1]["parts"] <= 32


def test_copies_give_way_before_any_pages_last_one(cluster, wire):
    (rank,) = ranks(cluster, 1)
    get(rank, KEYS, PAGE_BYTES)
    cluster.await_stats(lambda stats: stats["nodes"][1]["copy_bytes"] == 4 * MIB)
    more = chain("more", 216)  # With the first pages, 97% of both nodes.
    assert all(put(rank, more, PAGE_BYTES))
    assert all(get(ranks(cluster, 1, "never")[0], KEYS + more, PAGE_BYTES))
    assert cluster.stats()["evicted_pages"] == 0


def test_a_clear_takes_the_copies_too(cluster, wire):
    (rank,) = ranks(cluster, 1)
    get(rank, KEYS, PAGE_BYTES)
    rank.clear()
    assert not any(get(rank, KEYS, PAGE_BYTES))
    new_pages = [bytes([number]) * PAGE_BYTES for number in range(32)]
    rank.put(KEYS, new_pages)
    buffers = [bytearray(PAGE_BYTES) for _ in KEYS]
    assert all(rank.get(KEYS, buffers)) and buffers == new_pages
