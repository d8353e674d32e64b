"""Beside a busy Python thread. Each check has a process of its own, since the module remembers that it was busy."""

import contextlib
import socket
import sys
import threading

from kvstore_proto import native
from kvstore_proto.net import wire
from tests.proto.native.support import (
    SEED,
    Memory,
    connected,
    later,
    meanwhile,
    random_bodies,
    read,
    read_reply,
    receive_exactly,
    run_in_new_process,
)


@contextlib.contextmanager
def busy_thread():
    """Gives a list whose first item grows while that thread has the GIL."""
    spins, is_over = [0], threading.Event()

    def spin():
        while not is_over.is_set():
            spins[0] += 1

    (thread := threading.Thread(target=spin)).start()
    try:
        yield spins
    finally:
        is_over.set()
        thread.join()


def copying(bodies):
    source, target = Memory(bodies, filled=True), Memory(bodies, filled=False)
    entries = read_reply(bodies, source)[wire.PREFIX.size :]
    return (-1, b"", SEED, target.digests, *target.pieces, source.segments, entries), source, target


def short_calls_keep_the_gil():
    request, *_memory = copying(random_bodies(*[65536] * 8))
    sys.setswitchinterval(0.02)
    with busy_thread() as spins:
        kept = []
        for _ in range(200):
            before = spins[0]
            native.read([request], later(), 1)
            kept.append(spins[0] == before)
    # Were it given up each time, the other thread would take it in nearly every call.
    assert sum(kept) > 150, kept


def a_call_that_waits_gives_it_up():
    frame = wire.message({"op": "ping"})

    def echo(node):
        for _ in range(20):
            node.sendall(receive_exactly(node, len(frame)))

    with busy_thread(), connected(socket.AF_UNIX) as (ours, theirs), meanwhile(echo, theirs):
        for _ in range(20):
            assert native.exchange(ours.fileno(), frame, later())[2] == frame[wire.PREFIX.size :]


def long_copies_end_whole():
    request, _source, target = copying(bodies := random_bodies(*[1 << 20] * 48))
    with busy_thread() as spins:
        for _ in range(5):
            target.map[:], before = target.image([]), spins[0]
            assert read([request], later(), 2) == [(0, bytes(48), b"")]
            assert spins[0] > before and target.holds(bodies)


def test_short_calls_keep_the_gil_rather_than_wait_to_get_it_back():
    run_in_new_process(short_calls_keep_the_gil)


def test_a_call_that_waits_for_a_python_thread_gives_the_gil_up():
    run_in_new_process(a_call_that_waits_gives_it_up)


def test_a_long_copy_lets_the_other_thread_run_and_returns_only_when_it_is_whole():
    run_in_new_process(long_copies_end_whole)
