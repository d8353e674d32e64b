"""The default policy under concurrency. benchmarks/hit_rate.py has the real traces."""

import pytest

from tests.simulator.hit_rate import hit_percent
from tests.support import workloads


def lead_over_lru(requests, in_flight):
    capacity_pages = workloads.distinct_pages(requests) // 10
    ours, lru = (hit_percent(policy, capacity_pages, requests, in_flight) for policy in ("hit_density", "lru"))
    return ours - lru


@pytest.mark.slow
@pytest.mark.parametrize("make", [workloads.documents, workloads.chat])
def test_its_lead_over_lru_holds_from_one_request_in_flight_to_256(make):
    requests = make(3000)
    alone, crowded = lead_over_lru(requests, 1), lead_over_lru(requests, 256)
    assert min(alone, crowded) >= -1
    assert crowded >= alone - 1
