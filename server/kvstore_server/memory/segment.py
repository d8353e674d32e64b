"""Creates one donated memfd, binds it to a NUMA node, locks it and faults it in."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from kvstore_proto.host import libc
from kvstore_proto.host.procfs import read_text
from kvstore_server.memory.budget import SegmentPlan

_MLOCK_ONFAULT = 1
_MPOL_BIND = 2
_POPULATE_BYTES = 64 << 20  # One step is short, because it holds up the process's other calls to mmap.
_SYS_MBIND = {"x86_64": 237, "aarch64": 235}  # libc has no wrapper.


@dataclass(frozen=True)
class Segment:
    fd: int  # It is sealed, so that no client can shrink it under the others.
    address: int  # It is mapped here, to read and write.
    size_bytes: int
    numa_node: int  # Where most of it is, or -1 if the kernel does not say.
    huge_pages: bool


def create(plan: SegmentPlan, transparent_huge_pages: bool) -> Segment:
    """This takes no small page yet. Huge pages are reserved at once, or it fails."""
    numa_node, size_bytes, huge_page_bytes = plan
    flags = libc.MFD_CLOEXEC | libc.MFD_ALLOW_SEALING
    if huge_page_bytes:
        flags |= libc.MFD_HUGETLB | (huge_page_bytes.bit_length() - 1) << libc.MFD_HUGE_SHIFT
    fd = libc.call("memfd_create", b"kvstore-segment", flags)
    try:
        os.ftruncate(fd, size_bytes)
        fcntl.fcntl(fd, libc.F_ADD_SEALS, libc.F_SEAL_SHRINK | libc.F_SEAL_GROW | libc.F_SEAL_SEAL)
        return attach(fd, numa_node, bool(huge_page_bytes), transparent_huge_pages)
    except OSError:
        os.close(fd)
        raise


def attach(fd: int, numa_node: int, huge_pages: bool, transparent_huge_pages: bool = True) -> Segment:
    """Maps a segment, which another process may have made."""
    if not fcntl.fcntl(fd, libc.F_GET_SEALS) & libc.F_SEAL_SHRINK:  # One that could shrink would end us with SIGBUS.
        raise OSError(errno.EINVAL, "a segment is not sealed")
    size_bytes = os.fstat(fd).st_size
    address = libc.call("mmap", 0, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
    # A core dump would be huge and hold users' prompts.
    for advice in [mmap.MADV_DONTDUMP, *([mmap.MADV_HUGEPAGE] if transparent_huge_pages else [])]:
        with contextlib.suppress(OSError):
            libc.call("madvise", address, size_bytes, advice)
    return Segment(fd, address, size_bytes, numa_node, huge_pages)


def release(segment: Segment) -> None:
    libc.call("munmap", segment.address, segment.size_bytes)
    os.close(segment.fd)


def bind(segment: Segment) -> None:
    """Makes its NUMA node reclaim page cache for it, where first touch alone would spill to another node."""
    if platform.machine() not in _SYS_MBIND:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    mask = (ctypes.c_uint64 * (segment.numa_node // 64 + 1))()
    mask[-1] = 1 << segment.numa_node % 64
    arguments = (segment.address, segment.size_bytes, _MPOL_BIND, ctypes.addressof(mask), len(mask) * 64 + 1, 0)
    libc.call("syscall", _SYS_MBIND[platform.machine()], *arguments)


def lock(segment: Segment) -> None:
    """Locks each page as it is faulted in, so a refusal comes before any is."""
    libc.call("mlock2", segment.address, segment.size_bytes, _MLOCK_ONFAULT)


def fault_in(address: int, size_bytes: int) -> None:
    """Raises OSError if the kernel has no page to give, where a plain write would die of SIGBUS."""
    try:
        libc.call("madvise", address, size_bytes, libc.MADV_POPULATE_WRITE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        end = address + size_bytes
        with open("/dev/zero", "rb", buffering=0) as zeros:  # Linux before 5.14 lacks that advice.
            while address < end:
                address += libc.call("read", zeros.fileno(), address, end - address)


def populate(segment: Segment, must_lock: bool) -> None:
    """Fills in the page tables for memory that exists already, and leaves its bytes alone. Only locking can fail."""
    for offset in range(0, segment.size_bytes, _POPULATE_BYTES):
        chunk = segment.address + offset, min(_POPULATE_BYTES, segment.size_bytes - offset)
        with contextlib.suppress(OSError):
            libc.call("madvise", *chunk, libc.MADV_POPULATE_READ)
        if must_lock and not segment.huge_pages:
            libc.call("mlock", *chunk)


def read_bytes_by_numa_node() -> dict[int, dict[int, int]]:
    """For each mapping's address, its bytes on each NUMA node."""
    mappings = re.findall(r"^(\w+) (.*) kernelpagesize_kB=(\d+)", read_text(Path("/proc/self/numa_maps")), re.MULTILINE)
    return {
        int(address, 16): {int(node): int(n) * int(page_kib) * 1024 for node, n in re.findall(r" N(\d+)=(\d+)", counts)}
        for address, counts, page_kib in mappings
    }
