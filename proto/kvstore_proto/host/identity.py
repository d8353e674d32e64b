"""What nodes and clients need to know of where they run."""

import ctypes
import socket
from functools import cache
from pathlib import Path


@cache
def boot_id() -> str:
    """Equal for all processes under one kernel, in whatever container and under whatever host name."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


def numa_node() -> int:
    """Where the calling thread runs at this moment, or -1."""
    node = ctypes.c_int(-1)
    if getcpu := getattr(_libc(), "getcpu", None):
        getcpu(None, ctypes.byref(node))
    return node.value


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)  # Keeps the GIL: taking it back would cost more than the call.
