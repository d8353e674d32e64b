"""Replicas in a cluster of two releases, and after a roll-back."""

import pytest

from tests.compatibility.releases import PAST, TODAY, start
from tests.faults.test_links import HEAD, chat_under_head, odd_size
from tests.support import wait_until
from tests.support.pages import get, put

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("past_releases")]


@pytest.mark.parametrize("past", PAST, ids=str)
@pytest.mark.parametrize("then", ["the source dies", "the service is rolled back"])
def test_an_old_nodes_head_is_copied_and_every_client_reads_it(client_processes, cluster, past, then):
    start(cluster, TODAY, past, "16MB")
    clients = [client_processes[release].client(cluster, "test", engine_name=str(release)) for release in (past, TODAY)]
    assert all(put(clients[0], HEAD, odd_size))
    cluster.add_node("16MB")
    chat_under_head(clients[0])
    stats = cluster.await_stats(lambda stats: stats["parts"] == stats["pages"] + len(HEAD) and stats["ranks"] == 2)
    assert [node["protocol_version"] for node in stats["nodes"]] == [1, 2]
    assert {engine["name"]: engine["protocol_version"] for engine in stats["engines"]} == {str(past): 1, "today": 2}
    if then == "the source dies":
        cluster.nodes[0].kill()
        cluster.await_stats(lambda stats: len(stats["nodes"]) == 1)
    else:
        cluster.meta.kill()
        past.daemon(cluster, "meta").start()
        cluster.await_stats(lambda after: after["parts"] == after["pages"] == stats["pages"])
        assert cluster.command("stats").returncode == 0
    for client in clients:
        wait_until(lambda client=client: client.lookup(HEAD) == 8 and all(get(client, HEAD, odd_size)))
