"""Many nodes can report to a slow service at once, and each leaves it only for another that leads."""

import time

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_server.node.core.effects import Flush
from tests.support import wait_until
from tests.support.fleet import full_node, listed_pages, start_fleet, starved

NODES, PAGES_EACH = 32, 1024


@pytest.mark.slow
def test_nodes_report_once_to_a_starved_service_and_stay_until_another_leads(cluster):
    urls = [cluster.url, f"tcp://127.0.0.1:{cluster.reserve_port()}"]
    cluster.url = ",".join(urls)
    first, second = (cluster.daemon("meta", listen_url=url) for url in urls)
    first.start()
    with starved(first, 0.2):
        start_fleet(cluster, NODES, PAGES_EACH)
        wait_until(lambda: "joined with" in first.log())
    with first.frozen():
        time.sleep(3)
    wait_until(lambda: listed_pages(first) == NODES * PAGES_EACH)
    assert first.log().count("joined with") == NODES and "is gone" not in first.log()

    second.start()
    with first.frozen():
        wait_until(lambda: "joined with" in second.log(), timeout_s=8)  # With no other leader, they would wait 10 s.
        wait_until(lambda: listed_pages(second) == NODES * PAGES_EACH)


@pytest.mark.parametrize(("answer_s", "most_parts"), [(0.001, 2048), (20, 128)])
def test_a_full_report_takes_small_steps_while_the_service_is_slow(answer_s, most_parts):
    reporter = full_node(0, 8192).core.register(pb.NodeInfo())
    steps, sizes, now = reporter.send_full_report(0), [], 0
    effect = next(steps)
    with pytest.raises(StopIteration):
        while True:
            if reporter.outbox:
                sent = [parts for request in reporter.outbox for parts in request.report.stored]
                sizes.append(sum(len(parts.digests) for parts in sent) // DIGEST_BYTES)
                reporter.outbox.clear()
                answered_at = now + answer_s
            now = now if isinstance(effect, Flush) else min(effect.until, answered_at)
            if now >= answered_at:
                reporter.apply(pb.Orders(acked_sequence=reporter.sequence))
            effect = steps.send(now)
    assert (sum(sizes), max(sizes)) == (8192, most_parts)


@pytest.mark.slow
def test_one_service_that_refuses_does_not_end_a_node_that_another_takes(cluster):
    other_url = f"tcp://127.0.0.1:{cluster.reserve_port()}"
    cluster.daemon("meta", meta_service_url=other_url, token="a stale token").start()
    node = cluster.start().add_node(meta_service_url=f"{other_url},{cluster.url}")
    cluster.meta.restart()
    wait_until(lambda: node.log().count("registered with") == 2)
