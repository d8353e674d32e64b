"""Appends parts to a drive's newest region."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from kvstore_proto.net.wire import EXTENT
from kvstore_server.node.core import records
from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.admission import MAX_WRITE_PARTS
from kvstore_server.node.core.disk.drive import Drive, Region
from kvstore_server.node.core.disk.interfaces import BLOCK_BYTES, Folder, in_blocks
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.staging import cut
from kvstore_server.node.core.disk.table import OFFSET_BITS, as_chunk
from kvstore_server.node.core.effects import Io, Steps, Wait
from kvstore_server.node.core.records import Stored

MAX_REGION_PARTS = 4096  # Work on one region is then a short step.
_SYNC_AFTER_S, _BUFFER_TIMEOUT_S = 1.0, 3.0
_MOST_CHUNK_BYTES = 100  # beside a chunk's names and rows


def most_file_bytes(batch: Sequence[Stored]) -> int:
    """The most by which writing these makes a drive's files grow."""
    names_bytes = sum(len(parts.partition.namespace) + len(parts.partition.part) for parts in batch)
    index_bytes = names_bytes + sum(_MOST_CHUNK_BYTES + format.ROW_BYTES * len(parts.digests) for parts in batch)
    return in_blocks(sum(parts.size_bytes for parts in batch)) + in_blocks(index_bytes) + BLOCK_BYTES


class Writer:
    def __init__(self, shared: Shared, drive: Drive, first_number: int) -> None:
        self.sync_at = math.inf
        self._drive, self._table, self._staging, self._wear = drive, shared.table, shared.staging, shared.wear
        self._geometry, self._host = shared.geometry, shared.host
        self._next_number = first_number
        self._open: Region | None = None
        self._unsynced: dict[Region, None] = {}

    def write(self, batch: Sequence[Stored], moved_from: Region | None = None) -> Steps[list[Stored]]:
        """Returns the parts that it added to the table. The caller must have made room."""
        host, size_bytes = self._host, in_blocks(sum(parts.size_bytes for parts in batch))
        if self._drive.is_out or not (buffer := (yield from self._take_buffer(size_bytes))):
            return []
        region = self._open_region()
        start = region.pages_bytes
        try:
            yield (filling := Io(partial(self._fill, batch, buffer, size_bytes, region.serial << OFFSET_BITS | start)))
            written, region.written_at = filling.result(), host.clock()
            written_bytes = sum(parts.size_bytes for parts in written)
            index = format.pack_index([as_chunk(parts, region.written_at, host.unix_offset_s) for parts in written])
            # A write that fails may have left any part of its bytes.
            self._drive.resize(region, start + size_bytes, region.index_bytes + len(index))
            self._unsynced[region], self.sync_at = None, min(self.sync_at, host.clock() + _SYNC_AFTER_S)
            self._wear.note_write(size_bytes + len(index), 0 if moved_from else written_bytes)

            def append(folder: Folder) -> None:
                folder.write_pages(region.pages_name, start, host.memory.views(buffer))
                folder.append(region.index_name, index)

            yield from self._drive.io(append)
        except OSError:
            self._open = None
            self._drive.soil(region, size_bytes)
            raise
        finally:
            self._staging.give_back(buffer)
        added = [parts.where(self._are_wanted(parts, moved_from)) for parts in written]
        for parts in added:
            self._table.add(region, parts)
        if unwanted_bytes := written_bytes - sum(parts.size_bytes for parts in added):
            self._drive.soil(region, unwanted_bytes)
        return added

    def sync(self) -> Steps[None]:
        names = [name for region in self._unsynced for name in (region.pages_name, region.index_name)]
        self._unsynced, self.sync_at = {}, math.inf
        yield from self._drive.io(lambda folder: folder.sync(names))

    def seal(self, region: Region) -> None:
        """It gets no more writes."""
        if region is self._open:
            self._open = None

    def remove(self, region: Region) -> Steps[None]:
        """It must have no part left."""
        self.seal(region)
        self._unsynced.pop(region, None)
        yield from self._drive.io(lambda folder: folder.remove([region.pages_name, region.index_name]))
        self._table.remove_region(region)

    def _take_buffer(self, size_bytes: int) -> Steps[bytes | None]:
        deadline = self._host.clock() + _BUFFER_TIMEOUT_S  # This task has erasing to do too.
        while not (buffer := self._staging.take(size_bytes)) and self._host.clock() < deadline:
            yield Wait(deadline, condition=self._staging.changed)
        return buffer

    def _are_wanted(self, parts: Stored, moved_from: Region | None) -> list[bool]:
        """While they were being written, the drive may have been taken out, or the parts that moved been dropped."""
        table, held = self._table, self._table.held(parts.partition)
        if self._drive.is_out or not moved_from:
            return [not self._drive.is_out] * len(parts.digests)
        return [digest in held and table.region_of(held[digest]) is moved_from for digest in parts.digests]

    def _open_region(self) -> Region:
        region = self._open
        most_parts = MAX_REGION_PARTS - MAX_WRITE_PARTS
        if not region or region.file_bytes >= self._geometry.region_bytes or region.parts > most_parts:
            region = self._open = self._table.add_region(self._drive, self._next_number, self._host.clock())
            self._next_number += 1
        return region

    def _fill(self, batch: Sequence[Stored], buffer: bytes, size_bytes: int, position: int) -> list[Stored]:
        """Copies the parts end to end, and returns their records on disk. Those overwritten meanwhile are left out."""
        memory, written, at = self._host.memory, [], 0
        for parts in batch:
            sizes = records.sizes(parts.records)
            *starts, at = accumulate(sizes, initial=at)
            targets = list(map(partial(cut, buffer), starts, sizes))
            are_intact = memory.copy(parts, targets)
            memory.erase(b"".join([target for target, is_intact in zip(targets, are_intact) if not is_intact]))
            places = [EXTENT.pack(position + start, size) for start, size in zip(starts, sizes)]
            if any(are_intact):
                written.append(
                    parts._replace(records=list(map(records.moved, parts.records, places))).where(are_intact)
                )
        memory.erase(cut(buffer, at, size_bytes - at))
        return written
