"""What the disk tier needs of its host. It calls a Folder only outside the lock, by way of `Io`."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from kvstore_server.node.core.effects import Condition
from kvstore_server.node.core.memory import Memory

BLOCK_BYTES = 4096  # Direct I/O needs its offsets, sizes and addresses to be multiples of this.


def in_blocks(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES) * BLOCK_BYTES


class Folder(Protocol):
    """One drive's files. A call may raise OSError or never return. A crash may undo any change before `sync`."""

    def read_pages(self, name: str, offset: int, buffers: Sequence[memoryview]) -> None:
        """Past the end of the file, it leaves the buffers as they are."""

    def write_pages(self, name: str, offset: int, buffers: Sequence[memoryview]) -> None: ...
    def read(self, name: str, most_bytes: int) -> bytes: ...
    def append(self, name: str, data: bytes) -> None: ...
    def replace(self, name: str, data: bytes) -> None:
        """After a crash the file is the old one or the new. This needs no `sync`."""

    def punch(self, name: str, ranges: Iterable[tuple[int, int]]) -> None:
        """Frees the bytes from each start to its stop. They then read as zeros."""

    def remove(self, names: Iterable[str]) -> None:
        """It is no error if one has gone already."""

    def sync(self, names: Iterable[str]) -> None: ...


class Host(NamedTuple):
    memory: Memory
    clock: Callable[[], float]  # The core's own, which files cannot use: it starts again when the host does.
    unix_clock: Callable[[], float]
    make_condition: Callable[[], Condition]
    warn: Callable[[str], None]

    @property
    def unix_offset_s(self) -> float:
        return self.unix_clock() - self.clock()
