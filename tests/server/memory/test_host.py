import os

import psutil
import pytest

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_server.memory.host import UNKNOWN_NODE, read_host
from tests.server.memory.snapshots import Node, cgroup_v2, large_host, snapshot, write_tree

CAP_IPC_LOCK = 1 << 14


def test_this_host_reads_as_other_tools_see_it():
    host = read_host()
    assert host.memory.total_bytes == psutil.virtual_memory().total
    assert host.cpus == os.sched_getaffinity(0)
    assert host.allowed_nodes


@pytest.mark.parametrize(
    ("inherited", "allowed"),
    [
        ({}, list(range(8))),
        ({"policy": "bind:2-3"}, [2, 3]),
        ({"policy": "bind=static:5", "cpus": "0-23"}, [5]),
        ({"policy": "interleave:0-7", "cpus": "0"}, list(range(8))),
        ({"policy": "prefer:6"}, [6]),
        ({"policy": "prefer (many):1,4"}, [1, 4]),
        ({"policy": "weighted interleave:0-1"}, [0, 1]),
        ({"policy": "local", "cpus": "24-50"}, [1, 2]),
        ({"mems": "4-5"}, [4, 5]),
        ({"mems": "4-5", "policy": "interleave:0-4"}, [4]),
        ({"mems": "7", "cpus": "0-23"}, [7]),
    ],
)
def test_the_inherited_policy_affinity_and_cpuset_choose_the_numa_nodes(tmp_path, inherited, allowed):
    assert [node.id for node in snapshot(tmp_path, large_host(), **inherited).allowed_nodes] == allowed


def test_a_numa_node_without_cpus_is_used_only_when_named(tmp_path):
    nodes = [Node(), Node(has_cpus=False)]
    assert [node.id for node in snapshot(tmp_path, nodes).allowed_nodes] == [0]
    assert [node.id for node in snapshot(tmp_path, nodes, policy="bind:1").allowed_nodes] == [1]


def test_a_sandbox_that_shows_only_meminfo_is_one_unknown_node(tmp_path):
    with pytest.raises(KVStoreError, match="/proc/meminfo"):
        read_host(tmp_path)
    write_tree(tmp_path, {"proc/meminfo": "MemTotal: 4096 kB\nMemAvailable: 2048 kB\n"})
    (node,) = read_host(tmp_path).allowed_nodes
    assert (node.id, node.memory.available_bytes) == (UNKNOWN_NODE, 2 * MIB)


def test_cgroup_v2_limits_are_found_on_ancestors_and_in_memory_high(tmp_path):
    files = {
        "proc/self/cgroup": "0::/kubepods/pod/container\n",
        **cgroup_v2("kubepods", 300 * GIB, used=290 * GIB, cache=5 * GIB),
        **cgroup_v2("kubepods/pod", "max"),
        **cgroup_v2("kubepods/pod/container", 64 * GIB, used=GIB),
        "sys/fs/cgroup/kubepods/pod/container/memory.high": 60 * GIB,
    }
    groups = snapshot(tmp_path, large_host(), files=files).cgroups
    assert [(g.limit_bytes, g.used_bytes, g.cache_bytes) for g in groups] == [
        (60 * GIB, GIB, 0),
        (300 * GIB, 290 * GIB, 5 * GIB),
    ]


def test_cgroup_v1_in_docker_shows_its_own_group_at_the_top_and_hides_its_ancestors(tmp_path):
    files = {
        "proc/self/cgroup": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n0::/\n",
        "proc/self/mountinfo": "40 31 0:35 /docker/abc /sys/fs/cgroup/memory ro master:17 - cgroup cgroup rw,memory\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 9223372036854771712,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 3 * GIB,
        "sys/fs/cgroup/memory/memory.stat": (
            f"active_file 1\nhierarchical_memory_limit {16 * GIB}\ntotal_active_file {GIB}\ntotal_dirty {MIB}\n"
        ),
    }
    (group,) = snapshot(tmp_path, large_host(), files=files).cgroups
    assert (group.limit_bytes, group.used_bytes, group.cache_bytes, group.dirty_bytes) == (16 * GIB, 3 * GIB, GIB, MIB)


@pytest.mark.parametrize(
    ("process", "limit"),
    [
        ({"memlock": 65536}, 65536),
        ({}, None),
        ({"memlock": 65536, "capabilities": CAP_IPC_LOCK}, None),
        ({"memlock": 65536, "capabilities": CAP_IPC_LOCK, "files": {"proc/self/uid_map": "0 1000 1\n"}}, 65536),
    ],
)
def test_the_capability_lifts_the_lock_limit_but_not_in_a_user_namespace(tmp_path, process, limit):
    assert snapshot(tmp_path, [Node()], **process).lock_limit_bytes == limit


@pytest.mark.parametrize(
    ("files", "free_bytes"),
    [
        ({}, 200 * MIB),
        ({"sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages": 90}, 20 * MIB),
        ({"sys/fs/cgroup/hugetlb.2MB.max": 0}, 0),
        ({"sys/fs/cgroup/hugetlb.2MB.max": 64 * MIB, "sys/fs/cgroup/hugetlb.2MB.current": 4 * MIB}, 60 * MIB),
    ],
)
def test_huge_pages_reserved_by_others_or_denied_to_the_container_are_not_free(tmp_path, files, free_bytes):
    host = snapshot(tmp_path, [Node(huge_pages={2 * MIB: 100})], files=files)
    assert host.free_huge_bytes == {2 * MIB: free_bytes}
