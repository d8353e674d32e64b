"""A client's batch against a scripted node."""

import errno
import select
import socket
from contextlib import ExitStack

import pytest

from kvstore_proto.net import wire
from tests.proto.native.support import (
    TIMEOUT_S,
    Memory,
    checksums_of,
    connected,
    entry,
    later,
    meanwhile,
    pack,
    random_bodies,
    read,
    read_reply,
    receive_exactly,
    reply_of,
    status_reply,
    write,
)

OK, MISSING, PRESENT, FULL, STALE, CORRUPT, FAILED = wire.Status
BODIES = random_bodies(70_001, 0, 1, 900_000, 4096, 300_000)
SMALL = random_bodies(1000, 1000, 1000)

over_both = pytest.mark.parametrize("shared", [False, True], ids=["socket", "shm"])


def result(*statuses, error=0, message=b""):
    return error, bytes(statuses), message


def only(bodies, statuses):
    return [body if status == OK else b"" for body, status in zip(bodies, statuses)]


def offer(statuses, checksums, segment):
    return reply_of(
        entry(status, checksums[part], segment.parts[part] if segment and status == OK else ())
        for part, status in enumerate(statuses)
    )


@over_both
@pytest.mark.usefixtures("each_path")
def test_read_delivers_ok_parts_checks_them_and_passes_other_statuses_through(ends, shared):
    ours, theirs = ends
    segment = Memory(BODIES, filled=True, pieces=5) if shared else None
    pages = Memory(BODIES, filled=False)
    statuses, checksums = [OK, OK, MISSING, OK, 256, OK], checksums_of(BODIES)
    checksums[3] ^= 1

    def node():
        assert receive_exactly(theirs, 3) == b"get"
        theirs.sendall(offer(statuses, checksums, segment) + b"".join([] if shared else only(BODIES, statuses)))

    with meanwhile(node):
        results = read([pages.request(ours, segment and segment.segments, b"get")], later(), 2)
    assert results == [result(OK, OK, MISSING, CORRUPT, 255, OK)]
    assert pages.holds(only(BODIES, statuses))


@over_both
@pytest.mark.usefixtures("each_path")
def test_write_moves_reserved_parts_and_returns_the_second_reply(ends, shared):
    ours, theirs = ends
    segment = Memory(BODIES, filled=False, pieces=5) if shared else None
    pages = Memory(BODIES, filled=True)
    reserved, final = [OK, OK, FULL, OK, PRESENT, OK], [OK, OK, FULL, CORRUPT, OK, STALE]
    moved = only(BODIES, reserved)
    trailer = pack("I", (crc if status == OK else 0 for crc, status in zip(checksums_of(BODIES), reserved)))

    def node():
        assert receive_exactly(theirs, 3) == b"put"
        theirs.sendall(offer(reserved, [0] * len(BODIES), segment))
        expected = trailer if shared else b"".join(moved) + trailer
        assert receive_exactly(theirs, len(expected)) == expected
        assert not shared or segment.holds(moved)
        theirs.sendall(status_reply(*final))

    with meanwhile(node):
        assert write([pages.request(ours, segment and segment.segments, b"put")], later(), 2) == [result(*final)]
    assert pages.holds(BODIES)


@pytest.mark.parametrize(("first", "sent"), [(FULL, b""), (PRESENT, bytes(12))])
def test_write_with_nothing_to_move_goes_on_only_for_a_present_part(ends, first, sent):
    ours, theirs = ends
    pages = Memory(SMALL, filled=True)
    theirs.sendall(status_reply(first, STALE, FULL) + status_reply(OK, STALE, FULL))
    assert write([pages.request(ours)], later(), 1) == [result(OK if sent else FULL, STALE, FULL)]
    ours.shutdown(socket.SHUT_WR)
    assert theirs.makefile("rb").read() == sent


def test_a_write_that_is_never_confirmed_has_failed(ends):
    ours, theirs = ends
    pages = Memory(SMALL, filled=True)
    theirs.sendall(status_reply(OK, PRESENT, FULL))
    theirs.shutdown(socket.SHUT_WR)
    assert write([pages.request(ours)], later(), 1) == [result(FAILED, FAILED, FULL, error=errno.ECONNRESET)]


