"""Faults that a switch file turns on: pages corrupted after kvstore has checked them, and writes that wait."""

import ctypes
import os
import time
from contextlib import suppress
from pathlib import Path


def damage_pages(_results, _session, _namespace, batches):
    """Follows `Session.read`. While the switch file names a pool, an eighth of each of its pieces is zeroed."""
    switch = Path(os.environ["SGLANG_RIG_DAMAGE_SWITCH"])
    if not switch.exists():
        return
    for batch in batches:
        if batch.part.group == switch.read_text():
            for address, size in zip(batch.addresses, batch.sizes):
                ctypes.memset(address, 0, size // 8)


def hold_writes(*_):
    """Precedes `Session.write`."""
    with suppress(FileNotFoundError):
        while Path(os.environ["SGLANG_RIG_DAMAGE_SWITCH"]).read_text() == "hold writes":
            time.sleep(0.05)
