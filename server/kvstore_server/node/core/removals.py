"""The parts that a node has lately dropped, for the engines on its host that tell a router what it holds."""

from collections import deque
from collections.abc import Collection, Sequence
from itertools import islice

from kvstore_proto.pages.digests import DIGEST_BYTES, split_digests
from kvstore_server.node.core.records import Partition

MAX_PARTS = 65536


class Removals:
    """It is off until someone reads it, and again once it has filled with nobody reading. A cursor counts entries."""

    def __init__(self) -> None:
        self.is_on = False
        self.cursor = 0
        # An entry has its partition's hash, since the names may take kilobytes.
        self._entries: deque[tuple[int, bytes]] = deque()
        self._parts = self._unread_parts = 0

    def note(self, partition: Partition, digests: Sequence[bytes]) -> None:
        if not (self.is_on and digests):
            return
        self._entries.append((hash(partition), b"".join(digests)))
        self.cursor += 1
        self._parts += len(digests)
        self._unread_parts += len(digests)
        self.is_on = self._unread_parts <= MAX_PARTS
        while self._parts > (MAX_PARTS if self.is_on else 0):
            self._parts -= len(self._entries.popleft()[1]) // DIGEST_BYTES
        self.cursor += not self.is_on  # What is dropped from now on goes unnoted, so no cursor may stay good.

    def since(self, cursor: int, partitions: Collection[Partition]) -> list[bytes] | None:
        """What these partitions may have dropped after that cursor, or None if some of it has been forgotten."""
        was_on, self.is_on, self._unread_parts = self.is_on, True, 0
        if not was_on or not 0 <= self.cursor - cursor <= len(self._entries):
            return None
        newest, wanted = islice(reversed(self._entries), self.cursor - cursor), set(map(hash, partitions))
        return split_digests(b"".join([digests for its_hash, digests in newest if its_hash in wanted]))
