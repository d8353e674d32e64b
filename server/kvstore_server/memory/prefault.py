"""Faults segments in on several threads, while the calling thread stays free for signals and checks."""

import contextlib
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from kvstore_proto.settings.sizes import MIB, format_size
from kvstore_server.memory.host import Host
from kvstore_server.memory.segment import Segment, fault_in

log = logging.getLogger("kvstore")

_CHUNK_BYTES = 16 * MIB  # A chunk is small, so that a stop is prompt.
_MAX_THREADS = 16
_WATCH_INTERVAL_S = 0.05
_PROGRESS_INTERVAL_S = 2.0


class Prefault:
    def __init__(self, segments: Sequence[Segment], host: Host) -> None:
        self._total_bytes = self._left_bytes = sum(segment.size_bytes for segment in segments)
        self.small_bytes_left = sum(segment.size_bytes for segment in segments if not segment.huge_pages)
        self._threads = min(len(host.cpus), _MAX_THREADS, self._total_bytes // _CHUNK_BYTES + 1)
        self.in_flight_bytes = self._threads * _CHUNK_BYTES  # Up to this much of what is left is touched already.
        self._cpus = {node.id: node.cpus & host.cpus or host.cpus for node in host.numa_nodes}
        # The segments take turns, so that the threads spread over the NUMA nodes and over the files' locks.
        self._chunks = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*map(_chunks, segments))))
        self._lock = threading.Lock()

    @property
    def huge_bytes_left(self) -> int:
        with self._lock:
            return self._left_bytes - self.small_bytes_left

    def run(self, watch: Callable[[], None]) -> None:
        """Calls `watch` periodically. If that or a signal handler raises, the threads are stopped first."""
        started = reported = time.monotonic()
        with ThreadPoolExecutor(self._threads, "kvstore-prefault") as pool:
            try:
                running = {pool.submit(self._work) for _ in range(self._threads)}
                while running:
                    finished, running = wait(running, _WATCH_INTERVAL_S, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    if running:
                        watch()
                    if running and time.monotonic() - reported >= _PROGRESS_INTERVAL_S:
                        reported = time.monotonic()
                        self._report(reported - started)
            finally:
                with self._lock:
                    self._chunks = filter(None, ())

    def _report(self, elapsed_s: float) -> None:
        done_bytes = self._total_bytes - self._left_bytes
        left_s = elapsed_s * self._left_bytes / max(done_bytes, _CHUNK_BYTES)
        log.info("taken %s of %s, about %.0f s to go", format_size(done_bytes), format_size(self._total_bytes), left_s)

    def _work(self) -> None:
        while True:
            with self._lock:
                chunk = next(self._chunks, None)
            if chunk is None:
                return
            segment, address, size_bytes = chunk
            # Touching from the segment's own node is faster, and places it even where a sandbox forbids mbind.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, self._cpus[segment.numa_node])
            fault_in(address, size_bytes)
            with self._lock:
                self._left_bytes -= size_bytes
                self.small_bytes_left -= 0 if segment.huge_pages else size_bytes


def _chunks(segment: Segment) -> Iterator[tuple[Segment, int, int]]:
    for offset in range(0, segment.size_bytes, _CHUNK_BYTES):
        yield segment, segment.address + offset, min(_CHUNK_BYTES, segment.size_bytes - offset)
