import threading

import pytest

from kvstore_client.vllm.workers import MAX_OPEN_TASKS, Workers
from tests.support import wait_until


@pytest.fixture
def gate():
    return threading.Event()


def held(gate, most_wait_s):
    """Its one thread is busy with the task "held" until the gate opens."""
    workers, has_started = Workers("test", 1, most_wait_s), threading.Event()
    workers.submit("held", lambda: has_started.set() or gate.wait())
    has_started.wait()
    return workers


def test_each_task_comes_back_once_with_its_result_or_none_if_it_raised(caplog):
    workers = Workers("test", 3, 60)
    for number in range(100):
        workers.submit(number, lambda number=number: 100 // (number % 10))
    workers.drain()
    assert workers.finished() == [(number, 100 // (number % 10) if number % 10 else None) for number in range(100)]
    assert workers.finished() == []
    workers.stop()
    assert "ZeroDivisionError" in caplog.text


def test_a_task_that_waits_too_long_is_never_run_and_one_that_runs_is_never_given_up(gate):
    workers, ran = held(gate, 0.01), []
    workers.submit("late", lambda: ran.append("late"))
    assert wait_until(workers.finished) == [("late", None)]
    assert workers.unfinished() == ["held"]
    gate.set()
    workers.drain()
    assert workers.finished() == [("held", True)]
    workers.stop()
    assert ran == []


def test_tasks_past_the_bound_fail_at_once(gate):
    workers = held(gate, 60)
    for number in range(MAX_OPEN_TASKS + 1):
        workers.submit(number, int)
    assert workers.finished() == [(MAX_OPEN_TASKS - 1, None), (MAX_OPEN_TASKS, None)]
    gate.set()
    workers.stop()
    workers.submit("after the end", int)
    assert len(workers.finished()) == MAX_OPEN_TASKS + 1


def test_tasks_that_were_given_up_count_towards_the_bound_while_the_thread_is_stuck(gate):
    workers = held(gate, 0)
    for number in range(2 * MAX_OPEN_TASKS):
        workers.submit(number, int)
        assert workers.finished() == [(number, None)]
    assert workers._queue.qsize() <= MAX_OPEN_TASKS
    gate.set()
    workers.stop()
