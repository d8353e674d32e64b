"""The dashboard and the alerts, against a real Prometheus that scrapes a live cluster."""

import itertools
import json
import math
import re
import shutil
import signal
import time
import uuid
from urllib.parse import quote

import pytest
import yaml

from tests.support import CHECKOUT, needs, raw, wait_until
from tests.support.cluster import http_get
from tests.support.metrics import Engine
from tests.support.pages import KIB, chain, get, put

FOLDER = CHECKOUT / "configs/monitoring"
RULES = [rule for group in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
PANELS = {panel["title"]: [target["expr"] for target in panel.get("targets", ())] for panel in DASHBOARD["panels"]}
QUERIES = [query for queries in PANELS.values() for query in queries]
VARIABLES = {"$job": "kvstore", "$namespace": "", "$cluster": "a", "$__range": "1h"}
ONE_CLUSTER = '{job="$job", namespace="$namespace", cluster="$cluster"'


def sped_up(rule):
    """A minute of a range takes 1/3 s, and one of a wait 1/15 s. A range keeps room for several scrapes."""

    def minutes(duration):
        return int(duration[:-1]) * {"m": 1, "h": 60, "d": 1440}[duration[-1]]

    expression = re.sub(r"\[(\w+)\]", lambda match: f"[{max(minutes(match[1]) // 3, 4)}s]", rule["expr"])
    return rule | {"expr": expression, "for": f"{minutes(rule.get('for', '0m')) * 1000 // 15}ms"}


def filled_in(query):
    return re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], query)


def write_new_prompts(engine):
    for _ in range(16):
        engine.request("chat", chain(uuid.uuid4(), 48))


class Prometheus:
    """It scrapes the service twice, as clusters a and b, so a query that adds up clusters gives double."""

    def __init__(self, cluster, metrics_url):
        needs(shutil.which("prometheus"), "install Prometheus: apt-get install prometheus")
        self._address, folder = f"127.0.0.1:{cluster.reserve_port()}", cluster.folder
        targets = [{"targets": [metrics_url.removeprefix("http://")], "labels": {"cluster": name}} for name in "ab"]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "250ms"},
            "scrape_configs": [{"job_name": "kvstore", "static_configs": targets}],
            "rule_files": ["rules.yaml"],
        }
        (folder / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "all", "rules": [*map(sped_up, RULES)]}]}))
        (folder / "prometheus.yaml").write_text(yaml.dump(config))
        flags = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"]
        self._process = cluster.spawn(["prometheus", f"--web.listen-address={self._address}", *flags])

    def await_ready(self):
        wait_until(lambda: "Server is ready" in self._process.log(), 60)

    def ask(self, route):
        status, text = http_get(f"http://{self._address}/api/v1/{route}")
        assert status == 200, text
        return json.loads(text)["data"]

    def values(self, query):
        results = self.ask(f"query?query={quote(filled_in(query))}")["result"]
        return [value for result in results if math.isfinite(value := float(result["value"][1]))]

    def alerts(self, state=None):
        """Those of cluster a, by name. With no `state`, pending ones count too."""
        return {
            alert["labels"]["alertname"]: alert
            for alert in self.ask("alerts")["alerts"]
            if alert["labels"].get("cluster") == "a" and state in (None, alert["state"])
        }


class Faults:
    """A method for each alert, run in this order on one cluster, which is never mended.

    Each is a generator. It is stepped until its alert fires, so it can keep a fault going.
    """

    def __init__(self, cluster, engine):
        self.cluster, self.engine = cluster, engine

    def KVStoreHitRateHalved(self):
        """The engine stops fetching what it finds."""
        for _ in range(30):
            self.engine.request("chat", chain("prompt", 100))
        while True:
            for _ in range(5):
                self.engine.request("chat", chain("prompt", 100), fetches=False)
            yield {"model": "chat"}

    def KVStoreChecksumFailures(self):
        """No lookup follows the read, so only the client can tell of the damage."""
        client = self.cluster.client()
        for key in map(str, itertools.count()):
            wait_until(lambda key=key: put(client, [key]) == [True])
            raw.flip_a_bit(self.cluster, key, 4 * KIB)
            get(client, [key])
            yield {}

    def KVStoreDriveOut(self):
        (self.cluster.folder / "disk").rename(self.cluster.folder / "gone")
        shutil.rmtree(self.cluster.folder / "gone", ignore_errors=True)
        while True:
            write_new_prompts(self.engine)
            yield {}

    def KVStoreQuotaUnmatched(self):
        self.cluster.meta.settings["config"].write_text('{"namespace_quotas": {"caht": "1GB"}}')
        self.cluster.meta.popen.send_signal(signal.SIGHUP)
        yield from itertools.repeat({})

    def KVStoreUnpinnedNodes(self):
        self.cluster.add_node("1MB", pin="off")
        yield from itertools.repeat({})

    def KVStoreNodeHalfWorks(self):
        nowhere = f"tcp://127.0.0.1:{self.cluster.reserve_port()}"
        self.cluster.add_node("1MB", data_url="tcp://127.0.0.1:0", advertise_url=nowhere, node_name="far")
        self.cluster.client(protocol="tcp", engine_name="near")
        yield from itertools.repeat({"node": "far", "kind": "unreachable"})

    def KVStoreNodeLost(self):
        self.cluster.nodes[1].freeze()
        yield from itertools.repeat({})

    def KVStoreNoNodes(self):
        for node in self.cluster.nodes:
            node.kill()
        yield from itertools.repeat({})

    def KVStoreClientsFail(self):
        """No node is left to write to."""
        while True:
            self.engine.request("chat", ["page"])
            yield {}

    def KVStoreNoLeader(self):
        self.cluster.meta.kill()
        yield from itertools.repeat({})


