"""Until a gRPC caller has proved the token, the service keeps only a few bytes for it."""

import contextlib
import re
from pathlib import Path

import grpc
import psutil
import pytest

from kvstore_cli.common import admin
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import control
from kvstore_proto.settings import Address
from tests.support import raw
from tests.support.cluster import Cluster
from tests.support.pages import MIB


def channel(target):
    return grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)])


def replies_to(target, payload, **options):
    with channel(target) as opened, contextlib.suppress(grpc.RpcError):
        return list(opened.stream_stream("/kvstore.v1.Meta/Converse")(iter([payload]), **options))
    return []


def peak_bytes(daemon):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])


@pytest.fixture(scope="module")
def service():
    with Cluster(token="a token for these tests") as cluster:
        cluster.start().stats()
        yield cluster
        assert not cluster.tracebacks()


@pytest.mark.slow
def test_a_strangers_large_message_is_not_buffered(service):
    before = peak_bytes(service.meta)
    assert not replies_to(str(Address.parse(service.url)), bytes(60 * MIB), timeout=20)
    assert peak_bytes(service.meta) < before + 8 * MIB


def test_a_caller_may_compress_its_messages(service):
    hello = pb.Request(hello={"oldest_version": 1, "newest_version": 1, "nonce": bytes(16)}).SerializeToString()
    (reply,) = replies_to(str(Address.parse(service.url)), hello, compression=grpc.Compression.Gzip, timeout=20)
    assert pb.Reply.FromString(reply).challenge.token_required


def test_the_socket_behind_the_relay_serves_no_one_else(service):
    its_names = {each.laddr for each in psutil.Process(service.meta.pid).net_connections("unix")}
    listening = re.findall(r" 00010000 .* (@kvstore-meta-\w+)", Path("/proc/net/unix").read_text())
    (inner,) = its_names & set(listening)
    assert not replies_to(f"unix-abstract:{inner[1:]}", pb.Request(hello={}).SerializeToString(), timeout=20)


def test_a_caller_with_the_token_may_send_a_large_message(service):
    with admin._session(Address.parse(service.url)) as call:
        control.open_session(call, service.settings.secret())
        lookup = pb.Lookup(namespace=raw.NAMESPACE, parts=[raw.PART], digests=bytes(MIB))
        assert call(pb.Request(lookup=lookup)).HasField("found")


@pytest.mark.slow
def test_strangers_cannot_use_up_the_descriptors(cluster):
    cluster.meta = cluster.daemon("meta", ["prlimit", "--nofile=200"]).start()
    for _ in range(90):
        stranger = cluster.enter_context(raw.dial(cluster.url))
        stranger.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert stranger.recv(1)
    assert cluster.stats()["nodes"] == [] and cluster.meta.http("/health")[0] == 200
