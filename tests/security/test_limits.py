"""Past a limit comes a quick refusal, and no peer can starve the others."""

import contextlib
import random

import pytest

from kvstore_client import Client, KVStoreError
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import limits
from kvstore_proto.errors import RefusedError
from kvstore_proto.net import control, sockets, wire
from kvstore_proto.pages.names import Namespace
from kvstore_proto.settings import Address
from tests.support import raw
from tests.support.pages import MIB, chain, get, put


def works(cluster):
    with cluster.client("honest", protocol="tcp") as client:
        keys = chain(random.random(), 4)
        return all(put(client, keys)) and all(get(client, keys))


@pytest.mark.parametrize("role", ["meta", "node"])
def test_a_huge_message_is_refused_unread(shared_cluster, role):
    daemon = shared_cluster.meta if role == "meta" else shared_cluster.nodes[0]
    before = daemon.rss_bytes()
    with raw.dial(daemon.url) as peer:
        peer.sendall(wire.PREFIX.pack(wire.MAGIC, 1, wire.Kind.CONTROL, 2**32 - 1))
        assert b"4294967295 bytes; the most is" in peer.recv(1000)
    assert daemon.rss_bytes() < before + 8 * MIB


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (raw.request("write", ["k"], limits.MAX_PART_BYTES + 1), "a page must have from 1 to"),
        (raw.request("read", chain("k", limits.MAX_NODE_REQUEST_PAGES + 1), 1), "it must have from 1 to"),
        (raw.request("write", chain("k", 17), MIB), "the most is 16777216"),
        (raw.request("read", ["k"], 1, part=bytes(9000)), "more than 8192 bytes"),
        ({"op": "segments"}, "does not serve 'segments' here"),
    ],
    ids=["page", "batch", "reservation", "name", "memory over TCP"],
)
def test_a_node_refuses(shared_cluster, request_, cause):
    with (
        contextlib.closing(raw.node_connection(shared_cluster, "tcp")) as connection,
        pytest.raises(RefusedError, match=cause),
    ):
        connection.ask(wire.message(request_), raw.deadline())


def test_a_lookup_past_the_limit_is_refused_and_the_session_goes_on(shared_cluster):
    with raw.meta_session(shared_cluster) as connection:
        for pages, is_refused in [(limits.MAX_CALL_PAGES + 1, True), (1, False)]:
            lookup = pb.Lookup(namespace=raw.NAMESPACE, parts=[raw.PART], digests=bytes(16 * pages))
            assert raw.ask_meta(connection, pb.Request(lookup=lookup)).HasField("refusal") == is_refused


def test_a_label_that_is_too_long(shared_cluster):
    with pytest.raises(KVStoreError, match="513 characters; the most is 512"):
        Client(shared_cluster.url, "x" * 513)


@pytest.mark.slow
def test_empty_namespaces_give_way_and_full_ones_do_not(cluster):
    client = cluster.start("8MB").client("full")
    put(client, ["k"])
    with raw.meta_session(cluster) as connection:
        for number in range(limits.MAX_NAMESPACES + 50):
            lookup = pb.Lookup(namespace=Namespace(str(number)).encoded, parts=[raw.PART], digests=bytes(16))
            assert raw.ask_meta(connection, pb.Request(lookup=lookup)).HasField("found")
    assert len(raw.admin.inspect(cluster.settings, "namespaces")["namespaces"]) == limits.MAX_NAMESPACES
    assert client.lookup(["k"]) == 1
    assert cluster.meta.http("/metrics")[1].count("kvstore_lookup_pages_total{") == 33


def test_a_version_that_we_cannot_speak_is_told_so(shared_cluster):
    versions = {"oldest_version": 98, "newest_version": 99}
    told = f"versions 98 to 99, and this daemon 1 to {wire.VERSION}. Upgrade"
    with sockets.dial(Address.parse(shared_cluster.url), raw.deadline()) as peer:
        assert told in raw.ask_meta(peer, pb.Request(hello=pb.Hello(**versions))).refusal.message
    with raw.dial(shared_cluster.nodes[0].url) as peer:
        peer.sendall(wire.message(versions))
        assert told.encode() in peer.recv(1000)


def test_silent_peers_give_way_when_connections_run_out(cluster):
    few_files = ["prlimit", "--nofile=200"]
    cluster.meta = cluster.daemon("meta", few_files).start()
    node = cluster.add_node(prefix=few_files)
    for url in (cluster.url, node.url, cluster.meta.settings["metrics_url"]):
        for _ in range(250):
            cluster.enter_context(raw.dial(url)).send(b"K")
    assert works(cluster) and cluster.meta.http("/health")[0] == 200


def test_a_peer_that_never_reads_its_replies_holds_up_no_one(cluster):
    cluster.start("16MB")
    put(cluster.client(), chain("a", 8), MIB)
    before = cluster.meta.rss_bytes()
    lookup = control.framed(
        pb.Request(lookup=pb.Lookup(namespace=raw.NAMESPACE, parts=[raw.PART] * 200, digests=bytes(16_000)))
    )
    with raw.meta_session(cluster) as deaf, contextlib.closing(raw.node_connection(cluster, "tcp")) as connection:
        deaf.send(lookup * 200)
        connection.socket.send(wire.message(raw.request("read", chain("a", 8), MIB)) * 50)
        assert works(cluster)
        assert cluster.meta.rss_bytes() < before + 32 * MIB
