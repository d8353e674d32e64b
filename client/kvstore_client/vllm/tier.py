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
from kvstore_client.vllm.pages import Chunk, Found, Pages
from kvstore_client.vllm.workers import Workers

# The host tier may evict what a waiting request has read, and vLLM would then ask for it again without end.
_MOST_READS_OF_A_KEY = 2
_MOST_WAIT_FOR_A_THREAD_S = 10.0
_LOOKUP_THREADS, _READ_THREADS = 2, 4
_WRITE_THREADS = 1  # So a chain's pieces are written in order. Each call copies on several threads of its own.


@dataclass
class _Answers:
    """What one request has been told. They hold until it is preempted or the namespace changes."""

    namespace: Namespace | None = None
    preemptions: int = 0
    reads_left: dict[bytes, int] = field(default_factory=dict)
    fork_token: int = 0
    is_asking: bool = False


@dataclass(eq=False)
class _Request:
    request: Any
    is_shared: Callable[[], bool]  # It may read files, so only workers call it.
    answers: _Answers = field(default_factory=_Answers)
    is_counted: bool = False


class _Lookup(NamedTuple):
    answers: _Answers
    chunks: list[Chunk]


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

    def start(self, session: Session, serving: Serving, pages: Pages, lookup_timeout_s: float) -> None:
        """The connector calls this before the first request, once the workers have described the rows."""
        self._session, self._serving, self._pages = session, serving, pages
        self._lookups: Workers[_Lookup, Found | None] = Workers("kvstore-lookup", _LOOKUP_THREADS, lookup_timeout_s)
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
        if not state.answers.is_asking:
            self._wanted.setdefault(state, {})[key] = end_token
        return LookupResult.RETRY

    def on_schedule_end(self, context: Any) -> None:
        """vLLM has walked each waiting request's whole chain by now, so one lookup covers it."""
        for state, ends in self._wanted.items():
            chunks, answers = list(map(Chunk, ends.values(), ends)), state.answers
            look_up = partial(self._look_up, state, answers, state.request.block_hashes[:], chunks, state.is_counted)
            answers.is_asking = state.is_counted = True
            self._lookups.submit(_Lookup(answers, chunks), look_up)
        self._wanted.clear()

    def submit_load(self, job: Any) -> None:
        state = self._requests.get(job.req_context.req_id)
        if state is None or (namespace := state.answers.namespace) is None:
            return self._reads.refuse(job)
        for key in job.keys:
            state.answers.reads_left[key] = state.answers.reads_left.get(key, 0) - 1
        self._reads.submit(job, partial(self._move, state, self._chunks(job), partial(self._pages.read, namespace)))

    def submit_store(self, job: Any) -> None:
        state, namespace = self._requests.get(job.req_context.req_id), self._serving.namespace
        # A row is pinned until it is written, so slow writes must leave most of the host tier to the engine.
        pinned_rows = sum(len(other.keys) for other in self._writes.unfinished())
        if state is None or namespace is None or (pinned_rows and pinned_rows + len(job.keys) > self.rows // 2):
            return self._writes.refuse(job)
        write = partial(self._pages.write, namespace, state.request.block_hashes[:])
        self._writes.submit(job, partial(self._move, state, self._chunks(job), write))

    def get_finished_jobs(self) -> list[Any]:
        for (answers, chunks), found in self._lookups.finished():
            stored, fork_token = found or Found({chunk.key: False for chunk in chunks})
            new = {key: _MOST_READS_OF_A_KEY * is_stored for key, is_stored in stored.items()}
            answers.reads_left, answers.is_asking = new | answers.reads_left, False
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
                self._session.count_failed_put(self._serving.namespace, len(job.keys))
            results.append(_result(job, moved or _Moved([])))
        return results

    def drain_jobs(self) -> None:
        """This one may block. Every call that it waits for has a deadline."""
        self._reads.drain()
        self._writes.drain()

    def shutdown(self) -> None:
        if self._workers:
            self._session.close()  # This ends the calls that are waiting.
        for workers in self._workers:
            workers.stop()

    def _chunks(self, job: Any) -> list[Chunk]:
        end_of, row_bytes = job.req_context.get_offload_key_position, self.block_size_bytes
        rows = job.chunk_ids.tolist()
        chunks = (Chunk(end_of(key), key, self._first_row + row * row_bytes) for key, row in zip(job.keys, rows))
        return [chunk for chunk in chunks if self._pages.is_whole(chunk.key, chunk.end_token)]

    def _look_up(
        self, state: _Request, answers: _Answers, hashes: list[bytes], chunks: list[Chunk], was_counted: bool
    ) -> Found | None:
        if answers.namespace is None or not state.is_shared():
            return None
        return self._pages.look_up(answers.namespace, hashes, chunks, is_counted=not was_counted)

    def _move(self, state: _Request, chunks: list[Chunk], move: Callable[[list[Chunk]], list[bytes]]) -> _Moved:
        started_s = time.perf_counter()
        keys = move(chunks) if state.is_shared() else []
        return _Moved(keys, len(keys) == len(chunks), self._pages.size_bytes(keys), time.perf_counter() - started_s)


def _result(job: Any, moved: _Moved) -> Any:
    return JobResult(job.job_id, moved.is_done, transfer_time=moved.elapsed_s, transfer_bytes=moved.size_bytes)
