"""Makes room on a drive by removing its oldest region. What is still needed there is written again first."""

from collections.abc import Iterator, Sequence

from kvstore_server.node.core import records
from kvstore_server.node.core.disk.admission import MAX_WRITE_PARTS
from kvstore_server.node.core.disk.drive import Drive, Region
from kvstore_server.node.core.disk.reads import Asking, Reads
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.staging import Lease
from kvstore_server.node.core.disk.worker.writer import Writer, most_file_bytes
from kvstore_server.node.core.effects import Flush, Steps
from kvstore_server.node.core.records import Stored
from kvstore_server.node.core.requests import Pages

# A page is needed if it, or one after it, was used in this latest share of its region's life. If that is more than may
# be written again, the next share is tried. The service knows the uses, so all nodes treat a chain's pages alike.
RECENT_SHARES = (0.8, 0.6, 0.4, 0.2, 0.05, 0.01)
_ANSWER_TIMEOUT_S = 1.0


class Reclaimer:
    def __init__(self, shared: Shared, drive: Drive, reads: Reads, writer: Writer) -> None:
        self._drive, self._reads, self._writer = drive, reads, writer
        self._core, self._table, self._staging, self._wear = shared.core, shared.table, shared.staging, shared.wear
        self._geometry, self._clock = shared.geometry, shared.host.clock

    def make_room(self, size_bytes: int) -> Steps[None]:
        drive = self._drive
        while not drive.is_out and drive.regions and drive.file_bytes + size_bytes > self._geometry.fill_bytes:
            self._writer.seal(region := next(iter(drive.regions.values())))
            if needed := (yield from self._needed(region)):
                for parts in self._writes(needed):
                    yield from self._rewrite(region, parts)
                yield from self._writer.sync()  # Otherwise a crash could take both copies.
            for parts in self._table.live(region):
                self._table.lose(parts, "evicted")
            yield Flush()
            yield from self._writer.remove(region)

    def _needed(self, region: Region) -> Steps[list[Stored]]:
        """The service answers by dropping the others."""
        reporter, live = self._core.reporter, self._table.live(region)
        for share in RECENT_SHARES:
            if not live or not reporter.lists_disks or self._wear.credit_bytes <= 0:
                break
            for parts in live:
                reporter.ask_if_needed(parts, unused_for_s=share * (self._clock() - region.written_at))
            yield from reporter.await_ack(sequence := reporter.sequence, self._clock() + _ANSWER_TIMEOUT_S)
            if reporter.acked_sequence < sequence:
                break
            live = self._table.live(region)
            size_bytes = sum(most_file_bytes([parts]) for parts in self._writes(live))
            has_room = self._drive.file_bytes + size_bytes <= self._geometry.drive_bytes
            if has_room and self._wear.allows_extra(size_bytes):
                return live
        return []

    def _writes(self, live: Sequence[Stored]) -> Iterator[Stored]:
        for parts in live:
            start = 0
            while start < len(parts.digests):
                count = records.count_within(parts.records[start : start + MAX_WRITE_PARTS], self._geometry.write_bytes)
                yield parts.cut(start, start := start + max(count, 1))

    def _rewrite(self, region: Region, parts: Stored) -> Steps[None]:
        pages = Pages(parts.partition, b"".join(parts.digests), parts.digests, records.sizes(parts.records))
        found = yield from self._reads.find(pages, (lease := Lease()), Asking.ONCE)
        # Those that DRAM has are taken from there, but keep the last use that the disk knows of.
        sources = parts._replace(records=list(map(records.dated_as, found, parts.records)))
        try:
            if (readable := sources.where(list(map(records.has_bytes, found)))).digests:
                self._reads.extend(lease, len(found))  # Writing needs staging memory too.
                yield from self._writer.write([readable], moved_from=region)
        finally:
            self._staging.release(lease)
