"""The one task that changes a drive's files. It recovers, and then saves the rules, erases, reclaims and writes."""

import math
from functools import partial

from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.admission import Admission
from kvstore_server.node.core.disk.drive import Drive, Opened
from kvstore_server.node.core.disk.interfaces import Folder
from kvstore_server.node.core.disk.reads import Reads
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.disk.worker.reclaimer import Reclaimer
from kvstore_server.node.core.disk.worker.recovery import recover, region_numbers
from kvstore_server.node.core.disk.worker.scrubber import Scrubber
from kvstore_server.node.core.disk.worker.writer import Writer, most_file_bytes
from kvstore_server.node.core.effects import Flush, Steps, Wait

_IDLE_S = 0.5
_PAUSE_AFTER_ERROR_S, _PAUSE_WHILE_OUT_S = 0.2, 10.0


class Worker:
    def __init__(
        self, shared: Shared, drive: Drive, opened: Opened, admission: Admission, reads: Reads, services: list[str]
    ) -> None:
        self._shared, self._drive, self._opened, self._admission = shared, drive, opened, admission
        self._services, self._saved_rules, self._clock = services, opened.rules, shared.host.clock
        self._writer = Writer(shared, drive, first_number=max(region_numbers(opened), default=-1) + 1)
        self._reclaimer = Reclaimer(shared, drive, reads, self._writer)
        self._scrubber = Scrubber(shared, drive, self._writer)

    def run(self) -> Steps[None]:
        """Never ends. A drive that is out gets no more pages, but erasing there is still tried."""
        drive = self._drive
        yield from self._start()
        drive.is_recovered = True
        while True:
            try:
                yield from self._step()
            except OSError as error:
                drive.note_error(error)
                until = self._clock() + (_PAUSE_WHILE_OUT_S if drive.is_out else _PAUSE_AFTER_ERROR_S)
                while self._clock() < until:
                    yield Wait(until, is_idle=True)

    def _start(self) -> Steps[None]:
        shared, drive, opened = self._shared, self._drive, self._opened
        unwanted = [name for name in opened.sizes if name.endswith(format.TWIN_SUFFIX)]
        if opened.is_foreign(self._services):
            while not shared.core.reporter.acked_sequence:  # A mistyped address then costs no page.
                yield Wait(self._clock() + _IDLE_S, is_idle=True)
            shared.host.warn(
                f"the pages in {drive.name} were stored under another meta_service_url, so they are erased"
            )
            unwanted, opened = [name for name in opened.sizes if name != format.RULES_NAME], opened._replace(sizes={})
        try:
            for name in unwanted:
                yield from drive.io_until_done(partial(_remove, name))
        except OSError as error:
            drive.take_out(f"its files cannot be removed ({error.strerror})")
        yield from recover(shared, drive, opened)

    def _step(self) -> Steps[None]:
        drive, writer, scrubber, admission = self._drive, self._writer, self._scrubber, self._admission
        yield from self._save_rules()
        if self._clock() >= scrubber.due_at:
            yield from scrubber.step()
        yield from self._reclaimer.make_room(0)  # `disk_size` may have been lowered.
        if self._clock() >= self._writes_due_at:
            yield from self._write()
        if self._clock() >= writer.sync_at:
            yield from writer.sync()
        due_at = min(scrubber.due_at, self._writes_due_at, writer.sync_at, self._clock() + _IDLE_S)
        if self._rules != self._saved_rules:  # They changed during one of the steps above.
            return
        drive.is_idle = not drive.is_out
        yield Wait(max(due_at, self._clock()), condition=admission.changed)
        drive.is_idle = False

    @property
    def _writes_due_at(self) -> float:
        """Idle drives take turns. Reads then use them all, and a chain's pages are reclaimed from all at about once."""
        drive = self._drive
        is_next = not any(other.is_idle and other.taken_bytes < drive.taken_bytes for other in self._shared.drives)
        can_write = is_next and self._shared.core.reporter.lists_disks and not drive.is_out
        return self._admission.due_at if can_write else math.inf

    def _write(self) -> Steps[None]:
        batch, added = self._admission.take(), []
        try:
            if batch:
                self._drive.taken_bytes += sum(parts.size_bytes for parts in batch)
                self._admission.changed.notify_all()
                yield from self._reclaimer.make_room(most_file_bytes(batch))
                yield from self._save_rules()  # The wear is saved before it is done.
                added = yield from self._writer.write(batch)
        finally:
            self._admission.finish(batch, sum(parts.size_bytes for parts in added))
        for parts in added:
            self._shared.core.reporter.stored_on_disk(parts, self._clock())
        yield Flush()

    @property
    def _rules(self) -> format.Rules:
        dram, shared = self._shared.core.table, self._shared
        return format.Rules(
            dram.epochs,
            dram.page_ttl_s,
            self._services,
            shared.wear.full_at,
            dram.incarnation,
            shared.geometry.drive_bytes,
        )

    def _save_rules(self) -> Steps[None]:
        rules = self._rules
        if rules != self._saved_rules:
            self._shared.wear.note_rules(len(data := format.pack_rules(rules)))
            if self._drive.is_out:  # It may be too full to take them, which must not keep it from being erased.
                self._saved_rules = rules
            yield from self._drive.io(lambda folder: folder.replace(format.RULES_NAME, data))
        self._saved_rules = rules


def _remove(name: str, folder: Folder) -> None:
    folder.remove([name])
