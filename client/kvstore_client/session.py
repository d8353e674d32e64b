"""The three calls, in terms of namespaces and parts. `Client` and the SGLang backend are thin layers over this."""

import contextlib
import logging
import os
import time
import weakref
from collections.abc import Iterator, Sequence

from kvstore_client.cluster import Attachment
from kvstore_client.core import get, put
from kvstore_client.core.batch import Job, jobs_for, size_bytes_of
from kvstore_client.core.lookup import Locations
from kvstore_client.core.telemetry import Usage
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.transports.rounds import Transfer
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.pages.holders import leading, presence, without
from kvstore_proto.settings import ClientSettings

log = logging.getLogger("kvstore")

_CLEAR_TIMEOUT_S = 5.0
_COMPLAIN_EVERY_S = 600.0


class Session:
    """Results are one byte a page, 1 or 0. Only `clear`, and a batch that is wrong in itself, raise."""

    def __init__(self, settings: ClientSettings, engine: str, rank: int, leads: bool | None = None) -> None:
        """Of the ranks that look up the same request, the one that `leads` counts it. By default that is rank 0."""
        self._settings, self._engine, self._rank = settings, engine, rank
        self._leads = rank == 0 if leads is None else leads
        self._complained_at: dict[str, float] = {}
        self._is_closed = False
        if "log_level" in settings.model_fields_set:
            log.setLevel(settings.log_level.upper())
        self._attach(wait=settings.attach == "wait")

    def lookup(
        self,
        namespace: Namespace,
        keys: Sequence[str],
        parts: Sequence[Part],
        sparse_parts: Sequence[Part] = (),
        prefix: Sequence[str] = (),
        request_id: str = "",
    ) -> list[bytes]:
        """Which pages have each part, then each sparse part, on a node that this client can reach."""
        usage, name = self._current().usage, namespace.encoded
        lookup = pb.Lookup(
            namespace=name,
            parts=[part.encoded for part in parts],
            sparse_parts=[part.encoded for part in sparse_parts],
            request_id=digest_keys([request_id]).hex() if request_id else "",
            ancestor=_last_digest(prefix),
        )
        with self._as_a_miss("lookup"):
            if len(keys) and (parts or sparse_parts):
                located = self._locations.ask(lookup, digest_keys(keys))
                down = located[0].roster.down_numbers()
                found = [presence(without(location.holders, down)) for location in located]
                if down and self._leads:
                    hidden = leading(presence(located[0].holders)) - leading(found[0])
                    usage.count("hidden_pages", hidden, name)
                return found
        if self._leads:
            usage.count("unanswered_pages", len(keys), name)
        return [bytes(len(keys))] * (len(parts) + len(sparse_parts))

    def read(self, namespace: Namespace, batches: Sequence[Batch]) -> list[bytes]:
        attachment, name, started_at = self._current(), namespace.encoded, time.monotonic()
        jobs = jobs_for(batches)
        transfer = Transfer(attachment, size_bytes_of(jobs))
        recalled = {job: at for job in jobs if job.done and (at := self._locations.recall(name, job))}
        get.fetch(transfer, name, recalled, {})
        if (undone := _undone(jobs)) and transfer.has_time:
            with self._as_a_miss("get"):
                get.fetch(transfer, name, self._locations.locate(name, undone, transfer.deadline), recalled)
        attachment.usage.time("get", started_at)
        for job in jobs:
            if job.batch.counts_as_page:
                attachment.usage.count("fetched_pages", job.done.count(1), name)
                attachment.usage.count("failed_read_pages", job.done.count(0), name)
        return [bytes(job.done) for job in jobs]

    def write(self, namespace: Namespace, batches: Sequence[Batch], prefix: Sequence[str] = ()) -> list[bytes]:
        attachment, name, started_at = self._current(), namespace.encoded, time.monotonic()
        jobs, parent = jobs_for(batches), _last_digest(prefix)
        if undone := _undone(jobs):
            with self._as_a_miss("put"):
                put.store(Transfer(attachment, size_bytes_of(jobs)), name, undone, parent)
                if _undone(jobs) and not attachment.roster.peers:
                    self._complain("put", "the cluster has no node. Start one with kvstore-node")
            attachment.usage.time("put", started_at)
        attachment.usage.count("failed_put_pages", max((job.done.count(0) for job in jobs), default=0), name)
        return [bytes(job.done) for job in jobs]

    def announce(self, namespace: Namespace | None) -> None:
        """Names the namespace in use, so that the service can tell which versions nobody serves any more."""
        self._current().usage.served_version = namespace.encoded if namespace and namespace.is_version else b""

    def clear(self, namespace: Namespace, who: str) -> None:
        clear = pb.Clear(namespace=namespace.encoded, who=who.encode(errors="replace").decode())
        try:
            self._current().call_patiently(pb.Request(clear=clear), time.monotonic() + _CLEAR_TIMEOUT_S)
        finally:
            self._locations.forget()

    def close(self) -> None:
        self._is_closed = True
        self._detach()

    def _attach(self, wait: bool) -> None:
        attachment = Attachment(self._settings, Usage(self._engine, self._rank, self._settings.world_size))
        self._detach = weakref.finalize(self, attachment.close)
        self._locations, self._attachment = Locations(attachment), attachment
        if wait:
            try:
                attachment.wait_for_cluster()
            except BaseException:
                self._detach()
                raise
        attachment.start_keepers()

    def _current(self) -> Attachment:
        """A forked child has none of its parent's connections, mappings or threads, so it makes its own."""
        if self._attachment.pid != os.getpid() and not self._is_closed:
            self._attach(wait=False)
            self._attachment.await_first_try(self._settings.lookup_timeout_s)
        return self._attachment

    @contextlib.contextmanager
    def _as_a_miss(self, call: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            self._complain(call, str(error))
        except KVStoreError as error:  # The link has said that it is down.
            if isinstance(error.__cause__, TimeoutError):
                self._attachment.usage.count("timeouts")

    def _complain(self, call: str, why: str) -> None:
        now = time.monotonic()
        if now - self._complained_at.get(call, -_COMPLAIN_EVERY_S) >= _COMPLAIN_EVERY_S:
            self._complained_at[call] = now
            log.warning("a kvstore %s failed: %s", call, why)


def _undone(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if 0 in job.done]


def _last_digest(prefix: Sequence[str]) -> bytes:
    return digest_keys([prefix[-1]]) if prefix is not None and len(prefix) else b""
