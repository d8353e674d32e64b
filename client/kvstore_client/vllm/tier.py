"""`KVStoreTier`: vLLM's secondary tier. The scheduler's thread makes every call, so none may block or raise."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy
from vllm.v1.kv_offload.base import LookupResult, Medium
from vllm.v1.kv_offload.tiering.base import JobResult, SecondaryTierManager, SecondaryTierRequestContext

from kvstore_client.engine.serving import Serving
from kvstore_client.parts import Namespace
from kvstore_client.session import Session
from kvstore_client.vllm.kv_events import Announcer
from kvstore_client.vllm.pages import Chunk, Found, Pages
from kvstore_client.vllm.workers import Workers

# The host tier may evict what a waiting request has read, and vLLM would then ask for it again without end.
_MOST_READS_OF_A_KEY = 2
_MOST_WAIT_FOR_A_THREAD_S = 10.0
_SLOW_WRITE_S = 1.0  # A step's writes come all at once, so they are slow only once one has been open this long.
_LOOKUP_THREADS, _READ_THREADS = 2, 4
_WRITE_THREADS = 1  # So a chain's pieces are written in order. Each call copies on several threads of its own.

_Move = Callable[[Namespace, list[Chunk]], list[bytes]]


@dataclass
class _Answers:
    """What one request has been told. They hold until it is preempted or the namespace changes."""

    namespace: Namespace | None = None
    preemptions: int = 0
    reads_left: dict[bytes, int] = field(default_factory=dict)
    fork_token: int = 0
    asked_at: float | None = None  # When the lookup that is under way was sent.


@dataclass(eq=False)
class _Request:
    request: Any
    is_shared: Callable[[], bool]  # It may read files, so only workers call it.
    answers: _Answers = field(default_factory=_Answers)
    is_counted: bool = False


class _Lookup(NamedTuple):
    answers: _Answers
    chunks: list[Chunk]
    is_counted: bool


class _Moved(NamedTuple):
    keys: list[bytes]
    is_done: bool = False
    size_bytes: int = 0
    elapsed_s: float | None = None


class KVStoreTier(SecondaryTierManager):  # type: ignore[misc]
    medium = Medium.STORAGE

    def __init__(self, offloading_spec: Any, primary_kv_view: memoryview, tier_type: str, **options: Any) -> None:
        super().__init__(offloading_spec, primary_kv_view, tier_type, **options)
        self.rows = len(primary_kv_view)
        self._first_row: int = numpy.asarray(primary_kv_view).ctypes.data
        self._requests: dict[str, _Request] = {}
        self._wanted: dict[_Request, dict[bytes, int]] = {}  # This step's keys that have no answer, and their ends.
        self._workers: list[Workers[Any, Any]] = []
        self._polled_at = time.monotonic()
        self.announcer: Announcer | None = None

    def start(self, session: Session, serving: Serving, pages: Pages, lookup_timeout_s: float) -> None:
        """The connector calls this before the first request, once the workers have described the rows."""
        self._session, self._serving, self._pages = session, serving, pages
        self._most_lookup_s = 2 * lookup_timeout_s + 1  # It may wait for a thread, and then for the service.
        self._lookups: Workers[_Lookup, Found] = Workers("kvstore-lookup", _LOOKUP_THREADS, lookup_timeout_s)
        self._reads: Workers[Any, _Moved] = Workers("kvstore-read", _READ_THREADS, _MOST_WAIT_FOR_A_THREAD_S)
        self._writes: Workers[Any, _Moved] = Workers("kvstore-write", _WRITE_THREADS, _MOST_WAIT_FOR_A_THREAD_S)
        self._workers = [self._lookups, self._reads, self._writes]

    def admit(self, request: Any, is_shared: Callable[[], bool]) -> None:
        """vLLM shows a tier only keys, so the connector hands over the request, which has their parents."""
        self._requests[request.request_id] = _Request(request, is_shared)

    def fork_token(self, request: Any) -> int:
        state = self._requests.get(request.request_id)
        return state.answers.fork_token if state else 0

    def on_new_request(self, req_context: Any) -> Any:
        return SecondaryTierRequestContext(receives_stores=req_context.req_id in self._requests)

    def on_request_finished(self, req_context: Any) -> None:
        self._requests.pop(req_context.req_id, None)

    def lookup(self, key: bytes, req_context: Any) -> Any:
        state, namespace = self._requests.get(req_context.req_id), self._serving.namespace
        if state is None or namespace is None:
            return LookupResult.MISS
        if state.answers.namespace is not namespace or state.answers.preemptions != state.request.num_preemptions:
            state.answers = _Answers(namespace, state.request.num_preemptions)
        if (reads_left := state.answers.reads_left.get(key)) is not None:
            return LookupResult.HIT if reads_left > 0 else LookupResult.MISS
        if not self._pages.is_whole(key, end_token := req_context.get_offload_key_position(key)):
            return LookupResult.MISS
        if (asked_at := state.answers.asked_at) is None:
            self._wanted.setdefault(state, {})[key] = end_token
        elif self._polled_at > asked_at + self._most_lookup_s:  # Its thread is stuck, as on an adapter's hung mount.
            return LookupResult.MISS
        return LookupResult.RETRY

    def on_schedule_end(self, context: Any) -> None:
        """vLLM has walked each waiting request's whole chain by now, so one lookup covers it."""
        for state, ends in self._wanted.items():
            lookup = _Lookup(state.answers, list(map(Chunk, ends.values(), ends)), not state.is_counted)
            state.answers.asked_at, state.is_counted = time.monotonic(), True
            self._lookups.submit(lookup, partial(self._look_up, state, lookup, state.request.block_hashes[:]))
        self._wanted.clear()

    def submit_load(self, job: Any) -> None:
        state = self._requests.get(job.req_context.req_id)
        if state is None or (namespace := state.answers.namespace) is None:
            return self._reads.refuse(job)
        for key in job.keys:
            state.answers.reads_left[key] = state.answers.reads_left.get(key, 0) - 1
        self._reads.submit(job, partial(self._move, state, namespace, self._chunks(job), self._pages.read))

    def submit_store(self, job: Any) -> None:
        state, namespace = self._requests.get(job.req_context.req_id), self._serving.namespace
        if state is None or namespace is None or self._is_backed_up(len(job.keys)):
            return self._writes.refuse(job)
        hashes = state.request.block_hashes[:]

        def write(namespace: Namespace, chunks: list[Chunk]) -> list[bytes]:
            return self._pages.write(namespace, hashes, chunks) if state.is_shared() else []

        self._writes.submit(job, partial(self._move, state, namespace, self._chunks(job), write))

    def get_finished_jobs(self) -> list[Any]:
        self._polled_at = time.monotonic()
        for (answers, chunks, is_counted), found in self._lookups.finished():
            if found is None and is_counted and answers.namespace:
                self._session.count("unanswered_pages", answers.namespace, len({chunk.end_token for chunk in chunks}))
            stored, fork_token = found or _nothing_of(chunks)
            new = {key: _MOST_READS_OF_A_KEY * is_stored for key, is_stored in stored.items()}
            answers.reads_left, answers.asked_at = new | answers.reads_left, None
            answers.fork_token = max(answers.fork_token, fork_token)
        results = []
        for job, moved in self._reads.finished():
            read = moved.keys if moved else []
            results.append(result := _result(job, moved or _Moved([])))
            if failed := set(job.keys).difference(read):
                result.success, result.successful_keys = False, read
                if state := self._requests.get(job.req_context.req_id):
                    state.answers.reads_left.update(dict.fromkeys(failed, 0))
        for job, moved in self._writes.finished():
            if moved is None and self._serving.namespace:
                self._session.count("failed_put_pages", self._serving.namespace, len(job.keys))
            results.append(_result(job, moved or _Moved([])))
        return results

    def has_pending_work(self) -> bool:
        """vLLM takes events only in a step."""
        return bool(self.announcer and self.announcer.inventory.pending)

    def drain_jobs(self) -> None:
        """This one may block. Every call to kvstore has a deadline, but a look at an adapter's files has none."""
        self._reads.drain()
        self._writes.drain()

    def shutdown(self) -> None:
        if self.announcer:
            self.announcer.inventory.close()
        if self._workers:
            self._session.close()  # This ends the calls that are waiting.
        for workers in self._workers:
            workers.stop()

    def _is_backed_up(self, more_rows: int) -> bool:
        """A row is pinned until it is written, so slow writes must leave half of the host tier to the engine."""
        jobs = self._writes.unfinished()
        is_slow = bool(jobs) and time.monotonic() > jobs[0].submit_time + _SLOW_WRITE_S
        return is_slow and sum(len(job.keys) for job in jobs) + more_rows > self.rows // 2

    def _chunks(self, job: Any) -> list[Chunk]:
        end_of, row_bytes = job.req_context.get_offload_key_position, self.block_size_bytes
        rows = job.chunk_ids.tolist()
        chunks = (Chunk(end_of(key), key, self._first_row + row * row_bytes) for key, row in zip(job.keys, rows))
        return [chunk for chunk in chunks if self._pages.is_whole(chunk.key, chunk.end_token)]

    def _look_up(self, state: _Request, lookup: _Lookup, hashes: list[bytes]) -> Found:
        if lookup.answers.namespace is None or not state.is_shared():
            return _nothing_of(lookup.chunks)
        return self._pages.look_up(lookup.answers.namespace, hashes, lookup.chunks, lookup.is_counted)

    def _move(self, state: _Request, namespace: Namespace, chunks: list[Chunk], move: _Move) -> _Moved:
        started_s = time.perf_counter()
        keys = move(namespace, chunks)
        moved = _Moved(keys, len(keys) == len(chunks), self._pages.size_bytes(keys), time.perf_counter() - started_s)
        if self.announcer and keys:
            self.announcer.note(namespace, state.request, chunks)
        return moved


def _nothing_of(chunks: list[Chunk]) -> Found:
    return Found({chunk.key: False for chunk in chunks})


def _result(job: Any, moved: _Moved) -> Any:
    return JobResult(job.job_id, moved.is_done, transfer_time=moved.elapsed_s, transfer_bytes=moved.size_bytes)
