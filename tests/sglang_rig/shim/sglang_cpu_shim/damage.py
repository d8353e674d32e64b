"""Corrupts pages after kvstore has checked them, to prove that the tests would notice wrong bytes."""

import ctypes
import os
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
