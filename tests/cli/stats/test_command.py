"""`kvstore stats --since` through a restart and a failover of real services, and with a real disk."""

import gzip
import json
import re

import pytest

from tests.support import wait_until
from tests.support.pages import chain, get, put


def hit_half(cluster, name):
    client, keys = cluster.client(), chain(name, 50)
    wait_until(lambda: all(put(client, keys)))
    assert client.lookup(chain(name, 100)) == 50 and all(get(client, keys))
    cluster.await_stats(lambda stats: stats["fetched_pages"] == 50)


@pytest.mark.slow
def test_the_history_survives_a_stop_and_a_crash(cluster):
    hit_half(cluster.start("8MB"), "first")
    cluster.meta.popen.terminate()
    assert cluster.meta.popen.wait(30) == 0
    cluster.meta.start()
    hit_half(cluster, "second")
    path = cluster.folder / "state/history.jsonl.gz"
    wait_until(lambda: b'"fetched_pages":100' in gzip.decompress(path.read_bytes()))
    cluster.meta.restart()
    shown = cluster.command("stats", "--since", "1w").stdout
    assert re.search(r"^test +50.0% +200 pages", shown, re.M) and "in 2 gaps" in shown
    assert shown.count("the metadata service started") == 3 and shown.count("namespace test appeared") == 1


@pytest.mark.slow
def test_after_a_failover_it_says_what_it_lacks(cluster):
    leader, standby = cluster.start_with_standby("8MB")
    hit_half(cluster, "first")
    leader.popen.terminate()
    wait_until(lambda: standby.http("/ready")[0] == 200)
    shown = cluster.command("stats", "--since", "12h").stdout
    assert "This service has no record of the time before, when it was not running or another led." in shown
    period = json.loads(cluster.command("stats", "--since", "12h", "--json").stdout)["period"]
    assert period["length_s"] < 100 and period["asked_s"] == 12 * 3600


@pytest.mark.slow
def test_a_quota_that_sends_pages_to_disk_is_not_taken_for_a_lack_of_memory(cluster):
    cluster.start(namespace_quotas="test=1MB").add_node("32MB", disk_dir=cluster.folder / "disk", disk_size="8MB")
    client = cluster.client()

    def after_a_round():
        for number in range(40):
            client.lookup(keys := chain(number, 100)), put(client, keys)
        return cluster.stats()

    wait_until(lambda: after_a_round()["curve_doubt"] == "quota_and_disk")
    shown = cluster.command("stats").stdout
    assert "More memory would not help now" in shown and "the memory (" not in shown and "points" not in shown
    assert "Whether a larger disk would help cannot be told: the estimate cannot allow for a quota" in shown
