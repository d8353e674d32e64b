"""Erases what has left a region, by punching holes in its file, and brings its index up to date."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.drive import Drive, Region
from kvstore_server.node.core.disk.interfaces import Folder
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.table import as_chunk, offset_of, place
from kvstore_server.node.core.disk.worker.writer import Writer
from kvstore_server.node.core.effects import Steps
from kvstore_server.node.core.records import Stored

# With a TTL, pages leave all the time. A pause between passes lets one new index stand for many of them.
_MOST_PAUSE_S, _PASSES_A_LIFETIME = 20.0, 4


class Scrubber:
    def __init__(self, shared: Shared, drive: Drive, writer: Writer) -> None:
        self._drive, self._writer = drive, writer
        self._dram, self._table, self._wear, self._host = shared.core.table, shared.table, shared.wear, shared.host
        self._pass: deque[Region] = deque()

    @property
    def due_at(self) -> float:
        return -math.inf if self._pass else self._drive.scrub_at if self._drive.dirty else math.inf

    def step(self) -> Steps[None]:
        """Scrubs one region."""
        drive = self._drive
        if not self._pass:
            pause_s = min(_MOST_PAUSE_S, (self._dram.page_ttl_s or math.inf) / _PASSES_A_LIFETIME)
            self._pass, drive.scrub_at = deque(drive.dirty), self._host.clock() + pause_s
        if (region := self._pass.popleft()) not in drive.dirty:
            return
        if not (live := self._table.live(region)):
            yield from self._writer.remove(region)
            yield from drive.io(lambda folder: folder.sync([]))
            return
        unerased_bytes = drive.dirty.pop(region)  # What is dropped from now on makes it dirty again.
        try:
            yield from self._scrub(region, live)
        except OSError:
            drive.soil(region, unerased_bytes)
            raise
        finally:
            drive.unerased_bytes -= unerased_bytes

    def _scrub(self, region: Region, live: Sequence[Stored]) -> Steps[None]:
        host, holes = self._host, list(_between(live, region.pages_bytes))
        index = format.pack_index([as_chunk(parts, region.written_at, host.unix_offset_s) for parts in live])

        def scrub(folder: Folder) -> None:
            # The holes come first. After a crash, the old index then leads the next node to punch them again.
            folder.punch(region.pages_name, holes)
            folder.sync([region.pages_name])
            folder.replace(region.index_name, index)

        self._wear.note_write(len(index))
        yield from self._drive.io(scrub)
        self._drive.resize(region, region.pages_bytes, len(index))
        region.digests = {parts.partition: b"".join(parts.digests) for parts in live}
        # A partition that was cleared meanwhile has been counted, and has made the region dirty again.
        region.bytes_in = Counter(
            {parts.partition: parts.size_bytes for parts in live if parts.partition in region.bytes_in}
        )
        region.indexed_at = host.clock()


def _between(live: Sequence[Stored], size_bytes: int) -> Iterator[tuple[int, int]]:
    at = 0
    for position, length in sorted(place(record) for parts in live for record in parts.records):
        if (start := offset_of(position)) > at:
            yield at, start
        at = max(at, start + length)
    if at < size_bytes:
        yield at, size_bytes
