"""What /metrics serves, on a live cluster."""

import json
import re
import shutil
import subprocess

import pytest

from kvstore_cli.common import admin
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.names import VERSION_TRAIT, Namespace
from kvstore_server.meta import events
from kvstore_server.meta.admin.prometheus import exposition
from kvstore_server.meta.stats.collector import Collector
from kvstore_server.meta.stats.models import MAX_MODELS
from tests.support import CHECKOUT, needs, wait_until
from tests.support.metrics import PAGE_BYTES, PAGE_TOKENS, Engine, families, scrape
from tests.support.pages import chain, get, put

KEYS = chain("prompt", 10)


def await_metric(cluster, name, key, value):
    """Clients report once a second."""
    return wait_until(lambda: (metrics := scrape(cluster))[name].get(key) == value and metrics)


def snapshot_of(nodes=()):
    return events.Snapshot(list(nodes), [], [], 0, 0, 0, 0, 0, {}, 1)


@pytest.mark.slow
def test_the_metrics_agree_with_stats(cluster):
    engine = Engine(cluster.start("4MB", "2MB", namespace_quotas="chat=1MB,mistyped=1MB"))
    engine.request("chat", KEYS)
    engine.request("chat", chain("prompt", 15))
    engine.request("chat", KEYS[:4], fetches=False)
    put(client := cluster.client("plain"), KEYS[:3])
    get(client, KEYS[: client.lookup(KEYS)])
    await_metric(cluster, "kvstore_fetched_pages_total", "plain", 3)
    metrics = await_metric(cluster, "kvstore_fetched_tokens_total", "chat", 10 * PAGE_TOKENS)
    stats = json.loads(cluster.command("stats", "--json").stdout)
    chat, plain = sorted(stats["models"], key=lambda model: model["label"])

    def count(name, key="chat"):
        return metrics[f"kvstore_{name}_total"][key]

    assert count("asked_tokens") == chat["asked"] == 29 * PAGE_TOKENS
    assert count("fetched_tokens") / count("asked_tokens") == chat["fetched_rate"]
    assert count("fetched_tokens") == chat["saved_tokens"]
    assert count("found_tokens") - count("fetched_tokens") == chat["found_not_fetched"] == 4 * PAGE_TOKENS
    assert {why: count("model_missed_pages", ("chat", why)) * PAGE_TOKENS for why in chat["misses"]} == chat["misses"]
    assert count("model_read_bytes") == chat["read_bytes"] == 10 * PAGE_BYTES
    assert count("model_written_bytes") == chat["written_bytes"] == 15 * PAGE_BYTES
    assert count("fetched_pages", "plain") / count("lookup_pages", "plain") == plain["fetched_rate"] == 0.3
    assert count("asked_tokens", "plain") == 0
    assert metrics["kvstore_model_used_bytes"]["chat", "memory"] == chat["used_bytes"] > 0
    assert metrics["kvstore_model_quota_bytes"] == {"chat": chat["quota_bytes"]}
    assert metrics["kvstore_unmatched_quotas"][()] == len(stats["unmatched_quotas"]) == 1
    for name in ("capacity_bytes", "used_bytes"):
        assert metrics[f"kvstore_tier_{name}"] == {(node["name"], "memory"): node[name] for node in stats["nodes"]}

    cluster.nodes[1].freeze()
    wait_until(lambda: scrape(cluster)["kvstore_tier_healthy"] == {("node0", "memory"): 1, ("node1", "memory"): 0})


@pytest.mark.slow
def test_counters_never_fall_within_a_term_and_start_from_zero_in_the_next(cluster):
    engine, highest = Engine(cluster.start("4MB")), {}

    def check_that_none_fell():
        metrics = scrape(cluster)
        now = {(name, key): n for name in metrics if name.endswith("_total") for key, n in metrics[name].items()}
        assert [series for series, value in highest.items() if now.get(series, -1) < value] == []
        highest.update(now)

    for version in "123":
        for _ in range(2):
            engine.request("chat", KEYS, {VERSION_TRAIT: version})
            check_that_none_fell()
    await_metric(cluster, "kvstore_fetched_pages_total", "chat", 30)
    admin.clear(cluster.settings, None, "a test")
    check_that_none_fell()
    engine.session.close()
    check_that_none_fell()

    cluster.meta.popen.terminate()
    cluster.meta.popen.wait()
    cluster.meta.start()
    Engine(cluster).request("chat", KEYS[:1], writes=False)
    metrics = scrape(cluster)
    assert metrics["kvstore_asked_tokens_total"] == {"chat": PAGE_TOKENS}
    assert metrics["kvstore_fetched_tokens_total"] == {"chat": 0}
    assert cluster.stats()["models"][0]["fetched"] == 30 * PAGE_TOKENS


