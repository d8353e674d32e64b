"""Real nodes under limits that this machine really sets."""

import os
import re
import shutil
from pathlib import Path

import psutil
import pytest

from kvstore_proto.host.daemons import daemon_command
from kvstore_proto.settings.sizes import MIB
from tests.support import memory, wait_until

WITHOUT_THE_CAPABILITY = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
LOW_LOCK_LIMIT = ["prlimit", "--memlock=65536", *WITHOUT_THE_CAPABILITY]


@pytest.fixture
def container():
    with memory.container(1536 * MIB) as made:
        yield made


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


@pytest.mark.parametrize(
    ("role", "prefix", "settings"),
    [
        ("keeper", [], {"dram_size": "1000TB"}),
        ("keeper", LOW_LOCK_LIMIT, {"dram_size": "32MB", "pin": "required", "huge_pages": "off"}),
        ("node", [], {"dram_size": "auto", "engine_reserve": "1000TB"}),
        ("meta", [], {"memory_limit": "1000TB"}),
    ],
)
def test_memory_that_can_never_be_had_gives_status_2_only_to_a_supervisor(cluster, role, prefix, settings):
    for flags, status in [([], 1), (["--supervised"], 2)]:
        daemon = cluster.daemon(role, prefix, program=[*daemon_command(role), *flags], **settings).spawn()
        assert daemon.popen.wait(60) == status and "is not a flag" not in daemon.log()


def test_a_donation_is_locked_and_resident_before_the_first_write(cluster):
    node = cluster.start().add_node("64KB", pin="required")  # The lowest usual limit.
    mapping = re.search(
        r"memfd:.*?Rss: +(\d+) kB.*?Locked: +(\d+) kB", Path(f"/proc/{node.pid}/smaps").read_text(), re.S
    )
    assert mapping.groups() == ("64", "64")
    assert cluster.stats()["nodes"][0]["pinned"]


@pytest.mark.slow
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
