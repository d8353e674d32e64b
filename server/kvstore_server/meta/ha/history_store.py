"""The file that keeps the statistics' history through a restart. Each service has its own, with etcd too.

It is JSON lines under gzip, whose checksum shows any damage. Times are Unix times. The first line is the head, and each
other is a sample of the counts, oldest first. Row 0 is for everything, and row 1 for the models that have no row.

{"version": 1, "models": {"my-model": {"row": 2, "used_at": 1.8e9}}, "gaps": [[1.7e9, 1.8e9]],
 "events": [[1.8e9, "node_lost", {"node": "a", "used_bytes": 4096}]], "dropped_up_to": {"pull_failed": 1.7e9}}
{"at": 1.8e9, "rows": {"2": {"pages": {"lookup_pages": 1}, "tokens": {"lookup_pages": 64}}}}
"""

import asyncio
import gzip
import json
import logging
import threading
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from kvstore_server.daemon import health
from kvstore_server.meta.ha.durable import replace_durably
from kvstore_server.meta.stats.history import History, LogEntry, Sample
from kvstore_server.meta.stats.models import Model, Tally

log = logging.getLogger("kvstore")

FORMAT_VERSION = 1
SAVE_EVERY_S = 10.0


class _Head(BaseModel):
    models: dict[str, Model]
    gaps: list[tuple[float, float]]
    events: list[LogEntry]
    dropped_up_to: dict[str, float]


class _Sample(BaseModel):
    at: float = Field(allow_inf_nan=False)
    rows: dict[int, Tally]


class _LaterFormatError(Exception):
    pass


class HistoryFile:
    """Statistics never stop the service. A file that cannot be read or written gets a warning, and a note in stats."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "history.jsonl.gz"
        self._lock = threading.Lock()  # The last save may come while the thread of a cancelled one still runs.
        self._may_write = True
        self.history = History()
        try:
            self._load()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, _LaterFormatError) as error:
            self._may_write = False  # It may be whole, so it is left for a service that can read it.
            self._note_unsaved(f"cannot read {self._path}: {getattr(error, 'strerror', error)}")
        self._saved = self.history.samples[-1:]

    async def keep_saved(self) -> None:
        while True:
            await asyncio.sleep(SAVE_EVERY_S)
            with health.logged("saving the history"):
                await self.save()

    async def save(self) -> None:
        """A standby's history does not change, so it writes nothing."""
        history, samples = self.history, self.history.samples
        if not self._may_write or samples[-1:] == self._saved:
            return
        head = {
            "version": FORMAT_VERSION,
            "models": {label: asdict(model) for label, model in history.models.by_label.items()},
            "gaps": history.gaps[:],
            "events": history.events[:],
            "dropped_up_to": dict(history.dropped_up_to),
        }
        try:
            await asyncio.to_thread(self._write, head, samples)
        except OSError as error:
            self._note_unsaved(f"cannot write {self._path}: {error.strerror}")
        else:
            self._saved, history.why_unsaved = samples[-1:], None

    def _write(self, head: dict[str, Any], samples: list[Sample]) -> None:
        lines = [json.dumps(head).encode(), *(sample.line for sample in samples), b""]
        with self._lock:
            replace_durably(self._path, gzip.compress(b"\n".join(lines), compresslevel=1))

    def _load(self) -> None:
        stored = self._path.read_bytes()
        try:
            self.history = _decode(gzip.decompress(stored).splitlines())
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):
            aside = self._path.replace(self._path.with_name("history.damaged"))
            log.warning("%s is damaged, so the history of the stats starts anew. It is now %s.", self._path, aside)

    def _note_unsaved(self, why: str) -> None:
        if why != self.history.why_unsaved:
            log.warning("%s. The history of the stats will not survive a restart. Check state_dir.", why)
        self.history.why_unsaved = why


def _decode(lines: list[bytes]) -> History:
    fields = json.loads(lines[0])
    if fields["version"] > FORMAT_VERSION:
        raise _LaterFormatError(f"it has format {fields['version']}, and this release reads {FORMAT_VERSION}")
    head, history = _Head.model_validate(fields), History()
    history.samples = [Sample(_Sample.model_validate_json(line).at, line) for line in lines[1:]]
    history.gaps, history.events, history.dropped_up_to = head.gaps, head.events, head.dropped_up_to
    models, last = history.models, history.samples[-1].tallies()
    models.by_label = head.models
    # A model may have come or gone since the last sample.
    rows = [*models.tallies, *(model.row for model in head.models.values())]
    models.tallies = {row: last.get(row, Tally()) for row in rows}
    return history
