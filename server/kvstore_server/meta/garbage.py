"""Keeps Python's cycle collector away from the directory, since a full collection stops the service to walk it all.

The directory and the sessions free their objects by counting, and the collections of young objects take the cycles
that a request leaves. A full collection is only the last resort against a cycle that both have missed.
"""

import asyncio
import gc
from pathlib import Path

from kvstore_proto.host.procfs import read_counters

_CHECK_EVERY_S = 60.0
_GROWTH = 1.05


async def collect_only_leaks(limit_bytes: int) -> None:
    """Eviction keeps the service within its memory limit, so growth beyond that is the sign of a leak."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1 << 30)
    gc.freeze()
    allowed_bytes = float(limit_bytes)
    while True:
        await asyncio.sleep(_CHECK_EVERY_S)
        if _own_bytes() > allowed_bytes:
            gc.collect()
            # Python keeps the memory that it frees, so only further growth calls for another collection.
            allowed_bytes = max(limit_bytes, _GROWTH * _own_bytes())


def _own_bytes() -> int:
    return read_counters(Path("/proc/self/status")).get("RssAnon", 0)
