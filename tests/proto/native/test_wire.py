"""Whatever a node sends, the parsers agree with a model in Python and touch only what the caller named."""

import errno
import math
import socket

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kvstore_proto import native
from kvstore_proto.net import wire
from tests.proto.native.support import (
    SEED,
    Memory,
    checksums_of,
    connected,
    entry,
    later,
    random_bodies,
    read,
    reply_of,
    status_reply,
    write,
)

OK, CORRUPT, FAILED = wire.Status.OK, wire.Status.CORRUPT, wire.Status.FAILED
MAX_PAYLOAD_BYTES = 64 << 20
BODIES = random_bodies(300, 0, 41)
SEGMENT = Memory(BODIES, filled=True, pieces=2)
ENTRIES = [entry(OK, crc, extents) for crc, extents in zip(checksums_of(BODIES), SEGMENT.parts)]
REFUSED = (errno.EPROTO, bytes([FAILED] * 3), b"")

fuzz = settings(max_examples=400, deadline=None, derandomize=True, database=None)


def answered_with(reply, call):
    with connected(socket.AF_UNIX) as (ours, theirs):
        theirs.sendall(reply)
        theirs.shutdown(socket.SHUT_WR)
        return call(ours)


def run_request(call, reply, pages, segments):
    return answered_with(reply, lambda ours: call([pages.request(ours, segments)], later(), 1)[0])


def with_last(extents):
    return reply_of([*ENTRIES[:2], entry(OK, 0, extents)])


BAD_REPLIES = {
    "too few entries": reply_of(ENTRIES[:2]),
    "too many entries": reply_of([*ENTRIES, entry(FAILED)]),
    "a stray byte": reply_of([*ENTRIES, b"\0"]),
    "more extents than bytes": reply_of([*ENTRIES[:2], wire.ENTRY.pack(OK, 0, 2**32 - 1)]),
    "a count that wraps in 32 bits": reply_of([*ENTRIES[:2], wire.ENTRY.pack(FAILED, 0, 2**28)]),
    "too short": with_last([(0, 40)]),
    "too long": with_last([(0, 41), (0, 1)]),
    "past the end": with_last([(SEGMENT.size - 40, 41)]),
    "an empty extent past the end": with_last([(0, 41), (SEGMENT.size + 1, 0)]),
    "no such segment": with_last([(1 << wire.SEGMENT_SHIFT, 41)]),
    "lengths that wrap": with_last([(1, 2**64 - 1), (0, 42)]),
    "another kind": wire.frame(wire.Kind.CONTROL, b"".join(ENTRIES)),
    "another version": b"KV\x02" + reply_of(ENTRIES)[3:],
    "no magic": b"HTTP/1.1 400 Bad Request\r\n",
    "too large": wire.PREFIX.pack(wire.MAGIC, 1, wire.Kind.ENTRIES, MAX_PAYLOAD_BYTES + 1),
}


@pytest.mark.parametrize("call", [read, write])
@pytest.mark.parametrize("fault", BAD_REPLIES)
def test_a_bad_reply_moves_no_byte(call, fault):
    pages = Memory(BODIES, filled=False)
    assert run_request(call, BAD_REPLIES[fault], pages, SEGMENT.segments) == REFUSED
    assert pages.holds([])
    assert SEGMENT.holds(BODIES)


def test_extents_are_refused_where_none_are_due():
    pages = Memory(BODIES, filled=True)
    assert run_request(read, reply_of(ENTRIES), pages, None) == REFUSED
    assert run_request(write, status_reply(OK, OK, OK) + reply_of(ENTRIES), pages, None) == REFUSED


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        if draw(st.integers(0, 3)):
            data[at : at + 1] = draw(
                st.sampled_from([b"\0", b"\1", b"\2", b"\xff"]) | st.binary(min_size=1, max_size=1)
            )
        else:
            data[at : at + draw(st.integers(0, 30))] = draw(st.binary(max_size=30))
    return bytes(data)


def model_frame(data):
    if len(data) < wire.PREFIX.size:
        return errno.ECONNRESET
    magic, version, kind, size = wire.PREFIX.unpack_from(data)
    if magic != wire.MAGIC or size > MAX_PAYLOAD_BYTES:
        return errno.EPROTO
    payload = data[wire.PREFIX.size :][:size]
    return (version, kind, payload) if len(payload) == size else errno.ECONNRESET


@fuzz
@given(damaged(wire.frame(wire.Kind.MESSAGE, b"payload")) | st.binary(max_size=40))
@example(wire.PREFIX.pack(wire.MAGIC, 1, 1, MAX_PAYLOAD_BYTES))
@example(wire.PREFIX.pack(wire.MAGIC, 1, 1, MAX_PAYLOAD_BYTES + 1))
def test_fuzzed_frames(data):
    try:
        outcome = answered_with(data, lambda ours: native.exchange(ours.fileno(), b"", later()))
    except OSError as error:
        outcome = error.errno
    assert outcome == model_frame(data)


def model_reply(payload):
    """The status, checksum and bytes of each part, or None if the reply is bad."""
    parts, at = [], 0
    for body in BODIES:
        if at + wire.ENTRY.size > len(payload):
            return None
        status, checksum, count = wire.ENTRY.unpack_from(payload, at)
        start, at = at + wire.ENTRY.size, at + wire.ENTRY.size + count * wire.EXTENT.size
        if at > len(payload):
            return None
        extents = list(wire.EXTENT.iter_unpack(payload[start:at])) if status == OK else []
        named = b"".join(SEGMENT.map[offset : offset + size] for offset, size in extents)
        if any(offset + size > SEGMENT.size for offset, size in extents) or (status == OK and len(named) != len(body)):
            return None
        parts.append((min(status, 255), checksum, named))
    return parts if at == len(payload) else None


@fuzz
@given(damaged(b"".join(ENTRIES)))
def test_fuzzed_replies(payload):
    pages = Memory(BODIES, filled=False)
    outcome = run_request(read, reply_of([payload]), pages, SEGMENT.segments)
    parts = model_reply(payload)
    if parts is None:
        assert outcome == REFUSED
        assert pages.holds([])
        return
    statuses, claimed, named = zip(*parts)
    checks = zip(statuses, claimed, checksums_of(named))
    assert outcome == (0, bytes(CORRUPT if status == OK and a != b else status for status, a, b in checks), b"")
    assert pages.holds(named)


@fuzz
@given(damaged(b"".join(ENTRIES)))
def test_fuzzed_entries_that_the_caller_already_has(payload):
    pages, parts = Memory(BODIES, filled=False), model_reply(payload)
    request = -1, b"", SEED, pages.digests, *pages.pieces, SEGMENT.segments, payload
    ((error, outcomes, _, _),) = native.read([request], math.inf, 1)
    if parts is None:
        assert error == errno.EPROTO and pages.holds([])
        return
    statuses, claimed, named = zip(*parts)
    checks = zip(statuses, claimed, checksums_of(named))
    assert (error, outcomes) == (0, bytes(CORRUPT if status == OK and a != b else status for status, a, b in checks))
    assert pages.holds(named)


@fuzz
@given(damaged(status_reply(OK, OK, OK) * 2), st.sampled_from([read, write]))
def test_fuzzed_streams_never_pass_for_a_page(reply, call):
    pages = Memory(BODIES, filled=True)
    error, statuses, _ = run_request(call, reply + bytes(400), pages, None)
    assert error in (0, errno.EPROTO, errno.ECONNRESET)
    if call is read or error:
        assert OK not in statuses
    if call is write:
        assert pages.holds(BODIES)
