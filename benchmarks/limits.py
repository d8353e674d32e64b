"""The most that this machine can move in batches of pages, with no store in the way. Speeds are in GB/s."""

import math
import mmap
import os
import socket
import time
from array import array
from concurrent.futures import ThreadPoolExecutor

import numpy

from benchmarks.stores import BATCH_PAGES, BUFFER_BYTES
from kvstore_proto import native
from kvstore_proto.net import wire

CORES = min(len(os.sched_getaffinity(0)), 4)


class Machine:
    def __init__(self, size_bytes):
        self._file, self._size_bytes = os.memfd_create("limits"), size_bytes
        os.ftruncate(self._file, size_bytes)
        self._source = numpy.frombuffer(mmap.mmap(self._file, size_bytes), numpy.uint8)
        self._target = numpy.frombuffer(mmap.mmap(-1, BUFFER_BYTES, flags=mmap.MAP_PRIVATE), numpy.uint8)
        self._source[:] = self._target[:] = 1

    def copy_speed(self, page_bytes):
        return max(self._memcpy_speed(), self._loop_speed(page_bytes))

    def _memcpy_speed(self):
        with ThreadPoolExecutor(CORES) as threads:
            shares = (numpy.array_split(memory[:BUFFER_BYTES], CORES) for memory in (self._target, self._source))
            started = time.perf_counter()
            list(threads.map(numpy.copyto, *shares))
            return BUFFER_BYTES / (time.perf_counter() - started) / 1e9

    def _loop_speed(self, page_bytes):
        """That of kvstore's loop of copy and checksum by itself, which writes past the CPU's caches."""
        offsets = numpy.random.default_rng(0).permutation(numpy.arange(0, self._size_bytes, page_bytes))
        segment, spent_s = wire.SEGMENT.pack(self._source.ctypes.data, self._size_bytes), 0
        pieces = array("Q", [page_bytes] * BATCH_PAGES).tobytes(), array("I", [1] * BATCH_PAGES).tobytes()
        for at in range(0, len(offsets), BATCH_PAGES):
            batch = offsets[at : at + BATCH_PAGES].tolist()
            entries = b"".join(wire.ENTRY.pack(0, 0, 1) + wire.EXTENT.pack(offset, page_bytes) for offset in batch)
            targets = self._target.ctypes.data + numpy.arange(at, at + BATCH_PAGES) * page_bytes % BUFFER_BYTES
            request = -1, b"", 0, bytes(16 * BATCH_PAGES), targets.tobytes(), *pieces, segment, entries
            started = time.perf_counter()
            ((error, *_),) = native.read([request], math.inf, CORES)
            spent_s += time.perf_counter() - started
            assert not error
        return self._size_bytes / spent_s / 1e9

    def tcp_speed(self):
        """`sendfile` over loopback on a connection for each core, with no checksum and no pause between batches."""
        share_bytes, step_bytes = self._size_bytes // CORES, BUFFER_BYTES // CORES

        def send(address, number):
            with socket.create_connection(address) as connection:
                at, end = number * share_bytes, (number + 1) * share_bytes
                while at < end:
                    at += os.sendfile(connection.fileno(), self._file, at, end - at)

        def receive(server, number):
            with server.accept()[0] as connection:
                while connection.recv_into(self._target[number * step_bytes :], step_bytes, socket.MSG_WAITALL):
                    pass

        with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(2 * CORES) as threads:
            started = time.perf_counter()
            ends = [(send, server.getsockname()), (receive, server)]
            for job in [threads.submit(*end, number) for number in range(CORES) for end in ends]:
                job.result()
            return CORES * share_bytes / (time.perf_counter() - started) / 1e9
