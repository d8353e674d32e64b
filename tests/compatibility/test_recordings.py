"""Today's daemons and client against the recorded messages and state of every released protocol version."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from kvstore_client.parts import Part
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import control, sockets, wire
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.pages.names import Namespace
from kvstore_proto.settings import Address
from tests.compatibility.record import KEYS, PAGE_BYTES
from tests.support import raw
from tests.support.pages import get, page_of

NAMESPACE = Namespace("recorded").encoded
OPENING = ("hello", "proof")


@pytest.fixture(params=sorted(Path(__file__).parent.glob("v[0-9]*")), ids=lambda folder: folder.name)
def release(request):
    return request.param


def recorded(release, pair, way):
    return bytes.fromhex(json.loads((release / "messages.json").read_text())[pair][way])


def split_frames(stream, count=None):
    """The first payloads, and the rest of the stream."""
    payloads = []
    while stream and len(payloads) != count:
        end = wire.PREFIX.size + wire.PREFIX.unpack_from(stream)[-1]
        payloads.append(stream[wire.PREFIX.size : end])
        stream = stream[end:]
    return payloads, stream


def replay_to_service(cluster, stream):
    """Returns the replies. The connection stays open."""
    connection = cluster.enter_context(sockets.dial(Address.parse(cluster.url), raw.deadline()))
    payloads = split_frames(stream)[0]
    # The recording may span several connections, and only the first one's opening is wanted.
    payloads[2:] = [each for each in payloads[2:] if pb.Request.FromString(each).WhichOneof("kind") not in OPENING]
    sockets.send(connection, b"".join(wire.frame(wire.Kind.CONTROL, each) for each in payloads), raw.deadline())
    requests = map(pb.Request.FromString, payloads)
    replies = [control.exchange(connection, b"", raw.deadline()) for each in requests if not each.HasField("usage")]
    assert not [reply for reply in replies if reply.HasField("refusal")]
    return replies


def test_the_service_serves_an_old_node_and_an_old_client(cluster, release):
    replay_to_service(cluster.start(), recorded(release, "node_and_service", "in"))
    replies = replay_to_service(cluster, recorded(release, "client_and_service", "in"))
    old_replies = map(pb.Reply.FromString, split_frames(recorded(release, "client_and_service", "out"))[0])
    assert (
        [reply.found for reply in replies if reply.HasField("found")]
        == [reply.found for reply in old_replies if reply.HasField("found")]
        != []
    )


def test_a_node_serves_an_old_client_and_todays_client_reads_what_it_wrote(cluster, release):
    node = cluster.start().add_node()
    (hello, proof), requests = split_frames(recorded(release, "client_and_node", "in"), 2)
    hello = wire.parse_message(hello) | {"incarnation": raw.admin.nodes(cluster.settings)[0].incarnation}
    _, old_replies = split_frames(recorded(release, "client_and_node", "out"), 2)
    with raw.dial(node.url) as connection:
        connection.sendall(wire.message(hello) + wire.frame(wire.Kind.MESSAGE, proof) + requests)
        connection.shutdown(socket.SHUT_WR)
        _, replies = split_frames(b"".join(iter(lambda: connection.recv(4096), b"")), 2)
    assert replies == old_replies and replies.endswith(page_of(KEYS[1], PAGE_BYTES))
    for protocol in ("shm", "tcp"):
        assert all(get(cluster.client("recorded", protocol=protocol), KEYS, PAGE_BYTES))


@pytest.mark.slow
def test_stored_epochs_open(cluster, release):
    (cluster.folder / "state").mkdir()
    shutil.copy(release / "epochs.json", cluster.folder / "state")
    (epoch,) = json.loads((release / "epochs.json").read_text())["by_namespace"].values()
    with raw.meta_session(cluster.start()) as connection:
        lookup = pb.Lookup(namespace=NAMESPACE, parts=[Part().encoded], digests=digest_keys(KEYS))
        assert raw.ask_meta(connection, pb.Request(lookup=lookup)).found.epoch == epoch


@pytest.mark.slow
@pytest.mark.parametrize(("content", "cause"), [("{", "is damaged"), ('{"version": 2}', "has format 2")])
def test_state_that_cannot_be_read_is_named_and_left_as_it_is(cluster, content, cause):
    (cluster.folder / "state").mkdir()
    (path := cluster.folder / "state/epochs.json").write_text(content)
    service = cluster.daemon("meta").spawn()
    assert service.popen.wait(60) == 1
    assert f"{path} {cause}" in service.log() and path.read_text() == content
