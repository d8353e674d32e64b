"""Versions of weights in training, which follow one another every few minutes."""

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_RETIRED_VERSIONS
from kvstore_proto.pages.names import VERSION_TRAIT, Namespace
from kvstore_server.meta.directory.versions import RETIRED_AFTER_S
from kvstore_server.meta.eviction.registry import POLICIES
from tests.server.meta.model import PAGE_BYTES, Model, chain

MAX_NAMESPACES = 200


@pytest.fixture(autouse=True)
def lower_limit(monkeypatch):
    monkeypatch.setattr("kvstore_server.meta.core.store.MAX_NAMESPACES", MAX_NAMESPACES)


def version(name):
    return Namespace("policy", {VERSION_TRAIT: str(name)}, 64).encoded


def serve(model, *names, seconds=RETIRED_AFTER_S + 1):
    for _ in range(int(seconds)):
        for name in names:
            model.handle("client", pb.Request(usage=pb.Usage(served_version=version(name))))
        model.wait(1)
    model.maintain()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("nodes", [1, 4])
def test_a_version_that_nobody_serves_is_evicted_before_older_pages(policy, nodes):
    model = Model(policy, [400 // nodes * PAGE_BYTES] * nodes)
    chains = [chain(number, 10) for number in range(10)]
    for namespace in (Namespace("another model").encoded, version("idle"), version("left")):
        for pages in chains:
            model.put(pages, namespace=namespace)
    serve(model, "idle")
    assert model.store.trees[version("left")].pages == 100  # No space is needed yet.
    for number in range(18):
        model.put(chain(f"new {number}", 10), namespace=version("next"))
        model.maintain()
    pages = {tree.namespace.traits.get(VERSION_TRAIT): tree.pages for tree in model.store.trees.values()}
    assert pages.pop("left") <= 20 and pages == {None: 100, "idle": 100, "next": 180}


def test_a_version_that_is_served_again_is_no_longer_first():
    model = Model("lru", [100 * PAGE_BYTES])
    model.put(chain("old", 40)), model.put(chain("a", 40), namespace=version(1))
    serve(model)
    serve(model, 1, seconds=1)
    model.put(chain("new", 40))
    assert model.lookup(chain("a", 40), namespace=version(1)) == 40


def test_a_restarted_service_retires_the_same_versions():
    model = Model("lru", [100 * PAGE_BYTES])
    for name in (1, 2):
        model.put(chain("a", 45), namespace=version(name))
    model.restart_service()
    serve(model, 1)
    model.put(chain("new", 50))
    assert model.lookup(chain("a", 45), namespace=version(1)) == 45


def test_versions_never_use_up_the_namespaces_and_their_counts_stay():
    model, pages = Model("lru", [10 * MAX_NAMESPACES * PAGE_BYTES]), chain("a", 1)
    for name in range(MAX_NAMESPACES + 100):
        model.put(pages, namespace=version(name))
        assert model.lookup(pages, namespace=version(name)) == 1
        model.wait(1), model.maintain()
    stats = model.stats()
    assert len(stats["namespaces"]) <= MAX_RETIRED_VERSIONS + RETIRED_AFTER_S + 2
    assert stats["pages"] == len(model.nodes[0].held) >= MAX_RETIRED_VERSIONS
    assert stats["hit_tokens"] == 64 * (MAX_NAMESPACES + 100)
    assert stats["lately"]["hit_pages"] + stats["earlier"]["hit_pages"] == MAX_NAMESPACES + 100


def test_a_retired_version_leaves_its_place_under_the_limit_to_the_next():
    model, pages = Model("lru", [10 * MAX_NAMESPACES * PAGE_BYTES]), chain("a", 1)
    for namespace in [*(Namespace(str(number)).encoded for number in range(MAX_NAMESPACES - 1)), version(1)]:
        model.put(pages, namespace=namespace)
    with pytest.raises(RefusedError, match="200 namespaces hold pages"):
        model.put(pages, namespace=version(2))
    serve(model)
    model.put(pages, namespace=version(2))
    assert model.lookup(pages, namespace=version(2)) == 1
