"""Looks into a daemon's shared memory from outside, and limits it with a real cgroup."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.support import wait_until


class TableFile:
    """A journal's file, for a core with no daemon around it."""

    def __init__(self):
        self.data, self.is_full = bytearray(), False

    def size(self):
        return len(self.data)

    def read(self, offset, size_bytes):
        return bytes(self.data[offset : offset + size_bytes])

    def write(self, offset, data):
        if not self.is_full:
            self.data.extend(bytes(max(offset - len(self.data), 0)))
            self.data[offset : offset + len(data)] = data
        return not self.is_full

    def truncate(self, size_bytes):
        del self.data[size_bytes:]

    def discard(self, start, stop):
        self.data[start:stop] = bytes(stop - start)


def memfds(process, kind):
    """The paths of its `segment` or `table` files."""
    found = []
    for path in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path).startswith(f"/memfd:kvstore-{kind}"):
                found.append(path)
    return found


def donated_bytes(process):
    return b"".join(path.read_bytes() for path in memfds(process, "segment"))


@contextlib.contextmanager
def container(limit_bytes):
    """A memory cgroup inside our own. Yields the words that start a command in it, and its folder."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_v1 = "memory" in groups
    folder = Path("/sys/fs/cgroup" + (f"/memory{groups['memory']}" if is_v1 else groups[""]), f"kvstore-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup here ({error.strerror})")
    try:
        if not (limit := folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")).exists():
            pytest.skip("the memory controller is not delegated here")
        limit.write_text(str(limit_bytes))
        yield ["sh", "-c", f'echo $$ >{folder}/cgroup.procs && exec "$@"', "-"], folder
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()
