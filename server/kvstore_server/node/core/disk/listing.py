"""Tells each new session with the service of all that the drives hold, and unlists a drive that is taken out."""

import math
from collections.abc import Iterator

from kvstore_server.node.core.disk.drive import Drive, Region
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.effects import Steps, Wait
from kvstore_server.node.core.reporter import Reporter

_POLL_S = 0.05
_ANSWER_TIMEOUT_S = 30.0  # The session gives up on a silent service sooner.


class Listing:
    def __init__(self, shared: Shared) -> None:
        self._core, self._table, self._drives, self._clock = shared.core, shared.table, shared.drives, shared.host.clock
        self._listed_in: dict[Drive, Reporter] = {}
        self._unlisted: set[Drive] = set()

    @property
    def is_done(self) -> bool:
        return all(drive.is_out or self._listed_in.get(drive) is self._core.reporter for drive in self._drives)

    def run(self) -> Steps[None]:
        """Never ends."""
        while True:
            for drive in self._drives:
                reporter = self._core.reporter
                # DRAM is reported first, so that its hits come back as soon as they would with no disk.
                can_list = drive.is_recovered and reporter.lists_disks and reporter.is_synced
                if drive.is_out and drive not in self._unlisted:
                    yield from self._unlist(drive)
                elif can_list and not drive.is_out and self._listed_in.get(drive) is not reporter:
                    yield from self._list(drive, reporter)
            yield Wait(self._clock() + _POLL_S, is_idle=True)

    def _list(self, drive: Drive, reporter: Reporter) -> Steps[None]:
        for region in _oldest_first(drive):
            sequence = reporter.sequence  # We make each region's reports as the service works on those before.
            for parts in self._table.live(region):
                reporter.stored_on_disk(parts, self._clock())
            yield from reporter.await_ack(sequence, self._clock() + _ANSWER_TIMEOUT_S)
            if drive.is_out or not reporter.is_open:
                return
        self._listed_in[drive] = reporter

    def _unlist(self, drive: Drive) -> Steps[None]:
        for region in _oldest_first(drive):
            for parts in self._table.live(region):
                self._table.lose(parts, "lost")
            reporter = self._core.reporter
            yield from reporter.await_ack(reporter.sequence, self._clock() + _ANSWER_TIMEOUT_S)
        self._unlisted.add(drive)


def _oldest_first(drive: Drive) -> Iterator[Region]:
    """Regions come and go between the steps. Parts move only to the newest, so none is missed."""
    last = -math.inf
    while later := [region for number, region in drive.regions.items() if number > last]:
        for region in later:
            last = region.number
            yield region
