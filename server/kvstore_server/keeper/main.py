"""`kvstore-keeper`."""

import contextlib
import fcntl
import logging
import os
import socket
import time
from pathlib import Path

from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.host import libc
from kvstore_proto.net import sockets
from kvstore_proto.settings import KeeperSettings
from kvstore_proto.settings.sizes import format_size
from kvstore_server.daemon import output
from kvstore_server.daemon.command import run_daemon
from kvstore_server.daemon.unix_socket import UnixSocket, make_folder
from kvstore_server.keeper.holder import Holder
from kvstore_server.keeper.loan import KEEPER_SOCKET, NODE_SOCKET, Loan, borrow
from kvstore_server.memory import adopt, donate

log = logging.getLogger("kvstore")

_DIAL_TIMEOUT_S = 1.0
_RETRY_S = 0.2
_SOCKETS_RETURN_WITHIN_S = 0.6


def main() -> None:
    run_daemon("kvstore-keeper", KeeperSettings, _serve)


def _serve(settings: KeeperSettings) -> None:
    folder = settings.socket_dir
    if make_folder(folder):  # It may have been removed from under a keeper or a node, which makes its socket again.
        time.sleep(_SOCKETS_RETURN_WITHIN_S)
    with contextlib.ExitStack() as stack:
        unix = stack.enter_context(contextlib.closing(_listen_alone(settings)))
        node, loan = _adopt(folder) or (None, _take(settings))
        holder = stack.enter_context(contextlib.closing(Holder(settings, loan, unix, "node", node)))
        size_bytes = sum(made.size_bytes for made in loan.donation.segments)
        output.print_line(f"ready on unix://{folder / KEEPER_SOCKET} with {format_size(size_bytes)}")
        holder.run()


def _listen_alone(settings: KeeperSettings) -> UnixSocket:
    folder = os.open(settings.socket_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Two keepers that start together must not both find the name free.
        if other := _dial(settings.socket_dir / KEEPER_SOCKET):
            other.close()
            raise KVStoreError(
                f"another keeper is running in {settings.socket_dir}. Stop it, or set another socket_dir."
            )
        return UnixSocket(settings.socket_dir / KEEPER_SOCKET, settings.socket_mode)
    finally:
        os.close(folder)


def _adopt(folder: Path) -> tuple[socket.socket, Loan] | None:
    """The memory of a node that has outlived its keeper. A second donation beside that could exhaust the host."""
    has_asked = False
    while node := _dial(folder / NODE_SOCKET):
        if not has_asked:
            log.info("a node still has an earlier keeper's memory; waiting for it to hand that over")
        has_asked = True
        try:
            loan = borrow(node, f"pid {os.getpid()}")
        except OSError:
            node.close()
            time.sleep(_RETRY_S)
        except RefusedError as error:
            raise KVStoreError(f"the node in {folder} will not hand its memory over: {error}") from None
        else:
            adopt(loan.donation, must_lock=loan.donation.pinned)
            log.info("adopted the node's memory. New memory settings take effect only once both have been stopped")
            return node, loan
    return None


def _take(settings: KeeperSettings) -> Loan:
    return Loan(donate(settings), libc.call("memfd_create", b"kvstore-table", libc.MFD_CLOEXEC))


def _dial(path: Path) -> socket.socket | None:
    """None only if it is certain that no process listens there."""
    try:
        return sockets.dial_unix(path, time.monotonic() + _DIAL_TIMEOUT_S)
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except OSError as error:
        raise KVStoreError(
            f"cannot tell whether the memory behind {path} is in use: {error.strerror}."
            " Run the keeper and its node as one user, or in one group."
        ) from None


if __name__ == "__main__":
    main()
