"""Runs lanes: all of a wave in one call of the kernel, so the GIL is given up once however many pages there are."""

import errno
import os
import time
from array import array
from collections.abc import Sequence
from concurrent import futures
from itertools import accumulate
from typing import NamedTuple

from kvstore_client.cluster import Attachment
from kvstore_client.core.requests import Lane, waves
from kvstore_client.transports.interface import Link
from kvstore_client.transports.mooncake import Buffer, Staged
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.host import identity
from kvstore_proto.net import sockets, wire
from kvstore_proto.net.wire import Status

_DEFAULT_MOST_THREADS = 4
_MIN_ENGINE_PAGE_BYTES = 4096  # It pays for each page apart, and thousands of tiny ones would miss the deadline.
_MAX_ENGINE_FAILURES = 3  # in a row, with one node; then TCP takes over for it


class _Staging(NamedTuple):
    lane: Lane
    link: Link
    buffer: Buffer
    staged: "futures.Future[Staged]"


class Transfer:
    """One call's reads and writes, under one deadline. A lane that could not run keeps no statuses."""

    def __init__(self, attachment: Attachment, size_bytes: int) -> None:
        self.attachment = attachment
        self.deadline = time.monotonic() + wire.transfer_timeout_s(size_bytes)
        self._threads = attachment.settings.copy_threads or min(len(os.sched_getaffinity(0)), _DEFAULT_MOST_THREADS)

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def read(self, lanes: Sequence[Lane], **fields: object) -> list[Lane]:
        """Returns the lanes as they were run, which may be smaller than they came."""
        ran = []
        for wave in waves(lanes, writing=False, streams=self._threads):
            stagings, direct = [], []
            for lane, link in self._borrow(wave):
                if staging := self._start_staging(lane, link):
                    stagings.append(staging)
                else:
                    direct.append((lane, link, lane.request("read", **fields)))
            self._run(direct, writing=False)
            for staging in stagings:
                self._finish_staging(staging)
            ran += wave
        return ran

    def write(self, lanes: Sequence[Lane], **fields: object) -> list[Lane]:
        ran = []
        for wave in waves(lanes, writing=True, streams=self._threads):
            requests = [
                (lane, link, lane.request("write", parents=lane.parents, segment=_nearest_segment(lane), **fields))
                for lane, link in self._borrow(wave)
            ]
            self._run(requests, writing=True)
            ran += wave
        return ran

    def _borrow(self, wave: Sequence[Lane]) -> list[tuple[Lane, Link]]:
        borrowed = []
        for lane in wave:
            if self.has_time:
                try:
                    borrowed.append((lane, lane.peer.borrow(self.deadline)))
                except (OSError, KVStoreError):
                    continue
        return borrowed

    def _run(self, requests: Sequence[tuple[Lane, Link, bytes]], writing: bool) -> None:
        if not requests:
            return
        packed = [
            (
                link.socket.fileno(),
                request,
                lane.seed,
                lane.digests,
                *lane.pieces(),
                link.mapping.packed if link.mapping else None,
            )
            for lane, link, request in requests
        ]
        outcomes = (native.write if writing else native.read)(packed, self.deadline, self._threads)
        for (lane, link, _), (error_number, statuses, message) in zip(requests, outcomes):
            lane.settle(statuses)
            if error_number:
                link.close()
                lane.peer.fail(_failure(error_number, message))
            else:
                lane.peer.give_back(link)

    def _start_staging(self, lane: Lane, link: Link) -> _Staging | None:
        reader = self.attachment.engine_reader
        if reader is None or link.mapping or sum(lane.page_sizes) < _MIN_ENGINE_PAGE_BYTES * len(lane.page_sizes):
            return None
        is_offered = "engine" in link.welcome and lane.peer.engine_failures < _MAX_ENGINE_FAILURES
        buffer = reader.take_buffer(sum(lane.page_sizes)) if is_offered else None
        if buffer is None:
            self.attachment.usage.count("fallbacks", node=lane.peer.info.incarnation)
            return None
        request = lane.request("read", extents_only=True)
        return _Staging(lane, link, buffer, reader.start(link, request, lane.page_sizes, buffer, self.deadline))

    def _finish_staging(self, staging: _Staging) -> None:
        lane, link, buffer, staged = staging
        try:
            statuses, expected = staged.result(sockets.seconds_left(self.deadline))
        except Exception as error:
            staged.add_done_callback(lambda _: link.close())
            lane.peer.engine_failures += 1
            lane.peer.fail(TimeoutError() if isinstance(error, futures.TimeoutError) else error)
            return
        sizes = array("Q", lane.page_sizes)
        sources = array("Q", accumulate(sizes[:-1], initial=buffer.address))
        lanes = lane.where([status == Status.OK for status in statuses])
        held = [at for at, status in enumerate(statuses) if status == Status.OK]
        outcome = bytearray(statuses)
        for found in lanes:
            starts, lengths = (array("Q", [column[at] for at in held]).tobytes() for column in (sources, sizes))
            ones = (array("I", [1]) * len(held)).tobytes()
            actual = native.copy(lane.seed, found.digests, starts, lengths, ones, *found.pieces(), self._threads)
            for at, checksum in zip(held, array("I", actual)):
                outcome[at] = Status.OK if checksum == expected[at] else Status.CORRUPT
        lane.settle(bytes(outcome))
        lane.peer.engine_failures = 0
        lane.peer.give_back(link)
        if self.attachment.engine_reader:
            self.attachment.engine_reader.give_back(buffer)


def _nearest_segment(lane: Lane) -> int:
    segments = lane.peer.info.segments
    if len(segments) < 2 or not lane.peer.mapping:
        return 0
    here = identity.numa_node()
    return next((number for number, segment in enumerate(segments) if segment.numa_node == here), 0)


def _failure(error_number: int, message: bytes) -> Exception:
    if error_number == errno.EPROTO and message:
        try:
            wire.parse_message(message)
        except KVStoreError as refusal:
            return refusal
    return OSError(error_number, os.strerror(error_number))
