"""up, demo, bench, clear and top."""

import json
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import CHECKOUT, wait_until
from tests.support.cluster import kvstore
from tests.support.pages import MIB, chain, get, put


def test_up_prints_flags_that_work_and_ctrl_c_stops_both(cluster):
    flags = ["--meta-service-url", cluster.url, "--dram-size", "8MB", "--metrics-url", "off"]
    # A shell that runs the tests in the background hands down an ignored SIGINT.
    up = cluster.spawn(["env", "--default-signal=INT", Path(sys.executable).parent / "kvstore", "up", *flags])
    wait_until(lambda: "Ctrl-C" in up.log(), 60)
    assert json.loads(re.search(r"extra-config '(.*)'", up.log())[1]) == {"meta_service_url": cluster.url}
    assert "--page-size 64" in up.log()
    readme = (CHECKOUT / "README.md").read_text().replace("tcp://127.0.0.1:5000", cluster.url).replace("8GB", "1GB")
    printed, tested = (
        json.loads(re.search(r"--kv-transfer-config '(.*?)'", text, re.S)[1]) for text in (up.log(), readme)
    )
    assert printed == tested
    assert all(put(cluster.client(), ["k"]))
    daemons = psutil.Process(up.pid).children()
    up.popen.send_signal(signal.SIGINT)
    assert up.popen.wait(30) == 0
    assert len(daemons) == 2 and not any(daemon.is_running() for daemon in daemons)


def test_demo():
    report = json.loads(kvstore("demo", "--json").stdout)
    assert (report["lookup_pages"], report["hit_pages"], report["wrong_pages"]) == (2784, 2192, 0)


@pytest.mark.slow
def test_bench_starts_a_cluster_of_its_own():
    results = json.loads(kvstore("bench", "--size", "8MB", "--page-sizes", "100,1MB", "--json").stdout)["results"]
    assert [(result["path"], result["page_bytes"]) for result in results] == [
        (path, size) for path in ("shm", "tcp") for size in (100, MIB)
    ]


@pytest.mark.slow
def test_bench_asks_before_it_would_evict_and_leaves_nothing_behind(cluster):
    client, live = cluster.start("16MB").client(), chain("live", 8)
    put(client, live, MIB)
    refused = cluster.command("bench", "--size", "12MB", "--page-sizes", "1MB", input="n\n")
    assert refused.returncode == 1 and "may evict" in refused.stderr
    assert re.search(r"tcp +64 KiB", cluster.command("bench", "--size", "4MB", "--page-sizes", "64KB").stdout)
    assert all(get(client, live, MIB)) and cluster.stats()["pages"] == 8
    assert [model["label"] for model in cluster.stats()["models"]] == ["test", "kvstore bench"]


@pytest.mark.slow
def test_clear_asks_first(cluster):
    cluster.start("8MB")
    one, other = cluster.client("one"), cluster.client("other")
    put(one, ["k"]), put(other, ["k"])
    assert "Pass --yes" in cluster.command("clear", "one").stderr
    assert cluster.command("clear", "one", input="n\n").returncode == 1
    assert "There are: one" in cluster.command("clear", "once", "--yes").stderr
    assert one.lookup(["k"]) == 1
    assert "Cleared 1 page of one" in cluster.command("clear", "one", input="y\n").stdout
    assert (one.lookup(["k"]), other.lookup(["k"])) == (0, 1)
    assert json.loads(cluster.command("clear", "--all", "--yes", "--json").stdout)["pages"] == 1
    assert other.lookup(["k"]) == 0


@pytest.mark.slow
def test_labels_stay_plain_text_in_every_command(cluster):
    label = '[bold]模型\x1b[2J\n"{x}\\'
    client = cluster.start("8MB").client(label)
    put(client, ["k"]), client.lookup(["k"])
    cluster.await_stats(lambda stats: stats["engines"])
    for command in (["stats", "--since", "1h"], ["top", "--count", "2", "--interval", "0.1"], ["why", "k"]):
        output = cluster.command(*command).stdout
        assert '[bold]模型\\x1b[2J\\n"{x}\\' in output and "\x1b" not in output
    assert json.loads(cluster.command("top", "--count", "1", "--json").stdout)["namespaces"][0]["label"] == label


def test_shell_completion():
    env = {"_KVSTORE_COMPLETE": "complete_bash", "COMP_WORDS": "kvstore d", "COMP_CWORD": "1"}
    assert kvstore(env=env).stdout.split() == ["demo", "doctor", "drain"]
