"""What a node does for each request of a client. The caller runs one step of one operation at a time."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import filterfalse

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import TRANSFER_BASE_S, Status, transfer_timeout_s
from kvstore_server.node.core.effects import Steps, Wait
from kvstore_server.node.core.records import EXTENTS, Partition
from kvstore_server.node.core.reporter import Reporter
from kvstore_server.node.core.requests import Follow, Pages
from kvstore_server.node.core.table import Table

# This is less than a client allows, so that it learns that the write failed and does not suspect this node.
_TIMEOUT_S = 0.4 * TRANSFER_BASE_S
_ASK_AGAIN_S = 0.01
_MAX_PENDING_COPIES = 1 << 18


class Core:
    def __init__(self, segment_sizes: Sequence[int], numa_nodes: Sequence[int] = ()) -> None:
        self.table = Table(segment_sizes, numa_nodes)
        self.capacity_bytes = self.table.space.capacity_bytes
        self.reporter = Reporter(self.table)  # of the latest session with the service
        self._pending_copies: OrderedDict[tuple[Partition, bytes], float] = OrderedDict()  # and when each is given up

    def register(self, info: pb.NodeInfo) -> Reporter:
        """Starts a session with the service, in place of any earlier one."""
        self.reporter.close()
        self.reporter = Reporter(self.table)
        self.reporter.register(info)
        return self.reporter

    def find(self, pages: Pages, await_copies: bool, now: float) -> Steps[list[bytes]]:
        for digest in pages.digests if await_copies else ():
            until = self._pending_copies.get((pages.partition, digest), 0)
            while (pages.partition, digest) in self._pending_copies and now < until:
                now = yield Wait(until)
        return self.table.find(pages.partition, pages.digests)

    def reserve(
        self, pages: Pages, footprint_bytes: int, nearest: int, as_copy: bool, now: float
    ) -> Steps[list[bytes] | Status]:
        """Extents for each part, which are the caller's until `commit` or `release`. Only the service evicts.

        A copy may ask for evictions too, once older copies are not enough. Otherwise a full node could never keep one.
        """
        deadline = now + _TIMEOUT_S
        while not self.table.is_stale(pages.partition):
            reporter = self.reporter
            if not reporter.is_open and not as_copy:
                return Status.FAILED
            if extents := self.table.reserve(pages.sizes, footprint_bytes, nearest):
                return extents
            if not reporter.is_open or footprint_bytes > self.capacity_bytes or now >= deadline:
                return Status.FULL
            space = self.table.space
            is_enough_coming = space.free_bytes + space.erasing_bytes + self.table.copies.size_bytes >= footprint_bytes
            if is_enough_coming or self.table.reserved_bytes + footprint_bytes > self.capacity_bytes:
                now = yield Wait(deadline)  # No eviction is needed, or none would be enough.
                continue
            drops_before = reporter.drops_applied
            now = yield from reporter.await_ack(reporter.ask_for_space(footprint_bytes), deadline)
            if reporter.drops_applied == drops_before and as_copy:
                deadline = now  # Nothing here can go cheaply, and a reader is waiting.
            elif reporter.drops_applied == drops_before:
                ask_at = min(now + _ASK_AGAIN_S, deadline)  # Other writes must end before their pages can go.
                while now < ask_at and reporter.drops_applied == drops_before:
                    now = yield Wait(ask_at)
        return Status.STALE

    def release(self, extents: list[bytes], footprint_bytes: int) -> None:
        self.table.release(extents, footprint_bytes)

    def commit(
        self,
        pages: Pages,
        new: list[bytes],
        footprint_bytes: int,
        ticket: int,
        as_copy: bool,
        now: float,
        is_move: bool = False,
    ) -> Steps[Status]:
        """OK only once the service lists the parts, so that any client's next lookup finds them."""
        table, reporter = self.table, self.reporter
        if table.is_stale(pages.partition):
            table.release([record[EXTENTS] for record in new], footprint_bytes)
            return Status.STALE
        if as_copy:
            table.store_copies(pages.partition, pages.digests, new, footprint_bytes)
            return Status.OK
        kept = table.store(pages.partition, pages.digests, new, footprint_bytes)
        if not reporter.is_open:
            return Status.FAILED  # The next full report will bring them.
        sequence = reporter.stored(
            pages.partition, pages.digests, kept, dated_at=now if is_move else None, ticket=ticket
        )
        yield from reporter.await_ack(sequence, now + _TIMEOUT_S)
        if reporter.acked_sequence < sequence:
            return Status.FAILED
        return Status.STALE if table.is_stale(pages.partition) else Status.OK

    def report_unreadable(self, pages: Pages, damaged: list[tuple[bytes, bytes]], now: float) -> Steps[bytes]:
        """A reader could not get these. Drops the `damaged` records, and has the service unlist all that we lack.

        Returns one byte a page: 1 if it was here until now.
        """
        were_here = bytes(map(bool, self.table.find(pages.partition, pages.digests)))
        for digest, record in damaged:
            self.table.drop_damaged(pages.partition, digest, record)
        held, reporter = self.table.partitions.get(pages.partition, ()), self.reporter
        if reporter.is_open and (lacking := [digest for digest in pages.digests if digest not in held]):
            if self.table.disk:
                self.table.disk.report_lacking(pages.partition, lacking)
            yield from reporter.await_ack(reporter.damaged(pages.partition, lacking), now + _TIMEOUT_S)
        return were_here

    def follow(self, request: Follow) -> dict[str, object]:
        """Which pages have left since the cursor, and which of these are here.

        A page is here while each of the parts is in memory or on disk. Copies do not count.
        """
        table = self.table
        epoch = table.epochs.of(request.namespace)
        partitions = [Partition(request.namespace, epoch, part) for part in request.parts]
        dropped = table.removals.since(request.cursor, partitions)
        here = {*request.digests, *(dropped or ())}
        for partition in partitions:
            on_disk = table.disk.held(partition) if table.disk else {}
            not_in_memory = filterfalse(table.held(partition).__contains__, here)
            here -= set(filterfalse(on_disk.__contains__, not_in_memory))
        return {
            "epoch": epoch,
            "cursor": table.removals.cursor,
            "gone": None if dropped is None else b"".join(set(dropped) - here),
            "held": bytes(map(here.__contains__, request.digests)),
        }

    def begin_copies(self, pages: Pages, now: float) -> bytes:
        """One byte a page: 1 if the caller is to fetch it and leave a copy, 0 if it is here or another will."""
        pending, until = self._pending_copies, now + transfer_timeout_s(sum(pages.sizes), len(pages.sizes)) / 2
        while pending and (len(pending) > _MAX_PENDING_COPIES or next(iter(pending.values())) < now):
            pending.popitem(last=False)
        granted = bytearray(len(pages.digests))
        for at, (digest, record) in enumerate(zip(pages.digests, self.table.find(pages.partition, pages.digests))):
            if not record and pending.get((pages.partition, digest), -1) < now:
                pending[pages.partition, digest], granted[at] = until, 1
        return bytes(granted)

    def end_copies(self, pages: Pages) -> None:
        for digest in pages.digests:
            self._pending_copies.pop((pages.partition, digest), None)
