"""One drive: its regions, what it has yet to erase, and whether it can be trusted."""

import errno
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.interfaces import Folder, Host, in_blocks
from kvstore_server.node.core.effects import Io, Result, Steps, Wait
from kvstore_server.node.core.records import Partition

# A request's time is counted in ticks, since seconds would also count a pause of the whole node.
TICK_S = 0.5
STALLED_TICKS, HUNG_TICKS = 4, 60
_MOST_ERRORS, _ERRORS_COUNT_FOR_S = 3, 60.0
_FULL = errno.ENOSPC, errno.EDQUOT
OUR_OWN_SHORTAGES = errno.EMFILE, errno.ENFILE, errno.ENOMEM  # These say nothing of the drive.
SHORTAGE_PAUSE_S = 0.1


class Opened(NamedTuple):
    """A folder as the node found it."""

    name: str
    folder: Folder | None  # None if it could not be opened
    sizes: Mapping[str, int]  # of our files
    rules: format.Rules | None
    failure: str = ""

    def is_foreign(self, services: list[str]) -> bool:
        """Whether another cluster wrote it. Its epochs would clear this cluster's pages."""
        return self.rules is not None and set(services).isdisjoint(self.rules.services)


class Region:
    def __init__(self, drive: "Drive", number: int, serial: int, now: float) -> None:
        self.drive = drive
        self.number = number  # in its files' names
        self.serial = serial  # in records. No other region of any drive has had it since the node started.
        self.pages_name, self.index_name = format.pages_name(number), format.index_name(number)
        self.pages_bytes = self.index_bytes = self.parts = 0
        self.written_at = self.indexed_at = now
        # These two include parts that have been dropped since the last scrub.
        self.digests: dict[Partition, bytes] = {}
        self.bytes_in: Counter[Partition] = Counter()

    @property
    def file_bytes(self) -> int:
        return in_blocks(self.pages_bytes) + in_blocks(self.index_bytes)


class Drive:
    def __init__(self, opened: Opened, host: Host, usage: pb.DiskUsage) -> None:
        self.name = opened.name
        self.regions: dict[int, Region] = {}  # by number, the oldest first
        self.file_bytes = self.unerased_bytes = 0
        self.dirty: dict[Region, int] = {}  # Their indexes are out of date. Each comes with its bytes to erase.
        self.scrub_at = -math.inf  # when the next pass over those may begin
        self.is_recovered = self.is_out = self.is_idle = False
        self.taken_bytes = 0  # of new pages
        self.reading_bytes = 0
        self._folder, self._host, self._usage = opened.folder, host, usage
        self._ticks: dict[Io[Any], int] = {}  # of the requests under way
        self._reads: set[Io[Any]] = set()
        self._errors_at: deque[float] = deque([-math.inf] * _MOST_ERRORS, _MOST_ERRORS)
        self._damage_told_at = -math.inf
        if opened.failure:
            self.take_out(opened.failure)

    @property
    def can_read(self) -> bool:
        return not self.is_out and all(self._ticks[request] < STALLED_TICKS for request in self._reads)

    def io(self, call: Callable[[Folder], Result], is_read: bool = False) -> Steps[Result]:
        """Raises OSError, which the caller must pass to `note_error`."""
        folder = self._folder
        assert folder is not None
        request = Io(lambda: call(folder), folder)
        self._ticks[request] = 0
        if is_read:
            self._reads.add(request)
        yield request
        del self._ticks[request]
        self._reads.discard(request)
        return request.result()

    def io_until_done(self, call: Callable[[Folder], Result]) -> Steps[Result]:
        """As `io`, but it waits out a shortage of the node's own. The call must be safe to repeat."""
        while True:
            try:
                return (yield from self.io(call))
            except OSError as error:
                if error.errno not in OUR_OWN_SHORTAGES:
                    raise
            yield Wait(self._host.clock() + SHORTAGE_PAUSE_S, is_idle=True)

    def tick(self) -> None:
        self._ticks = {request: ticks + 1 for request, ticks in self._ticks.items()}
        if not self.is_out and HUNG_TICKS in self._ticks.values():
            self._usage.errors += 1
            self.take_out(f"it has not answered for {HUNG_TICKS * TICK_S:g} s")

    def note_error(self, error: OSError) -> None:
        if self.is_out:
            return
        self._usage.errors += 1
        if error.errno in _FULL:
            self.take_out(f"it is full ({error.strerror})")
        elif error.errno not in OUR_OWN_SHORTAGES:
            self._errors_at.append(now := self._host.clock())
            if now - self._errors_at[0] < _ERRORS_COUNT_FOR_S:
                self.take_out(f"it failed {_MOST_ERRORS} times in a minute ({error.strerror})")
            else:
                self._host.warn(f"the drive of {self.name} failed a request ({error.strerror})")

    def note_damage(self, region: Region) -> None:
        self._usage.errors += 1
        if (now := self._host.clock()) > self._damage_told_at + _ERRORS_COUNT_FOR_S:
            self._damage_told_at = now
            self._host.warn(f"{self.name}/{region.pages_name} is damaged or gone, so some of its pages are dropped")

    def take_out(self, why: str) -> None:
        self.is_out, self._usage.failed_drives[self.name] = True, why
        self._host.warn(f"took the drive of {self.name} out, because {why}. Mend it, then restart this node")

    def resize(self, region: Region, pages_bytes: int, index_bytes: int) -> None:
        self.file_bytes -= region.file_bytes
        region.pages_bytes, region.index_bytes = pages_bytes, index_bytes
        self.file_bytes += region.file_bytes

    def soil(self, region: Region, unerased_bytes: int, at_once: bool = False) -> None:
        """Has the region scrubbed."""
        self.scrub_at = -math.inf if at_once else self.scrub_at
        self.dirty[region] = self.dirty.get(region, 0) + unerased_bytes
        self.unerased_bytes += unerased_bytes
