"""Real nodes under limits that this machine really sets."""

import os
import re
import shutil
import socket
from pathlib import Path

import psutil
import pytest

from kvstore_proto.settings.sizes import MIB
from tests.support import wait_until
from tests.support.pages import chain, get, put

WITHOUT_THE_CAPABILITY = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
LOW_LOCK_LIMIT = ["prlimit", "--memlock=65536", *WITHOUT_THE_CAPABILITY]


@pytest.fixture
def container():
    """A memory cgroup of 1.5 GiB inside our own. Yields the words that start a command in it, and its folder."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_v1 = "memory" in groups
    folder = Path("/sys/fs/cgroup" + (f"/memory{groups['memory']}" if is_v1 else groups[""]), f"kvstore-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup here ({error.strerror}); test_budget.py covers this on snapshots")
    try:
        if not (limit := folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")).exists():
            pytest.skip("the memory controller is not delegated here; test_budget.py covers this on snapshots")
        limit.write_text(str(1536 * MIB))
        yield ["sh", "-c", f'echo $$ >{folder}/cgroup.procs && exec "$@"', "-"], folder
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()


def test_a_low_lock_limit_gives_the_limit_the_need_and_the_fixes(cluster):
    cluster.start()
    refused = cluster.daemon("node", LOW_LOCK_LIMIT, dram_size="32MB", pin="required").spawn()
    assert refused.popen.wait(60) == 1
    for words in ("cannot lock 32 MiB", "is 64 KiB", "ulimit -l 32768", "LimitMEMLOCK=infinity", "--cap-add IPC_LOCK"):
        assert words in refused.log()

    warned = cluster.add_node("32MB", prefix=LOW_LOCK_LIMIT, pin="auto")
    assert "Going on unlocked" in warned.log()
    assert [node["pinned"] for node in cluster.stats()["nodes"]] == [False]
    assert re.search(r"node1 .* NO ", cluster.command("stats").stdout)


def test_a_donation_is_locked_and_resident_before_the_first_write(cluster):
    node = cluster.start().add_node("64KB", pin="required")  # The lowest usual limit.
    mapping = re.search(
        r"memfd:.*?Rss: +(\d+) kB.*?Locked: +(\d+) kB", Path(f"/proc/{node.pid}/smaps").read_text(), re.S
    )
    assert mapping.groups() == ("64", "64")
    assert cluster.stats()["nodes"][0]["pinned"]


def test_more_than_the_container_has_is_refused_before_it_is_touched(container, cluster):
    prefix, folder = container
    node = cluster.start().daemon("node", prefix, dram_size="3GB").spawn()
    assert node.popen.wait(60) == 1
    assert re.search(r"cannot donate 3 GiB.*container limit leaves", node.log(), re.S)
    peak = next(path for name in ("memory.max_usage_in_bytes", "memory.peak") if (path := folder / name).exists())
    assert int(peak.read_text()) < 200 * MIB
    cluster.add_node(re.search(r"Set dram_size to (\w+)", node.log())[1], prefix=prefix)


@pytest.mark.slow
def test_eight_that_start_at_once_do_not_count_the_same_memory(container, cluster):
    cluster.start()
    nodes = [cluster.daemon("node", container[0], dram_size="400MB").spawn() for _ in range(8)]
    wait_until(lambda: all("ready on" in node.log() or node.popen.poll() is not None for node in nodes), 100)
    statuses = [node.popen.poll() for node in nodes]
    assert set(statuses) == {None, 1}  # None was killed.
    assert all(re.search("cannot donate|gave up donating", node.log()) for node in nodes if node.popen.poll())


@pytest.mark.skipif(not shutil.which("numactl"), reason="install numactl")
def test_the_inherited_policy_and_affinity_are_kept_and_the_landing_reported(cluster):
    cpu = min(os.sched_getaffinity(0))
    numa_node = int(next(Path(f"/sys/devices/system/cpu/cpu{cpu}").glob("node*")).name[4:])
    node = cluster.start().add_node(prefix=["numactl", f"--membind={numa_node}", f"--physcpubind={cpu}"])
    assert all(os.sched_getaffinity(thread.id) == {cpu} for thread in psutil.Process(node.pid).threads())
    assert re.search(rf"bind:{numa_node} .*memfd.* N{numa_node}=4096", Path(f"/proc/{node.pid}/numa_maps").read_text())
    assert [segment["numa_node"] for segment in cluster.stats()["nodes"][0]["segments"]] == [numa_node]


def rank(cluster, dram_size, **more):
    settings = {
        "meta_service_url": cluster.url,
        "dram_size": dram_size,
        "socket_dir": str(cluster.folder),
        "pin": "off",
        **more,
    }
    return cluster.script(
        f"""
import time
from kvstore_client.engine.embedded_node import ensure_rank_node
from kvstore_proto.settings import BackendSettings, load
for backend in range(2):
    ensure_rank_node(load(BackendSettings, overrides={settings}), ranks_on_host=8, host_pool_bytes=64 << 20)
print("attached")
time.sleep(100)
"""
    )


def test_a_rank_runs_one_node_that_ends_with_it(cluster):
    cluster.start("8MB")
    process = rank(cluster, "16MB")
    wait_until(lambda: "attached" in process.log())
    (child,) = psutil.Process(process.pid).children()
    assert "this host already has a kvstore-node" in process.log()
    client = cluster.client()
    assert all(put(client, chain("a", 20), MIB)) and all(get(client, chain("a", 20), MIB))
    process.kill()
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 1)
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_ranks_node_is_started_again_each_time_that_it_ends(cluster, end):
    process, client = rank(cluster.start(), "16MB"), cluster.client()
    wait_until(lambda: "attached" in process.log())
    for delay_s in (1, 2):
        (child,) = psutil.Process(process.pid).children()
        getattr(child, end)()
        wait_until(lambda delay_s=delay_s: f"starts again, empty, in {delay_s} s" in process.log())
        keys = chain(delay_s, 4)
        wait_until(lambda keys=keys: all(put(client, keys)))
        assert all(get(client, keys))


def test_a_ranks_node_that_cannot_start_again_says_why_and_keeps_trying(cluster):
    port = cluster.reserve_port()
    process = rank(cluster.start(), "16MB", data_url=f"tcp://127.0.0.1:{port}")
    wait_until(lambda: "attached" in process.log())
    (child,) = psutil.Process(process.pid).children()
    with process.frozen():
        child.kill()
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
        squatter = socket.create_server(("127.0.0.1", port))
    with squatter:
        wait_until(lambda: re.search("starts again, empty, in 2 s: cannot listen on", process.log()))
    client = cluster.client()
    wait_until(lambda: all(put(client, ["k"])))


def test_a_ranks_refusal_counts_its_siblings(cluster):
    process = rank(cluster.start(), "100000GB")
    assert process.popen.wait(60) == 1
    assert re.search("for each of 8 ranks.*host pools that other ranks have yet to take", process.log(), re.S)
