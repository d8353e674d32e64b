"""Finds a drive's pages again by reading its indexes, a region at each step."""

import math

from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.drive import Drive, Opened, Region
from kvstore_server.node.core.disk.interfaces import in_blocks
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.table import of_rows
from kvstore_server.node.core.effects import Steps

_MOST_PAGES_BYTES = 1 << 31  # No region that we write is as large.


def region_numbers(opened: Opened) -> list[int]:
    matches = map(format.OUR_NAMES.fullmatch, opened.sizes)
    return sorted({int(match["region"], 16) for match in matches if match and match["region"]})


def recover(shared: Shared, drive: Drive, opened: Opened) -> Steps[None]:
    """The oldest region comes first, so that a head that was written again is found where it went."""
    table, host, damaged = shared.table, shared.host, 0
    for number in region_numbers(opened):
        region = table.add_region(drive, number, host.clock())
        drive.resize(region, opened.sizes.get(region.pages_name, 0), opened.sizes.get(region.index_name, 0))
        data = b""
        try:
            if region.index_bytes and not drive.is_out:
                data = yield from _read_index(region)
        except OSError as error:
            drive.note_error(error)
        if not _fill(shared, region, b"" if drive.is_out else data):
            damaged += 1
            drive.soil(region, region.pages_bytes)  # No clear would find the bytes that no index names.
    if damaged and not drive.is_out:
        regions = f"{damaged} of the {len(drive.regions)} regions in {drive.name}"
        host.warn(f"{regions} are torn or damaged. What is sound in them is kept")


def _read_index(region: Region) -> Steps[bytes]:
    return region.drive.io_until_done(lambda folder: folder.read(region.index_name, format.MAX_FILE_BYTES))


def _fill(shared: Shared, region: Region, data: bytes) -> bool:
    """False if the region is damaged."""
    chunks, is_sound = format.parse_index(data)
    now, offset_s, end = shared.host.clock(), shared.host.unix_offset_s, 0
    expired_before = now + offset_s - (shared.core.table.page_ttl_s or math.inf)
    size_bytes = min(region.pages_bytes, _MOST_PAGES_BYTES)
    for partition, written_at, rows in chunks:
        sound = [row for row in rows if 0 < row.size_bytes <= size_bytes - row.offset and math.isfinite(row.used_at)]
        is_sound &= len(sound) == len(rows)
        end = max([end, *[row.offset + row.size_bytes for row in sound]])
        wanted = [
            row for row in sound if row.used_at > expired_before and row.size_bytes <= shared.geometry.most_part_bytes
        ]
        if len(wanted) < len(sound):
            region.drive.soil(region, sum(row.size_bytes for row in sound) - sum(row.size_bytes for row in wanted))
        shared.table.add(region, of_rows(partition, wanted, region, offset_s, now))
        region.written_at = min(written_at - offset_s, now)
    region.indexed_at = region.written_at
    if in_blocks(end) < region.pages_bytes:
        region.drive.soil(region, 0)  # This is a write that never reached the index, or else a hole.
    return is_sound and bool(chunks)
