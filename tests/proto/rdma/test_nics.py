import os

import pytest

from kvstore_proto.rdma.nics import Nic, choose_nics, own_numa_nodes, read_nics


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.fixture
def nics(tmp_path):
    """Two work on NUMA node 0 and one on node 1. One more is down, and the container lacks another."""
    for number, (numa_node, state) in enumerate(
        [(0, "4: ACTIVE")] * 2 + [(1, "4: ACTIVE"), (2, "1: DOWN"), (-1, "4: ACTIVE")]
    ):
        port = {"state": state, "link_layer": "InfiniBand", "rate": "400 Gb/sec (4X NDR)"}
        write(tmp_path / f"sys/class/infiniband/mlx5_{number}", {"device/numa_node": numa_node})
        write(tmp_path / f"sys/class/infiniband/mlx5_{number}/ports/1", port)
        write(tmp_path, {f"sys/class/infiniband_verbs/uverbs{9 - number}/ibdev": f"mlx5_{number}"})
    write(tmp_path, {f"dev/infiniband/uverbs{number}": "" for number in range(6, 10)})
    return read_nics(tmp_path)


def test_nics_are_read_from_sysfs(nics):
    assert nics[3:] == [
        Nic("mlx5_3", "DOWN", "InfiniBand", "400 Gb/sec (4X NDR)", 2, True),
        Nic("mlx5_4", "ACTIVE", "InfiniBand", "400 Gb/sec (4X NDR)", None, False),
    ]


@pytest.mark.parametrize(("near", "numbers"), [({0}, "01"), ({1}, "2"), ({0, 1}, "012"), ({2}, "012"), (set(), "012")])
def test_by_default_the_nearest_that_work_are_chosen(nics, near, numbers):
    assert choose_nics(nics, [], near) == ([f"mlx5_{number}" for number in numbers], [])


def test_named_nics_are_used_however_far_and_each_that_cannot_be_has_its_reason(nics):
    chosen, (unknown, down, closed) = choose_nics(nics, ["mlx5_2", "mlx5_3", "mlx5_4", "eth0"], {0})
    assert chosen == ["mlx5_2"] and "has eth0, and this host has mlx5_0" in unknown
    assert "mlx5_3 is DOWN" in down and "/dev/infiniband" in closed


def test_with_none_to_choose_there_is_a_reason(nics):
    assert choose_nics([], [], {0}) == ([], ["this host shows no RDMA NIC in /sys/class/infiniband"])
    assert choose_nics(nics[3:4], [], {0}) == ([], ["the port of mlx5_3 is DOWN: check its link"])


def test_a_rank_is_near_the_numa_nodes_of_the_cpus_that_it_may_use(tmp_path):
    cpus = {"node0/cpulist": "100000-100007", "node1/cpulist": min(os.sched_getaffinity(0))}
    write(tmp_path / "sys/devices/system/node", cpus)
    assert own_numa_nodes(tmp_path) == {1}