FAULTS = [name for name in vars(Faults) if name.startswith("KVStore")]


def test_every_alert_has_a_fault_that_shows_it_firing():
    assert sorted(FAULTS) == sorted(rule["alert"] for rule in RULES)


def test_every_alert_links_to_a_section_of_the_runbook_that_says_what_it_means_and_what_to_check_and_do():
    runbook = (CHECKOUT / "docs/runbook.md").read_text()
    sections = dict(re.findall(r"^## (KVStore\w+)\n(.*?)(?=^## |\Z)", runbook, re.M | re.S))
    assert sections.keys() == {rule["alert"] for rule in RULES}
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"
        section = sections[rule["alert"]]
        assert re.findall(r"^\*\*(What .*?)\.\*\*", section, re.M) == ["What it means", "What to check", "What to do"]
        wait = f"after {rule['for'].removesuffix('m')} min" if "for" in rule else "at once"
        assert f"Its severity is {rule['labels']['severity']}, and it fires {wait}." in " ".join(section.split())


def test_every_series_on_the_dashboard_is_of_the_one_cluster_that_is_chosen():
    assert [query for query in QUERIES if re.search(rf"kvstore_\w+\b(?!{re.escape(ONE_CLUSTER)})", query)] == []
    assert not any(each.get("multi") or each.get("includeAll") for each in DASHBOARD["templating"]["list"])


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_every_query_has_an_answer_and_each_alert_fires_on_its_fault_and_not_before(cluster):
    (config := cluster.folder / "meta.json").write_text('{"namespace_quotas": {"chat": "1GB"}}')
    prometheus = Prometheus(cluster, metrics_url := f"http://127.0.0.1:{cluster.reserve_port()}")
    cluster.start(config=config, metrics_url=metrics_url)
    cluster.add_node("1MB", pin="auto", disk_dir=cluster.folder / "disk", disk_size="8MB")
    needs(cluster.stats()["nodes"][0]["pinned"], "raise the limit on locked memory: ulimit -l")
    engine = Engine(cluster)
    engine.request("chat", ["page"])
    prometheus.await_ready()
    wait_until(lambda: len(prometheus.values("kvstore_asked_tokens_total")) == 2, 60)
    # A stall of the test machine is a real fault, so alerts get the time to end.
    wait_until(lambda: not prometheus.alerts())

    check_dashboard(prometheus, engine)
    wait_until(lambda: not prometheus.alerts())

    faults = Faults(cluster, engine)
    for name in FAULTS:
        wait_until(lambda name=name: name not in prometheus.alerts())
        check_that_it_fires(prometheus, name, getattr(faults, name)())
    assert {rule["health"] for rule in prometheus.ask("rules")["groups"][0]["rules"]} == {"ok"}


def check_dashboard(prometheus, engine):
    unanswered, deadline = QUERIES, time.monotonic() + 60
    while unanswered:
        assert time.monotonic() < deadline, unanswered
        engine.overflow("chat")
        write_new_prompts(engine)  # A page counts as evicted only once the disk has lost it too.
        time.sleep(0.2)
        unanswered = [query for query in unanswered if not prometheus.values(query)]
    wait_until(lambda: [0 < rate < 1 for rate in prometheus.values(PANELS["Hit rate"][0])] == [True])
    wait_until(lambda: 1024 * KIB in prometheus.values(PANELS["Capacity and use by tier"][1]))
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices = prometheus.ask(f"label/{label}/values?match[]={quote(filled_in(selector))}")
        assert choices == {"job": ["kvstore"], "namespace": [], "cluster": ["a", "b"]}[variable["name"]]


def check_that_it_fires(prometheus, name, fault):
    deadline = time.monotonic() + 40
    for labels in fault:
        alert = prometheus.alerts("firing").get(name)
        if alert and alert["labels"].items() >= labels.items():
            assert not re.search("<no value>|error expanding|  ", alert["annotations"]["summary"])
            return
        assert time.monotonic() < deadline, f"{name} did not fire: {prometheus.alerts()}"
        time.sleep(0.2)
    raise AssertionError(f"the fault for {name} ended before it fired")
