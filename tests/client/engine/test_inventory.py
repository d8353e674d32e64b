"""What an engine announces of the pages on its host, with real daemons. A page is described by its key."""

import contextlib
import ctypes
import threading
from types import SimpleNamespace

import pytest

from kvstore_client.engine import inventory
from kvstore_client.engine.inventory import Inventory
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from kvstore_proto.host import identity
from kvstore_proto.settings import ClientSettings
from kvstore_server.node.core.removals import MAX_PARTS
from tests.compatibility.releases import PAST, needs_past_releases
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, chain

KEYS, PAGE = chain("first", 4), Part()
SHARDS = [Part("kv", shard, 2) for shard in range(2)]


class Engine:
    """It is also the router, which must never hear the same of a page twice in a row."""

    def __init__(self, stack, cluster, label, on_change=lambda: None):
        settings = ClientSettings(meta_service_url=cluster.url, **cluster.client_settings())
        self.session = stack.enter_context(contextlib.closing(Session(settings, label, 0)))
        self.serving = SimpleNamespace(namespace=Namespace(label))
        self.polls, self.may_poll = 0, threading.Lock()
        self.inventory = Inventory(SimpleNamespace(follow=self._follow), self.serving, on_change)
        stack.callback(self.inventory.close)
        self.known, self.removed = [], set()

    def move(self, how, keys, size=4 * KIB, parts=(PAGE,)):
        page = ctypes.create_string_buffer(size)
        batches = [Batch(part, keys, [ctypes.addressof(page)] * len(keys), [size] * len(keys)) for part in parts]
        return all(map(all, how(self.serving.namespace, batches)))

    def store(self, keys, **options):
        assert self.move(self.session.write, keys, **options)

    def offer(self, keys, parts=(PAGE,)):
        self.inventory.offer(self.serving.namespace, tuple(parts), [(key, key) for key in keys])

    def write(self, keys, **options):
        self.store(keys, **options)
        self.offer(keys)

    def announced(self):
        removed, stored = self.inventory.take()
        assert set(removed) <= set(self.known) and set(stored).isdisjoint(self.known)
        self.removed.update(removed)
        self.known = [key for key in self.known if key not in removed] + stored
        return self.known

    def await_announced(self, keys):
        wait_until(lambda: self.announced() == keys)

    def offer_and_await_check(self, keys):
        """Offers them twice, since the second poll begins only once the first has had its effect."""
        for _ in range(2):
            self.offer(keys)
            polls = self.polls
            wait_until(lambda polls=polls: self.polls > polls)

    def _follow(self, *arguments):
        with self.may_poll:
            news = self.session.follow(*arguments)
        self.polls += bool(arguments[-1])
        return news


@pytest.fixture(scope="module")
def host():
    """One node, for tests that leave it running and keep to their own namespace."""
    with Cluster() as cluster:
        yield cluster.start("16MB", eviction_policy="lru")
        assert not cluster.tracebacks()


@pytest.fixture
def attach(request):
    with contextlib.ExitStack() as stack:
        yield lambda cluster, **options: Engine(stack, cluster, request.node.name, **options)


@pytest.fixture
def engine(host, attach):
    """It has announced KEYS."""
    engine = attach(host)
    engine.write(KEYS)
    engine.await_announced(KEYS)
    return engine


def test_a_reader_announces_only_what_it_has_read_and_the_node_holds(host, attach, engine):
    reader = attach(host)
    assert reader.move(reader.session.read, KEYS[:2])
    reader.offer(["never written", *KEYS[:2]])
    reader.await_announced(KEYS[:2])


def test_a_page_that_is_offered_again_is_announced_once(engine):
    engine.write([*KEYS, "last"])
    engine.await_announced([*KEYS, "last"])


def test_a_page_is_announced_only_with_all_of_its_parts(host, attach):
    engine = attach(host)
    engine.store(KEYS[:2], parts=SHARDS), engine.store(KEYS[2:], parts=SHARDS[:1])
    engine.offer(KEYS, SHARDS)
    engine.await_announced(KEYS[:2])
    engine.store(KEYS[2:], parts=SHARDS[1:])
    engine.offer(KEYS, SHARDS)
    engine.await_announced(KEYS)


def test_evicted_pages_are_removed_and_the_others_stay(host, attach):
    engine, keys = attach(host), []
    while not engine.removed:
        assert len(keys) < 1000
        engine.write(batch := chain(len(keys), 16), size=256 * KIB)
        keys += batch
        wait_until(lambda batch=batch: batch[0] in engine.announced())

    def stored():
        (flags,) = engine.session.lookup(engine.serving.namespace, keys, [PAGE], is_counted=False)
        return [key for key, is_stored in zip(keys, flags) if is_stored]

    wait_until(lambda: engine.announced() == stored())
    assert engine.known and engine.removed.isdisjoint(engine.known)


