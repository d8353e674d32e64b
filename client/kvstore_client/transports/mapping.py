"""A node's segments, mapped into this process."""

import contextlib
import fcntl
import mmap
import os
import weakref
from collections.abc import Sequence

from kvstore_proto.host import libc
from kvstore_proto.net.wire import SEGMENT
from kvstore_proto.settings.sizes import MIB

_POPULATE_BYTES = 256 * MIB  # One step is short, because it holds up the process's other calls to mmap.


class Mapping:
    """It is unmapped when the last connection that refers to it is closed, so never during a transfer."""

    def __init__(self, fds: Sequence[int]) -> None:
        regions: list[tuple[int, int]] = []
        weakref.finalize(self, _unmap, regions, os.getpid()).atexit = False
        for fd in fds:
            # A segment that could shrink would end us with SIGBUS.
            if not fcntl.fcntl(fd, libc.F_GET_SEALS) & libc.F_SEAL_SHRINK:
                raise ConnectionError("a segment is not sealed")
            size_bytes = os.fstat(fd).st_size
            try:
                address = libc.call("mmap", 0, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
            except OSError as error:
                raise OSError(error.errno, f"cannot map a segment: {error.strerror}") from None
            regions.append((address, size_bytes))
            # Neither a forked child nor a core dump should keep a node's memory.
            _advise(address, size_bytes, mmap.MADV_DONTFORK)
            _advise(address, size_bytes, mmap.MADV_DONTDUMP)
        self.packed = b"".join(SEGMENT.pack(*region) for region in regions)
        self._unpopulated = [
            (address + at, min(_POPULATE_BYTES, size_bytes - at))
            for address, size_bytes in regions
            for at in range(0, size_bytes, _POPULATE_BYTES)
        ][::-1]

    def populate_some(self) -> bool:
        """Fills in page tables ahead of the first transfer. False once all are filled. Linux before 5.14 ignores it."""
        if not self._unpopulated:
            return False
        _advise(*self._unpopulated.pop(), libc.MADV_POPULATE_READ)
        return True


def _advise(address: int, size_bytes: int, advice: int) -> None:
    with contextlib.suppress(OSError):
        libc.call("madvise", address, size_bytes, advice)


def _unmap(regions: list[tuple[int, int]], owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # In a child those addresses may hold something else.
        for region in regions:
            libc.call("munmap", *region)
