"""One frame, and the node's side of TCP."""

import errno
import math
import os
import signal
import socket
import threading
import time

import pytest

from kvstore_proto import native
from kvstore_proto.net import wire
from tests.proto.native.support import (
    SEED,
    Memory,
    checksums_of,
    connected,
    later,
    meanwhile,
    pack,
    pack_extents,
    random_bodies,
    receive_exactly,
    run_in_new_process,
)

BODIES = random_bodies(0, 1, 5000, 700_001, 0, 6_000_000, 63)


def send_from(segment, connection, head=b"", *, fd=None, deadline=math.inf):
    fds = pack("i", [segment.fd if fd is None else fd])
    native.send(connection.fileno(), head, segment.extents, segment.segments, fds, deadline)


def receive_into(segment, connection, trailer_size=0, deadline=math.inf):
    layout = segment.digests, segment.extents, segment.counts, segment.segments
    return native.receive(connection.fileno(), SEED, *layout, trailer_size, deadline)


def test_exchange_moves_more_than_a_socket_holds_and_takes_only_one_frame(ends):
    ours, theirs = ends
    request = BODIES[5]

    def echo():
        theirs.sendall(wire.frame(wire.Kind.CONTROL, receive_exactly(theirs, len(request))))
        theirs.sendall(wire.PREFIX.pack(wire.MAGIC, 9, 200, 0))

    with meanwhile(echo):
        assert native.exchange(ours.fileno(), request, later()) == (wire.FRAME_VERSION, wire.Kind.CONTROL, request)
        assert native.exchange(ours.fileno(), b"", math.inf) == (9, 200, b"")


def test_exchange_outlasts_signals_and_a_reply_that_trickles(ends):
    ours, theirs = ends
    waiting, signals = threading.get_ident(), []

    def trickle():
        for byte in wire.frame(wire.Kind.MESSAGE, b"slow"):
            time.sleep(0.002)
            signal.pthread_kill(waiting, signal.SIGUSR1)
            theirs.sendall(bytes([byte]))

    previous = signal.signal(signal.SIGUSR1, lambda *_: signals.append(1))
    try:
        with meanwhile(trickle):
            assert native.exchange(ours.fileno(), b"", later())[2] == b"slow"
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert signals


def test_no_answer_ends_each_call_at_its_deadline(ends):
    ours, _ = ends
    segment = Memory(BODIES * 3, filled=False)
    for call in (
        lambda deadline: native.exchange(ours.fileno(), b"?", deadline),
        lambda deadline: receive_into(segment, ours, deadline=deadline),
        lambda deadline: send_from(segment, ours, deadline=deadline),
        lambda deadline: send_from(segment, ours, fd=-1, deadline=deadline),
    ):
        deadline = later(0.05)
        with pytest.raises(TimeoutError):
            call(deadline)
        assert time.monotonic() >= deadline


def test_the_deadline_holds_even_when_bytes_are_waiting(ends):
    ours, theirs = ends
    theirs.sendall(wire.frame(wire.Kind.MESSAGE, b""))
    with pytest.raises(TimeoutError):
        native.exchange(ours.fileno(), b"", later(-1))


def test_a_bad_descriptor_is_an_error_rather_than_a_wait():
    with pytest.raises(OSError) as caught:
        native.exchange(-1, b"", later())
    assert caught.value.errno == errno.EBADF


@pytest.mark.parametrize(("pieces", "gap"), [(1, 0), (3, 0), (3, 7), (1500, 1)])
def test_send_delivers_the_head_and_the_extents(ends, pieces, gap):
    ours, theirs = ends
    segment = Memory(BODIES, filled=True, pieces=pieces, gap=gap)
    expected = b"head" + b"".join(BODIES) + b"next"
    with meanwhile(receive_exactly, theirs, len(expected)) as received:
        send_from(segment, ours, b"head")
        native.send(ours.fileno(), b"next", b"", b"", b"", later())
    assert received.result() == expected


