"""Elects a leader through etcd. The winner holds a key under a lease, and that key's revision is its term."""

import asyncio
import contextlib
import logging
import time
from functools import partial

from kvstore_proto.errors import UnavailableError
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import MetaSettings
from kvstore_server.meta.ha.epoch_store import decode_epochs, encode_epochs
from kvstore_server.meta.ha.etcd import Etcd, Lease
from kvstore_server.meta.service import Service

log = logging.getLogger("kvstore")

_LEASE_S = 2  # the least that etcd grants with its default timing
_RENEW_EVERY_S = 0.4
_CAMPAIGN_EVERY_S = 0.25


class Election:
    def __init__(self, settings: MetaSettings, service: Service) -> None:
        self._service = service
        self._etcd = Etcd(settings.etcd_addresses)
        self._name = str(settings.listen_address).encode()
        self._leader_key = f"/kvstore/{settings.cluster_name}/leader"
        self._epochs_key = f"/kvstore/{settings.cluster_name}/epochs"
        self._last_logged = ""

    async def run(self) -> None:
        while True:
            try:
                if holder := await asyncio.to_thread(self._etcd.get, self._leader_key):
                    self._log_change(logging.INFO, f"standing by; {holder.decode(errors='replace')} leads")
                else:
                    await self._campaign()
            except UnavailableError as error:
                self._log_change(logging.WARNING, f"standing by: {error}")
            await asyncio.sleep(_CAMPAIGN_EVERY_S)

    async def _campaign(self) -> None:
        # Our lease is counted from before we ask, so it ends here before it ends in etcd.
        asked_at = time.monotonic()
        lease = await asyncio.to_thread(self._etcd.grant, _LEASE_S)
        try:
            term = await asyncio.to_thread(self._etcd.put_if, self._leader_key, 0, self._leader_key, self._name, lease)
            if term is not None:
                stored = await asyncio.to_thread(self._etcd.get, self._epochs_key)
                epochs = decode_epochs(stored, f"etcd's key {self._epochs_key}") if stored else Epochs()
                self._service.lead(term, epochs, partial(self._save, term), asked_at + lease.ttl_s)
                self._log_change(logging.INFO, f"leading, in term {term}")
                await self._keep_alive(lease)
                self._log_change(logging.WARNING, "no longer leading: the lease in etcd ran out")
        finally:
            self._service.resign()
            with contextlib.suppress(UnavailableError):  # Lets a standby take over at once.
                await asyncio.to_thread(self._etcd.revoke, lease)

    async def _keep_alive(self, lease: Lease) -> None:
        while self._service.leader_now():
            asked_at = time.monotonic()
            with contextlib.suppress(UnavailableError):
                if not await asyncio.to_thread(self._etcd.renew, lease):
                    return
                self._service.extend(asked_at + lease.ttl_s)
            await asyncio.sleep(_RENEW_EVERY_S)

    def _save(self, term: int, epochs: Epochs) -> None:
        if self._etcd.put_if(self._leader_key, term, self._epochs_key, encode_epochs(epochs)) is None:
            raise UnavailableError("it is no longer the leader")

    def _log_change(self, level: int, message: str) -> None:
        if message != self._last_logged:
            self._last_logged = message
            log.log(level, "%s", message)
