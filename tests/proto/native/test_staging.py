"""Parts through RDMA staging, with the agent's own loop and memmove for a wire."""

import ctypes
import errno
import socket
from contextlib import contextmanager

import pytest

from kvstore_proto import native
from kvstore_proto.native import STAGED_CHUNK_BYTES
from kvstore_proto.net import wire
from kvstore_proto.net.wire import Status
from kvstore_proto.rdma.process import serve_lane
from kvstore_proto.rdma.staging import BUFFER_BYTES
from tests.proto.native.support import (
    SEED,
    Memory,
    address_of,
    checksums_of,
    connected,
    entry,
    later,
    meanwhile,
    pack,
    random_bodies,
    read,
    read_reply,
    reply_of,
    status_reply,
    write,
)

BODIES = random_bodies(STAGED_CHUNK_BYTES - 1, 1, 2 * STAGED_CHUNK_BYTES + 5, 300)


class Wire:
    def __init__(self, failing_chunk=None):
        self.chunks, self._failing_chunk = 0, failing_chunk

    def __call__(self, peer, moves):
        assert peer == "peer"
        for move in moves:
            ctypes.memmove(*move)
        self.chunks += 1
        return self.chunks - 1 != self._failing_chunk


@contextmanager
def lane_of(pull_chunk):
    def serve():
        with theirs:
            serve_lane(pull_chunk, theirs, address_of(buffer))

    buffer = bytearray(BUFFER_BYTES)
    with connected(socket.AF_UNIX) as (ours, theirs), meanwhile(serve), ours:
        yield ours.fileno(), b"peer", address_of(buffer), 60


def pull(lane, pages, segment, reply):
    with connected() as (ours, theirs):
        theirs.sendall(reply)
        ((error, statuses, _),) = read([(*pages.request(ours, segment.segments), lane)], later(), 1)
    return error, statuses


def test_a_read_fills_its_pieces_chunk_by_chunk_and_leaves_the_lane_ready_for_the_next():
    segment, pages = Memory(BODIES, filled=True), Memory(BODIES, filled=False)
    entries = [entry(Status.OK, *rest) for rest in zip(checksums_of(BODIES), segment.parts)]
    entries[1], entries[2] = entry(Status.MISSING), entry(Status.OK, 0, segment.parts[2])
    with lane_of(pulled := Wire()) as lane:
        assert pull(lane, pages, segment, status_reply(*[Status.MISSING] * 4)) == (0, bytes([Status.MISSING] * 4))
        outcome = pull(lane, pages, segment, reply_of(entries))
        assert outcome == (0, bytes([Status.OK, Status.MISSING, Status.CORRUPT, Status.OK]))
        assert pages.holds([BODIES[0], b"", *BODIES[2:]]) and pulled.chunks == 4
        assert pull(lane, pages, segment, read_reply(BODIES, segment)) == (0, bytes(4)) and pages.holds(BODIES)


def test_the_next_chunk_is_ordered_before_this_one_has_come():
    segment, pages = Memory(BODIES, filled=True), Memory(BODIES, filled=False)
    buffer = bytearray(BUFFER_BYTES)
    with connected(socket.AF_UNIX) as (ours, agent):
        lane = ours.fileno(), b"peer", address_of(buffer), 0.1
        assert pull(lane, pages, segment, read_reply(BODIES, segment)) == (errno.ETIME, bytes([Status.FAILED] * 4))
        assert agent.recv(1 << 16).endswith(b"\0\1\1") and pages.holds([])


def test_a_failed_chunk_ends_the_read_and_is_not_copied():
    segment, pages = Memory(BODIES, filled=True), Memory(BODIES, filled=False)
    with lane_of(Wire(failing_chunk=1)) as lane:
        error, statuses = pull(lane, pages, segment, read_reply(BODIES, segment))
    assert error == errno.ECOMM and statuses[2:] == bytes([Status.FAILED] * 2)
    assert pages.holds(BODIES[:2]) or pages.holds([])


@pytest.mark.parametrize("failing_chunk", [None, 2])
def test_a_node_pulls_a_write_from_the_writers_buffer_or_says_that_it_could_not(failing_chunk):
    pages, segment, buffer = Memory(BODIES, filled=True), Memory(BODIES, filled=False), bytearray(BUFFER_BYTES)
    size_bytes = sum(map(len, BODIES))
    sources = b"".join(
        wire.SEGMENT.pack(address_of(buffer) + at % BUFFER_BYTES, min(STAGED_CHUNK_BYTES, size_bytes - at))
        for at in range(0, size_bytes, STAGED_CHUNK_BYTES)
    )

    def node():
        theirs.sendall(status_reply(*[Status.OK] * 4))
        place = segment.digests, segment.extents, segment.counts, segment.segments
        try:
            checksums = native.receive(theirs.fileno(), SEED, *place, 16, later(), 0, lane, sources)
        except OSError as error:
            return theirs.sendall(wire.message({"refusal": errno.errorcode[error.errno]}))
        assert checksums == (pack("I", checksums_of(BODIES)),) * 2 and segment.holds(BODIES)
        theirs.sendall(status_reply(*[Status.OK] * 4))

    with lane_of(Wire(failing_chunk)) as lane, connected() as (ours, theirs), meanwhile(node):
        (outcome,) = write([(*pages.request(ours), (-1, b"", address_of(buffer), 0))], later(), 1)
    refused = errno.EPROTO, bytes([Status.FAILED] * 4), wire.message({"refusal": "ECOMM"})[wire.PREFIX.size :]
    assert outcome == (refused if failing_chunk else (0, bytes(4), b""))
