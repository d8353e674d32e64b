"""The sizes that follow from `disk_size`."""

from typing import NamedTuple

from kvstore_proto.settings.sizes import GIB, KIB, MIB
from kvstore_server.node.core.disk.interfaces import in_blocks

READERS_A_DRIVE = 8
REGIONS_A_DRIVE = 128  # A drive past 32 GiB has more.
_RULES_BYTES = 2 * MIB  # for the largest file of rules, and the one that replaces it


class Geometry(NamedTuple):
    drive_bytes: int  # the most that one drive's regions take
    region_bytes: int  # A region that has reached this takes no more writes.
    write_bytes: int  # These two are the most in one request to a drive, unless a single part is larger.
    read_bytes: int
    staging_bytes: int

    @classmethod
    def of(cls, disk_bytes: int, drives: int) -> "Geometry":
        share_bytes = disk_bytes // drives
        region_bytes = in_blocks(min(max(share_bytes // REGIONS_A_DRIVE, 256 * KIB), 256 * MIB))
        staging_mib = min(max(disk_bytes // 64, 32 * MIB * (drives + 1)), 4 * GIB) // MIB
        return cls(share_bytes - _RULES_BYTES, region_bytes, min(region_bytes, 4 * MIB), 2 * MIB, staging_mib * MIB)

    @property
    def fill_bytes(self) -> int:
        """New pages fill a drive this far. The rest is for a region's heads, or its index, to be written again."""
        return self.drive_bytes - self.region_bytes - self.write_bytes

    @property
    def most_part_bytes(self) -> int:
        return min(self.staging_bytes, self.drive_bytes) // 4
