"""Keeps Python's cycle collector away from the directory, since a full collection stops the service to walk it all.

The directory and the sessions free their objects by counting, and the collections of young objects take the cycles
that a request leaves. A full collection is only the last resort against a cycle that both have missed.
"""

import asyncio
import gc
import time
from pathlib import Path

from kvstore_proto.host.procfs import read_counters

_CHECK_EVERY_S = 60.0
_GROWTH = 1.05
_BUSY_SHARE, _BUSY_PAUSE_S, _QUIET_PAUSE_S = 0.2, 0.05, 0.5


async def collect_only_leaks(limit_bytes: int) -> None:
    """Eviction keeps the service within its memory limit, so growth beyond that is the sign of a leak."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1 << 30)
    gc.freeze()
    allowed_bytes = float(limit_bytes)
    while True:
        await _collect_the_young(_CHECK_EVERY_S)
        if _own_bytes() > allowed_bytes:
            gc.collect()
            # Python keeps the memory that it frees, so only further growth calls for another collection.
            allowed_bytes = max(limit_bytes, _GROWTH * _own_bytes())


async def _collect_the_young(for_s: float) -> None:
    """Python waits until more objects have been made than freed. In a full store, the young pile up for long first."""
    until, pause_s = time.monotonic() + for_s, _QUIET_PAUSE_S
    while time.monotonic() < until:
        before_s = time.thread_time()
        await asyncio.sleep(pause_s)
        if is_busy := time.thread_time() - before_s > _BUSY_SHARE * pause_s:
            gc.collect(1)
        pause_s = _BUSY_PAUSE_S if is_busy else _QUIET_PAUSE_S


def _own_bytes() -> int:
    return read_counters(Path("/proc/self/status")).get("RssAnon", 0)
