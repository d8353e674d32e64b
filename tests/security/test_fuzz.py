"""Seeded mutations of real messages, against real daemons. They must neither crash nor change a page."""

import contextlib
import json
import random
import socket

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import control, wire
from kvstore_proto.pages.digests import digest_keys
from tests.support import raw
from tests.support.pages import chain, get, put

pytestmark = pytest.mark.slow
KEYS = chain("fuzzed", 3)
DIGESTS, SIZES = digest_keys(KEYS), (64).to_bytes(4, "little") * 3
ODD_VALUES = [None, True, -1, 0, 2**64 - 1, 1.5, "", "read", b"", b"\xff" * 16, b"\xff" * 4, [], {}, [[1]]]
PARTS = pb.Parts(namespace=raw.NAMESPACE, part=raw.PART, digests=DIGESTS, parents=DIGESTS[::-1], sizes=SIZES)
CLIENT_REQUESTS = [
    pb.Request(
        lookup=pb.Lookup(
            namespace=raw.NAMESPACE,
            digests=DIGESTS,
            parts=[raw.PART],
            sparse_parts=[raw.PART],
            request_id="r",
            ancestor=DIGESTS[:16],
        )
    ),
    pb.Request(
        place=pb.Place(
            namespace=raw.NAMESPACE, writes=[pb.Write(part=raw.PART, digests=DIGESTS, sizes=SIZES)], parent=DIGESTS[:16]
        )
    ),
    pb.Request(
        usage=pb.Usage(
            engine="e",
            counts=[pb.Count(name="fetched_pages", namespace=raw.NAMESPACE, value=1)],
            latencies=[pb.Latency(stage="get", buckets=[1, 2], total_s=1)],
        )
    ),
    pb.Request(inspect=pb.Inspect(question="stats", arguments='{"since_s": 1.5e3}')),
    pb.Request(
        inspect=pb.Inspect(
            question="why", arguments=json.dumps({"namespace": raw.NAMESPACE.decode(), "digests": DIGESTS.hex()})
        )
    ),
]
REGISTER = pb.Request(register=pb.Register(node=pb.NodeInfo(incarnation=7, capacity_bytes=1 << 20)))
REPORT = pb.Request(report=pb.Report(sequence=1, stored=[PARTS], damaged=[PARTS], ticket=5, wanted_bytes=64))


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(len(data))
        replaced, length = rng.choice([(1, 1), (1, 1), (1, 1), (4, 4), (0, 2), (2, 1)])
        data[at : at + replaced] = rng.choice([rng.randbytes(length), b"\xff" * length, bytes(length)])
    return bytes(data)


def send_and_drain(connection, data):
    """Returns what came back before the daemon hung up, which it does once it has read all that we sent."""
    reply = b""
    with connection, contextlib.suppress(ConnectionError):
        connection.settimeout(30)
        connection.sendall(data)
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        while received := connection.recv(1 << 16):
            reply += received
    return reply


@pytest.fixture
def witness(cluster):
    """Pages that must come through unharmed."""
    client, keys = cluster.start("16MB").client("witness"), chain("kept", 16)
    put(client, keys), put(cluster.client(), KEYS, 64)
    yield
    assert client.lookup(keys) == 16 and all(get(client, keys))
    assert cluster.command("stats", "--since", "1h").returncode == 0 and cluster.meta.http("/metrics")[0] == 200


def test_a_nodes_requests(cluster, witness, protocol):
    rng, node, replies = random.Random(protocol), raw.admin.nodes(cluster.settings)[0], []
    for _ in range(1000):
        request = raw.request(rng.choice(["read", "write", "check", "claim", "unclaim"]), KEYS, 64, ticket=1, segment=0)
        if rng.random() < 0.5:
            frame = mutated(rng, wire.message(request))
        else:
            frame = wire.message(request | {rng.choice([*request, "as_copy", "extents_only"]): rng.choice(ODD_VALUES)})
        link = raw.Transports(raw.only(protocol), None).connect(node, raw.deadline())
        replies.append(send_and_drain(link.socket, frame + rng.randbytes(rng.choice([0, 12, 204]))))
    assert 100 < sum(b"refusal" in reply[:20] for reply in replies) < 900  # Some went deep, and some were turned away.


def test_the_services_requests(cluster, witness):
    rng, answered = random.Random(1), 0
    for _ in range(3000):
        *opening, last = rng.choice(
            [*([request] for request in CLIENT_REQUESTS), [REGISTER, REPORT], [REGISTER, REPORT]]
        )
        frames = b"".join(map(control.framed, opening)) + wire.frame(
            wire.Kind.CONTROL, mutated(rng, last.SerializeToString())
        )
        reply = send_and_drain(raw.meta_session(cluster), frames)
        answered += bool(reply) and b"malformed" not in reply
    assert answered > 500


def test_handshakes(cluster, witness):
    rng = random.Random(2)
    versions = {"oldest_version": 1, "newest_version": 1, "nonce": bytes(16)}
    incarnation = raw.admin.nodes(cluster.settings)[0].incarnation
    openings = {
        cluster.url: control.framed(pb.Request(hello=pb.Hello(**versions)))
        + control.framed(pb.Request(proof=pb.Proof())),
        cluster.nodes[0].url: wire.message(versions | {"incarnation": incarnation}) + wire.message({"mac": b""}),
    }
    for url, opening in openings.items():
        samples = [opening, b"GET / HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(20)]
        replies = [send_and_drain(raw.dial(url), mutated(rng, rng.choice(samples))) for _ in range(600)]
        assert any(b"does not" in reply for reply in replies)
