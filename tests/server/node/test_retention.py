"""Real nodes overwrite the bytes of pages that have been cleared or have expired."""

import pytest

from tests.support import memory, wait_until
from tests.support.pages import KIB, chain, get, page_of, put

KEYS, PAGE_BYTES = chain("secret", 8), 64 * KIB


def traces(node, keys=KEYS):
    held = memory.donated_bytes(node)
    return [key for key in keys if page_of(key, 32) in held]


def with_a_local_copy(cluster, **settings):
    cluster.start(**settings)
    far = cluster.add_node("4MB", socket_dir=cluster.folder / "other-host")
    put(cluster.client(), KEYS, PAGE_BYTES)
    return far, cluster.add_node("4MB"), cluster.client(socket_dir=cluster.folder / "sockets", local_copies="always")


def test_a_clear_erases_its_pages_and_their_local_copies_and_no_others(cluster):
    far, near, client = with_a_local_copy(cluster)
    assert all(get(client, KEYS, PAGE_BYTES)) and traces(far) == traces(near) == KEYS
    other = cluster.client("other")
    put(other, chain("other", 8))
    with far.frozen():
        client.clear()
    wait_until(lambda: not traces(far))
    cluster.await_stats(lambda stats: stats["unerased_bytes"] == 0)
    assert not traces(near) and all(get(other, chain("other", 8)))


@pytest.mark.slow
def test_unused_pages_expire_and_are_erased_while_used_ones_stay(cluster):
    client, used = cluster.start("4MB", page_ttl_s=4).client(), chain("used", 4)
    put(client, used), put(client, KEYS, PAGE_BYTES)
    wait_until(lambda: client.lookup(used) == 4 and not traces(cluster.nodes[0]))
    assert client.lookup(KEYS) == 0 and all(get(client, used))
    assert cluster.stats()["misses"]["expired"] == 8
    assert "pages go after 4" in cluster.command("stats").stdout


@pytest.mark.slow
def test_pages_and_copies_expire_with_no_service(cluster):
    far, near, client = with_a_local_copy(cluster, page_ttl_s=8)
    put(client, KEYS, PAGE_BYTES)  # Starting a node may have taken them most of their lives.
    assert all(get(client, KEYS, PAGE_BYTES))
    cluster.meta.kill()
    assert traces(near) == KEYS
    wait_until(lambda: not traces(far) and not traces(near))


@pytest.mark.slow
def test_with_a_ttl_evicted_pages_are_erased_and_new_ones_are_not(cluster, protocol):
    client, keys = cluster.start("4MB", page_ttl_s=3600).client(protocol=protocol), []
    for batch in range(200):
        keys += (new := chain(batch, 1 + batch % 5))
        assert all(put(client, new, PAGE_BYTES)) and all(get(client, new, PAGE_BYTES))

    def only_the_stored_remain():
        return traces(cluster.nodes[0], keys) == [key for key, got in zip(keys, get(client, keys, PAGE_BYTES)) if got]

    wait_until(only_the_stored_remain)
    assert cluster.stats()["misses"]["corrupt"] == 0
