"""The stored list of the nodes that drain, and the file that holds it when there is no etcd.

{"version": 1, "incarnations": ["00c0ffee00c0ffee"]}
"""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from kvstore_proto.errors import KVStoreError
from kvstore_server.meta.ha.durable import replace_durably

log = logging.getLogger("kvstore")

FORMAT_VERSION = 1
_INCARNATION = re.compile("[0-9a-f]{16}")


def encode_drains(incarnations: Sequence[int]) -> bytes:
    fields = {"version": FORMAT_VERSION, "incarnations": [f"{incarnation:016x}" for incarnation in incarnations]}
    return json.dumps(fields, indent=1).encode() + b"\n"


def decode_drains(stored: bytes, source: str) -> tuple[int, ...]:
    """A drain is easily asked for again, so a list that cannot be read does not stop the service."""
    try:
        fields = json.loads(stored)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"version": 1, "incarnations": list(listed)} if all(
            isinstance(text, str) and _INCARNATION.fullmatch(text) for text in listed
        ):
            return tuple(int(text, 16) for text in listed)
    _warn(source, "it is damaged, or of a later format")
    return ()


class DrainFile:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "drains.json"

    def open(self) -> tuple[int, ...]:
        try:
            return decode_drains(self._path.read_bytes(), str(self._path))
        except FileNotFoundError:
            return ()
        except OSError as error:
            _warn(str(self._path), error.strerror)
            return ()

    def save(self, incarnations: Sequence[int]) -> None:
        try:
            replace_durably(self._path, encode_drains(incarnations))
        except OSError as error:
            raise KVStoreError(f"cannot write {self._path}: {error.strerror}. Check state_dir.") from None


def _warn(source: str, why: str | None) -> None:
    log.warning("cannot read %s: %s. Every node takes writes, so run kvstore drain again if need be.", source, why)
