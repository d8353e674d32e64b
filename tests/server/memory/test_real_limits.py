"""Real nodes under limits that this machine really sets."""

import os
import re
import shutil
from pathlib import Path

import psutil
import pytest

from kvstore_proto.settings.sizes import MIB
from tests.support import wait_until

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
