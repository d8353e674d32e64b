"""One service's hold on the leader's key, from its campaign until it resigns. Every method waits for etcd."""

import contextlib
import math
import time
from collections.abc import Sequence

from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta.ha.drain_store import decode_drains, encode_drains
from kvstore_server.meta.ha.epoch_store import decode_epochs, encode_epochs
from kvstore_server.meta.ha.etcd import DRAINS, EPOCHS, LEADER, RESIGNED, Entry, Etcd, Lease

LEASE_S = 3  # It outlasts most elections within etcd, and still lets a standby serve within 5 s.
_SAVE_TRIES = 3


class DeposedError(KVStoreError):
    """The directory of this tenure cannot serve again."""


class Tenure:
    def __init__(self, etcd: Etcd, name: bytes) -> None:
        self.sure_until = -math.inf  # No other service can lead before this.
        self.epochs = Epochs()  # as etcd has them
        self.draining: tuple[int, ...] = ()  # likewise
        self.is_etcd_new = False
        self._etcd = etcd
        self._name = name
        self._lease: Lease | None = None
        self._key: Entry | None = None

    @property
    def term(self) -> int:
        return self._key.created_at if self._key else 0

    def begin(self) -> None:
        """Raises DeposedError if another service wins."""
        self._key, until = self._claim()
        stored = self._stored_epochs()
        self.is_etcd_new = stored is None
        self.epochs = stored or Epochs()
        self.draining = self._stored_drains()
        if self.is_etcd_new:
            self.save(self.epochs)  # From now on, their absence shows that etcd has lost its data.
        self.sure_until = until

    def renew(self) -> None:
        """If the key was lost and is still free, takes it again in a new term. Raises DeposedError if it cannot."""
        key, until = self._claim()
        if key != self._key:
            # Another service may have led meanwhile. Nodes that went to it have left our directory by themselves,
            # so only its clears and drains can make ours wrong.
            stored = self._stored_epochs()
            if stored is None or key.created_at <= self.term:
                raise DeposedError("etcd has lost its data")
            if stored != self.epochs:
                raise DeposedError("there was a clear while the lease in etcd was lost")
            if self._stored_drains() != self.draining:
                raise DeposedError("a drain began or was undone while the lease in etcd was lost")
        self._key, self.sure_until = key, until

    def save(self, epochs: Epochs) -> None:
        self._put(EPOCHS, encode_epochs(epochs))
        self.epochs = epochs

    def save_drains(self, incarnations: Sequence[int]) -> None:
        self._put(DRAINS, encode_drains(incarnations))
        self.draining = tuple(incarnations)

    def end(self) -> None:
        """Lets a standby take over at once, so the service must have stopped serving."""
        if self._lease:
            with contextlib.suppress(UnavailableError, RefusedError):
                if self._key:
                    self._etcd.put_in_term(self.term, RESIGNED, self._lease.id.encode())
                self._etcd.revoke(self._lease)

    def _claim(self) -> tuple[Entry, float]:
        """Returns our key, and the end of its lease. A try that fails midway can be made again."""
        asked_at = time.monotonic()  # The lease is counted from here, so it ends for us before it ends in etcd.
        if self._lease is None or not self._etcd.renew(self._lease):
            self.sure_until = min(self.sure_until, asked_at)
            self._lease = self._etcd.grant(LEASE_S)
        # A member that is cut off may renew a lease that the others have ended. Only this read proves that it stands.
        key = self._etcd.get(LEADER)
        if key is None:
            self._etcd.put_in_term(0, LEADER, self._name, self._lease)
            key = self._etcd.get(LEADER)
        if key is None:
            raise UnavailableError("etcd ended a lease as soon as it had granted it")
        if key.lease_id != self._lease.id:
            raise DeposedError(f"{key.value.decode(errors='replace')} leads")
        # A slow etcd may grant more than was asked, but standbys wait for no more than LEASE_S.
        return key, asked_at + min(self._lease.ttl_s, LEASE_S)

    def _put(self, key: str, value: bytes) -> None:
        """A write that timed out on one member may land after later ones, so each names the value that it replaces."""
        for _ in range(_SAVE_TRIES):
            stored = self._etcd.get(key)
            if self._etcd.put_in_term(self.term, key, value, changed_at=stored.changed_at if stored else 0):
                return
        raise UnavailableError("it is no longer the leader")

    def _stored_drains(self) -> tuple[int, ...]:
        stored = self._etcd.get(DRAINS)
        return decode_drains(stored.value, f"etcd's key {self._etcd.prefix}{DRAINS}") if stored else ()

    def _stored_epochs(self) -> Epochs | None:
        stored = self._etcd.get(EPOCHS)
        return decode_epochs(stored.value, f"etcd's key {self._etcd.prefix}{EPOCHS}") if stored else None
