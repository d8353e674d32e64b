"""Serves pages from disk, by way of the staging memory. Nothing here changes what is in DRAM."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import islice

from kvstore_proto.net.wire import ASKS_AGAIN_SINCE, Status, transfer_timeout_s
from kvstore_proto.settings.sizes import KIB
from kvstore_server.node.core import records
from kvstore_server.node.core.disk.drive import OUR_OWN_SHORTAGES, SHORTAGE_PAUSE_S, Drive
from kvstore_server.node.core.disk.interfaces import BLOCK_BYTES, in_blocks
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.staging import Block, Lease, cut
from kvstore_server.node.core.disk.table import OFFSET_BITS, Held, offset_of, place
from kvstore_server.node.core.effects import Io, Steps, Wait
from kvstore_server.node.core.records import PARTS_A_STEP, Stored
from kvstore_server.node.core.requests import Pages

_ANSWER_WITHIN_S = 0.2  # A client takes a node that needs longer for slow.
_WAITS_A_DEADLINE = 4  # A client of protocol 1 may ask three times within one deadline.
_MOST_GAP_BYTES = 64 * KIB  # Reading this much in vain costs less than a second request.
_IDLE_S = 3600.0
_NOT_YET, _FAILED = records.without_bytes(Status.FULL), records.without_bytes(Status.FAILED)

_Cold = tuple[int, int, int]  # a page's place in its request, and its position and size on disk


class Asking(Enum):
    ONCE = auto()  # There is one answer, in which the pages that came too late have failed.
    FIRST = auto()  # What is in DRAM is answered at once, and the reader learns which pages are on disk.
    AGAIN = auto()  # Each answer has a share of those, while the next shares are being read.

    @classmethod
    def of(cls, request: Mapping[str, object], version: int) -> "Asking":
        return cls.ONCE if version < ASKS_AGAIN_SINCE else cls.AGAIN if request.get("again") else cls.FIRST


class Reads:
    def __init__(self, shared: Shared) -> None:
        self._dram, self._table, self._staging = shared.core.table, shared.table, shared.staging
        self._geometry, self._usage = shared.geometry, shared.usage
        self._host, self._clock = shared.host, shared.host.clock
        self._queues = {drive: (deque[Block](), shared.host.make_condition()) for drive in shared.drives}

    def find(self, pages: Pages, lease: Lease, asking: Asking) -> Steps[list[bytes]]:
        """A record for each page, from either tier. The lease has no end until the caller calls `extend`."""
        asks_again = asking is not Asking.ONCE
        staging = self._staging
        staging.release(lease)
        timeout_s = transfer_timeout_s(sum(pages.sizes), len(pages.sizes)) / _WAITS_A_DEADLINE
        deadline = self._clock() + (_ANSWER_WITHIN_S if asks_again else timeout_s)
        while True:
            # Pages leave DRAM and move on disk while we wait, so each turn starts afresh.
            found = records.of_sizes(self._dram.find(pages.partition, pages.digests), pages.sizes.tobytes())
            if all(found) or not (held := self._table.held(pages.partition)):
                return found
            staging.open(lease)
            has_answer = any(found)
            cold = self._mark_cold(pages, found, held, asks_again)
            ahead_bytes, due_bytes = self._shares(cold, asks_again)
            self._start(_leading(cold, ahead_bytes), lease)
            due = _leading(cold, due_bytes) if asking is not Asking.FIRST else []
            blocks = [staging.blocks.get(position) for _, position, _ in due]
            ready = [(page, block) for page, block in zip(due, blocks) if block and not block.is_pending]
            pending = {block for block in blocks if block and block.is_pending}
            can_answer = asks_again and (has_answer or (ready and not pending))
            if can_answer or len(ready) == len(due) or self._clock() >= deadline:
                for (at, position, size_bytes), block in ready:
                    found[at] = _staged(held[pages.digests[at]], block, position, size_bytes)
                return found
            yield Wait(deadline, condition=staging.changed)
            while any(block.is_pending for block in pending) and self._clock() < deadline:
                yield Wait(deadline, condition=staging.changed)

    def extend(self, lease: Lease, pages: int) -> None:
        """Call once the reader has its answer. Its deadline is for its whole call, of which this may be only half."""
        size_bytes = sum(block.size_bytes for block in lease.blocks)
        lease.until = self._clock() + transfer_timeout_s(2 * size_bytes, 2 * pages)

    def check(self, pages: Pages) -> Steps[list[bytes]]:
        """Drops the pages whose staged bytes are bad, and returns their digests. It waits for no drive.

        If a page is no longer staged, its reader was too late and copied something else.
        """
        held, lease = self._table.held(pages.partition), Lease()
        self._staging.open(lease)
        staged, positions = Stored(pages.partition, [], []), []
        for digest in filter(held.__contains__, pages.digests):
            position, size_bytes = place(held[digest])
            if (block := self._staging.blocks.get(position)) and not block.is_pending:
                self._staging.hold(block, lease)
                staged.digests.append(digest)
                staged.records.append(_staged(held[digest], block, position, size_bytes))
                positions.append(position)
        yield (checking := Io(lambda: self._host.memory.are_intact(staged)))
        self._staging.release(lease)
        held = self._table.held(pages.partition)
        damaged = [
            digest
            for digest, position, is_intact in zip(staged.digests, positions, checking.result())
            if not is_intact and digest in held and place(held[digest])[0] == position
        ]
        for digest in damaged:
            (region := self._table.region_of(held[digest])).drive.note_damage(region)
        self._table.lose(Stored(pages.partition, damaged, [held[digest] for digest in damaged]), "damaged")
        return damaged

    def serve(self, drive: Drive) -> Steps[None]:
        """Never ends. Several of these keep a drive busy."""
        (queue, arrived), staging = self._queues[drive], self._staging
        most_bytes = self._geometry.staging_bytes // (2 * len(self._queues))
        while True:
            # What a drive is reading when it hangs is lost for good, so no drive may have much of the staging memory.
            while not queue or 0 < drive.reading_bytes > most_bytes - queue[0].size_bytes:
                yield Wait(self._clock() + _IDLE_S, condition=arrived)
            block = queue.popleft()
            if block.is_pending and block.holds and not drive.is_out:
                staging.pin(block)
                drive.reading_bytes += block.size_bytes
                yield from self._read(block)
                drive.reading_bytes -= block.size_bytes
                staging.unpin(block)
                staging.changed.notify_all()
            else:
                staging.give_up(block)

    def _read(self, block: Block) -> Steps[None]:
        region, buffers = block.region, self._host.memory.views(block.extents)
        try:
            yield from region.drive.io(lambda it: it.read_pages(region.pages_name, block.start, buffers), is_read=True)
        except OSError as error:
            if region.serial in self._table.regions:
                yield from self._note_failure(block, error)
            self._staging.give_up(block)
        else:
            self._usage.read_bytes += block.size_bytes
            block.is_pending = False

    def _note_failure(self, block: Block, error: OSError) -> Steps[None]:
        region, is_gone = block.region, isinstance(error, FileNotFoundError)
        if error.errno in OUR_OWN_SHORTAGES:
            region.drive.note_error(error)
            yield Wait(self._clock() + SHORTAGE_PAUSE_S, is_idle=True)
            return
        live, positions = self._table.live(region), set(block.positions)
        if not is_gone:
            region.drive.note_error(error)
        elif live:  # A region that is being reclaimed has none by the time its files go.
            region.drive.note_damage(region)
        for parts in live:
            self._table.lose(parts.where([is_gone or place(each)[0] in positions for each in parts.records]), "damaged")

    def _mark_cold(self, pages: Pages, found: list[bytes], held: Held, asks_again: bool) -> list[_Cold]:
        """Gives each page that is only on disk the answer that it gets unless it is read. Returns those to read."""
        cold, places = [], [at for at, record in enumerate(found) if not record and pages.digests[at] in held]
        unread = _NOT_YET if asks_again else _FAILED
        for at in places:
            found[at] = unread
        unreadable = [drive for drive in self._queues if not drive.can_read]
        for at in islice(places, PARTS_A_STEP if asks_again else None):
            position, size_bytes = place(record := held[pages.digests[at]])
            if size_bytes != pages.sizes[at]:
                found[at] = b""
            elif unreadable and self._table.region_of(record).drive in unreadable:
                found[at] = _FAILED
            else:
                cold.append((at, position, size_bytes))
        return cold

    def _shares(self, cold: Sequence[_Cold], asks_again: bool) -> tuple[int, int]:
        """How many bytes to have the drives read, and how many of those to answer with."""
        staging_bytes = self._geometry.staging_bytes
        if not asks_again:
            return (most_bytes := staging_bytes * 3 // 4), most_bytes
        self._staging.end_overdue_leases()
        ahead_bytes = staging_bytes // (len(self._staging.leases) + 1)
        # The answers shrink towards the end, since no drive is busy while the reader copies the last.
        due_bytes = max(sum(size_bytes for _, _, size_bytes in cold) // 4, 2 * self._geometry.read_bytes)
        return ahead_bytes, min(due_bytes, ahead_bytes // 2)

    def _start(self, cold: Sequence[_Cold], lease: Lease) -> None:
        """Leases the blocks of these pages, and queues those that are new, for as long as there is space."""
        staging, unstaged = self._staging, []
        for _, position, size_bytes in cold:
            if block := staging.blocks.get(position):
                staging.hold(block, lease)
            else:
                unstaged.append((position, size_bytes))
        for positions, stop in _neighbours(unstaged, self._geometry.read_bytes):
            region, start = self._table.regions[positions[0] >> OFFSET_BITS], offset_of(positions[0])
            start -= start % BLOCK_BYTES
            size_bytes = in_blocks(offset_of(stop) - start)
            if not (extents := staging.take(size_bytes, left_bytes=self._geometry.write_bytes * len(self._queues))):
                return
            block = Block(region, start, size_bytes, extents, positions)
            staging.blocks.update(dict.fromkeys(positions, block))
            staging.hold(block, lease)
            queue, arrived = self._queues[region.drive]
            queue.append(block)
            arrived.notify()


def _staged(record: bytes, block: Block, position: int, size_bytes: int) -> bytes:
    return records.moved(record, cut(block.extents, offset_of(position) - block.start, size_bytes))


def _leading(cold: Sequence[_Cold], most_bytes: int) -> Sequence[_Cold]:
    """At least one."""
    for count, (_, _, size_bytes) in enumerate(cold):
        most_bytes -= size_bytes
        if count and most_bytes < 0:
            return cold[:count]
    return cold


def _neighbours(places: Iterable[tuple[int, int]], most_bytes: int) -> Iterator[tuple[list[int], int]]:
    """Groups the parts that one request can read. Each group comes with the position at which it ends."""
    positions: list[int] = []
    stop = 0
    for position, size_bytes in places:
        is_next = 0 <= position - stop <= _MOST_GAP_BYTES
        if positions and (not is_next or position + size_bytes - positions[0] > most_bytes):
            yield positions, stop
            positions = []
        positions.append(position)
        stop = position + size_bytes
    if positions:
        yield positions, stop
