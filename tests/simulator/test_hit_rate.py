"""The default policy under concurrency. benchmarks/hit_rate.py has the real traces."""

from statistics import mean

import pytest

from tests.simulator.hit_rate import hit_percent, with_disk
from tests.simulator.node_loss import node_loss
from tests.support import workloads


def lead_over_lru(requests, in_flight):
    capacity_pages = workloads.distinct_pages(requests) // 10
    ours, lru = (hit_percent(policy, capacity_pages, requests, in_flight) for policy in ("hit_density", "lru"))
    return ours - lru


@pytest.mark.slow
@pytest.mark.parametrize(("make", "least_lead"), [(workloads.documents, 1), (workloads.chat, -1)])
def test_it_stands_up_to_lru_with_more_pages_in_flight_than_the_store_holds(make, least_lead):
    assert lead_over_lru(make(3000), 256) >= least_lead


@pytest.mark.slow
def test_eight_requests_in_flight_cost_it_less_than_a_point_of_its_lead():
    # Any change of timing moves one workload's lead by up to a point, so this takes the mean of several.
    samples = [workloads.documents(3000, seed) for seed in range(4)]
    alone, at_once = (mean(lead_over_lru(requests, in_flight) for requests in samples) for in_flight in (1, 8))
    assert at_once >= alone - 1 >= 3


@pytest.mark.slow
def test_no_node_of_eight_is_needed_for_more_than_a_fifth_of_the_hits():
    requests = workloads.chat(2000)
    outcome = node_loss(workloads.distinct_pages(requests) // 4, requests, is_colocated=False)
    assert outcome.worst_loss <= 20 and 0 < outcome.replicas <= 2.2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "options"),
    [(workloads.chat, {"ranks": 2}), (workloads.documents, {}), (workloads.chat, {"write_limit_pages": 3000})],
)
def test_a_lookup_can_reach_nearly_all_that_is_on_disk(make, options):
    requests = make(1500)
    pages = workloads.distinct_pages(requests)
    outcome = with_disk(pages // 25, pages // 4, requests, **options)
    assert outcome.reachable_percent >= 95 and outcome.written_a_byte <= 1.2
    assert outcome.hit_percent > workloads.simulate("hit_density", pages // 25, requests) + 5