@pytest.mark.parametrize("traits", [{}, {VERSION_TRAIT: "1"}], ids=["plain", "a weight version"])
def test_a_models_counters_outlast_its_namespaces(traits):
    collector, namespace = Collector(None, 0), Namespace("chat", traits, PAGE_TOKENS)
    for pages in (5, 10):
        collector.record(events.NamespaceCreated(namespace), 0)
        collector.record(events.FoundLater(namespace, 5, events.Reason.EVICTED), 0)
        collector.record(events.NamespaceDropped(namespace), 0)
        assert f'kvstore_found_pages_total{{model="chat"}} {pages}.0' in exposition((collector, snapshot_of()), 0)


def test_node_labels_are_bounded_and_a_node_in_trouble_keeps_its_own():
    def node(number):
        complaints = events.Complaints({f"engine{n}" for n in range(300 * (number == 999))}, set())
        disk = events.DiskState(pb.DiskUsage(), 0, 0)
        return events.NodeState(pb.NodeInfo(name=f"node{number}"), 0, 0, 0, 0, 2, complaints, False, None, disk)

    text = exposition((Collector(None, 0), snapshot_of(map(node, range(1000)))), 0)
    for name, most in {"tier_healthy": 512, "node_used_bytes": 256, "node_complaints": 256}.items():
        assert text.count(f"kvstore_{name}{{") == most
    assert text.count("kvstore_disk_errors_total{") == 256
    assert 'kvstore_tier_healthy{node="node999",tier="memory"} 0' in text


@pytest.mark.slow
def test_model_labels_are_bounded_and_empty_or_cleared_namespaces_give_theirs_up(cluster):
    engine = Engine(cluster.start("4MB"))
    for number in range(MAX_MODELS):
        engine.request(f"bench{number}", KEYS[:1])
        admin.clear(cluster.settings, Namespace(f"bench{number}", {}, PAGE_TOKENS).encoded, "a test")
        engine.request(f"empty{number}", KEYS[:1], writes=False)
    for number in range(MAX_MODELS + 3):
        engine.request(f"model{number}", KEYS[:1])
        await_metric(cluster, "kvstore_pages", (), number + 1)
    written = scrape(cluster)["kvstore_written_pages_total"]
    assert written == {f"model{number}": 1 for number in range(MAX_MODELS)} | {"(others)": 3}


@pytest.mark.slow
def test_odd_labels_are_escaped(cluster):
    needs(shutil.which("promtool"), "install Prometheus: apt-get install prometheus")
    engine, labels = Engine(cluster.start()), ['a "quote"', "back\\slash", "two\nlines", "模型", "(others)"]
    for label in [*labels, "bad \udc80", "bad \udc81"]:
        engine.request(label, KEYS[:1], writes=False)
    assert scrape(cluster)["kvstore_lookup_pages_total"] == dict.fromkeys(labels, 1) | {"bad ?": 2}
    subprocess.run(["promtool", "check", "metrics"], input=cluster.meta.http("/metrics")[1].encode(), check=True)


@pytest.mark.slow
def test_the_manual_lists_every_metric_with_its_type_and_labels(cluster):
    cluster.start(namespace_quotas="chat=1GB").add_node("1MB", disk_dir=cluster.folder / "disk", disk_size="8MB")
    engine = Engine(cluster)
    wait_until(lambda: engine.overflow("chat") or scrape(cluster)["kvstore_expected_hit_rate_with_disk"])
    cluster.add_node("1MB", data_url="tcp://127.0.0.1:0", advertise_url=f"tcp://127.0.0.1:{cluster.reserve_port()}")
    cluster.client(protocol="tcp")

    def once_all_have_series():
        engine.overflow("chat")
        served = families(cluster)
        return all(family.samples for family in served) and served

    served = {
        family.name + "_total" * (family.type == "counter"): (family.type, family.samples[0].labels.keys() - {"le"})
        for family in wait_until(once_all_have_series)
    }
    manual = (CHECKOUT / "docs/monitoring.md").read_text()
    rows = re.findall(r"^\| `(kvstore_\w+)` \| (\w+) \|(.*?)\| \S.* \|$", manual, re.M)
    assert {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows} == served
