"""Where this process runs: under which kernel, and on which NUMA node."""

import ctypes
import socket
from functools import cache
from pathlib import Path

from kvstore_proto.host.procfs import read_text

# Unlike `libc.call`, PyDLL keeps the GIL. Taking the GIL back would cost more than this call does.
_getcpu = getattr(ctypes.PyDLL(None), "getcpu", None)


@cache
def boot_id() -> str:
    """An id that all processes under one kernel share, whatever their container and their host name."""
    return read_text(Path("/proc/sys/kernel/random/boot_id")).strip() or socket.gethostname()


def numa_node() -> int:
    """The NUMA node on which the calling thread runs at this moment, or -1."""
    node = ctypes.c_int(-1)
    if _getcpu:
        _getcpu(None, ctypes.byref(node))
    return node.value
