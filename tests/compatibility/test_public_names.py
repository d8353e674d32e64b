"""Whatever a past release made public is still there. The installed release is asked, so no list can fall behind."""

import functools
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.compatibility.releases import PAST, TODAY, ClientProcess, for_every_release, output_of, start
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import chain, get, put

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("past_releases"),
    pytest.mark.parametrize("past", PAST, ids=str),
]

# One fact of each topic, which shows that the release was understood and that the comparison is not of empty sets.
DECLARED = {
    "python_names": "KVStoreBackend.batch_get_v2 takes transfers at position 1",
    "entry_points": "sglang.srt.plugins: kvstore",
    "flags": "kvstore replay --block-tokens has the default 512",
    "settings": "KVStoreBackend weights_tag",
    "protocol": "kvstore.v1.Meta.Converse",
}
OBSERVED = {
    "json_fields": "why.namespaces[].stop.other_namespaces[].label",
    "metrics": "counter kvstore_missed_pages_total reason=evicted",
    "routes": "node /ready 200",
}


@pytest.fixture(scope="module")
def declared():
    return for_every_release(lambda release: json.loads(output_of(release.script("describe.py"))))


@pytest.fixture(scope="module")
def observed():
    return for_every_release(observe)


@pytest.mark.parametrize("topic", DECLARED)
def test_what_a_past_release_declares_is_still_declared(declared, past, topic):
    assert DECLARED[topic] in declared[past][topic]
    assert sorted(set(declared[past][topic]) - set(declared[TODAY][topic])) == []


@pytest.mark.parametrize("topic", OBSERVED)
def test_what_a_past_release_prints_and_serves_is_still_there(observed, past, topic):
    assert OBSERVED[topic] in observed[past][topic]
    assert sorted(observed[past][topic] - observed[TODAY][topic]) == []


def observe(release):
    """Puts a cluster of one release through enough that its answers are filled in, and lists the names in them."""
    with ClientProcess(release) as process, Cluster() as cluster:
        trace, node_url = cluster.folder / "trace.jsonl", f"http://127.0.0.1:{cluster.reserve_port()}"
        start(cluster, release, release, node_settings={"metrics_url": node_url}, trace_file=trace)
        client, other = (process.client(cluster, name, engine_name=name) for name in ("test", "other"))
        for name in "abc":  # The third does not fit.
            wait_until(lambda name=name: all(put(client, chain(name, 200))))
        put(other, ["cleared"]), put(client, ["cleared"]), client.clear()
        put(client, chain("kept", 8)), get(client, chain("kept", 8))
        client.lookup(chain("kept", 400))  # The hit-rate curve appears only after some traffic.
        cluster.await_stats(lambda stats: stats["curve"] and stats["fetched_pages"] and len(stats["engines"]) == 2)
        found = {"metrics": set(metrics(cluster.meta)), "routes": set(routes(cluster))}

        ask = functools.partial(release.kvstore, cluster=cluster)
        answers = {
            "stats": ask("stats", "--since", "1h"),
            "top": ask("top", "--count", "1"),
            "why": ask("why", "cleared", "--namespace", "test"),
            "doctor": ask("doctor", "--dram-size", "1000TB", status=1),
            "bench": ask("bench", "--size", "256KB", "--page-sizes", "64KB", "--yes"),
            "clear": ask("clear", "test", "--yes"),
            "replay": release.kvstore("replay", trace),
            "demo": release.kvstore("demo"),
        }
        assert not cluster.tracebacks()
    return found | {"json_fields": {field for name, answer in answers.items() for field in fields(name, answer)}}


def fields(path, value):
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(f"{path}.{key}", inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields(f"{path}[]", inner)


def metrics(service):
    for family in text_string_to_metric_families(service.http("/metrics")[1]):
        yield f"{family.type} {family.name}"
        for sample in family.samples:
            yield " ".join([family.type, sample.name, *(f"{key}={value}" for key, value in sample.labels.items())])


def routes(cluster):
    for role, daemon in {"service": cluster.meta, "node": cluster.nodes[0]}.items():
        # The answer to an unknown route lists the known ones.
        for route in re.findall(r"(?<= )/\w+", daemon.http("/unknown")[1]):
            yield f"{role} {route} {daemon.http(route)[0]}"
