"""The metadata service dies, freezes or moves."""

import signal

import pytest

from kvstore_client import Client
from kvstore_proto.settings import Address
from tests.support import raw, wait_until
from tests.support.pages import chain, get, put

KEYS = chain("a", 64)


def test_a_restart_loses_no_page_and_needs_no_client_restart(cluster):
    client = cluster.start("8MB", "8MB").client()
    put(client, KEYS)
    cluster.meta.kill()
    assert (client.lookup(KEYS), put(client, ["new"])) == (0, [False])
    cluster.meta.start()
    wait_until(lambda: client.lookup(KEYS) == 64)
    assert all(get(client, KEYS)) and all(put(client, ["new"]))


@pytest.mark.slow
def test_prefixes_are_known_again_after_a_restart(cluster):
    client = cluster.start("1MB", "1MB").client()
    keys = chain("long", 400)
    for start in range(0, 400, 20):
        put(client, keys[start : start + 20], prefix=keys[:start])
    cluster.meta.restart()
    cluster.await_stats(lambda stats: stats["pages"] == 400)
    wait_until(lambda: all(put(client, ["first"])))
    assert all(put(client, chain("other", 250)))
    stats = cluster.await_stats(lambda stats: stats["used_bytes"] <= 0.995 * stats["capacity_bytes"])
    others = client.lookup(["first"]) + client.lookup(chain("other", 250))
    assert 200 < client.lookup(keys) == stats["pages"] - others < 400  # It lost its tail, and only that.


def test_a_get_works_if_the_service_dies_after_the_lookup(cluster, protocol):
    client = cluster.start("8MB").client(protocol=protocol)
    put(client, KEYS)
    assert client.lookup(KEYS) == 64
    cluster.meta.kill()
    assert all(get(client, KEYS))


@pytest.mark.slow
def test_frozen_it_costs_one_lookup_its_deadline_and_the_rest_nothing(cluster):
    client = cluster.start("8MB").client(lookup_timeout_s=0.5)
    put(client, KEYS)
    with cluster.meta.frozen():
        assert [client.lookup(KEYS) for _ in range(1000)] == [0] * 1000
        assert put(client, ["new"]) == [False]
    wait_until(lambda: client.lookup(KEYS) == 64)
    stats = cluster.await_stats(lambda stats: stats["misses"]["unreachable"] >= 64_000)
    assert stats["engines"][0]["timeouts"] <= 3  # One, unless a busy machine made a later lookup late too.


def test_a_node_away_during_a_clear_and_a_restart_brings_nothing_back(cluster, protocol):
    cluster.start("8MB")
    client, bystander = cluster.client(protocol=protocol), cluster.client("bystander")
    put(client, KEYS), put(bystander, KEYS)
    with cluster.nodes[0].frozen():
        client.clear()
        cluster.meta.restart()
    wait_until(lambda: bystander.lookup(KEYS) == 64)
    wait_until(lambda: all(put(client, ["new"])))
    assert client.lookup(KEYS) == 0 and not any(get(client, KEYS))
    assert cluster.stats()["pages"] == 65


def test_starting_in_any_order_and_stopping_cleanly(cluster, caplog):
    client = cluster.enter_context(Client(cluster.url, attach="background"))
    node = cluster.daemon("node", dram_size="8MB", metrics_url=f"http://127.0.0.1:{cluster.reserve_port()}").start()
    assert (node.http("/health")[0], node.http("/ready")[0]) == (200, 503)
    assert not any(any(put(client, KEYS)) for _ in range(100))
    wait_until(lambda: "kvstore misses until" in caplog.text)

    cluster.start()
    wait_until(lambda: all(put(client, KEYS)))
    assert caplog.text.count("kvstore misses until") == 1
    wait_until(
        lambda: {daemon.http(route)[0] for daemon in (node, cluster.meta) for route in ("/health", "/ready")} == {200}
    )
    for daemon in (cluster.meta, node):
        daemon.popen.send_signal(signal.SIGTERM)
        assert daemon.popen.wait(30) == 0
    assert not list((cluster.folder / "sockets").iterdir())


@pytest.mark.slow
def test_a_host_name_is_resolved_again_on_each_reconnect(cluster, monkeypatch):
    port, real = Address.parse(cluster.url).port, raw.socket.getaddrinfo
    hosts = {"meta.test": "127.0.0.1"}

    def resolve(host, *arguments, flags=0, **options):
        return real(host if flags else hosts.get(host, host), *arguments, flags=flags, **options)

    monkeypatch.setattr(raw.socket, "getaddrinfo", resolve)
    cluster.start()
    client = cluster.enter_context(Client(f"tcp://meta.test:{port}"))
    cluster.meta.kill()
    hosts["meta.test"], cluster.url = "127.0.0.2", f"tcp://127.0.0.2:{port}"
    cluster.start("8MB")
    wait_until(lambda: all(put(client, KEYS)))
