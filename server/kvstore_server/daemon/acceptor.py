"""Takes connections from a listening socket, even when the process has no file descriptor left."""

import contextlib
import errno
import os
import socket
from collections.abc import Callable

from kvstore_server.daemon import health

RETRY_S = 0.05
_BATCH = 32  # An event loop serves its other peers between batches.


class Acceptor:
    """Holds a spare descriptor, and gives it up to turn a caller away who would otherwise wait out a deadline."""

    def __init__(self, listener: socket.socket, turn_away: Callable[[socket.socket], None]) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._turn_away = turn_away
        self._spare: int | None = None
        self._take_spare()

    def accept_waiting(self, admit: Callable[[socket.socket], None], has_room: Callable[[], bool]) -> bool:
        """Call it when the listener is readable. After False wait `RETRY_S`, because it may stay readable."""
        self._take_spare()
        for accepted in range(_BATCH):
            if not has_room():  # Callers wait in the kernel's backlog, where they take no descriptor.
                break
            try:
                connection, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                break
            except OSError as error:
                # Linux looks for a descriptor before it looks for a caller, so only the first try is sure of one.
                if accepted or self._listener.fileno() < 0:
                    break
                health.note_failure("accepting connections", error)
                return error.errno in (errno.EMFILE, errno.ENFILE) and self._turn_one_away()
            admit(connection)
        return True

    def close(self) -> None:
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None

    def _turn_one_away(self) -> bool:
        self.close()
        try:
            with self._listener.accept()[0] as connection, contextlib.suppress(OSError):
                self._turn_away(connection)
        except OSError:  # Another thread took the descriptor first.
            return False
        finally:
            self._take_spare()
        return True

    def _take_spare(self) -> None:
        if self._spare is None:
            with contextlib.suppress(OSError):
                self._spare = os.open("/", os.O_PATH)
