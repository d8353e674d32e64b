"""The three calls, in terms of namespaces and parts. `Client` and the engines' backends are thin layers over this."""

import logging
import os
import uuid
import weakref
from collections.abc import Mapping, Sequence

from kvstore_client.cluster import Cluster
from kvstore_client.core.feed import Cursor, News, follow
from kvstore_client.core.get import get
from kvstore_client.core.lookup import lookup
from kvstore_client.core.put import put
from kvstore_client.core.transfer import Transfer
from kvstore_client.parts import Batch, Key, Namespace, Part
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.counters import ClientCounter
from kvstore_proto.pages.digests import digest_keys
from kvstore_proto.pages.names import short_id
from kvstore_proto.settings import ClientSettings, Tokens

_MAX_DEFAULT_THREADS = 4


class Session:
    """Results have one byte for each page, 1 or 0. Only `clear`, and a batch that is wrong in itself, raise."""

    def __init__(self, settings: ClientSettings, engine: str, rank: int, leads: bool | None = None) -> None:
        """Of the ranks that look up the same request, the one that `leads` counts it. By default that is rank 0."""
        self._settings, self._engine, self._rank = settings, engine, rank
        self._leads = rank == 0 if leads is None else leads
        self._is_closed = False
        self._announced: Namespace | None = None
        self._tokens = Tokens(settings)  # A forked child inherits them, so that its first call reads no file.
        if "log_level" in settings.model_fields_set:
            logging.getLogger("kvstore").setLevel(settings.log_level.upper())
        self._new_cluster()
        self._cluster.start(wait=settings.attach == "wait")

    def lookup(
        self,
        namespace: Namespace,
        keys: Sequence[Key],
        parts: Sequence[Part],
        sparse_parts: Sequence[Part] = (),
        prefix: Sequence[Key] = (),
        request_id: str = "",
        is_counted: bool = True,
    ) -> list[bytes]:
        """Which pages have each part, then each sparse part, on a node that this client can reach.

        Unless it `is_counted` as a request in the statistics, the keys need not be a chain.
        """
        cluster = self._current()
        request = pb.Lookup(
            namespace=namespace.encoded,
            parts=[part.encoded for part in parts],
            sparse_parts=[part.encoded for part in sparse_parts],
            request_id=digest_keys([request_id]).hex() if request_id else "",
            ancestor=_last_digest(prefix),
            locate_only=not is_counted,
        )
        leads = self._leads and is_counted
        return cluster.run(lookup(cluster.state, request, digest_keys(keys), leads, lambda: uuid.uuid4().hex))

    def read(self, namespace: Namespace, batches: Sequence[Batch]) -> list[bytes]:
        cluster = self._current()
        return cluster.run(get(Transfer(cluster.state, namespace, batches, self._threads())))

    def write(self, namespace: Namespace, batches: Sequence[Batch], prefix: Sequence[Key] = ()) -> list[bytes]:
        cluster = self._current()
        return cluster.run(put(Transfer(cluster.state, namespace, batches, self._threads()), _last_digest(prefix)))

    def follow(
        self, namespace: Namespace, parts: Sequence[Part], cursors: Mapping[int, Cursor], digests: bytes
    ) -> dict[int, News]:
        """What each node on this host has dropped since its cursor, and which of these pages it holds."""
        cluster = self._current()
        return cluster.run(follow(cluster.state, namespace.encoded, [part.encoded for part in parts], cursors, digests))

    def count(self, name: ClientCounter, namespace: Namespace, pages: int) -> None:
        """For pages that an adapter gave up on before it asked about them or wrote them."""
        self._current().count(name, pages, namespace.encoded)

    def announce(self, namespace: Namespace | None) -> None:
        """Names the namespace in use, so that the service can tell who uses which, and which versions are retired."""
        self._announced, telemetry = namespace, self._current().state.telemetry
        telemetry.served_version = namespace.encoded if namespace and namespace.is_version else b""
        telemetry.namespace_id = short_id(namespace.encoded) if namespace else ""

    def clear(self, namespace: Namespace, who: str) -> None:
        cluster = self._current()
        cluster.run(cluster.state.clear(namespace.encoded, who))

    def close(self) -> None:
        self._is_closed = True
        self._cluster.close()

    def _new_cluster(self) -> None:
        self._cluster = Cluster(self._settings, self._tokens, self._engine, self._rank)
        weakref.finalize(self, self._cluster.abandon).atexit = False
        self.announce(self._announced)

    def _current(self) -> Cluster:
        """A forked child has none of its parent's connections, mappings or threads, so it makes its own."""
        if self._cluster.pid != os.getpid():
            self._new_cluster()  # Even a closed client needs one: another thread may have held the lock at the fork.
            if self._is_closed:
                self._cluster.close()
            else:
                self._cluster.start(wait=False)
                self._cluster.has_tried.wait(self._settings.lookup_timeout_s)
        return self._cluster

    def _threads(self) -> int:
        return self._settings.copy_threads or min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_THREADS)


def _last_digest(prefix: Sequence[Key]) -> bytes:
    return digest_keys([prefix[-1]]) if prefix is not None and len(prefix) else b""
