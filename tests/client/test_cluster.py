"""The driver of the client's core."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from tests.support.threads import busy_thread

STEPS = 500


def test_two_threads_that_meet_at_the_lock_beside_a_busy_one_form_no_convoy(cluster, monkeypatch):
    driver = cluster.start().client()._session._current()
    perform, is_inside, order = driver._perform, threading.Event(), []
    # The effect None keeps the GIL, as a short native call does, for long enough that a waiting thread wakes.
    monkeypatch.setattr(driver, "_perform", lambda effect: perform(effect) if effect else sum(range(10_000)))

    def operation(name):
        if not is_inside.is_set():
            is_inside.set()
            time.sleep(0.2)  # The other thread comes for the lock meanwhile.
        for _ in range(STEPS):
            order.append(name)
            yield None

    with busy_thread(), ThreadPoolExecutor(2) as threads:
        first = threads.submit(driver.run, operation("first"))
        is_inside.wait()
        threads.submit(driver.run, operation("second")).result(), first.result()
    assert len(order) == 2 * STEPS
    assert len(list(groupby(order))) < STEPS / 4
