import re

import pytest

from kvstore_proto.settings.sizes import GIB, MIB, parse_size
from kvstore_server.memory import advice
from kvstore_server.memory.budget import Claim, Request, make_budget
from tests.server.memory.snapshots import Node, cgroup_v2, large_host, snapshot

FRAGMENTED = {"proc/buddyinfo": f"Node 0, zone   Normal {60 * GIB // 4096} 0 0 0 0 0 0 0 0 512 0 \n"}
TRANSPARENT = {"sys/kernel/mm/transparent_hugepage/shmem_enabled": "always [within_size] advise never deny force\n"}


def suggested_bytes(message):
    return parse_size(re.search(r"Set dram_size to (\w+) or less", message)[1])


def notes(host, size, **request):
    budget = make_budget(host, Request(size, **request))
    return "\n".join(advice.slow_start(budget))


def test_a_refusal_gives_the_sums_and_the_remedy(tmp_path):
    host = snapshot(tmp_path, [Node(free=8 * GIB, cache=6 * GIB)], files=cgroup_v2("", 16 * GIB, used=3 * GIB))
    assert advice.refusal(make_budget(host, Request(20 * GIB, memory_reserve=2 * GIB))).splitlines() == [
        "cannot donate 20 GiB: only 10.8 GiB is usable.",
        "  available 14 GiB (6 GiB of it page cache), container limit leaves 13 GiB, reserve 2 GiB,"
        " page tables for 8 clients 194.6 MiB",
        "  Set dram_size to 10GB or less, raise the container's memory limit, lower memory_reserve,"
        " or lower SGLang's --hicache-ratio or vLLM's cpu_bytes_to_use.",
    ]


@pytest.mark.parametrize("limit", [100 * MIB, GIB, 3 * GIB, 12 * GIB, 500 * GIB])
def test_the_suggested_size_fits_and_is_nearly_the_most(tmp_path, limit):
    host = snapshot(tmp_path, large_host(), files=cgroup_v2("", limit))
    budget = make_budget(host, Request(1000 * GIB))
    size = suggested_bytes(advice.refusal(budget))
    assert make_budget(host, Request(size)).plans
    assert size > 0.88 * budget.usable_bytes


def test_a_rank_is_told_the_size_that_suits_all_ranks_those_served_too(tmp_path):
    others = [Claim(30 * GIB, 0, engine) for engine in (7, 7, 8, 0)]
    request = Request(30 * GIB, memory_reserve=0, engine=7, donors=4)
    message = advice.refusal(make_budget(snapshot(tmp_path, [Node(free=22 * GIB)]), request, others))
    assert "30 GiB for each of 2 ranks" in message
    assert suggested_bytes(message) == 20 * GIB


def test_a_refusal_for_numa_says_which_nodes_were_allowed(tmp_path):
    message = advice.refusal(make_budget(snapshot(tmp_path, large_host(), cpus="24-71"), Request(200 * GIB)))
    assert "allowed NUMA nodes (1,2) leave 132.2 GiB" in message
    assert "allow more NUMA nodes" in message


@pytest.mark.parametrize(("dirty", "size", "helps"), [(30, 40, True), (30, 80, False), (0, 80, False)])
def test_a_refusal_suggests_dropping_caches_only_if_that_makes_it_fit(tmp_path, dirty, size, helps):
    budget = make_budget(
        snapshot(tmp_path, [Node(free=20 * GIB, cache=40 * GIB, dirty=dirty * GIB)]), Request(size * GIB)
    )
    assert budget.plans == []
    message = advice.refusal(budget)
    assert ("drop_caches" in message) == helps
    assert ("frees 40 GiB: sync; echo 1 | sudo tee /proc/sys/vm/drop_caches" in message) == helps


def test_page_cache_is_mentioned_only_when_it_will_slow_the_start(tmp_path):
    host = snapshot(tmp_path, large_host(free=10 * GIB, cache=60 * GIB))
    assert notes(host, 70 * GIB) == ""
    assert re.search(r"120 GiB of page cache must be reclaimed.*frees 480 GiB.*drop_caches", notes(host, 200 * GIB))


def test_cache_on_the_bound_numa_node_counts_though_the_host_has_memory_free(tmp_path):
    host = snapshot(tmp_path, [Node(), Node(free=GIB, cache=100 * GIB)], policy="bind:1")
    assert "49 GiB of page cache" in notes(host, 50 * GIB)


def test_mapped_cache_cannot_be_dropped_so_that_is_not_suggested(tmp_path):
    assert notes(snapshot(tmp_path, [Node(free=GIB, cache=100 * GIB, mapped=100 * GIB)]), 50 * GIB) == ""


def test_compaction_is_suggested_only_where_huge_pages_need_it(tmp_path):
    nodes = [Node(free=61 * GIB)]
    assert notes(snapshot(tmp_path / "small", nodes, files=FRAGMENTED), 40 * GIB) == ""
    assert notes(snapshot(tmp_path / "whole", nodes, files=TRANSPARENT), 40 * GIB) == ""
    host = snapshot(tmp_path / "both", nodes, files=FRAGMENTED | TRANSPARENT)
    assert re.search("60 GiB of fragmented.*/proc/sys/vm/compact_memory", notes(host, 40 * GIB))
    assert notes(host, 40 * GIB, huge_pages=False) == ""


def test_falling_back_to_small_pages_is_reported(tmp_path):
    host = snapshot(tmp_path, [Node(huge_pages={2 * MIB: 5120})])
    assert notes(host, 10 * GIB) == ""
    assert "30 GiB falls back to small pages, as only 10 GiB" in notes(host, 40 * GIB)


def test_huge_pages_need_no_lock(tmp_path):
    budget = make_budget(snapshot(tmp_path, [Node(huge_pages={GIB: 10})], memlock=65536), Request(10 * GIB))
    assert advice.lock_problem(budget) is None
