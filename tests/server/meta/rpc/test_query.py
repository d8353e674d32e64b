"""What routers call, through generated stubs and gRPC's own clients."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import grpc
import pytest

from kvstore_cli.common import admin
from kvstore_client import Client, KVStoreError
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.kvstore_pb2_grpc import QueryStub
from kvstore_proto.settings import ClientSettings
from tests.support import CHECKOUT, needs, wait_until
from tests.support.cluster import Cluster, run_program
from tests.support.pages import chain, put

TOKEN, QUERY_TOKEN = "the cluster's own token", "a token for the routers"
KEYS = chain("prompt", 10)
STORED = pb.MatchPrefixRequest(label="test", keys=KEYS)


def target(url):
    return url.removeprefix("tcp://")


@contextlib.contextmanager
def stub(url):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(target(url), options) as channel:
        yield QueryStub(channel)


def ask(url, request=STORED, token=QUERY_TOKEN, call="MatchPrefix"):
    """The reply or the error, on a new connection."""
    with stub(url) as query:
        try:
            return getattr(query, call)(request, timeout=30, metadata=token and [("authorization", f"Bearer {token}")])
        except grpc.RpcError as error:
            return error


@pytest.fixture(scope="module")
def guarded():
    with Cluster(token=TOKEN) as cluster:
        (cluster.folder / "query").write_text(QUERY_TOKEN + "\n")
        cluster.start("8MB", query_token_file=cluster.folder / "query")
        put(cluster.client(), KEYS[:6])
        cluster.await_stats(lambda stats: stats["pages"] == 6)
        yield cluster
        assert not cluster.tracebacks()


def test_a_match_names_the_host_and_counts_as_no_lookup(guarded):
    (match,) = ask(guarded.url).namespaces
    assert match.pages == 6
    assert [(host.node_names, host.addresses, host.memory_pages) for host in match.hosts] == [
        (["node0"], ["127.0.0.1"], 6)
    ]
    stats = json.loads(ask(guarded.url, pb.StatsRequest(), call="Stats").json)
    assert (stats["pages"], stats["lookup_pages"], stats["namespaces"][0]["id"]) == (6, 0, match.id)


def test_the_first_call_may_be_far_longer_than_a_stranger_may_send(guarded):
    keys = KEYS + [f"{number:064}" for number in range(16_384 - len(KEYS))]
    assert ask(guarded.url, pb.MatchPrefixRequest(label="test", keys=keys)).namespaces[0].pages == 6
    refusal = ask(guarded.url, pb.MatchPrefixRequest(label="test", keys=[*keys, "one more"]))
    assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT and "keys in a match" in refusal.details()


def test_a_huge_request_is_refused_before_it_is_parsed(guarded):
    refusal = ask(guarded.url, pb.MatchPrefixRequest(label="test", keys=["k" * (1 << 20)] * 3))
    assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT and "the request has" in refusal.details()


def test_health_watches_leave_places_for_other_calls_and_free_their_own(guarded):
    def is_served(watch):
        with contextlib.suppress(grpc.RpcError):
            return bool(next(watch))

    with grpc.insecure_channel(target(guarded.url), [("grpc.enable_http_proxy", 0)]) as channel:
        QueryStub(channel).MatchPrefix(STORED, metadata=[("authorization", f"Bearer {QUERY_TOKEN}")])
        start = partial(channel.unary_stream("/grpc.health.v1.Health/Watch"), b"", timeout=60)
        served = [watch for watch in (start() for _ in range(300)) if is_served(watch)]
        assert len(served) == 64 and ask(guarded.url).namespaces
        served[0].cancel()
        wait_until(lambda: is_served(start()))


@pytest.mark.parametrize("since_s", [-1, float("nan"), float("inf")])
def test_a_wrong_window_is_refused(guarded, since_s):
    refusal = ask(guarded.url, pb.StatsRequest(since_s=since_s), call="Stats")
    assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("token", [None, "a wrong token", TOKEN])
@pytest.mark.parametrize(
    ("call", "asked"), [("MatchPrefix", STORED), ("Stats", pb.StatsRequest())], ids=["match", "stats"]
)
def test_only_the_query_token_is_accepted(guarded, token, call, asked):
    refusal = ask(guarded.url, asked, token, call)
    assert refusal.code() == grpc.StatusCode.UNAUTHENTICATED and "query_token" in refusal.details()


def test_the_query_token_shows_stats_and_opens_nothing_else(guarded):
    env = {"KVSTORE_TOKEN": QUERY_TOKEN}
    assert json.loads(guarded.command("stats", "--json", env=env).stdout)["pages"] == 6
    assert "query token" in guarded.command("clear", "--all", "--yes", env=env).stderr
    with pytest.raises(KVStoreError, match="query token"):
        admin.inspect(ClientSettings(meta_service_url=guarded.url, token=QUERY_TOKEN), "namespaces")
    with pytest.raises(KVStoreError, match="query token"):
        Client(guarded.url, "test", token=QUERY_TOKEN, attach_timeout_s=5)
    node = guarded.daemon("node", dram_size="8MB", token=QUERY_TOKEN).spawn()
    wait_until(lambda: "query token" in node.log())
    node.kill()
    stats = guarded.stats()
    assert (stats["pages"], len(stats["nodes"])) == (6, 1)


@pytest.mark.slow
def test_a_retired_query_token_stops_working_on_an_open_connection(guarded):
    def works(token):
        with contextlib.suppress(grpc.RpcError):
            return query.MatchPrefix(STORED, timeout=30, metadata=[("authorization", f"Bearer {token}")]).namespaces

    with stub(guarded.url) as query:
        for old, new in [(QUERY_TOKEN, "the routers' next token"), ("the routers' next token", QUERY_TOKEN)]:
            assert works(old)
            (guarded.folder / "query").write_text(new)
            wait_until(lambda new=new: works(new))
            assert not works(old)


@pytest.mark.slow
def test_the_query_token_is_reloaded_unseen_and_never_becomes_the_clusters(cluster):
    config, token_file = cluster.folder / "meta.json", cluster.folder / "token"
    token_file.write_text(TOKEN)
    config.write_text(json.dumps({"query_token": "the routers' first token"}))
    meta = cluster.start(config=config, token_file=token_file).meta
    config.write_text(json.dumps({"query_token": QUERY_TOKEN}))
    meta.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: not isinstance(ask(cluster.url), grpc.RpcError))
    assert "query_token has changed" in meta.log() and "routers" not in meta.log()

    token_file.write_text(QUERY_TOKEN)
    wait_until(lambda: "the new token is the query token" in meta.log())
    assert "query token" in cluster.command("clear", "--all", "--yes", env={"KVSTORE_TOKEN": QUERY_TOKEN}).stderr


@pytest.mark.slow
def test_a_cluster_with_a_token_and_no_query_token_says_what_to_set():
    with Cluster(token=TOKEN) as cluster:
        assert "set query_token on kvstore-meta" in ask(cluster.start().url, token=TOKEN).details()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("token", "words"), [("", "set token too"), (QUERY_TOKEN, "make it another secret")], ids=["no token", "the same"]
)
def test_a_query_token_that_guards_nothing_is_refused(token, words):
    env = {"KVSTORE_QUERY_TOKEN": QUERY_TOKEN, "KVSTORE_TOKEN": token}
    run = run_program("kvstore-meta", "--check", env=env)
    assert run.returncode and words in run.stderr


# gRPC's own messages have the names of ours, so they cannot share a process with the service's code.
STANDARD_CLIENT = """
import sys, grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])
health, asked = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest(service="kvstore.v1.Query")
for answer in (health.Check(asked), next(health.Watch(asked))):
    print(answer.ServingStatus.Name(answer.status))
