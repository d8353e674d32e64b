"""The stored form of the epochs, and the file that holds it when there is no etcd."""

import errno
import json
import logging
from pathlib import Path

from kvstore_proto.errors import KVStoreError
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta.ha.durable import replace_durably

log = logging.getLogger("kvstore")

FORMAT_VERSION = 1
_EPOCHS = range(2**63)


def encode_epochs(epochs: Epochs) -> bytes:
    fields = {"version": FORMAT_VERSION, "floor": epochs.floor, "by_namespace": dict(epochs.by_namespace)}
    return json.dumps(fields, indent=1, sort_keys=True).encode() + b"\n"


def decode_epochs(stored: bytes, source: str) -> Epochs:
    try:
        fields = json.loads(stored)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"version": int(version)} if version > FORMAT_VERSION:
            raise KVStoreError(f"{source} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade it.")
        case {"version": 1, "floor": floor, "by_namespace": dict(by_namespace)} if all(
            isinstance(epoch, int) and epoch in _EPOCHS for epoch in [floor, *by_namespace.values()]
        ):
            return Epochs(floor, by_namespace)
    raise KVStoreError(f"{source} is damaged. Move it away: nodes that are running will tell of past clears again.")


class _DiskFullError(KVStoreError):
    pass


class EpochFile:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "epochs.json"

    def open(self) -> Epochs:
        """Also writes the file, so that a folder that cannot take a clear is found at the start."""
        try:
            epochs = decode_epochs(self._path.read_bytes(), str(self._path))
        except FileNotFoundError:
            epochs = Epochs()
        except OSError as error:
            raise KVStoreError(f"cannot read {self._path}: {error.strerror}. Check state_dir.") from None
        try:
            self.save(epochs)
        except _DiskFullError as error:  # Only a clear needs the disk, so lookups need not wait for an operator.
            log.warning("%s", error)
        return epochs

    def save(self, epochs: Epochs) -> None:
        try:
            replace_durably(self._path, encode_epochs(epochs))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _DiskFullError(
                    f"cannot write {self._path}: {error.strerror}. Clears fail until that disk has space."
                ) from None
            raise KVStoreError(
                f"cannot write {self._path}: {error.strerror}. Set state_dir to a folder that this user can write."
            ) from None
