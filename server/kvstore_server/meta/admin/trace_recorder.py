"""Records lookups in Mooncake's trace format, for `kvstore replay`."""

import json
import logging
import queue
import threading
import time
from pathlib import Path

import numpy

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings.sizes import format_size
from kvstore_server.meta.events import LookedUp

log = logging.getLogger("kvstore")

BLOCK_TOKENS = 512  # The format's. Each of our pages is written as one full block, whatever it holds.
_ID_MASK = numpy.uint64(2**53 - 1)  # what every JSON reader takes exactly
_MAX_QUEUED = 4096


class TraceRecorder:
    """Appends on a thread of its own, so a slow disk costs lines of the trace and never a reply."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise KVStoreError(f"cannot write trace_file {path}: {error.strerror}") from None
        self._most_bytes = most_bytes
        self._queue: queue.Queue[tuple[float, bytes, int]] = queue.Queue(_MAX_QUEUED)
        self._is_recording = True
        threading.Thread(target=self._write, name="trace", daemon=True).start()

    def record(self, lookup: LookedUp) -> None:
        if self._is_recording and not self._queue.full():
            self._queue.put((time.time(), lookup.digests, lookup.namespace.salt))

    def _write(self) -> None:
        with self._file as file:
            try:
                while file.tell() + len(line := _line(*self._queue.get())) <= self._most_bytes:
                    file.write(line)
                log.warning("the trace has reached trace_max_size (%s), and ends here", format_size(self._most_bytes))
            except OSError as error:
                log.error("the trace ends here: %s", error.strerror)
        self._is_recording = False


def _line(unix_time_s: float, digests: bytes, salt: int) -> bytes:
    ids = ((numpy.frombuffer(digests, "<u8")[::2] ^ numpy.uint64(salt)) & _ID_MASK).tolist()
    fields = {"timestamp": int(unix_time_s * 1000), "input_length": len(ids) * BLOCK_TOKENS, "output_length": 0}
    return json.dumps({**fields, "hash_ids": ids}).encode() + b"\n"
