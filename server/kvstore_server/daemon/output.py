"""Standard output and error that never hold a daemon up. A thread writes each, and lines are dropped while it waits."""

import atexit
import contextlib
import io
import os
import queue
import select
import sys
import threading
import time

_MAX_QUEUED_WRITES = 4096
_DRAIN_TIMEOUT_S = 1.0


class _Outlet(io.TextIOBase):
    def __init__(self, name: str, fd: int) -> None:
        self._name = name
        self._fd = fd
        # Unlike Queue, this one may be written to by a signal handler or a finalizer that interrupts a write.
        self._queue: queue.SimpleQueue[str | threading.Event] = queue.SimpleQueue()
        self._dropped_lines = 0
        threading.Thread(target=self._run, name="output", daemon=True).start()

    def fileno(self) -> int:
        return self._fd

    def write(self, text: str) -> int:
        if self._queue.qsize() < _MAX_QUEUED_WRITES:
            self._queue.put(text)
        else:
            self._dropped_lines += text.count("\n")
        return len(text)

    def mark(self) -> threading.Event:
        """The event is set once all that came before it has been written."""
        self._queue.put(is_written := threading.Event())
        return is_written

    def _run(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                self._send(item)
            if self._dropped_lines and self._queue.empty():
                lines, self._dropped_lines = self._dropped_lines, 0
                self._send(f"{self._name} WARNING {lines} lines were dropped while nothing read this log\n")

    def _send(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")
        with contextlib.suppress(OSError):  # The reader has gone, or the disk is full.
            while data:
                try:
                    data = data[os.write(self._fd, data) :]
                except BlockingIOError:  # Another process that shares the pipe has made it non-blocking.
                    select.select([], [self._fd], [])


def never_block(name: str) -> None:
    """Replaces both streams, so that it also covers tracebacks and the logs of Python libraries."""
    if sys.stderr:
        sys.stderr = _Outlet(name, sys.stderr.fileno())
    if sys.stdout:
        # Lines that go to one place must keep their order.
        is_shared = sys.stderr and os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        sys.stdout = sys.stderr if is_shared else _Outlet(name, sys.stdout.fileno())
    atexit.register(drain)


def print_line(text: str) -> None:
    """`print` writes the newline separately, and another thread's line could come between."""
    print(f"{text}\n", end="")


def drain() -> None:
    """Gives the last lines a moment to leave."""
    deadline = time.monotonic() + _DRAIN_TIMEOUT_S
    for is_written in [stream.mark() for stream in (sys.stdout, sys.stderr) if isinstance(stream, _Outlet)]:
        is_written.wait(deadline - time.monotonic())
