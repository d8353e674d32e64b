"""A folder on a drive, as the core's `Folder`. Pages bypass the page cache, and the other files soon leave it."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence

from kvstore_proto.host import libc
from kvstore_server.node.core.disk.format import TWIN_SUFFIX

FILE_MODE = 0o600
_MAX_BUFFERS = 1024  # in one system call


class DirectFolder:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def lock(self) -> None:
        """Raises BlockingIOError if another has it."""
        fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def unlock(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def read_pages(self, name: str, offset: int, buffers: Sequence[memoryview]) -> None:
        with self._open(name, os.O_RDONLY | os.O_DIRECT) as fd:
            for some, at, _ in _calls(buffers, offset):
                os.preadv(fd, some, at)

    def write_pages(self, name: str, offset: int, buffers: Sequence[memoryview]) -> None:
        with self._open(name, os.O_WRONLY | os.O_CREAT | os.O_DIRECT) as fd:
            for some, at, size_bytes in _calls(buffers, offset):
                if os.pwritev(fd, some, at) < size_bytes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def read(self, name: str, most_bytes: int) -> bytes:
        with self._open(name, os.O_RDONLY) as fd:
            data = os.pread(fd, min(most_bytes, os.fstat(fd).st_size), 0)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            return data

    def append(self, name: str, data: bytes) -> None:
        with self._open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd, open(fd, "wb", closefd=False) as file:
            file.write(data)

    def replace(self, name: str, data: bytes) -> None:
        self.remove([twin := name + TWIN_SUFFIX])
        self.append(twin, data)
        self.sync([twin])
        os.replace(twin, name, src_dir_fd=self._fd, dst_dir_fd=self._fd)
        self.sync([])

    def punch(self, name: str, ranges: Iterable[tuple[int, int]]) -> None:
        with contextlib.suppress(FileNotFoundError), self._open(name, os.O_WRONLY) as fd:
            for start, stop in ranges:
                libc.punch_hole(fd, start, stop - start)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._fd)

    def sync(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError), self._open(name, os.O_RDONLY) as fd:
                os.fdatasync(fd)
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.fsync(self._fd)

    @contextlib.contextmanager
    def _open(self, name: str, flags: int) -> Iterator[int]:
        fd = os.open(name, flags | os.O_NOFOLLOW, FILE_MODE, dir_fd=self._fd)
        try:
            yield fd
        finally:
            os.close(fd)


def _calls(buffers: Sequence[memoryview], offset: int) -> Iterator[tuple[Sequence[memoryview], int, int]]:
    """The buffers, the offset and the size for each system call."""
    for start in range(0, len(buffers), _MAX_BUFFERS):
        some = buffers[start : start + _MAX_BUFFERS]
        yield some, offset, (size_bytes := sum(map(len, some)))
        offset += size_bytes
