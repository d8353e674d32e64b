"""Two hosts, with MemCache-style settings that name their own addresses."""

import json
import os

import pytest

from tests.support import network, wait_until
from tests.support.cluster import Daemon

META_URL = f"tcp://{network.ADDRESSES[0]}:5007"
COMMON = {"meta_service_url": META_URL, "config_store_url": f"tcp://{network.ADDRESSES[0]}:6007", "log_level": "info"}
WITH_TOKEN = {"KVSTORE_TOKEN": "two hosts"}
# Reads for ever, and says whenever the outcome changes.
READER = f"""
import time
client, keys, said = Client({META_URL!r}, socket_dir="/nowhere"), pages.chain("a", 32), None
while True:
    found = client.lookup(keys)
    outcome = f"found {{found}}, read {{sum(pages.get(client, keys, 1 << 20))}}"
    if outcome != said:
        print(said := outcome)
    time.sleep(0.05)
"""


@pytest.fixture
def hosts():
    with network.two_hosts() as hosts:
        yield hosts


def daemon(cluster, role, host, settings, env):
    path = cluster.folder / f"{role}.json"
    path.write_text(json.dumps(COMMON | settings))
    process = Daemon(role, {"config": path}, cluster.folder / f"{role}.log", network.inside(host), os.environ | env)
    return cluster.adopt(process)


@pytest.mark.slow
def test_they_share_pages_with_a_token_and_survive_a_cut_link(hosts, cluster):
    first, second = hosts
    meta_settings = {"metrics_url": f"http://{network.ADDRESSES[0]}:8007"}
    refused = daemon(cluster, "meta", first, meta_settings, {}).spawn()
    assert refused.popen.wait(60) == 2
    assert "set KVSTORE_TOKEN" in refused.log().splitlines()[-1]

    daemon(cluster, "meta", first, meta_settings, WITH_TOKEN).start()
    node_settings = {"dram_size": "64MB", "protocol": "device_sdma", "socket_dir": str(cluster.folder), "pin": "off"}
    node = daemon(cluster, "node", second, node_settings, WITH_TOKEN).start()
    assert node.url.startswith(f"tcp://{network.ADDRESSES[1]}:")
    writing = f"assert all(pages.put(Client({META_URL!r}), pages.chain('a', 32), 1 << 20))"
    cluster.run_script(writing, prefix=network.inside(second), env=WITH_TOKEN)

    reader = cluster.script(READER, prefix=network.inside(first), env=WITH_TOKEN)

    def last_said():
        return [line for line in ["", *reader.log().splitlines()] if not line or line.startswith("found")][-1]

    wait_until(lambda: last_said() == "found 32, read 32")
    network.ip("-n", second, "link", "set", "cable", "down")
    wait_until(lambda: last_said() == "found 0, read 0")
    network.ip("-n", second, "link", "set", "cable", "up")
    wait_until(lambda: last_said() == "found 32, read 32", 60)
    assert reader.popen.poll() is None
