"""Guarded memory, an independent CRC32C, and a scripted peer."""

import mmap
import os
import random
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path

from kvstore_proto import native
from kvstore_proto.host import libc
from kvstore_proto.net import wire
from tests.support import CHECKOUT

SEED = 0xC0FFEE11
PATIENCE_S = 60
GUARD = b"\xa5"


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def reference_crc32c(data, seed=0):
    crc = seed ^ 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def pack(code, numbers):
    numbers = list(numbers)
    return struct.pack(f"<{len(numbers)}{code}", *numbers)


def later(seconds=PATIENCE_S):
    return time.monotonic() + seconds


def address_of(buffer):
    return int.from_bytes(native.addresses_of([memoryview(buffer)], False), "little")


def random_bodies(*sizes):
    return [random.Random(index).randbytes(size) for index, size in enumerate(sizes)]


def digest(part):
    return part.to_bytes(2, "little") * 8


def checksums_of(bodies, crc32c=native.crc32c):
    return [crc32c(digest(part) + body, SEED) for part, body in enumerate(bodies)]


class Memory:
    """Parts in a memfd, each cut at random into `pieces` spans, with `gap` guard bytes around every span."""

    def __init__(self, bodies, *, filled, pieces=3, gap=7, rng=None):
        rng = rng or random.Random(filled)
        self.sizes = [len(body) for body in bodies]
        self.parts = []
        end = gap
        for size in self.sizes:
            cuts = [0, *sorted(rng.randint(0, size) for _ in range(pieces - 1)), size]
            lengths = [stop - start for start, stop in pairwise(cuts)]
            *offsets, end = accumulate((length + gap for length in lengths), initial=end)
            self.parts.append(list(zip(offsets, lengths)))
        self.size = end + 1
        self.fd = libc.call("memfd_create", b"kernel-test", libc.MFD_CLOEXEC)
        os.ftruncate(self.fd, self.size)
        self.map = mmap.mmap(self.fd, self.size)
        self.map[:] = self.image(bodies if filled else [])

        self.runs = [run for part in self.parts for run in part]
        base = address_of(self.map)
        self.digests = b"".join(map(digest, range(len(bodies))))
        self.counts = pack("I", map(len, self.parts))
        addresses = pack("Q", (base + offset for offset, _ in self.runs))
        self.spans = addresses, pack("Q", (length for _, length in self.runs)), self.counts
        self.segments = wire.SEGMENT.pack(base, self.size)
        self.extents = pack_extents(self.runs)

    def __del__(self):
        os.close(self.fd)

    def image(self, bodies):
        image = bytearray(GUARD * self.size)
        for body, part in zip(bodies, self.parts):
            taken = 0
            for offset, length in part if body else ():
                piece = body[taken : taken + length]
                image[offset : offset + len(piece)] = piece
                taken += length
        return image

    def holds(self, bodies):
        """Whether it has these bodies, or as much of each as is given, and guard bytes everywhere else."""
        return self.map[:] == self.image(bodies)

    def lane(self, connection, segments=None, request=b""):
        return connection.fileno(), request, SEED, self.digests, *self.spans, segments


def pack_extents(runs):
    return b"".join(wire.EXTENT.pack(*run) for run in runs)


def entry(status, checksum=0, runs=()):
    return wire.ENTRY.pack(status, checksum, len(runs)) + pack_extents(runs)


def table(entries):
    return wire.frame(wire.Kind.ENTRIES, b"".join(entries))


def read_table(bodies, segment=None):
    runs = segment.parts if segment else [()] * len(bodies)
    return table(entry(wire.Status.OK, *rest) for rest in zip(checksums_of(bodies), runs))


def status_table(*statuses):
    return table(map(entry, statuses))


def receive_exactly(connection, size):
    data = bytearray()
    while len(data) < size:
        chunk = connection.recv(size - len(data))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


@contextmanager
def connected(family=socket.AF_INET):
    """The kernel's end of a connection, and the peer's, which blocks."""
    if family == socket.AF_UNIX:
        ours, theirs = socket.socketpair()
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            ours = socket.create_connection(listener.getsockname())
            theirs, _ = listener.accept()
    with ours, theirs:
        ours.setblocking(False)
        theirs.settimeout(PATIENCE_S)
        yield ours, theirs


@contextmanager
def meanwhile(script, *arguments):
    """Runs a peer's script on a thread. It is Python, so a kernel call that kept the GIL would never be answered."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(script, *arguments)
        yield outcome
        outcome.result()


def run_in_new_process(function):
    """For a check that changes the whole process, or would end it if it failed."""
    module = "tests.proto.native." + Path(function.__code__.co_filename).stem
    command = [sys.executable, "-c", f"import {module}; {module}.{function.__name__}()"]
    subprocess.run(command, cwd=CHECKOUT, check=True, timeout=PATIENCE_S)