@pytest.mark.parametrize("sent_bytes", [0, 999, 1000, 1001, 2999])
def test_a_cut_read_keeps_the_parts_that_were_whole(ends, sent_bytes):
    ours, theirs = ends
    pages = Memory(SMALL, filled=False)
    theirs.sendall(read_reply(SMALL) + b"".join(SMALL)[:sent_bytes])
    theirs.close()
    whole = sent_bytes // 1000
    expected = result(*[OK] * whole, *[FAILED] * (3 - whole), error=errno.ECONNRESET)
    assert read([pages.request(ours)], later(), 1) == [expected]
    assert pages.holds([*SMALL[:whole], SMALL[whole][: sent_bytes % 1000]])


@pytest.mark.parametrize(("call", "before"), [(read, b""), (write, status_reply(OK, OK, OK))])
def test_a_message_in_place_of_entries_is_handed_back(ends, call, before):
    ours, theirs = ends
    pages = Memory(SMALL, filled=True)
    theirs.sendall(before + wire.frame(wire.Kind.MESSAGE, b"no"))
    assert call([pages.request(ours)], later(), 1) == [
        result(FAILED, FAILED, FAILED, error=errno.EPROTO, message=b"no")
    ]


def test_no_byte_arrives_after_a_read_has_timed_out():
    with connected() as (first, first_node), connected() as (second, second_node):
        pages = [Memory(SMALL, filled=False) for _ in range(2)]
        for node in (first_node, second_node):
            node.sendall(read_reply(SMALL) + SMALL[0][:500])
        results = read([pages[0].request(first), pages[1].request(second)], later(0.1), 2)
        assert results == [result(FAILED, FAILED, FAILED, error=errno.ETIMEDOUT)] * 2

        for ours, node, memory in zip((first, second), (first_node, second_node), pages):
            at_return, late = memory.map[:], b"".join(SMALL)[500:]
            node.sendall(late)
            node.close()
            ours.settimeout(TIMEOUT_S)
            assert ours.makefile("rb").read().endswith(late)
            assert memory.map[:] == at_return


def test_requests_do_not_wait_for_each_other():
    """The last node answers first, and each only once the one before was served. The first never does."""
    count = 100
    pages = [Memory(SMALL, filled=True) for _ in range(count)]
    with ExitStack() as stack:
        pairs = [stack.enter_context(connected(socket.AF_UNIX)) for _ in range(count)]

        def nodes():
            for _, node in reversed(pairs[1:]):
                node.sendall(status_reply(OK, OK, OK))
                receive_exactly(node, 3000 + 12)
                node.sendall(status_reply(OK, OK, OK))
            pairs[0][1].close()

        with meanwhile(nodes):
            results = write([memory.request(ours) for memory, (ours, _) in zip(pages, pairs)], later(), 1)
    assert results == [result(FAILED, FAILED, FAILED, error=errno.ECONNRESET)] + [result(OK, OK, OK)] * (count - 1)


@pytest.mark.parametrize("threads", [1, 3, 64])
def test_large_shared_requests_on_several_threads(threads):
    bodies = random_bodies(*[1_000_003] * 14)
    segment, pages = Memory(bodies, filled=True), [Memory(bodies, filled=False) for _ in range(2)]
    with connected() as (first, first_node), connected() as (second, second_node):
        for node in (first_node, second_node):
            node.sendall(read_reply(bodies, segment))
        requests = [pages[0].request(first, segment.segments), pages[1].request(second, segment.segments)]
        assert read(requests, later(), threads) == [result(*[OK] * 14)] * 2
    assert all(memory.holds(bodies) for memory in pages)


def test_a_long_shared_copy_stops_at_the_deadline():
    """The batch is a terabyte: the same 16 MB over and over."""
    count, bodies = 64_000, [bytes(16_000_000)]
    segment, page = Memory(bodies, filled=True, pieces=1), Memory(bodies, filled=False, pieces=1)
    reply = reply_of([entry(OK, checksums_of(bodies)[0], segment.parts[0])] * count)
    with connected() as (ours, theirs), meanwhile(theirs.sendall, reply):
        fd, message, seed, *repeated, segments = page.request(ours, segment.segments)
        request = fd, message, seed, *(packed * count for packed in repeated), segments
        ((error, statuses, _),) = read([request], later(0.5), 1)
        while select.select([ours], [], [], 0.1)[0]:  # On a stalled machine the reply may be unread.
            ours.recv(len(reply))
    assert error == errno.ETIMEDOUT
    assert set(statuses.lstrip(bytes([OK]))) == {FAILED}


def test_empty_batches(ends):
    ours, theirs = ends
    theirs.sendall(reply_of([]))
    assert read([Memory([], filled=False).request(ours)], later(), 1) == [result()]
    assert read([], later(), 1) == write([], later(), 1) == []
