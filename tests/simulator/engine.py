"""An engine: its ranks look up a prompt, read what they find, and write the rest in batches, each at its own pace."""

from itertools import count
from typing import NamedTuple

from kvstore_client.parts import Batch, Namespace, Part
from kvstore_proto.pages.holders import leading
from tests.simulator.client import Client
from tests.simulator.loop import Host


class Model(NamedTuple):
    namespace: Namespace
    part_bytes: int
    ranks: int = 1
    is_replicated: bool = False  # Every rank reads the same part, and the first writes it, as with MLA.

    @property
    def parts(self):
        shards = 1 if self.is_replicated else self.ranks
        return [Part("kv", shard, shards) for shard in range(shards)]

    @property
    def page_bytes(self):
        return self.part_bytes * len(self.parts)


class Request(NamedTuple):
    keys: list[str]
    start: int = 0  # The engine has the pages before this in its own memory.
    looks_up: bool = True
    writes: bool = True


class Engine(Host):
    def __init__(self, cluster, name, model, boot_id, batch_pages=128, compute_s=0.0):
        self.model = model
        self.clients = [Client(cluster, name, rank, boot_id) for rank in range(model.ranks)]
        self.hit_pages = 0
        self._loop, self._observer = cluster.loop, cluster.observer
        self._batch_pages, self._compute_s = batch_pages, compute_s
        self._request_ids = (f"{name}/{number}" for number in count())

    def work(self, requests):
        """Serves one request at a time from an iterator, which others may share."""
        for request in requests:
            self._observer.note_prompt(self.model, request.keys)
            stored = request.start + ((yield from self._fetch(request)) if request.looks_up else 0)
            self.hit_pages += stored
            yield self._pause()
            if request.writes:
                writers = zip(self.clients, self.model.parts)
                steps = self._gather([self._write(*writer, request.keys, stored) for writer in writers])
                yield from self._observer.watch_writers(self.model, request.keys[stored:], steps)
            self._observer.note_end(self.model, request.keys)

    def _fetch(self, request):
        model, prefix, keys = self.model, request.keys[: request.start], request.keys[request.start :]
        if not keys:
            return 0
        name = next(self._request_ids)
        answers = yield from self._gather(
            [client.lookup(model.namespace, keys, model.parts, prefix, name) for client in self.clients]
        )
        found = [min(map(leading, answer)) for answer in answers]
        got = [b""]
        if keys := keys[: min(found)]:
            got = yield from self._gather([self._read(rank, keys) for rank in range(model.ranks)])
        self._observer.note_fetch(model, len(request.keys) - request.start, max(found), got[0])
        return min(map(leading, got))

    def _read(self, rank, keys):
        batch = self._batch(self.model.parts[rank % len(self.model.parts)], keys)._replace(counts_as_page=rank == 0)
        steps = self.clients[rank].get(self.model.namespace, batch)
        return self._observer.watch_get(self.model, batch, steps)

    def _write(self, client, part, keys, stored):
        """It stops at the first batch that fails, as SGLang does."""
        for start in range(stored, len(keys), self._batch_pages):
            batch = self._batch(part, keys[start : start + self._batch_pages])
            steps = client.put(self.model.namespace, batch, keys[max(start - 1, 0) : start])
            if 0 in (done := (yield from self._observer.watch_put(self.model, batch, start, steps))):
                return start - stored + leading(done)
            yield self._loop.sleep(self._loop.delay_s())
        return len(keys) - stored

    def _batch(self, part, keys):
        sizes = [self.model.part_bytes] * len(keys)
        return Batch(part, keys, [0] * len(keys), sizes, replicated=self.model.is_replicated)

    def _gather(self, tasks):
        return self._loop.gather(self, tasks)

    def _pause(self):
        return self._loop.sleep(self._compute_s * self._loop.random.uniform(0.5, 1.5))
