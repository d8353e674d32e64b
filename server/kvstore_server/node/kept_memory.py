"""A node's side of having a keeper: borrowing the memory, and the file in which its table is saved."""

import contextlib
import errno
import logging
import os
import time
from dataclasses import replace

from kvstore_proto.errors import RefusedError, cause
from kvstore_proto.host import libc
from kvstore_proto.net import sockets
from kvstore_proto.settings import NodeSettings
from kvstore_server.daemon import health
from kvstore_server.daemon.unix_socket import UnixSocket
from kvstore_server.keeper.holder import Holder
from kvstore_server.keeper.loan import KEEPER_SOCKET, NODE_SOCKET, Loan, borrow
from kvstore_server.memory import adopt
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.table import Table

log = logging.getLogger("kvstore")

_DIAL_TIMEOUT_S = 1.0
_RETRY_S = 0.1


def await_loan(settings: NodeSettings, name: str) -> tuple[Loan, Holder]:
    """The caller must run the holder, and close it."""
    path, last_problem = settings.socket_dir / KEEPER_SOCKET, ""
    log.info("asking the keeper at %s for its memory", path)
    while True:
        with contextlib.ExitStack() as unless_lent:
            try:
                keeper = unless_lent.enter_context(sockets.dial_unix(path, time.monotonic() + _DIAL_TIMEOUT_S))
                loan = borrow(keeper, name)
            except PermissionError:
                problem = f"this user may not open {path}. Run the keeper and its node as one user, or in one group"
            except OSError as error:
                problem = f"no keeper answers at {path} ({cause(error)}). Start kvstore-keeper with this socket_dir"
            except RefusedError as error:
                problem = f"the keeper at {path} refuses: {error}"
            else:
                unix = UnixSocket(settings.socket_dir / NODE_SOCKET, settings.socket_mode)
                unless_lent.pop_all()
                adopt(loan.donation, must_lock=False)
                return loan, Holder(settings, replace(loan, is_used=True), unix, "keeper", keeper)
        if problem != last_problem:
            log.warning("%s. This node waits, because use_keeper is set", (last_problem := problem).rstrip("."))
        time.sleep(_RETRY_S)


def warn_of_keeper(settings: NodeSettings) -> None:
    """For a node that is about to take memory of its own."""
    path = settings.socket_dir / KEEPER_SOCKET
    with contextlib.suppress(OSError), sockets.dial_unix(path, time.monotonic() + _DIAL_TIMEOUT_S):
        log.warning("a keeper runs at %s, but use_keeper is not set, so this node's memory comes on top of that", path)


def restore_table(table: Table, loan: Loan) -> None:
    from kvstore_server.node.core.restore import restore  # It imports numpy, which no other node needs.

    sizes = [made.size_bytes for made in loan.donation.segments]
    problem = restore(table, sizes, Journal(_TableFile(loan.table_fd)), loan.is_used)
    parts = sum(map(len, table.partitions.values()))
    if problem:
        outcome = f"with the {parts:,} parts that are sound" if parts else "empty"
        log.warning("the saved table cannot be read whole: %s. Starting %s", problem, outcome)
    elif loan.is_used:
        log.info("got %s parts back from the keeper", f"{parts:,}")


class _TableFile:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def size(self) -> int:
        return os.fstat(self._fd).st_size

    def read(self, offset: int, size_bytes: int) -> bytes:
        return os.pread(self._fd, size_bytes, offset)

    def write(self, offset: int, data: bytes) -> bool:
        with health.logged("saving the table for the next node"):
            if os.pwrite(self._fd, data, offset) < len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return True
        return False

    def truncate(self, size_bytes: int) -> None:
        os.ftruncate(self._fd, size_bytes)

    def discard(self, start: int, stop: int) -> None:
        libc.punch_hole(self._fd, start, stop - start)
