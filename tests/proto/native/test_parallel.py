"""The native module's threads, and Python's beside them."""

import os
import resource
import signal
import sys
import threading
from pathlib import Path

import pytest

from kvstore_proto import native
from kvstore_proto.net import wire
from tests.proto.native.support import (
    SEED,
    Memory,
    checksums_of,
    connected,
    copy,
    later,
    meanwhile,
    pack,
    random_bodies,
    read,
    read_reply,
    receive_exactly,
    reply_of,
    run_in_new_process,
)

NOBODY = 65534


def copy_on_four_threads():
    bodies = random_bodies(*[2_100_001] * 8)
    source, target = Memory(bodies, filled=True), Memory(bodies, filled=False)
    assert copy(source, target, threads=4) == pack("I", checksums_of(bodies))
    assert target.holds(bodies)


def test_threads_copy_every_part_and_leave_the_caller_as_it_was():
    before = os.sched_getaffinity(0), signal.pthread_sigmask(signal.SIG_BLOCK, [])
    copy_on_four_threads()
    assert (os.sched_getaffinity(0), signal.pthread_sigmask(signal.SIG_BLOCK, [])) == before


def copy_then_fork_then_copy_on_one_cpu():
    copy_on_four_threads()
    child = os.fork()
    if not child:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        copy_on_four_threads()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def test_a_forked_child_can_use_threads():
    run_in_new_process(copy_then_fork_then_copy_on_one_cpu)


def work_while_threads_are_refused():
    bodies = random_bodies(1000)
    pages = [Memory(bodies, filled=False) for _ in range(2)]
    with connected() as (first, first_node), connected() as (second, second_node):
        if os.geteuid() == 0:  # Root is exempt from the limit.
            os.setuid(NOBODY)
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
        with pytest.raises(RuntimeError):
            threading.Thread().start()

        copy_on_four_threads()
        for node in (first_node, second_node):
            node.sendall(read_reply(bodies) + bodies[0])
        assert read([pages[0].request(first), pages[1].request(second)], later(), 2) == [(0, b"\0", b"")] * 2
    assert all(memory.holds(bodies) for memory in pages)
    os._exit(0)  # A leak checker would need a thread.


def test_the_work_is_done_even_if_no_thread_can_start():
    run_in_new_process(work_while_threads_are_refused)


def test_a_requests_thread_blocks_signals_and_may_use_every_cpu():
    nothing = Memory([], filled=False)
    with connected() as (first, first_node), connected() as (second, second_node):
        before = set(os.listdir("/proc/self/task"))

        def inspect():
            for node in (first_node, second_node):
                receive_exactly(node, 1)
            (worker,) = set(os.listdir("/proc/self/task")) - before - {str(threading.get_native_id())}
            status = Path(f"/proc/self/task/{worker}/status").read_text()
            cpus = os.sched_getaffinity(int(worker))
            for node in (first_node, second_node):
                node.sendall(reply_of([]))
            return int(status.split("SigBlk:")[1].split()[0], 16), cpus

        with meanwhile(inspect) as seen:
            read([nothing.request(first, message=b"?"), nothing.request(second, message=b"?")], later(), 1)
    blocked, cpus = seen.result()
    assert all(blocked >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD))
    assert cpus == os.sched_getaffinity(0)


@pytest.mark.parametrize("name", ["crc32c", "checksums", "read"])
def test_calls_that_never_wait_release_the_gil_too(name):
    bodies = random_bodies(1_000_000)
    source, target = Memory(bodies, filled=True), Memory(bodies, filled=False)
    entries = read_reply(bodies, source)[wire.PREFIX.size :]
    arguments = {
        "crc32c": bodies,
        "checksums": (SEED, source.digests, *source.pieces),
        "read": ([(-1, b"", SEED, target.digests, *target.pieces, source.segments, entries)], later(), 1),
    }[name]
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here the other thread runs only if this one lets go.
    try:
        other.start()
        go.set()
        deadline = later()
        while not ran and later(0) < deadline:
            getattr(native, name)(*arguments)
        assert ran
    finally:
        sys.setswitchinterval(interval_s)
        other.join()