def test_send_does_not_join_extents_of_different_segments(ends):
    ours, theirs = ends
    first, second = (Memory([body], filled=True, pieces=1, gap=0) for body in random_bodies(100_000, 100_000))
    extents = pack_extents([(0, 50_000), (1 << wire.SEGMENT_SHIFT | 50_000, 50_000)])
    segments, fds = first.segments + second.segments, pack("i", [first.fd, second.fd])
    with meanwhile(receive_exactly, theirs, 100_000) as received:
        native.send(ours.fileno(), b"", extents, segments, fds, later())
    assert received.result() == first.map[:50_000] + second.map[50_000:100_000]


def test_send_leaves_the_socket_uncorked():
    with connected() as (ours, _):
        send_from(Memory([b"short"], filled=True), ours)
        assert not ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_CORK)


def test_send_copies_where_sendfile_is_refused(ends, tmp_path):
    ours, theirs = ends
    directory = os.open(tmp_path, os.O_RDONLY)
    try:
        with pytest.raises(OSError, match="Invalid argument"):
            os.sendfile(ours.fileno(), directory, 0, 1)
        with meanwhile(receive_exactly, theirs, sum(map(len, BODIES))) as received:
            send_from(Memory(BODIES, filled=True), ours, fd=directory)
    finally:
        os.close(directory)
    assert received.result() == b"".join(BODIES)


def test_send_fails_on_a_file_shorter_than_its_segment(ends):
    short = Memory([], filled=False)
    with pytest.raises(OSError) as caught:
        send_from(Memory(BODIES[5:6], filled=True, pieces=1), ends[0], fd=short.fd)
    assert caught.value.errno == errno.EIO


@pytest.mark.parametrize("pieces", [1, 3, 1500])
def test_receive_fills_extents_and_takes_the_trailer_and_no_more(ends, pieces):
    ours, theirs = ends
    segment = Memory(BODIES, filled=False, pieces=pieces)
    with meanwhile(theirs.sendall, b"".join(BODIES) + b"trailer" + b"next"):
        assert receive_into(segment, ours, len(b"trailer")) == (pack("I", checksums_of(BODIES)), b"trailer")
        assert receive_into(Memory([], filled=False), ours, len(b"next")) == (b"", b"next")
    assert segment.holds(BODIES)


@pytest.mark.parametrize("sent", [b"bo", b"bodytr"])
def test_receive_raises_if_the_stream_is_cut(ends, sent):
    ours, theirs = ends
    theirs.sendall(sent)
    theirs.close()
    with pytest.raises(ConnectionError):
        receive_into(Memory([b"body"], filled=False), ours, len(b"trailer"))


def send_to_clients_that_have_gone():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    segment = Memory(BODIES[5:6] * 3, filled=True, pieces=1)

    def leave_midway(connection):
        receive_exactly(connection, 100_000)
        connection.close()

    for family in (socket.AF_INET, socket.AF_UNIX):
        with connected(family) as (ours, theirs), meanwhile(leave_midway, theirs):
            for fd in (segment.fd, segment.fd, -1):
                with pytest.raises(ConnectionError):
                    send_from(segment, ours, fd=fd)
    assert signal.SIGPIPE not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_no_sigpipe_even_where_it_is_not_ignored():
    run_in_new_process(send_to_clients_that_have_gone)


def test_a_stall_ends_a_wait_long_before_its_deadline(ends):
    with pytest.raises(TimeoutError):
        native.exchange(ends[0].fileno(), b"?", math.inf, 0.1)


def test_a_send_buffer_that_drains_slowly_is_no_stall():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with socket.create_connection(server.getsockname()) as ours, server.accept()[0] as theirs:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)

            def read_slowly():
                for _ in range(30):
                    time.sleep(0.05)
                    receive_exactly(theirs, 4096)
                theirs.sendall(wire.frame(wire.Kind.MESSAGE, b"done"))

            with meanwhile(read_slowly):
                assert native.exchange(ours.fileno(), bytes(30 * 4096), later(), 1.0)[2] == b"done"
