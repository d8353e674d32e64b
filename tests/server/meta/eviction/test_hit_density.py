"""The learning policy and the capacity curve, on made-up traffic. benchmarks/hit_rate.py has the real traces."""

import math

import pytest

from kvstore_proto.pages.digests import digest_keys, split_digests
from tests.server.meta.model import MODEL, PAGE_BYTES, Model, chain
from tests.support import workloads
from tests.support.workloads import behind_engines, distinct_pages, estimated_curve, simulate


def gain_over_lru(requests, share, starts=None):
    capacity_pages = int(distinct_pages(requests) * share)
    ours, lru = (simulate(policy, capacity_pages, requests, starts) for policy in ("hit_density", "lru"))
    return ours - lru


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "least_gain"),
    [(workloads.agents, 8), (workloads.documents, 2), (workloads.chat, -1), (workloads.changing, 2)],
)
def test_it_gains_where_it_can_and_is_never_a_point_below_lru(make, least_gain):
    assert gain_over_lru(make(2000), 0.1) >= least_gain


@pytest.mark.slow
def test_behind_l1_and_l2():
    requests = workloads.agents(2000)
    assert gain_over_lru(requests, 0.1, behind_engines(requests, 100)) >= 8


@pytest.mark.slow
def test_the_curve_is_within_three_points_of_a_replay_at_each_size():
    requests = workloads.agents(1500)
    estimates = estimated_curve(1000, requests)
    assert [factor for factor, _ in estimates] == [0.5, 1, 2, 4, math.inf]
    for factor, rate in estimates:
        assert 100 * rate == pytest.approx(simulate("hit_density", int(min(factor, 50) * 1000), requests), abs=3)


def test_a_conversation_keeps_its_history_when_a_puts_pieces_arrive_tail_first():
    model, pages = Model("hit_density", [1000 * PAGE_BYTES]), chain("chat", 60)
    for start in (0, 20, 40):
        assert model.lookup(pages[: start + 20]) == start
        model.put(pages[start + 10 : start + 20], pages[start + 9])
        model.put(pages[start : start + 10], pages[start - 1] if start else b"")
    assert model.store.trees[MODEL].span_of(pages[-1]).cohort.turn == 2


@pytest.mark.slow
def test_it_learns_as_well_when_maintenance_seldom_gets_a_turn():
    def hit_pages(requests_a_turn):
        model, hits = Model("hit_density", [700 * PAGE_BYTES]), 0
        maintain, model.maintain = model.maintain, lambda: None
        for number, pages in enumerate(requests):
            hits += model.serve(split_digests(digest_keys(list(map(str, pages)))))
            if number % requests_a_turn == 0:
                maintain()
        return hits

    requests = workloads.documents(1500)
    assert hit_pages(256) >= hit_pages(1) - 0.01 * sum(map(len, requests))


@pytest.mark.slow
@pytest.mark.parametrize("make", [workloads.chat, workloads.documents])
def test_the_curve_says_within_four_points_what_a_disk_would_gain(make):
    estimates = workloads.estimated_disks(500, make())
    assert [factor for factor, _, _ in estimates] == [2, 5, 10, 20]
    assert all(abs(estimate - replayed) < 4 for _, estimate, replayed in estimates), estimates
