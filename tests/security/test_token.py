"""Callers without the token stay out, and the token never travels."""

import stat

import pytest

from kvstore_client import Client, KVStoreError
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.net import control, sockets, wire
from kvstore_proto.settings import Address, Settings, Tokens
from tests.support import raw
from tests.support.cluster import Cluster, run_program
from tests.support.pages import chain, get, put
from tests.support.relay import Relay, relayed_node

TOKEN = "correct horse battery staple"
KEYS = chain("a", 4)


@pytest.fixture(scope="module")
def guarded():
    with Cluster(token=TOKEN, log_level="debug") as cluster:
        _, cluster.node_relay = relayed_node(cluster.start())
        yield cluster
        assert not cluster.tracebacks()


def test_the_token_is_proved_and_is_neither_sent_nor_logged(guarded, caplog):
    with (
        Relay(Address.parse(guarded.url).port) as meta_relay,
        Client(meta_relay.url, protocol="tcp", token=TOKEN) as client,
    ):
        assert all(put(client, KEYS)) and all(get(client, KEYS))
    traffic = [bytes(seen) for relay in (meta_relay, guarded.node_relay) for seen in relay.seen.values()]
    assert all(traffic) and not any(TOKEN.encode() in seen for seen in traffic)
    outputs = [guarded.command("stats", "--json", env={"KVSTORE_TOKEN": TOKEN}).stdout, caplog.text]
    outputs += [run_program("kvstore-node", "--check", env={"KVSTORE_TOKEN": TOKEN}).stdout]
    assert "capacity_bytes" in outputs[0] and "dram_size" in outputs[2]
    assert TOKEN not in "".join([*outputs, *(daemon.log() for daemon in guarded.processes)])


@pytest.mark.parametrize(("token", "cause"), [(None, "requires a token"), ("wrong", "the token is not that of")])
def test_no_role_gets_in_without_it(guarded, token, cause):
    with pytest.raises(KVStoreError, match=f"{cause}.*KVSTORE_TOKEN"):
        Client(guarded.url, token=token)
    env = {"KVSTORE_TOKEN": token} if token else {}
    node_flags = ["--meta-service-url", guarded.url, "--dram-size", "1MB", "--socket-dir", guarded.folder]
    for run in (guarded.command("clear", "--all", "--yes", env=env), run_program("kvstore-node", *node_flags, env=env)):
        assert run.returncode == 1 and cause in run.stderr


def test_the_data_port_serves_nothing_before_the_proof(guarded):
    put(guarded.client(), KEYS)
    with raw.dial(guarded.node_relay.url) as caller:
        caller.sendall(wire.message(raw.request("read", KEYS, 4096)))
        assert b"refusal" in caller.recv(1000) and caller.recv(1) == b""
    wrong = Tokens(Settings(token="wrong"))
    with pytest.raises(RefusedError, match="the token is not that of node"):
        raw.Transports(raw.only("tcp"), wrong).connect(raw.admin.nodes(guarded.settings)[0], raw.deadline())


def test_the_control_port_serves_nothing_before_the_proof(guarded):
    with sockets.dial(Address.parse(guarded.url), raw.deadline()) as caller:
        assert "opens with Hello" in raw.ask_meta(caller, pb.Request(clear=pb.Clear())).refusal.message


def test_a_recorded_proof_does_not_open_a_second_session(guarded):
    address = Address.parse(guarded.url)
    with Relay(address.port) as relay:
        control.connect(Address.parse(relay.url), TOKEN.encode(), raw.deadline())[0].close()
    with sockets.dial(address, raw.deadline()) as replayer:
        assert control.exchange(replayer, bytes(relay.seen["in"]), raw.deadline()).HasField("challenge")
        assert "not that of" in control.exchange(replayer, b"", raw.deadline()).refusal.message


def test_a_client_with_a_token_does_not_trust_a_service_without_one(cluster):
    with pytest.raises(KVStoreError, match="a token is set here"):
        Client(cluster.start().url, token=TOKEN)


def test_the_unix_socket_is_guarded_by_its_permissions(guarded):
    (path,) = (guarded.folder / "sockets").iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
