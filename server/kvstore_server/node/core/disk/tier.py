"""The disk tier as the rest of the node sees it. Its driver must run each of `tasks` for good."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from kvstore_proto import kvstore_pb2 as pb
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.disk.admission import Admission
from kvstore_server.node.core.disk.drive import TICK_S, Drive, Opened
from kvstore_server.node.core.disk.geometry import READERS_A_DRIVE, Geometry
from kvstore_server.node.core.disk.interfaces import Host
from kvstore_server.node.core.disk.listing import Listing
from kvstore_server.node.core.disk.reads import Reads
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.staging import Staging
from kvstore_server.node.core.disk.table import DiskTable
from kvstore_server.node.core.disk.wear import Wear
from kvstore_server.node.core.disk.worker.recovery import region_numbers
from kvstore_server.node.core.disk.worker.worker import Worker
from kvstore_server.node.core.effects import Steps, Wait
from kvstore_server.node.core.records import Partition, Stored
from kvstore_server.node.core.requests import Pages

_ERASE_STAGING_EVERY_TICKS = 40
_SAVES_A_LIFETIME = 8  # A use reaches the index this seldom, so a restart may shorten a page's life by that share.


class Tier:
    def __init__(
        self,
        core: Core,
        folders: Sequence[Opened],
        staging_sizes: Sequence[int],
        geometry: Geometry,
        write_limit_bytes: int | None,
        services: list[str],
        host: Host,
    ) -> None:
        """`staging_sizes` has a size for each of the node's segments, which is 0 for those of DRAM."""
        dram, usage = core.table, pb.DiskUsage()
        full_at = max([opened.rules.wear_full_at for opened in folders if opened.rules], default=0.0)
        wear = Wear(write_limit_bytes, full_at, geometry.drive_bytes * len(folders), host.unix_clock, usage)
        # A full disk reclaims before its first write, when nothing has yet been admitted to pay for the heads.
        wear.credit_bytes = geometry.region_bytes * sum(bool(region_numbers(opened)) for opened in folders)
        drives = [Drive(opened, host, usage) for opened in folders]
        self.table, self.staging = DiskTable(core), Staging(staging_sizes, host)
        self._shared = shared = Shared(core, self.table, drives, self.staging, wear, geometry, host, usage)
        self.reads, self._admission, self._listing = Reads(shared), Admission(shared), Listing(shared)
        self.tasks = [self._watch(), self._listing.run(), *([self._offer_kept_pages()] if dram.partitions else [])]
        for drive, opened in zip(drives, folders):
            if opened.folder:
                self.tasks.append(Worker(shared, drive, opened, self._admission, self.reads, services).run())
                self.tasks += [self.reads.serve(drive) for _ in range(READERS_A_DRIVE)]
            if opened.rules and not opened.is_foreign(services):
                dram.set_rules(opened.rules.epochs, dram.page_ttl_s or opened.rules.page_ttl_s)
                dram.incarnation, dram.has_dropped = dram.incarnation or opened.rules.incarnation, True
        self._epochs, self._has_ttl = dram.epochs, bool(dram.page_ttl_s)
        dram.disk = self

    @property
    def unerased_bytes(self) -> int:
        return sum(drive.unerased_bytes for drive in self._shared.drives)

    def usage(self) -> pb.DiskUsage:
        usage, working = pb.DiskUsage(), [drive for drive in self._shared.drives if not drive.is_out]
        usage.CopyFrom(self._shared.usage)
        usage.capacity_bytes = len(working) * self._shared.geometry.fill_bytes
        usage.file_bytes = sum(drive.file_bytes for drive in working)
        usage.is_recovering = not self._listing.is_done
        return usage

    def held(self, partition: Partition) -> Mapping[bytes, bytes]:
        return self.table.held(partition)

    def offer(self, run: Stored) -> None:
        self._admission.offer(run)

    def renew(self, partition: Partition, digests: Sequence[bytes], used_at: float) -> None:
        save_after_s = self._shared.core.table.page_ttl_s / _SAVES_A_LIFETIME
        for region in self.table.renew(partition, digests, used_at):
            if used_at - region.indexed_at > save_after_s and self._shared.wear.allows_extra(region.index_bytes):
                region.drive.soil(region, 0)

    def drop(self, partition: Partition, digests: Sequence[bytes]) -> None:
        self.table.drop(partition, digests)

    def apply_rules(self) -> None:
        dram = self._shared.core.table
        is_stale, gains_ttl = cache(dram.is_stale), dram.page_ttl_s and not self._has_ttl
        for region in self.table.regions.values() if gains_ttl or dram.epochs != self._epochs else ():
            cleared_bytes = sum(region.bytes_in.pop(name) for name in list(filter(is_stale, region.bytes_in)))
            if cleared_bytes or gains_ttl:  # What was dropped before there was a TTL has yet to be erased.
                region.drive.soil(region, cleared_bytes, at_once=True)
        self._epochs, self._has_ttl = dram.epochs, bool(dram.page_ttl_s)
        self._admission.changed.notify_all()

    def expire(self, used_before: float) -> Iterator[None]:
        for region in list(self.table.regions.values()):
            for parts in self.table.live(region):
                self.table.lose(parts.where([at <= used_before for at in records.last_uses(parts.records)]), "expired")
            yield

    def check(self, pages: Pages) -> Steps[list[bytes]]:
        return self.reads.check(pages)

    def report_lacking(self, partition: Partition, digests: Sequence[bytes]) -> None:
        held = self.table.held(partition)
        self._shared.core.reporter.lost_from_disk(partition, [each for each in digests if each not in held], "damaged")

    def _watch(self) -> Steps[None]:
        clock = self._shared.host.clock
        while True:
            for _ in range(_ERASE_STAGING_EVERY_TICKS):
                until = clock() + TICK_S
                while clock() < until:
                    yield Wait(until, is_idle=True)
                for drive in self._shared.drives:
                    drive.tick()
                self.staging.end_overdue_leases()
            yield from self.staging.erase()

    def _offer_kept_pages(self) -> Steps[None]:
        """A keeper may hold pages that never reached a disk."""
        clock = self._shared.host.clock
        while not all(drive.is_recovered or drive.is_out for drive in self._shared.drives):
            yield Wait(clock() + TICK_S, is_idle=True)
        for parts in map(Stored._make, self._shared.core.table.walk()):
            self._admission.offer_unwritten(parts)
            yield Wait(clock())