def test_a_clear_removes_all_and_pages_can_then_be_announced_again(engine):
    engine.session.clear(engine.serving.namespace, "test")
    engine.await_announced([])
    engine.write(KEYS[:2])
    engine.await_announced(KEYS[:2])


def test_a_page_that_leaves_before_the_engine_takes_it_is_never_announced(host, attach):
    engine = attach(host)
    engine.write(KEYS)
    wait_until(lambda: engine.inventory.pending)
    engine.session.clear(engine.serving.namespace, "test")
    wait_until(lambda: not engine.inventory.pending)
    assert engine.inventory.take() == ([], [])


@pytest.mark.parametrize("namespace", [None, Namespace("new weights")])
def test_new_weights_withdraw_the_pages_of_the_old(engine, namespace):
    engine.serving.namespace = namespace
    engine.await_announced([])


def test_pages_are_repeated_after_the_engine_has_emptied_its_caches(engine):
    engine.inventory.repeat()
    assert [engine.inventory.take() for _ in range(3)] == [(KEYS, []), ([], KEYS), ([], [])]


def test_no_more_than_the_limit_are_announced(engine, monkeypatch):
    monkeypatch.setattr(inventory, "MAX_PAGES", len(KEYS) + 1)
    engine.write(["fits", "does not"])
    engine.await_announced([*KEYS, "fits"])


def test_a_failure_withdraws_all_and_does_not_end_the_events(host, attach, caplog):
    failures = []

    def wake():
        if failures:
            raise failures.pop()

    engine = attach(host, on_change=wake)
    engine.write(KEYS)
    engine.await_announced(KEYS)
    failures.append(RuntimeError("planted"))
    engine.write(["wakes it"])
    wait_until(lambda: "planted" in caplog.text)
    engine.await_announced([])
    engine.write(KEYS)
    engine.await_announced(KEYS)


def test_an_overflow_withdraws_all_and_only_what_is_still_there_returns(host, attach, engine):
    writer = attach(host)
    writer.serving.namespace = Namespace("many small pages")
    with engine.may_poll:
        for number in range(MAX_PARTS // 4096 + 1):
            writer.store(chain(number, 4096), size=64)
        evicted = host.stats()["evicted_pages"]
        for number in range(1000):
            if host.stats()["evicted_pages"] > evicted + MAX_PARTS + 4096:
                break
            writer.store(chain(f"large {number}", 4), size=256 * KIB)
        engine.store(KEYS[:1])
    wait_until(lambda: engine.announced() == KEYS[:1] and engine.removed == set(KEYS))


def test_a_frozen_nodes_pages_are_removed_until_it_answers(host, engine):
    with host.nodes[0].frozen():
        engine.await_announced([])
    engine.await_announced(KEYS)
    wait_until(lambda: engine.move(engine.session.write, ["the service trusts it again"]))


def test_pages_on_another_host_are_not_announced(host, attach, monkeypatch):
    monkeypatch.setattr(identity, "boot_id", lambda: "another host's")
    engine = attach(host)
    wait_until(lambda: engine.move(engine.session.write, KEYS))
    engine.offer_and_await_check(KEYS)
    assert not engine.announced()


def test_a_killed_nodes_pages_are_removed_and_only_its_successors_are_announced(cluster, attach):
    engine = attach(cluster.start("4MB"))
    engine.write(KEYS)
    engine.await_announced(KEYS)
    cluster.nodes[0].kill()
    engine.await_announced([])
    cluster.nodes[0].start()
    wait_until(lambda: engine.move(engine.session.write, ["later"]))
    engine.offer(["later"])
    engine.await_announced(["later"])


def test_expired_pages_are_removed(cluster, attach):
    engine = attach(cluster.start("4MB", page_ttl_s=1))
    wait_until(lambda: engine.write(KEYS[:1]) or engine.announced())
    engine.await_announced([])


@pytest.mark.slow
@pytest.mark.parametrize("release", PAST, ids=str)
def test_a_node_of_an_earlier_release_is_used_and_not_announced(cluster, attach, release, caplog):
    needs_past_releases()
    cluster.start().await_nodes([release.daemon(cluster, "node", dram_size="2MB").start()])
    engine = attach(cluster)
    engine.store(KEYS)
    engine.offer_and_await_check(KEYS)
    assert not engine.announced() and engine.move(engine.session.read, KEYS) and "cannot use" not in caplog.text
