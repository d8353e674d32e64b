"""System calls through libc. They release the GIL, and do not depend on how Python was built.

conda's Python and some of uv's are built against a libc so old that `os` and `fcntl` lack memfds and seals. The
numbers below are the same on every architecture that kvstore supports.
"""

import ctypes
import os

MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_HUGETLB, MFD_HUGE_SHIFT = 1, 2, 4, 26
F_ADD_SEALS, F_GET_SEALS = 1033, 1034
F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW = 1, 2, 4
MAP_POPULATE = 0x8000
MADV_POPULATE_READ, MADV_POPULATE_WRITE = 22, 23
_FALLOC_FL_KEEP_SIZE, _FALLOC_FL_PUNCH_HOLE = 1, 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = _libc.read.restype = _libc.syscall.restype = ctypes.c_long


def call(name: str, *arguments: int | bytes) -> int:
    """Raises OSError if the call fails."""
    result: int = getattr(_libc, name)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def punch_hole(fd: int, offset: int, size_bytes: int) -> None:
    """Frees those bytes of a file, whoever has them mapped. They then read as zeros."""
    call("fallocate", fd, _FALLOC_FL_KEEP_SIZE | _FALLOC_FL_PUNCH_HOLE, offset, size_bytes)
