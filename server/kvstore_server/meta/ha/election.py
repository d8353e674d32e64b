"""Elects a leader through etcd. The winner holds a key under a lease, and that key's revision is its term."""

import asyncio
import logging
import math
import threading
import time

from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.settings import MetaSettings
from kvstore_server.meta.ha.etcd import Etcd
from kvstore_server.meta.ha.tenure import DeposedError, Tenure
from kvstore_server.meta.ha.vacancy import Vacancy
from kvstore_server.meta.leader import StoredDrains
from kvstore_server.meta.service import MOST_DOUBT_S, Service

log = logging.getLogger("kvstore")

_RENEW_EVERY_S = 0.4
_RETRY_RENEWAL_S = 0.1
_WATCH_EVERY_S = 0.2
_RETRY_REFUSED_S = 2.0  # Each wrong password costs etcd a slow hash.
_MOST_LOOP_STALL_S = 10.0  # A busy event loop is back sooner, and so is one that waits while the lease is in doubt.
_RELEASED_TERM_MEMORY_S = 60.0  # For this long, peers of release 70896e6 refuse a term below one that they have seen.


class Election:
    def __init__(self, settings: MetaSettings, service: Service) -> None:
        self._service = service
        self._etcd = Etcd(settings)
        self._vacancy = Vacancy(self._etcd)
        self._name = str(settings.listen_address).encode()
        self._highest_term = 0
        self._unfenced_until = -math.inf
        self._loop_ran_at = 0.0
        self._last_logged = ""

    async def run(self) -> None:
        while True:
            try:
                if await asyncio.to_thread(self._vacancy.is_open):
                    await self._campaign()
                elif holder := self._vacancy.holder:
                    self._highest_term = max(self._highest_term, holder.created_at)
                    self._log_change(logging.INFO, f"standing by; {holder.value.decode(errors='replace')} leads")
            except DeposedError as error:
                self._log_change(logging.INFO, f"standing by; {error}")
            except UnavailableError as error:
                self._log_change(logging.WARNING, f"standing by: {error}")
            except RefusedError as error:
                self._log_change(logging.ERROR, f"standing by: {error}")
                await asyncio.sleep(_RETRY_REFUSED_S)
            await asyncio.sleep(_WATCH_EVERY_S)

    async def _campaign(self) -> None:
        tenure, is_stopping = Tenure(self._etcd, self._name), threading.Event()
        try:
            await asyncio.to_thread(tenure.begin)
            if tenure.is_etcd_new or tenure.term <= self._highest_term:
                self._unfenced_until = time.monotonic() + _RELEASED_TERM_MEMORY_S
            drains = StoredDrains(tenure.draining, tenure.save_drains)
            self._service.lead(self._announced_term(tenure), tenure.epochs, tenure.save, tenure.sure_until, drains)
        except BaseException:
            await asyncio.to_thread(tenure.end)
            raise
        self._loop_ran_at = time.monotonic()
        holding = asyncio.get_running_loop().run_in_executor(None, self._hold, tenure, is_stopping)
        try:
            while not holding.done():
                self._loop_ran_at = time.monotonic()
                await asyncio.wait([holding], timeout=_WATCH_EVERY_S)
        finally:
            is_stopping.set()
            self._service.resign()
            await holding
        self._service.free_old_directory()

    def _hold(self, tenure: Tenure, is_stopping: threading.Event) -> None:
        """Runs on a thread, so that renewals do not queue behind requests."""
        try:
            while not is_stopping.wait(self._renew(tenure)):
                # One turn of a starved loop can take longer than that, so each request that it serves counts too.
                if time.monotonic() > max(self._loop_ran_at, self._service.asked_at) + _MOST_LOOP_STALL_S:
                    raise DeposedError(f"its event loop has not run for {_MOST_LOOP_STALL_S:g} s")
        except DeposedError as error:
            why = str(error)
        else:
            return
        finally:
            self._service.depose()
            tenure.end()
        self._log_change(logging.WARNING, f"no longer leading: {why}")

    def _renew(self, tenure: Tenure) -> float:
        """Returns the time to wait before the next renewal."""
        try:
            tenure.renew()
        except (UnavailableError, RefusedError) as error:
            if time.monotonic() > tenure.sure_until + MOST_DOUBT_S:
                raise DeposedError(f"the lease in etcd ran out: {error}") from None
            if time.monotonic() > tenure.sure_until:
                self._log_change(logging.WARNING, f"holding requests until the lease is confirmed: {error}")
            self._service.set_lease(tenure.sure_until, self._announced_term(tenure))
            return _RETRY_RENEWAL_S
        self._service.set_lease(tenure.sure_until, self._announced_term(tenure))
        self._log_change(logging.INFO, f"leading, in term {tenure.term}")
        return _RENEW_EVERY_S

    def _announced_term(self, tenure: Tenure) -> int:
        """The terms of a new etcd start low again. Peers of every release accept term 0, and forget the old term."""
        self._highest_term = tenure.term
        return tenure.term if time.monotonic() > self._unfenced_until else 0

    def _log_change(self, level: int, message: str) -> None:
        if message != self._last_logged:
            self._last_logged = message
            log.log(level, "%s", message)
