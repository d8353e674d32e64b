"""Records lookups in Mooncake's trace format, for `kvstore replay`."""

import errno
import json
import logging
import mmap
import os
import queue
import threading
import time
from pathlib import Path

import numpy

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.limits import MAX_CALL_PAGES, MAX_LOOKUP_STEP_PAGES
from kvstore_proto.settings.sizes import format_size
from kvstore_server.meta.events import LookedUp

log = logging.getLogger("kvstore")

BLOCK_TOKENS = 512  # The format's. Each of our pages is written as one full block, whatever it holds.
_ID_MASK = numpy.uint64(2**53 - 1)  # what every JSON reader takes exactly
_MAX_QUEUED, _MAX_LONG_LOOKUPS = 4096, 64
_MOST_WINDOWS = MAX_CALL_PAGES // MAX_LOOKUP_STEP_PAGES
_LINE_START = b'{"timestamp": '


class TraceRecorder:
    """Appends on a thread of its own, so a slow disk costs lines of the trace and never a reply."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path = path
        self._most_bytes = most_bytes
        self._queue: queue.Queue[tuple[float, tuple[bytes, ...], int]] = queue.Queue(_MAX_QUEUED)
        self._windows: dict[str, tuple[bytes, ...]] = {}  # of long lookups so far, by request id
        self._is_recording = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise KVStoreError(f"cannot write trace_file {path}: {error.strerror}") from None
            log.error("the trace ends here: %s", error.strerror)
        else:
            self._is_recording = True
            threading.Thread(target=self._write, name="trace", daemon=True).start()

    def record(self, lookup: LookedUp) -> None:
        """A long lookup is written once its last window has come."""
        before = self._windows.pop(lookup.request_id, ()) if lookup.has_window_before else ()
        if not self._is_recording or (lookup.has_window_before and not 0 < len(before) < _MOST_WINDOWS):
            return
        windows = (*before, lookup.digests)
        if lookup.has_window_after:
            self._windows[lookup.request_id] = windows
            if len(self._windows) > _MAX_LONG_LOOKUPS:
                del self._windows[next(iter(self._windows))]
        elif not self._queue.full():
            self._queue.put((time.time(), windows, lookup.namespace.salt))

    def _write(self) -> None:
        try:
            with self._file as file:
                self._end_last_line()
                while file.seek(0, os.SEEK_END) + len(line := _line(*self._queue.get())) <= self._most_bytes:
                    self._append(line)
            log.warning("the trace has reached trace_max_size (%s), and ends here", format_size(self._most_bytes))
        except Exception as error:
            log.error("the trace ends here: %s", cause(error), exc_info=not isinstance(error, OSError))
        self._is_recording = False

    def _append(self, line: bytes) -> None:
        """Writes the whole line or none of it. A disk that fills takes a part, and fails only the next write."""
        start, written_bytes = self._file.tell(), 0
        try:
            while written_bytes < len(line):
                written_bytes += self._file.write(line[written_bytes:])
        except OSError:
            if written_bytes:
                self._file.truncate(start)
            raise

    def _end_last_line(self) -> None:
        """A crash or an earlier release may have cut it short, and our first line would then be joined to it."""
        if not self._file.seek(0, os.SEEK_END):
            return
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            last_line = text[(start := text.rfind(b"\n") + 1) :]
        is_ours = _LINE_START.startswith(last_line[: len(_LINE_START)])
        if last_line and is_ours and not last_line.endswith(b"}"):
            self._file.truncate(start)
        elif last_line:
            self._append(b"\n")


def _line(unix_time_s: float, windows: tuple[bytes, ...], salt: int) -> bytes:
    ids = ((numpy.frombuffer(b"".join(windows), "<u8")[::2] ^ numpy.uint64(salt)) & _ID_MASK).tolist()
    fields = {"timestamp": int(unix_time_s * 1000), "input_length": len(ids) * BLOCK_TOKENS, "output_length": 0}
    return json.dumps({**fields, "hash_ids": ids}).encode() + b"\n"
