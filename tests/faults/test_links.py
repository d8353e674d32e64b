"""A node sends its heartbeats while the link from clients to it half works."""

import time

import pytest

from kvstore_proto.net.wire import STALL_S, TRANSFER_BASE_S
from tests.support import wait_until
from tests.support.pages import KIB, MIB, chain, get, mixed_size, put
from tests.support.relay import relayed_node

HEAD = chain("system", 8)


def odd_size(key):
    return mixed_size(key, 64 * KIB)


def stall_after(size_bytes):
    """The handshake passes, and pages do not."""
    return lambda _direction, offset, data: data if offset + len(data) < size_bytes else b""


def chat_under_head(client):
    chats = [HEAD + chain(chat, 2) for chat in range(8)]
    for keys in chats:
        assert all(put(client, keys[client.lookup(keys) :], odd_size, prefix=HEAD))
    return chats


@pytest.mark.slow
def test_a_node_that_passes_only_handshakes_is_named_written_around_and_taken_back(cluster):
    _, relay = relayed_node(cluster.start(), "64MB", node_name="far")  # With the most room, it draws the writes.
    client = cluster.client(protocol="tcp", engine_name="near")
    assert all(put(client, HEAD))
    cluster.add_node("8MB")
    relay.tamper = stall_after(1000)
    assert not any(get(client, HEAD))
    for keys in [HEAD, *(chain(batch, 8) for batch in range(5))]:
        assert all(put(client, keys)) and client.lookup(keys) == 8 and all(get(client, keys))
    stats = cluster.await_stats(lambda stats: stats["nodes"][0]["unreachable_from"] == ["near"])
    assert stats["replica_bytes"] == 8 * 4 * KIB and not stats["nodes"][0]["is_shunned"]
    said = f"node 'far' at {relay.url[6:]} cannot be reached from near"
    assert said in cluster.command("stats").stdout
    assert "link_failed" in [event["kind"] for event in stats["events"]]
    doctor = cluster.command("doctor", env={"KVSTORE_PROTOCOL": "tcp"}).stdout
    assert said in doctor and "then fails to move bytes" in doctor
    assert 'kvstore_node_complaints{engine="near",kind="unreachable",node="far"} 1' in cluster.meta.http("/metrics")[1]

    relay.tamper = None
    cluster.await_stats(lambda stats: not stats["nodes"][0]["unreachable_from"])
    assert all(put(client, chain("later", 8))) and cluster.stats()["nodes"][0]["parts"] == 16


@pytest.mark.slow
def test_a_shared_head_is_pulled_to_another_node_and_one_get_turns_to_it(cluster):
    _, relay = relayed_node(cluster.start(), "32MB")
    client = cluster.client(protocol="tcp")
    assert all(put(client, HEAD, odd_size))
    cluster.add_node("32MB")
    chat_under_head(client)
    cluster.await_stats(lambda stats: stats["parts"] == stats["pages"] + len(HEAD))
    relay.tamper = lambda *_: None
    for _ in range(2):  # The holders take turns, so one of these starts at the one that is cut off.
        assert client.lookup(HEAD) == 8 and all(get(client, HEAD, odd_size))
    cluster.await_stats(lambda stats: stats["nodes"][0]["unreachable_from"])


def test_a_connection_that_was_reset_while_idle_costs_no_page(cluster):
    _, relay = relayed_node(cluster.start())
    client = cluster.client(protocol="tcp")
    assert all(put(client, ["first"]))
    for call in (put, get):
        relay.cut()
        assert all(call(client, HEAD))


@pytest.mark.slow
def test_a_page_that_is_damaged_on_its_way_to_another_node_is_not_kept(cluster):
    _, relay = relayed_node(cluster.start(), "32MB")
    client = cluster.client()
    assert all(put(client, HEAD, odd_size))
    relay.tamper = lambda direction, offset, data: bytes(len(data)) if direction == "out" and offset > 600 else data
    cluster.add_node("32MB")
    chat_under_head(client)
    stats = cluster.await_stats(lambda stats: any(event["kind"] == "pull_failed" for event in stats["events"]))
    assert stats["parts"] < stats["pages"] + len(HEAD)
    assert "could not copy pages from node" in cluster.command("stats", "--since", "1h").stdout


@pytest.mark.slow
def test_a_slow_link_that_keeps_moving_finishes_unless_the_cap_is_lower(cluster):
    _, relay = relayed_node(cluster.start(), "32MB")
    client, hasty = cluster.client(protocol="tcp"), cluster.client(protocol="tcp", transfer_timeout_s=0.5)
    relay.tamper = lambda _direction, _offset, data: time.sleep(len(data) / MIB) or data
    for call in (put, get):
        started_at = time.monotonic()
        assert all(call(client, HEAD, MIB // 2))
        assert time.monotonic() - started_at > 1.5 * max(STALL_S, TRANSFER_BASE_S)
    assert not all(get(hasty, HEAD, MIB // 2))
    wait_until(lambda: hasty.lookup(HEAD) == 8)
    cluster.await_stats(lambda stats: stats["nodes"][0]["slow_from"])
