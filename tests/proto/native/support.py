"""Guarded memory, an independent CRC32C, and a scripted node."""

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
TIMEOUT_S = 60
GUARD = b"\xa5"


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_BYTE_CRCS = [_crc_of_byte(byte) for byte in range(256)]


def reference_crc32c(data, seed=0):
    crc = seed ^ 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _BYTE_CRCS[(crc ^ byte) & 0xFF]
    return crc ^ 0xFFFFFFFF


def pack(code, numbers):
    numbers = list(numbers)
    return struct.pack(f"<{len(numbers)}{code}", *numbers)


def later(seconds=TIMEOUT_S):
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
    """Parts in a memfd, each cut at random into that many `pieces`, with `gap` guard bytes around every piece."""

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
        self.fd = libc.call("memfd_create", b"native-test", libc.MFD_CLOEXEC)
        os.ftruncate(self.fd, self.size)
        self.map = mmap.mmap(self.fd, self.size)
        self.map[:] = self.image(bodies if filled else [])

        extents = [extent for part in self.parts for extent in part]
        base = address_of(self.map)
        self.digests = b"".join(map(digest, range(len(bodies))))
        self.counts = pack("I", map(len, self.parts))
        addresses = pack("Q", (base + offset for offset, _ in extents))
        self.pieces = addresses, pack("Q", (length for _, length in extents)), self.counts
        self.segments = wire.SEGMENT.pack(base, self.size)
        self.extents = pack_extents(extents)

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

    def request(self, connection, segments=None, message=b""):
        return connection.fileno(), message, SEED, self.digests, *self.pieces, segments


def pack_extents(extents):
    return b"".join(wire.EXTENT.pack(*extent) for extent in extents)


def entry(status, checksum=0, extents=()):
    return wire.ENTRY.pack(status, checksum, len(extents)) + pack_extents(extents)


def reply_of(entries):
    return wire.frame(wire.Kind.ENTRIES, b"".join(entries))


def read_reply(bodies, segment=None):
    extents = segment.parts if segment else [()] * len(bodies)
    return reply_of(entry(wire.Status.OK, *rest) for rest in zip(checksums_of(bodies), extents))


def status_reply(*statuses):
    return reply_of(map(entry, statuses))


def copy(source, target, threads=1):
    """Writes `source` into `target` as into a node's memory, and returns the checksums that the writer reports."""
    with connected(socket.AF_UNIX) as (ours, theirs):
        reserved = reply_of(entry(wire.Status.OK, 0, extents) for extents in target.parts)
        theirs.sendall(reserved + status_reply(*[wire.Status.OK] * len(target.parts)))
        ((error, _, _),) = write([source.request(ours, target.segments)], later(), threads)
        assert not error
        return receive_exactly(theirs, 4 * len(target.parts))


def receive_exactly(connection, size):
    data = bytearray()
    while len(data) < size:
        chunk = connection.recv(size - len(data))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


@contextmanager
def connected(family=socket.AF_INET):
    """The native module's end of a connection, and the node's, which blocks."""
    if family == socket.AF_UNIX:
        ours, theirs = socket.socketpair()
    else:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            ours = socket.create_connection(listener.getsockname())
            theirs, _ = listener.accept()
    with ours, theirs:
        ours.setblocking(False)
        theirs.settimeout(TIMEOUT_S)
        yield ours, theirs


@contextmanager
def meanwhile(script, *arguments):
    """Runs a node's script on a thread. It is Python, so a native call that kept the GIL would never be answered."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(script, *arguments)
        yield outcome
        outcome.result()


def run_in_new_process(function):
    """For a check that changes the whole process, or would end it if it failed."""
    module = "tests.proto.native." + Path(function.__code__.co_filename).stem
    command = [sys.executable, "-c", f"import {module}; {module}.{function.__name__}()"]
    subprocess.run(command, cwd=CHECKOUT, check=True, timeout=TIMEOUT_S)


def read(*arguments):
    """Each request's result, without the time that it took."""
    return [result[:3] for result in native.read(*arguments)]


def write(*arguments):
    return [result[:3] for result in native.write(*arguments)]
