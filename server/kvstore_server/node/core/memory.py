"""How the core reaches the bytes of parts. It makes the slow calls outside the lock, by way of `Io`."""

from collections.abc import Sequence
from typing import Protocol

from kvstore_server.node.core.records import Stored


class Memory(Protocol):
    def views(self, extents: bytes) -> list[memoryview]: ...
    def erase(self, extents: bytes) -> None: ...
    def copy(self, parts: Stored, targets: Sequence[bytes]) -> list[bool]:
        """Copies each part to its target extents. Returns whether the bytes that arrived match its checksum."""

    def are_intact(self, parts: Stored) -> list[bool]: ...
