"""SIGHUP, with real daemons."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

from kvstore_client import KVStoreError
from kvstore_proto.host.daemons import daemon_command
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, MIB, chain, get, put

BIN = Path(sys.executable).parent


def write(cluster, **settings):
    (path := cluster.folder / "settings.json").write_text(json.dumps(settings))
    return path


def hang_up(daemon):
    """Returns what it logs, up to its answer."""
    start = len(daemon.log())
    daemon.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in daemon.log()[start:])
    return daemon.log()[start:]


@pytest.fixture(scope="module")
def started():
    with Cluster() as cluster:
        yield cluster.start("4MB", config=write(cluster))
        assert not cluster.tracebacks()


@pytest.fixture
def served(started):
    """An empty cluster. The service has a settings file, and the node has none."""
    yield started
    write(started)
    hang_up(started.meta)
    started.client().clear()


def await_used(cluster, condition):
    cluster.await_stats(lambda stats: condition(stats["used_bytes"]))


def test_a_node_with_no_file_keeps_its_pages(served):
    client, keys = served.client(), chain("a", 8)
    assert all(put(client, keys))
    assert "nothing has changed" in hang_up(served.nodes[0])
    assert all(get(client, keys))


def test_a_quota_takes_effect(served):
    assert all(put(served.client(), chain("a", 32), 64 * KIB))
    write(served, namespace_quotas={"test": "1MB"})
    assert 'namespace_quotas was {} and is now {"test": "1MB"}' in hang_up(served.meta)
    await_used(served, lambda used: 0 < used <= MIB)


def test_the_log_level_takes_effect_and_never_hides_a_reload(served):
    client = served.client()
    for level, is_logged in [("error", False), ("info", True)]:
        write(served, log_level=level)
        assert f'is now "{level}"' in hang_up(served.meta)
        start = len(served.meta.log())
        client.clear()
        hang_up(served.meta)  # Lines keep their order, so the clear's has been written by now.
        assert ("was cleared" in served.meta.log()[start:]) == is_logged


def test_a_setting_that_needs_a_restart_is_named_each_time_and_the_rest_take_effect(served):
    write(served, page_ttl_s=60, token="hunter2", log_level="warning")
    first, second = hang_up(served.meta), hang_up(served.meta)
    assert all("until a restart: token, page_ttl_s\n" in said for said in (first, second))
    assert "log_level was" in first and "nothing has changed" in second and "hunter2" not in first
    assert all(put(served.client(), ["without a token"]))


def test_memcaches_own_file_is_reloaded(served):
    write(served).write_text("ock.mmc.evict_threshold_high = 70\nock.mmc.tls.enable = false\n")
    assert "evict_threshold_high was 99.5 and is now 70" in hang_up(served.meta)


def test_a_flag_still_wins_over_the_file(served):
    write(served, state_dir="elsewhere")
    assert "state_dir" not in hang_up(served.meta)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"log_level": "error",', "ends before its closing brace"),
        ('{"log_level": "error", "evict_threshold_high": 0.9}', "looks like a fraction"),
        ('{"log_level": "error", "token_file": "absent"}', "cannot read token_file"),
        ('{"log_level": "error", "listen_url": "tcp://0.0.0.0:1"}', "without a token"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_changes_nothing_and_the_log_says_why(served, content, cause):
    write(served).write_text(content)
    said = hang_up(served.meta)
    assert "not reloaded" in said and cause in said
    write(served)
    assert "reloaded the settings: nothing has changed" in hang_up(served.meta)


def test_thresholds_take_effect(served):
    client = served.client()
    assert all(all(put(client, chain(name, 8), 64 * KIB)) for name in "abcdef")
    write(served, evict_threshold_high=50)
    assert "evict_threshold_low was 98.5 and is now 49" in hang_up(served.meta)
    await_used(served, lambda used: 0 < used <= 2 * MIB)


@pytest.mark.slow
def test_a_reload_can_change_the_token_and_cannot_take_it_away(cluster):
    cluster.start(config=write(cluster, token="hunter2"))
    write(cluster, token="hunter3")
    assert "token has changed" in hang_up(cluster.meta)
    wait_until(lambda: "the tokens have changed" in cluster.meta.log())
    for settings in [{}, {"token": "hunter3", "auth": "off"}]:
        write(cluster, **settings)
        assert f"until a restart: {'auth' if settings else 'token'}\n" in hang_up(cluster.meta)
    cluster.client(token="hunter3")
    for token, cause in [(None, "requires a token"), ("hunter2", "the token is not")]:
        with pytest.raises(KVStoreError, match=cause):
            cluster.client(token=token)
    assert "hunter" not in cluster.meta.log()


@pytest.mark.slow
def test_a_standby_leads_with_the_reloaded_settings(cluster):
    leader, standby = cluster.start_with_standby("4MB", config=write(cluster))
    assert all(put(cluster.client(), chain("a", 32), 64 * KIB))
    write(cluster, namespace_quotas={"test": "1MB"})
    hang_up(standby)
    leader.popen.terminate()
    await_used(cluster, lambda used: 0 < used <= MIB and standby.http("/ready")[0] == 200)


@pytest.mark.slow
@pytest.mark.parametrize("as_child", [False, True], ids=["by its command", "as a rank starts it"])
def test_a_node_survives_hangups_all_through_its_start(cluster, as_child):
    node = cluster.daemon(
        "node", dram_size="64MB", program=daemon_command("node") if as_child else [BIN / "kvstore-node"]
    )
    node.spawn()
    # Python itself has started by the time that it loads this library, and most of the imports are still to come.
    wait_until(lambda: "pydantic_core" in Path(f"/proc/{node.pid}/maps").read_text())

    def hang_up_unless_ready():
        node.popen.send_signal(signal.SIGHUP)
        return "ready on" in node.log() or node.popen.poll() is not None

    wait_until(hang_up_unless_ready)
    assert node.popen.poll() is None


@pytest.mark.slow
def test_a_closed_terminal_ends_kvstore_up_and_leaves_nothing_behind(cluster):
    flags = ["--meta-service-url", cluster.url, "--dram-size", "1MB", "--metrics-url", "off"]
    sockets = cluster.folder / "sockets"
    up = cluster.spawn(["env", "--default-signal=HUP", f"KVSTORE_SOCKET_DIR={sockets}", BIN / "kvstore", "up", *flags])
    wait_until(lambda: "Ctrl-C" in up.log(), 60)
    daemons = psutil.Process(up.pid).children()
    assert len(daemons) == 2 and list(sockets.glob("*.sock"))
    up.popen.send_signal(signal.SIGHUP)
    assert up.popen.wait(30) == 0
    assert not any(daemon.is_running() for daemon in daemons) and not list(sockets.glob("*.sock"))
