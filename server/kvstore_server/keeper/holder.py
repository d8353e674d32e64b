"""What a keeper and its node each do with the memory: watch their partner, and lend it to the next if that ends."""

import contextlib
import logging
import math
import os
import select
import socket
import time
from collections import deque
from pathlib import Path
from typing import NoReturn

from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.host import libc
from kvstore_proto.host.procfs import read_counters
from kvstore_proto.settings.models import DonationSettings
from kvstore_server.daemon.unix_socket import UnixSocket
from kvstore_server.keeper import loan as protocol
from kvstore_server.memory import is_short

log = logging.getLogger("kvstore")

_WAKE_EVERY_S = 0.25
_REQUEST_TIMEOUT_S = 1.0
_DYING_TAKES_S = 10.0  # The kernel tears down a large process's page tables before it closes its sockets.
_WATCHES_MEMORY_S = 10.0  # What the dead process has freed may last a while.


class Holder:
    def __init__(
        self,
        settings: DonationSettings,
        loan: protocol.Loan,
        unix: UnixSocket,
        partner_role: str,
        partner: socket.socket | None,
    ) -> None:
        self._settings, self._loan, self._unix, self._role = settings, loan, unix, partner_role
        self._partner, self._partner_name = partner, f"a {partner_role}"
        self._has_said_goodbye = False
        self._watches_memory_until = -math.inf
        self._oom_kills = deque([(time.monotonic(), _count_oom_kills())])  # the latest counts, oldest first

    def run(self) -> NoReturn:
        """Ends only by raising KVStoreError, once the host has run out of memory."""
        while True:
            poller = select.poll()
            for watched in filter(None, (self._partner, self._unix.listener)):
                poller.register(watched, select.POLLIN)
            ready = dict(poller.poll(1000 * _WAKE_EVERY_S))
            if self._partner and self._partner.fileno() in ready:
                self._hear(self._partner)
            elif ready:
                self._answer()
            elif self._unix.is_lost():
                self._unix.try_to_restore()
            # The kernel's count is of the whole host, where another container may only have met its own limit.
            if time.monotonic() < self._watches_memory_until and is_short(self._settings):
                self._free()
            self._note_oom_kills()

    def close(self) -> None:
        """Leaves the connection for the kernel to close, so that no new node starts while this one can still write."""
        self._unix.close()
        if partner := self._partner:
            with contextlib.suppress(OSError):
                partner.send(b"\n")
            partner.detach()

    def _answer(self) -> None:
        try:
            caller, _ = self._unix.listener.accept()
        except OSError:  # With no descriptor free, the listener stays readable.
            return time.sleep(_WAKE_EVERY_S)
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_lent:
            unless_lent.enter_context(caller)
            caller.settimeout(_REQUEST_TIMEOUT_S)
            try:
                name = protocol.read_request(caller)
                if self._partner:
                    raise RefusedError(f"{self._partner_name} has its memory, and only one {self._role} can")
            except RefusedError as error:
                return protocol.refuse(caller, str(error))
            protocol.lend(caller, self._loan)
            unless_lent.pop_all()
            self._watches_memory_until = -math.inf
            self._partner, self._partner_name, self._has_said_goodbye = caller, f"{self._role} {name!r}", False
            log.info("%s has the memory now", self._partner_name)

    def _hear(self, partner: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if partner.recv(1):
                self._has_said_goodbye = True
                return
        partner.close()
        self._partner = None
        if not self._has_said_goodbye and _count_oom_kills() > self._oom_kills[0][1]:
            self._watches_memory_until = time.monotonic() + _WATCHES_MEMORY_S
        level = logging.INFO if self._has_said_goodbye else logging.WARNING
        unlocked = ". Until then they are not locked" if self._role == "keeper" and self._loan.donation.pinned else ""
        log.log(level, "the %s has ended, and the pages are kept for the next%s", self._role, unlocked)

    def _note_oom_kills(self) -> None:
        counts, now = self._oom_kills, time.monotonic()
        if now > counts[-1][0] + _WAKE_EVERY_S:
            counts.append((now, max(_count_oom_kills(), counts[-1][1])))  # A read that fails gives 0.
            while len(counts) > 1 and counts[1][0] < now - _DYING_TAKES_S:
                counts.popleft()

    def _free(self) -> NoReturn:
        """Ending would not free it in time: engines have it mapped, and the kernel would kill one of them next."""
        for made in self._loan.donation.segments:
            if not made.huge_pages:  # These would go back to their own pool, and an engine's read could die of SIGBUS.
                libc.punch_hole(made.fd, 0, made.size_bytes)
        os.ftruncate(self._loan.table_fd, 0)
        raise KVStoreError(
            f"the {self._role} died as the kernel ran out of memory, so the donation is freed and its pages are lost."
            " Lower dram_size, or set engine_reserve to what the engines take."
        )


def _count_oom_kills() -> int:
    return read_counters(Path("/proc/vmstat")).get("oom_kill", 0)
