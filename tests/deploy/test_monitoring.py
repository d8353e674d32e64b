"""The alert rules and the dashboard, against a real Prometheus that scrapes a live service."""

import contextlib
import json
import re
import shutil
from urllib.parse import quote

import pytest
import yaml

from tests.support import CHECKOUT, needs, wait_until
from tests.support.cluster import http_get
from tests.support.pages import chain, get, put

FOLDER = CHECKOUT / "configs/monitoring"
ALERTS = {
    rule["alert"]: rule["expr"] for rule in yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"][0]["rules"]
}
PANELS = [
    target["expr"]
    for panel in json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]


@pytest.mark.slow
def test_every_query_finds_its_series_and_alerts_fire_when_they_should(cluster):
    needs(shutil.which("prometheus"), "install Prometheus: apt-get install prometheus")
    cluster.start("1MB").add_node("1MB", disk_dir=cluster.folder / "disk", disk_size="8MB")
    client = cluster.client()
    target, address = (
        cluster.meta.settings["metrics_url"].removeprefix("http://"),
        f"127.0.0.1:{cluster.reserve_port()}",
    )
    config = {
        "scrape_configs": [{"job_name": "kvstore", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}]
    }
    (path := cluster.folder / "prometheus.yaml").write_text(
        yaml.dump(config | {"rule_files": [str(FOLDER / "alerts.yaml")]})
    )
    cluster.spawn(
        [
            "prometheus",
            f"--config.file={path}",
            f"--web.listen-address={address}",
            f"--storage.tsdb.path={cluster.folder}/data",
        ]
    )

    def query(expression):
        with contextlib.suppress(OSError, ValueError):
            return json.loads(http_get(f"http://{address}/api/v1/query?query={quote(expression)}")[1])["data"]["result"]

    def with_traffic(expression):
        for number in range(8):
            keys = chain(number, 100)
            get(client, keys[: client.lookup(keys)]), put(client, keys)
        return query(expression)

    selectors = re.findall(r"kvstore_\w+(?:\{.*?\})?", " ".join(ALERTS.values()))
    selectors.remove("kvstore_node_complaints")  # It has no series while all is well.
    for expression in [*PANELS, *selectors]:
        wait_until(lambda expression=expression: with_traffic(expression), 60)
    assert all(query(expression) is not None for expression in ALERTS.values())

    def firing():
        return {name for name, expression in ALERTS.items() if query(expression)}

    assert firing() == {"KVStoreUnpinnedNodes"}
    nowhere = f"tcp://127.0.0.1:{cluster.reserve_port()}"
    cluster.add_node(data_url="tcp://127.0.0.1:0", advertise_url=nowhere, node_name="far")
    cluster.client(protocol="tcp", engine_name="near")
    (alert,) = wait_until(lambda: query(ALERTS["KVStoreNodeHalfWorks"]))
    assert alert["metric"].items() >= {"node": "far", "engine": "near", "kind": "unreachable"}.items()
    for node in cluster.nodes:
        node.kill()
    wait_until(lambda: firing() >= {"KVStoreNodeLost", "KVStoreNoNodes"})
    cluster.meta.kill()
    wait_until(lambda: "KVStoreNoLeader" in firing())
