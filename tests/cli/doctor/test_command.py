import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kvstore_cli.doctor.cluster import examine_cluster
from kvstore_proto.settings import ClientSettings
from tests.support import network, wait_until
from tests.support.cluster import Cluster


def by_default(url, **given):
    """Settings in which `url` stands for the default address, since it was not given."""
    return ClientSettings.model_construct(set(given), **dict(ClientSettings(meta_service_url=url, **given)))


def test_an_absent_cluster_is_an_error_only_if_it_was_asked_for(cluster):
    unasked = examine_cluster(by_default(cluster.url))
    assert (unasked.json, unasked.problems) == (None, []) and f"none answers at {cluster.url}" in unasked.lines[0]
    assert [problem.severity for problem in examine_cluster(cluster.settings).problems] == ["error"]


def test_a_node_out_of_reach_is_an_error_only_if_its_cluster_was_asked_for(cluster):
    its_own, closed = (f"tcp://127.0.0.1:{cluster.reserve_port()}" for _ in range(2))
    cluster.start().add_node(data_url=its_own, advertise_url=closed)
    named = ClientSettings(meta_service_url=cluster.url, protocol="tcp")
    for settings, severity in [(by_default(cluster.url, protocol="tcp"), "warning"), (named, "error")]:
        (problem,) = examine_cluster(settings).problems
        assert problem.severity == severity and "cannot be reached" in problem.message


def test_at_the_default_address_another_program_is_passed_over_and_a_refusal_is_a_warning():
    with Cluster(token="the cluster's own token") as cluster:
        cluster.start()
        assert examine_cluster(by_default(cluster.meta.settings["metrics_url"])).problems == []
        for given in ({}, {"token": "a token that is wrong"}):
            ((severity, message),) = examine_cluster(by_default(cluster.url, **given)).problems
            assert severity == "warning" and "token" in message


@pytest.mark.slow
def test_with_no_flag_it_checks_the_cluster_that_up_started(cluster):
    program = Path(sys.executable).parent / "kvstore"
    env = os.environ | {"KVSTORE_SOCKET_DIR": str(cluster.folder / "sockets"), "KVSTORE_DRAM_SIZE": "8MB"}
    with network.host("doctor") as host:
        up = cluster.spawn([*network.inside(host), program, "up"], env)
        try:
            wait_until(lambda: "Ctrl-C stops it" in up.log())
            run = subprocess.run([*network.inside(host), program, "doctor"], env=env, capture_output=True, text=True)
        finally:
            up.popen.terminate()
            up.popen.wait(30)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Cluster: tcp://127.0.0.1:5000 answers, and has 1 node." in run.stdout and "shared memory" in run.stdout


@pytest.mark.slow
def test_it_follows_a_donation_from_the_keeper_to_its_node(cluster):
    # No host has this much, so the check passes only where doctor knows that the donation is taken already.
    settings = {"use_keeper": True, "socket_dir": "sockets", "dram_size": "1000TB"}
    (config := cluster.folder / "node.json").write_text(json.dumps(settings))

    def says(words, *flags):
        run = cluster.command("doctor", "--config", config, *flags)
        assert words in run.stdout, run.stdout + run.stderr
        return run.returncode

    node = cluster.daemon("node", use_keeper=True).spawn()
    cluster.start()  # Otherwise doctor would try whatever has the default port.
    wait_until(lambda: "Start kvstore-keeper" in node.log())
    assert says("so a node would wait") == 1

    keeper = cluster.daemon("keeper", dram_size="8MB").start()
    node.await_ready()
    assert says("A keeper runs in") == 0
    assert says("cannot donate", "--dram-size", "1000TB") == 1
    assert "WARNING" not in keeper.log()

    keeper.kill()
    assert says("so the node's pages will end with it") == 0
    node.kill()
    assert says("so a node would wait") == 1
