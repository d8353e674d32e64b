"""Beside a busy Python thread. Each check has a process of its own, since the module remembers that it was busy."""

import ctypes
import os
import socket
import sys
import threading
import time

import pytest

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
from tests.support.threads import busy_thread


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


def short_calls_give_it_up_while_another_is_under_way():
    request, *_memory = copying(random_bodies(*[65536] * 8))
    frame = wire.message({})
    with (
        connected() as (ours, theirs),
        meanwhile(native.exchange, ours.fileno(), frame, later()),
        busy_thread() as spins,
    ):
        receive_exactly(theirs, len(frame))
        given_up = []
        for _ in range(100):
            before = spins[0]
            native.read([request] * 8, later(), 1)
            given_up.append(spins[0] > before)
        theirs.sendall(frame)
    assert sum(given_up) > 50, given_up


def long_copies_end_whole():
    request, _source, target = copying(bodies := random_bodies(*[1 << 20] * 48))
    with busy_thread() as spins:
        for _ in range(5):
            target.map[:], before = target.image([]), spins[0]
            assert read([request], later(), 2) == [(0, bytes(48), b"")]
            assert spins[0] > before and target.holds(bodies)


def exit_during_a_long_copy():
    request, *memory = copying([bytes(1 << 20)] * 128)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((request, memory)))  # The pages outlive the interpreter.
    has_begun = threading.Event()

    def copy(depth):
        if depth:  # The system takes back the deep end of a thread's stack as soon as the thread ends.
            return list(map(copy, [depth - 1]))
        with busy_thread():
            native.read([request], later(), 2), native.read([request], later(), 2)
        has_begun.set()
        native.read([request], later(), 2)

    class SlowToFree:
        def __del__(self, sleep=time.sleep):
            sleep(0.1)

    sys.slow_to_free = SlowToFree()
    threading.Thread(target=copy, args=[40], daemon=True).start()
    has_begun.wait()


@pytest.mark.skipif(
    "libasan" in os.environ.get("LD_PRELOAD", ""), reason="Python ends the thread in mid-call, which leaks"
)
def test_a_process_ends_cleanly_while_a_long_copy_waits_for_the_gil():
    for _ in range(3):
        run_in_new_process(exit_during_a_long_copy)


def test_short_calls_keep_the_gil_rather_than_wait_to_get_it_back():
    run_in_new_process(short_calls_keep_the_gil)


def test_short_calls_of_several_threads_do_not_keep_it_from_each_other():
    run_in_new_process(short_calls_give_it_up_while_another_is_under_way)


def test_a_call_that_waits_for_a_python_thread_gives_the_gil_up():
    run_in_new_process(a_call_that_waits_gives_it_up)


def test_a_long_copy_lets_the_other_thread_run_and_returns_only_when_it_is_whole():
    run_in_new_process(long_copies_end_whole)
