"""Where real nodes' memory lands, and what a cgroup v2 limit does to them, by the kernel's own accounts."""

import contextlib
import mmap
import os
import re
from collections import Counter

import pytest

from kvstore_client import Client
from kvstore_proto.settings.sizes import KIB, MIB
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import chain, put
from tests.vm import kernel
from tests.vm.kernel import HUGE_PAGE_BYTES as HUGE

pytestmark = pytest.mark.vm
SMALL = 4 * KIB
PAGE_BYTES = 256 * KIB


@pytest.fixture(scope="module")
def service():
    with Cluster() as cluster:
        yield cluster.start()
        assert not cluster.tracebacks()


@pytest.fixture
def undo():
    """At the end of a test, its nodes are gone and every huge page is back."""
    before = kernel.free_huge_bytes()
    with contextlib.ExitStack() as stack:
        yield stack
    wait_until(lambda: kernel.free_huge_bytes() == before)


@pytest.fixture
def spawn(service, undo):
    def spawn(prefix=(), **settings):
        node = service.daemon("node", prefix, **settings).spawn()
        undo.callback(node.kill)
        return node

    return spawn


def reported_bytes(service, node):
    """What `kvstore stats` says of a node's segments, by NUMA node and page size."""
    service.await_nodes([node.await_ready()])
    (about,) = (each for each in service.stats()["nodes"] if each["name"] == node.settings["node_name"])
    return {
        (made["numa_node"], HUGE if made["huge_pages"] else SMALL): made["size_bytes"] for made in about["segments"]
    }


@contextlib.contextmanager
def running_on(numa_node):
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {numa_node})  # Each NUMA node has one CPU, with the same number.
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def written_bytes(node):
    """The bytes of its segments that are no longer zero, by NUMA node and page size."""
    written = Counter()
    for path, resident in kernel.mapped_segments(node.pid).items():
        (place,) = resident
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as segment:
            written[place] += PAGE_BYTES * sum(any(segment[at : at + 8]) for at in range(0, len(segment), PAGE_BYTES))
    return +written


def test_numactl_and_a_cpuset_confine_huge_and_small_pages(service, undo, spawn):
    group = undo.enter_context(kernel.cgroup({"cpuset.mems": 0}))
    free = kernel.free_huge_bytes()
    # The first runs on the other NUMA node's CPU, where first touch alone would put its memory.
    nodes = {
        1: spawn(["numactl", "--membind=1", "--cpunodebind=0"], dram_size=free[1] + 8 * MIB),
        0: spawn(group.prefix, dram_size=free[0] + 8 * MIB),
    }
    for numa_node, node in nodes.items():
        expected = {(numa_node, HUGE): free[numa_node], (numa_node, SMALL): 8 * MIB}
        assert reported_bytes(service, node) == kernel.resident_bytes(node.pid) == expected
    assert kernel.free_huge_bytes() == [0, 0]


def test_a_writer_fills_the_huge_and_small_pages_of_its_own_numa_node_before_any_other(service, undo, spawn):
    group = undo.enter_context(kernel.cgroup({"hugetlb.2MB.max": 8 * MIB}))
    free = kernel.free_huge_bytes()
    node = spawn(group.prefix, dram_size="12MB")
    expected = {(0, HUGE): 4 * MIB, (0, SMALL): 2 * MIB, (1, HUGE): 4 * MIB, (1, SMALL): 2 * MIB}
    assert reported_bytes(service, node) == kernel.resident_bytes(node.pid) == expected
    assert group.read("hugetlb.2MB.current") == 8 * MIB
    assert kernel.free_huge_bytes() == [each - 4 * MIB for each in free]

    service.await_stats(lambda stats: stats["capacity_bytes"] == 12 * MIB)  # Earlier tests' nodes have left.
    client = undo.enter_context(Client(service.url, "numa", **service.client_settings()))

    def write(name, numa_node, size_bytes):
        with running_on(numa_node):
            for key in chain(name, size_bytes // PAGE_BYTES):
                wait_until(lambda key=key: all(put(client, [key], PAGE_BYTES)))

    def by_numa_node():
        written = written_bytes(node)
        return [written[numa_node, HUGE] + written[numa_node, SMALL] for numa_node in (0, 1)]

    write("first", 1, 5 * MIB)
    assert by_numa_node() == [0, 5 * MIB]
    write("second", 0, MIB)
    assert by_numa_node() == [MIB, 5 * MIB]
    write("third", 1, 2 * MIB)
    assert by_numa_node() == [2 * MIB, 6 * MIB]


def test_huge_pages_come_on_top_of_a_memory_limit_that_does_not_count_them(service, undo, spawn):
    undo.enter_context(kernel.hugetlb_accounting(False))
    group = undo.enter_context(kernel.cgroup({"memory.max": 160 * MIB}))
    node = spawn(group.prefix, dram_size="200MB")
    expected = {(0, HUGE): 100 * MIB, (1, HUGE): 100 * MIB}
    assert reported_bytes(service, node) == kernel.resident_bytes(node.pid) == expected
    assert not group.troubles()


@pytest.mark.parametrize("page_bytes", [SMALL, HUGE], ids=["small pages", "huge pages with hugetlb accounting"])
def test_a_memory_limit_gives_a_refusal_whose_size_then_fits(service, undo, spawn, page_bytes):
    undo.enter_context(kernel.hugetlb_accounting(page_bytes == HUGE))
    group = undo.enter_context(kernel.cgroup({"memory.max": 160 * MIB}))
    settings = {"huge_pages": "auto" if page_bytes == HUGE else "off", "pin": "required"}
    refused = spawn(group.prefix, dram_size="200MB", **settings)
    assert (refused.popen.wait(120), group.troubles()) == (1, {}), refused.log()
    assert re.search("cannot donate 200 MiB.*raise the container's memory limit", refused.log(), re.S)

    node = spawn(group.prefix, dram_size=re.search(r"Set dram_size to (\w+)", refused.log())[1], **settings)
    taken_bytes = sum(size for (_, kind), size in reported_bytes(service, node).items() if kind == page_bytes)
    assert 48 * MIB < taken_bytes < group.read("memory.current")
    assert not group.troubles()


def test_nodes_that_start_together_do_not_count_the_same_limit_for_their_huge_pages(undo, spawn):
    undo.enter_context(kernel.hugetlb_accounting(True))
    group = undo.enter_context(kernel.cgroup({"memory.max": 280 * MIB}))
    nodes = [spawn(group.prefix, dram_size="120MB") for _ in range(2)]
    wait_until(lambda: all("ready on" in node.log() or node.popen.poll() is not None for node in nodes), 120)
    assert ({node.popen.poll() for node in nodes}, group.troubles()) == ({None, 1}, {})
