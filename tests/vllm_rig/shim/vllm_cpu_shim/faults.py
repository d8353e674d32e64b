"""Faults that files in the server's folder turn on, behind kvstore's own checks."""

import ctypes
import os
import time
from pathlib import Path

from kvstore_client.engine.patching import wrap
from kvstore_client.session import Session

FOLDER = Path(os.environ.get("RIG_FOLDER", ""))


def install():
    wrap(Session, "read", read)
    wrap(Session, "write", write)


def read(original, session, namespace, batches):
    """While the file `damage` names a part, half of each of its pieces is zeroed."""
    results = original(session, namespace, batches)
    for batch in batches if (FOLDER / "damage").exists() else ():
        if batch.part.group == (FOLDER / "damage").read_text():
            for address, size in zip(batch.addresses, batch.sizes):
                ctypes.memset(address, 0, size // 2)
    return results


def write(original, *arguments):
    while (FOLDER / "hold writes").exists():
        time.sleep(0.05)
    return original(*arguments)
