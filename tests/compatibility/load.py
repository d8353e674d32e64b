"""Runs the same requests on two clusters, one of which is upgraded meanwhile, and compares their hit rates after it."""

import itertools
import random
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import chain, get, put

_DOCUMENT_PAGES = 16
_REQUESTS_A_STEP = 16
_PAUSE_S = 0.1  # between requests, so that a step's writes are spread over it
_MEAN_PAGE_BYTES = 6032  # as allocated


def assert_upgrade_keeps_the_hit_rate(open_client, start, steps_of, fill):
    """`start(cluster)` starts the daemons, and `steps_of(cluster)` lists functions that each replace one of them.

    `fill` is the size of the documents that are asked about, as a share of the capacity.
    """
    rates = []
    for is_upgraded in (True, False):
        with Cluster() as cluster:
            start(cluster)
            load = Load(open_client(cluster, "test"), fill * cluster.stats()["capacity_bytes"])
            for step in steps_of(cluster):
                load.run_during(step if is_upgraded else lambda: None)
            load.run_during(lambda: None)
            rates.append(load.hit_rate())
            assert not cluster.tracebacks()
    upgraded, undisturbed = rates
    print(f"hit rate {upgraded:.2%} after the upgrade, and {undisturbed:.2%} with none")
    assert undisturbed > 0.3 and abs(upgraded - undisturbed) <= 0.01


class Load:
    """Each request asks a new question about one of the documents. Every byte that is read is checked."""

    def __init__(self, client, size_bytes):
        self._client = client
        self._documents = documents = [
            chain(name, _DOCUMENT_PAGES) for name in range(int(size_bytes / _MEAN_PAGE_BYTES / _DOCUMENT_PAGES))
        ]
        for keys in documents:
            assert all(put(client, keys, _page_bytes))
        pick = random.Random(0)
        self._requests = ([*pick.choice(documents), f"question {number}"] for number in itertools.count())

    def run_during(self, step):
        has_ended = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(self._run_until, has_ended)
            try:
                step()
            finally:
                has_ended.set()
            running.result()

    def hit_rate(self):
        """Of the next request, on average. A few hundred random requests would be off by two points."""
        return sum(map(self._fetch, self._documents)) / (len(self._documents) * (_DOCUMENT_PAGES + 1))

    def _run_until(self, has_ended):
        """However long the step takes, the same pages are written. Its last requests are read again until it ends."""
        requests = list(itertools.islice(self._requests, _REQUESTS_A_STEP))
        for keys in requests:
            self._serve(keys)
            has_ended.wait(_PAUSE_S)
        for keys in itertools.cycle(requests[-10:]):
            if has_ended.wait(_PAUSE_S):
                return
            get(self._client, keys, _page_bytes)

    def _serve(self, keys):
        """Writes fail while a daemon is away, so they are tried until they succeed."""
        hit = self._fetch(keys)
        wait_until(lambda: all(put(self._client, keys[hit:], _page_bytes, keys[:hit])))

    def _fetch(self, keys):
        return [*get(self._client, keys[: self._client.lookup(keys)], _page_bytes), False].index(False)


def _page_bytes(key):
    return 4000 + zlib.crc32(key.encode()) % 4000
