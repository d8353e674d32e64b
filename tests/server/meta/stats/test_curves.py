"""What the service says of more room, set against the same traffic in a store that has that room."""

import pytest

from tests.server.meta.stats.traffic import CHAT, CODE, cluster, prompts, serve
from tests.support import workloads


def gains(model):
    """In points, by the factor of the memory."""
    rates = {point["memory_factor"]: point["hit_rate"] for point in model.stats()["curve"]}
    return {factor: 100 * (rate - rates[1]) for factor, rate in rates.items()}


def restart_node(model):
    model.kill(node := model.nodes[0])
    model.maintain()
    model.add_node(node.info.capacity_bytes)


def expire(model):
    for _ in range(200):
        model.wait(1)
    model.maintain()


@pytest.mark.parametrize(
    "loss", [restart_node, expire, lambda model: model.clear(CHAT.encoded)], ids=lambda f: f.__name__
)
@pytest.mark.parametrize("nodes", [[4000], [2000, 2000]], ids=["one node", "two"])
def test_more_memory_gains_nothing_in_a_store_that_lost_its_pages_in_another_way(nodes, loss):
    model = cluster(*nodes, page_ttl_s=100)
    serve(model, prompts(48))
    loss(model)
    assert serve(model, prompts(48)) < 400
    serve(model, prompts(48))
    assert [gains(model)[factor] for factor in (2, 4, None)] == [0, 0, 0]
    assert len({point["hit_rate"] for point in model.stats()["disk_curve"]}) == 1


def test_more_memory_gains_nothing_for_pages_that_no_engine_writes():
    model = cluster(4000)
    serve(model, prompts(1, first=100))
    serve(model, prompts(48) * 3, writes=False)
    assert set(gains(model).values()) == {0}


@pytest.mark.parametrize("loss", [restart_node, lambda model: model.clear(CHAT.encoded)], ids=["node", "clear"])
def test_a_larger_store_would_have_lost_pages_too(loss):
    def run(factor):
        model, hit_pages = cluster(*[150 * factor] * 2), 0
        for _ in range(4):
            hit_pages += serve(model, prompts(100))
            loss(model)
        model.maintain()
        return model, 100 * hit_pages / 4000

    (model, as_now), (_, with_four_times) = run(1), run(4)
    assert gains(model)[4] == pytest.approx(with_four_times - as_now, abs=5)


def two_models(capacity_pages, quota_pages, count=700):
    """The percentages hit, of the first model's pages and of all."""
    model, hit_pages = cluster(capacity_pages, quotas={"chat": quota_pages}), {CHAT.label: 0, CODE.label: 0}
    limited, free = workloads.documents(count), workloads.documents(count, seed=4)
    for requests in zip(limited, free):
        for request, namespace in zip(requests, (CHAT, CODE)):
            hit_pages[namespace.label] += serve(model, [request], namespace)
    asked = sum(map(len, limited))
    return model, 100 * hit_pages["chat"] / asked, 100 * sum(hit_pages.values()) / (asked + sum(map(len, free)))


@pytest.mark.slow
def test_under_a_quota_each_curve_is_near_to_what_that_room_would_gain():
    model, limited, together = two_models(2000, 600)
    (quota,) = [each["quota"] for each in model.stats()["namespaces"] if each["label"] == "chat"]
    _, as_now, twice, _ = (100 * point["hit_rate"] for point in quota["curve"])
    by_quota, by_memory = two_models(2600, 1200)[1] - limited, two_models(4000, 600)[2] - together
    assert quota["binds"] and by_quota > 5 and by_memory > 2
    assert twice - as_now == pytest.approx(by_quota, abs=3)
    assert gains(model)[2] == pytest.approx(by_memory, abs=1)


def test_a_quotas_misses_are_not_put_down_to_the_memory():
    model = cluster(1000, quotas={"chat": 270})
    serve(model, prompts(40) * 3)
    stats = model.stats()
    assert stats["misses"]["over_quota"] > 200 and stats["misses"]["evicted"] == 0 < stats["evicted_pages"]


def test_it_says_why_it_cannot_tell():
    model = cluster(300)
    serve(model, prompts(10))
    assert (model.stats()["curve"], model.stats()["curve_doubt"]) == ([], "little_traffic")
    serve(model, prompts(25) * 2)
    assert model.stats()["curve"] and model.stats()["curve_doubt"] is None
    model.restart_service(), model.maintain()
    serve(model, prompts(25))
    assert (model.stats()["curve"], model.stats()["curve_doubt"]) == ([], "too_soon")
    serve(model, prompts(25) * 4)
    assert gains(model)[2] == 0 > gains(model)[0.5]


def test_new_prompts_after_a_restart_do_not_keep_it_from_telling():
    model = cluster(300)
    model.store.reasons.ghosts.is_past_unknown = True  # as when a node says that it has dropped pages before
    serve(model, prompts(50) * 2 + prompts(100, first=50))
    assert model.stats()["misses"]["forgotten"] == 1500 and gains(model)[2] > 3


def test_a_gain_is_no_longer_promised_once_the_memory_has_been_added():
    model = cluster(300)
    serve(model, prompts(50) * 4)
    assert gains(model)[2] > 20
    model.add_node(model.nodes[0].info.capacity_bytes)
    model.maintain()
    assert model.stats()["curve_doubt"] == "resized"
    serve(model, prompts(50) * 8)
    assert gains(model)[2] < 3
