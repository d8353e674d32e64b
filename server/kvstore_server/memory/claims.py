"""Tells the nodes of one host about each other, so that two never count the same free memory.

Each node publishes its claim as the name of an abstract Unix socket that accepts nothing. Such a name needs no
folder or permission, is listed in /proc/net/unix for every user and every container on the host's network, and
vanishes with its process however that ends.
"""

import contextlib
import re
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from kvstore_proto.host.procfs import read_text
from kvstore_proto.settings.sizes import MIB
from kvstore_server.memory.budget import Claim

_PREFIX = "kvstore-memory-1"  # The number is the format's version.
# PREFIX/TAG_HUGE/SIZE/PENDING/ENGINE/NUMA_MASK/CGROUP,... in hex. Older releases take TAG_HUGE for one random tag.
_CLAIM = re.compile(rf" @{_PREFIX}/[0-9a-f]+(?:_([0-9a-f]+))?{'/([0-9a-f]+)' * 4}/([0-9a-f,]*)$", re.MULTILINE)
_MAX_NAME_LENGTH = 107
_LOCK_POLL_S = 0.002


@contextlib.contextmanager
def host_lock(timeout_s: float) -> Iterator[bool]:
    """Yields whether the lock was taken. It times out because its holder may be frozen, and must not freeze us."""
    deadline = time.monotonic() + timeout_s
    while (lock := _bind(f"{_PREFIX}/turn")) is None and time.monotonic() < deadline:
        time.sleep(_LOCK_POLL_S)
    with lock or contextlib.nullcontext():
        yield lock is not None


def read_claims() -> list[Claim]:
    claims = []
    # The kernel may list a socket twice while others come and go.
    for match in {match[0]: match for match in _CLAIM.finditer(read_text(Path("/proc/net/unix")))}.values():
        huge_mib, size_mib, pending_mib, engine, mask = (int(field, 16) for field in match.groups("0")[:5])
        numa_nodes = frozenset(node for node in range(mask.bit_length()) if mask >> node & 1)
        cgroups = frozenset(int(group, 16) for group in match[6].split(",") if group)
        claims.append(Claim(size_mib * MIB, pending_mib * MIB, engine, numa_nodes, cgroups, huge_mib * MIB))
    return claims


class Publisher:
    """Publishes this process's claim. Hold the host lock to change it, so that no reader sees two claims."""

    def __init__(self) -> None:
        self.socket: socket.socket | None = None

    def publish(self, claim: Claim) -> None:
        mask = sum(1 << node for node in claim.numa_nodes if 0 <= node < 64)
        numbers = (-(-claim.size_bytes // MIB), -(-claim.pending_bytes // MIB), claim.engine, mask)
        tag = f"{secrets.token_hex(4)}_{claim.pending_huge_bytes // MIB:x}"
        name = "/".join([_PREFIX, tag, *(f"{number:x}" for number in numbers), ""])
        for group in sorted(claim.cgroups):
            if len(longer := f"{name}{group:x},") <= _MAX_NAME_LENGTH:
                name = longer
        renewed = _bind(name)
        self.withdraw()
        self.socket = renewed

    def withdraw(self) -> None:
        if self.socket is not None:
            self.socket.close()
            self.socket = None


def _bind(name: str) -> socket.socket | None:
    holder = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        holder.bind(f"\0{name}")
    except OSError:
        holder.close()
        return None
    return holder
