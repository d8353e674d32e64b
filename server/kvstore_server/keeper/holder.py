"""What a keeper and its node each do with the memory: watch their partner, and lend it to the next if that ends."""

import contextlib
import logging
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
from kvstore_server.daemon.unix_socket import UnixSocket
from kvstore_server.keeper import loan as protocol

log = logging.getLogger("kvstore")

_WAKE_EVERY_S = 0.25
_REQUEST_TIMEOUT_S = 1.0
_DYING_TAKES_S = 10.0  # The kernel tears down a large process's page tables before it closes its sockets.


class Holder:
    def __init__(self, loan: protocol.Loan, unix: UnixSocket, partner_role: str, partner: socket.socket | None) -> None:
        self._loan, self._unix, self._role = loan, unix, partner_role
        self._partner, self._partner_name = partner, f"a {partner_role}"
        self._has_said_goodbye = False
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
            self._free()
            raise KVStoreError(
                f"the kernel ran out of memory and killed the {self._role}, so the donation is freed and its pages are"
                " lost. Lower dram_size, or set engine_reserve to what the engines take."
            )
        level = logging.INFO if self._has_said_goodbye else logging.WARNING
        log.log(level, "the %s has ended. The pages are kept, and the next %s will get them", self._role, self._role)

    def _note_oom_kills(self) -> None:
        counts, now = self._oom_kills, time.monotonic()
        if now > counts[-1][0] + _WAKE_EVERY_S:
            counts.append((now, max(_count_oom_kills(), counts[-1][1])))  # A read that fails gives 0.
            while len(counts) > 1 and counts[1][0] < now - _DYING_TAKES_S:
                counts.popleft()

    def _free(self) -> None:
        """Ending would not free it in time: engines have it mapped, and the kernel would kill one of them next."""
        for made in self._loan.donation.segments:
            if not made.huge_pages:  # These would go back to their own pool, and an engine's read could die of SIGBUS.
                libc.punch_hole(made.fd, 0, made.size_bytes)
        os.ftruncate(self._loan.table_fd, 0)


def _count_oom_kills() -> int:
    return read_counters(Path("/proc/vmstat")).get("oom_kill", 0)