database = ProtoReflectionDescriptorDatabase(channel)
services = {name: DescriptorPool(database).FindServiceByName(name) for name in database.get_services()}
method = services["kvstore.v1.Query"].methods_by_name["MatchPrefix"]
asked = GetMessageClass(method.input_type)(label="test", keys=sys.argv[2:]).SerializeToString()
try:
    reply = channel.unary_unary("/kvstore.v1.Query/MatchPrefix")(asked)
    print(GetMessageClass(method.output_type).FromString(reply).namespaces[0].pages)
except grpc.RpcError as error:
    print(error.code().name)
"""


@pytest.mark.slow
def test_health_tells_the_leader_from_a_standby_and_reflection_is_enough_to_make_a_call(cluster):
    needs(find_spec("grpc_health") and find_spec("grpc_reflection"), "pip install grpcio-{health-checking,reflection}")
    leader, standby = cluster.start_with_standby("8MB")
    put(cluster.client(), KEYS[:6])
    cluster.await_stats(lambda stats: stats["pages"] == 6)

    def answers(service):
        command = [sys.executable, "-c", STANDARD_CLIENT, target(service.settings["listen_url"]), *KEYS]
        return subprocess.check_output(command, text=True, timeout=60).split()

    assert answers(leader) == ["SERVING", "SERVING", "6"]
    assert answers(standby) == ["NOT_SERVING", "NOT_SERVING", "UNAVAILABLE"]


RUBY_CLIENT = """
require "kvstore_services_pb"
target, token, *keys = ARGV
query = Kvstore::V1::Query::Stub.new(target, :this_channel_is_insecure, channel_args: {"grpc.enable_http_proxy" => 0})
request = Kvstore::V1::MatchPrefixRequest.new(label: "test", keys: keys)
host = query.match_prefix(request, metadata: {"authorization" => "Bearer #{token}"}).namespaces[0].hosts[0]
puts host.node_names[0], host.memory_pages
"""


@pytest.mark.slow
def test_plain_stubs_of_another_language_work(guarded, tmp_path):
    plugin = shutil.which("grpc_ruby_plugin")
    needs(plugin and shutil.which("ruby"), "apt-get install ruby ruby-grpc protobuf-compiler protobuf-compiler-grpc")
    flags = [f"--ruby_out={tmp_path}", f"--grpc_out={tmp_path}", f"--plugin=protoc-gen-grpc={plugin}"]
    subprocess.run(["protoc", f"-I{CHECKOUT}/proto", *flags, "kvstore.proto"], check=True)
    command = ["ruby", f"-I{tmp_path}", "-e", RUBY_CLIENT, target(guarded.url), QUERY_TOKEN, *KEYS]
    assert subprocess.check_output(command, text=True, timeout=60).split() == ["node0", "6"]
