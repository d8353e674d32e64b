"""Threads that take blocking calls off the scheduler's thread, behind a bounded queue."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Generic, NamedTuple, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_OPEN_TASKS = 4096
_DRAIN_POLL_S = 0.05

log = logging.getLogger(__name__)


class _Open(NamedTuple):
    future: Future  # type: ignore[type-arg]
    start_by: float


class Workers(Generic[Task, Result]):
    """One thread calls the methods. Each task comes back from `finished` once, and never while its work is running.

    Its result is None if the work raised, or was not started because the queue was full or took over `most_wait_s`.
    """

    def __init__(self, name: str, threads: int, most_wait_s: float) -> None:
        self._most_wait_s = most_wait_s
        self._open: list[tuple[Task, _Open]] = []
        self._refused: list[Task] = []
        self._queue: SimpleQueue[tuple[Future[Result | None], Callable[[], Result]] | None] = SimpleQueue()
        self._has_failed = False
        # They are started now, so that a host that runs out of threads cannot make `submit` raise.
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Task, work: Callable[[], Result]) -> None:
        # A task that was given up stays in the queue until a thread comes to it.
        if max(len(self._open), self._queue.qsize()) >= MAX_OPEN_TASKS or not self._threads:
            return self.refuse(task)
        future: Future[Result | None] = Future()
        self._open.append((task, _Open(future, time.monotonic() + self._most_wait_s)))
        self._queue.put((future, work))

    def refuse(self, task: Task) -> None:
        self._refused.append(task)

    def unfinished(self) -> list[Task]:
        return [task for task, (future, _) in self._open if not future.done()]

    def finished(self) -> list[tuple[Task, Result | None]]:
        results: list[tuple[Task, Result | None]] = [(task, None) for task in self._refused]
        self._cancel_overdue()
        still_open = []
        for task, entry in self._open:
            if entry.future.done():
                results.append((task, None if entry.future.cancelled() else entry.future.result()))
            else:
                still_open.append((task, entry))
        self._open, self._refused = still_open, []
        return results

    def drain(self) -> None:
        """Returns once every task is ready for `finished`."""
        while running := [future for _, (future, _) in self._open if not future.done()]:
            wait(running, _DRAIN_POLL_S)
            self._cancel_overdue()

    def stop(self) -> None:
        """Gives up the tasks that have not started, and waits for the others."""
        for _, (future, _) in self._open:
            future.cancel()
        for _ in self._threads:
            self._queue.put(None)
        while self._threads:
            self._threads.pop().join()

    def _cancel_overdue(self) -> None:
        now = time.monotonic()
        for _, (future, start_by) in self._open:
            if now < start_by:
                break
            future.cancel()  # This does nothing to work that has started.

    def _work(self) -> None:
        while entry := self._queue.get():
            future, work = entry
            if future.set_running_or_notify_cancel():
                future.set_result(self._try(work))

    def _try(self, work: Callable[[], Result]) -> Result | None:
        try:
            return work()
        except Exception:
            log.log(logging.DEBUG if self._has_failed else logging.ERROR, "a kvstore task failed", exc_info=True)
            self._has_failed = True
            return None
