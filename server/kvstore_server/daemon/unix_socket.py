"""A daemon's Unix socket, which is made again if anyone removes it or its folder."""

import contextlib
import logging
import os
import socket
import stat
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.host.socket_folder import stranger_owning
from kvstore_proto.net import sockets
from kvstore_server.daemon.listening import BACKLOG

log = logging.getLogger("kvstore")

_RETRY_S = 1.0


class UnixSocket:
    def __init__(self, path: Path, mode: int) -> None:
        self._folder = path.parent
        self._path = path
        self._mode = mode
        self._folder_status: os.stat_result | None = None
        self._closing = threading.RLock()
        self._last_failure = ""
        self._listen()
        _remove_dead_sockets(self._folder)

    def is_lost(self) -> bool:
        try:
            return not os.path.samestat(self._path.lstat(), self._status)
        except OSError:
            return True

    def restore(self) -> None:
        """Returns once there is a new `listener`. Clients that are connected notice nothing."""
        while not self.try_to_restore():
            time.sleep(_RETRY_S)

    def try_to_restore(self) -> bool:
        lost = self.listener
        try:
            with self._closing:
                self._listen()
        except KVStoreError as error:
            if str(error) != self._last_failure:
                log.warning("the socket %s was removed, and nobody new can use it: %s", self._path, error)
            self._last_failure = str(error)
            return False
        lost.close()
        self._last_failure = ""
        log.warning("the socket %s was removed, and has been made again", self._path)
        return True

    def close(self) -> None:
        self._closing.acquire()  # It is never released, so the socket is not made again while the process ends.
        with contextlib.suppress(OSError):
            self._path.unlink()
        self.listener.close()

    def _listen(self) -> None:
        with _explained(self._folder):
            self._make_folder()
            try:
                self._bind()
            except FileNotFoundError:  # A node that started between our bind and listen took the socket for dead.
                self._bind()

    def _make_folder(self) -> None:
        if make_folder(self._folder) and (
            former := self._folder_status
        ):  # Its group and mode may be what lets engines in.
            with contextlib.suppress(OSError):
                os.chown(self._folder, -1, former.st_gid)
            with contextlib.suppress(OSError):
                os.chmod(self._folder, stat.S_IMODE(former.st_mode))
        self._folder_status = self._folder.stat()

    def _bind(self) -> None:
        """Binds the final name, because systemd-tmpfiles spares only the names that the kernel lists as in use."""
        self._path.unlink(missing_ok=True)
        with contextlib.ExitStack() as undo:
            listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            with sockets.unix_address(self._path) as address:
                listener.bind(address)
            os.chmod(self._path, self._mode)  # No one can connect before `listen`.
            listener.listen(BACKLOG)
            self._status, self.listener = self._path.lstat(), listener
            undo.pop_all()


def make_folder(folder: Path) -> bool:
    """Returns whether it is new."""
    with _explained(folder):
        is_new = not folder.exists()
        folder.mkdir(0o775, parents=True, exist_ok=True)
        if owner := stranger_owning(folder):
            raise KVStoreError(
                f"{folder} belongs to user {owner}, who could pose as this node."
                " Remove that folder, or set socket_dir to another."
            )
    return is_new


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KVStoreError(
            f"cannot make a socket in {folder}: {cause(error)}. Set socket_dir to a writable folder."
        ) from None


def _remove_dead_sockets(folder: Path) -> None:
    for path in folder.glob("[0-9a-f]" * 16 + ".sock"):
        with contextlib.suppress(OSError):
            try:
                sockets.dial_unix(path, time.monotonic() + 0.1).close()
            except ConnectionRefusedError:
                if path.is_socket():
                    path.unlink()
