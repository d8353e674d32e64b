"""A node's free space, some of which is dirty: it still holds bytes that must be overwritten.

The eraser takes its extents out of the free space while it works on them, so it never touches a new page. A write takes
dirty space if there is not enough of the rest, and overwrites it in the eraser's place.
"""

from collections.abc import Iterable, Sequence

from kvstore_proto.settings.sizes import MIB
from kvstore_server.node.core.allocator import Allocator

ERASE_STEP_BYTES = 8 * MIB
_ERASE_STEP_BLOCKS = 512


class Space:
    def __init__(self, segment_sizes: Sequence[int], numa_nodes: Sequence[int] = ()) -> None:
        self._clean, self._dirty = Allocator(segment_sizes, numa_nodes), Allocator([0] * len(segment_sizes))
        self.capacity_bytes = self._clean.capacity_bytes
        self.erasing_bytes = 0  # Neither free nor used, for about a millisecond.
        self._erases_all = False
        self._has_leftovers = False  # Some parts have been freed and not erased.

    @property
    def free_bytes(self) -> int:
        return self._clean.free_bytes + self._dirty.free_bytes

    @property
    def unerased_bytes(self) -> int:
        return self._dirty.free_bytes + self.erasing_bytes

    def allocate(self, sizes: Sequence[int], footprint_bytes: int, nearest: int) -> list[bytes] | None:
        if self._clean.free_bytes < footprint_bytes <= self.free_bytes:
            # This is exactly what is lacking, so none of it stays among the clean blocks.
            self._clean.free([self._dirty.take_blocks(footprint_bytes - self._clean.free_bytes)])
        return self._clean.allocate(sizes, footprint_bytes, nearest)

    def free(self, parts: Iterable[bytes], must_erase: bool = False) -> int:
        """Returns the bytes freed."""
        if must_erase or self._erases_all:
            return self._dirty.free(parts)
        self._has_leftovers = True
        return self._clean.free(parts)

    def set_erases_all(self, erases_all: bool) -> None:
        """Whether evicted parts are erased too."""
        self._erases_all = erases_all
        if erases_all:
            self.erase_leftovers()

    def erase_leftovers(self) -> None:
        """Parts that were evicted or moved may lie anywhere in the free space."""
        if self._has_leftovers:
            self._dirty.free([self._clean.take_blocks(self.capacity_bytes)])
            self._has_leftovers = False

    def restore(self, free_extents: bytes) -> None:
        """In memory that another node has used, only these are free, and nobody knows what they hold."""
        self._clean.take_blocks(self.capacity_bytes)
        self._dirty.free([free_extents])

    def begin_erase(self) -> bytes:
        """Extents to overwrite, or none. The caller must then call `end_erase`."""
        before_bytes = self._dirty.free_bytes
        extents = self._dirty.take_blocks(ERASE_STEP_BYTES, _ERASE_STEP_BLOCKS)
        self.erasing_bytes += before_bytes - self._dirty.free_bytes
        return extents

    def end_erase(self, extents: bytes) -> None:
        self.erasing_bytes -= self._clean.free([extents])
