"""Routing by the service's answers. benchmarks/routing.py has the real traces."""

from tests.simulator import routing
from tests.support import workloads


def test_routing_by_match_and_load_reads_more_from_the_same_host_and_stays_balanced():
    # All prompts share their first page, which draws them to one host unless load counts.
    requests = list(workloads.conversations(1, 400, 40, 1, 0.01, 12, 2, 0.8, 0.5))
    blind, informed, greedy = (
        routing.route(cost, workloads.distinct_pages(requests) * 4, requests, in_flight=8)
        for cost in (routing.at_random, routing.by_match_and_load, routing.by_match_alone)
    )
    assert informed.local_percent > blind.local_percent + 25
    assert informed.hit_percent > blind.hit_percent - 2
    assert informed.imbalance < 1.5 and greedy.imbalance > 3
    assert informed.momentary_imbalance < blind.momentary_imbalance
