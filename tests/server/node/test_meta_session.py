"""A node leaves a slow service only for another that leads."""

import time

import pytest

from benchmarks.failover import measure
from tests.support import wait_until


@pytest.mark.slow
def test_a_node_stays_with_a_silent_service_until_another_leads(cluster):
    urls = [cluster.url, f"tcp://127.0.0.1:{cluster.reserve_port()}"]
    cluster.url = ",".join(urls)
    first, second = (cluster.daemon("meta", listen_url=url) for url in urls)
    first.start()
    node = cluster.add_node()
    with first.frozen():
        time.sleep(3)
    assert len(cluster.stats()["nodes"]) == 1 and node.log().count("registered with") == 1
    assert "is gone" not in first.log()

    second.start()
    with first.frozen():
        wait_until(lambda: "joined with" in second.log(), timeout_s=8)  # With no other leader, it would wait 10 s.


@pytest.mark.slow
def test_each_node_reports_once_to_a_standby_that_is_short_of_cpu():
    outcome = measure(nodes=64, pages_each=512, share=0.2, limit_s=60)
    assert (outcome["listed_share"], outcome["registrations"]) == (1, 64)
