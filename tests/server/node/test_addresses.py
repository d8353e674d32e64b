"""A node says so when clients may be unable to use the address that it gives them."""

import logging

import pytest

from kvstore_proto.settings import Address, NodeSettings
from kvstore_server.node import addresses
from tests.support import network, wait_until

ELSEWHERE = "192.0.2.1"  # It is reserved for documentation, and nothing is sent to it.


@pytest.mark.parametrize(
    ("settings", "bound", "level", "words"),
    [
        ({}, "127.0.0.1", None, ""),
        ({"meta_service_url": "localhost:5000", "token": "secret"}, "127.0.0.1", None, ""),
        ({"advertise_url": "localhost"}, "127.0.0.1", None, ""),
        ({"meta_service_url": "head:5000"}, "127.0.0.1", "WARNING", "other hosts cannot reach"),
        ({"data_url": "head"}, "127.0.1.1", "WARNING", "other hosts cannot reach"),
        ({"data_url": "0.0.0.0"}, "0.0.0.0", "WARNING", "other hosts cannot reach"),
        ({"advertise_url": ELSEWHERE}, "127.0.0.1", "WARNING", "listens only on the loopback"),
        ({"advertise_url": "127.0.0.2"}, "127.0.0.1", "WARNING", "listens only on 127.0.0.1:7000"),
        ({"advertise_url": "[fe80::1]"}, "::", "WARNING", "link-local"),
        ({"advertise_url": ELSEWHERE}, "0.0.0.0", "INFO", "something must forward"),
        ({"advertise_url": "127.0.0.1:7001"}, "127.0.0.1", "INFO", "something must forward"),
    ],
)
def test_what_it_says(caplog, settings, bound, level, words):
    settings, bound = NodeSettings(**settings), Address(bound, 7000)
    with caplog.at_level(logging.INFO, "kvstore"):
        addresses.warn_if_unusable(settings, bound, addresses.advertised_address(settings, bound))
    assert [record.levelname for record in caplog.records] == ([level] if level else [])
    assert words in caplog.text


@pytest.fixture
def host():
    """Beside loopback it has only an IPv6 address."""
    with network.host("names") as name:
        network.ip("-n", name, "address", "add", "fd77::1/64", "dev", "lo", "nodad")
        yield name


def inside(host, cluster, hosts_file):
    (path := cluster.folder / "hosts").write_text(hosts_file)
    return [*network.inside(host), "sh", "-c", f'mount --bind {path} /etc/hosts && exec "$@"', "-"]


@pytest.mark.slow
def test_a_host_with_only_ipv6_uses_that_address_of_a_name_with_both(host, cluster):
    prefix = inside(host, cluster, "10.99.0.1 head\nfd77::1 head\n")
    cluster.url, cluster.common = "tcp://head:5000", {"auth": "off"}
    service = cluster.daemon("meta", prefix).start()
    node, only_ipv4 = cluster.add_node(prefix=prefix), cluster.add_node(prefix=prefix, data_url="0.0.0.0")
    assert service.url == "tcp://[fd77::1]:5000" and node.url.startswith("tcp://[fd77::1]:")
    assert "data_url" not in node.log() and "but listens only on 0.0.0.0" in only_ipv4.log()


@pytest.mark.slow
def test_loopback_is_named_when_the_service_is_meant_for_other_hosts(host, cluster):
    prefix = inside(host, cluster, "127.0.1.1 head\n")  # Debian writes a host's own name so.
    cluster.common = {"auth": "off"}
    by_name = cluster.daemon("meta", prefix, listen_url="head:5001").spawn()
    cluster.url = "tcp://127.0.0.1:5000"
    cluster.daemon("meta", prefix, listen_url="0.0.0.0:5000", state_dir=cluster.folder / "other").spawn()
    node = cluster.add_node(prefix=prefix)
    wait_until(lambda: "the service is open to other hosts, but this node advertises the loopback" in node.log())
    assert "head is the loopback address 127.0.1.1 here" in by_name.await_ready().log()
