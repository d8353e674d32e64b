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
from kvstore_server.meta.stats.models import MAX_MODELS
from tests.support import raw
from tests.support.cluster import Cluster
from tests.support.metrics import scrape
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
    models = scrape(cluster)["kvstore_lookup_pages_total"]
    assert len(models) == MAX_MODELS + 1 and {"full", "(others)"} <= models.keys()


def test_a_version_that_we_cannot_speak_is_told_so(shared_cluster):
    versions = {"oldest_version": 98, "newest_version": 99}
    told = f"versions 98 to 99, and this daemon 1 to {wire.VERSION}. Upgrade"
    with sockets.dial(Address.parse(shared_cluster.url), raw.deadline()) as peer:
        assert told in raw.ask_meta(peer, pb.Request(hello=pb.Hello(**versions))).refusal.message
    with raw.dial(shared_cluster.nodes[0].url) as peer:
        peer.sendall(wire.message(versions))
        assert told.encode() in peer.recv(1000)


@pytest.fixture(scope="module")
def few_files():
    """A cluster whose daemons may open 200 files each."""
    prefix = ["prlimit", "--nofile=200"]
    with Cluster() as cluster:
        cluster.meta = cluster.daemon("meta", prefix).spawn()
        cluster.add_node(prefix=prefix)
        cluster.meta.await_ready()
        yield cluster
        assert not cluster.tracebacks()


def crowd(stack, url, count, opening=b"K"):
    strangers = []
    for _ in range(count):
        strangers.append(stack.enter_context(raw.dial(url)))
        strangers[-1].send(opening)
    return strangers


def await_accepted(strangers):
    """A daemon with 200 files keeps 100 connections, so when this one hears anything, at most ten are still waiting."""
    with contextlib.suppress(ConnectionResetError):
        strangers[-110].recv(1)


def test_silent_peers_give_way_when_connections_run_out(few_files):
    with contextlib.ExitStack() as stack:
        urls = few_files.url, few_files.nodes[0].url, few_files.meta.settings["metrics_url"]
        for strangers in [crowd(stack, url, 250) for url in urls]:
            await_accepted(strangers)
        assert works(few_files) and few_files.meta.http("/health")[0] == 200
    assert "Too many open files" not in few_files.meta.log() + few_files.nodes[0].log()


@pytest.mark.parametrize("port", ["service", "grpc", "node", "http"])
def test_a_burst_of_strangers_is_accepted_no_faster_than_they_are_closed(few_files, port):
    daemon = few_files.nodes[0] if port == "node" else few_files.meta
    url = daemon.settings["metrics_url"] if port == "http" else daemon.url
    with contextlib.ExitStack() as stack:
        with daemon.frozen():
            strangers = crowd(stack, url, 400, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" if port == "grpc" else b"K")
        await_accepted(strangers)
        assert works(few_files) and few_files.stats()["nodes"] and few_files.meta.http("/health")[0] == 200
    assert "Too many open files" not in daemon.log()


@pytest.mark.slow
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
