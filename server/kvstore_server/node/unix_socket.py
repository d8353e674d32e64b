"""The node's Unix socket, which is made again if anyone removes it or its folder."""

import contextlib
import logging
import os
import socket
import stat
import threading
import time
from pathlib import Path

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.host.socket_folder import stranger_owning
from kvstore_proto.net import sockets, wire
from kvstore_server.daemon.listening import BACKLOG

log = logging.getLogger("kvstore")

_RETRY_S = 1.0


class UnixSocket:
    def __init__(self, folder: Path, incarnation: int, mode: int) -> None:
        self._folder = folder
        self._path = folder / wire.socket_name(incarnation)
        self._mode = mode
        self._folder_status: os.stat_result | None = None
        self._closing = threading.Lock()
        self._listen()
        _remove_dead_sockets(folder)

    def is_lost(self) -> bool:
        try:
            return not os.path.samestat(self._path.lstat(), self._status)
        except OSError:
            return True

    def restore(self) -> None:
        """Returns once there is a new `listener`. Clients that are connected notice nothing."""
        lost, last_failure = self.listener, ""
        while True:
            try:
                with self._closing:
                    lost.close()
                    self._listen()
                return log.warning("the socket %s was removed, and has been made again", self._path)
            except KVStoreError as error:
                if str(error) != last_failure:
                    log.warning("the socket was removed, so new clients use TCP: %s", last_failure := str(error))
            time.sleep(_RETRY_S)

    def close(self) -> None:
        self._closing.acquire()  # It is never released, so the socket is not made again while the process ends.
        with contextlib.suppress(OSError):
            self._path.unlink()
        self.listener.close()

    def _listen(self) -> None:
        try:
            self._make_folder()
            try:
                self._bind()
            except FileNotFoundError:  # A node that started between our bind and listen took the socket for dead.
                self._bind()
        except OSError as error:
            raise KVStoreError(
                f"cannot make a socket in {self._folder}: {cause(error)}. Set socket_dir to a writable folder."
            ) from None

    def _make_folder(self) -> None:
        is_new = not self._folder.exists()
        self._folder.mkdir(0o775, parents=True, exist_ok=True)
        if owner := stranger_owning(self._folder):
            raise KVStoreError(
                f"{self._folder} belongs to user {owner}, who could pose as this node."
                " Remove that folder, or set socket_dir to another."
            )
        if is_new and (former := self._folder_status):  # Its group and mode may be what lets engines in.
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


def _remove_dead_sockets(folder: Path) -> None:
    for path in folder.glob("[0-9a-f]" * 16 + ".sock"):
        with contextlib.suppress(OSError):
            try:
                sockets.dial_unix(path, time.monotonic() + 0.1).close()
            except ConnectionRefusedError:
                if path.is_socket():
                    path.unlink()
