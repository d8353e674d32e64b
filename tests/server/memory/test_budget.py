from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_proto.settings.values import Percent
from kvstore_server.memory.budget import Claim, Request, SegmentPlan, make_budget
from kvstore_server.memory.cgroups import Cgroup
from tests.server.memory.snapshots import HUGETLB_ACCOUNTING, Node, cgroup_v2, large_host, snapshot


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return snapshot(tmp_path_factory.mktemp("host"), large_host())


def test_sixteen_ranks_on_a_large_host_leave_the_sum_worked_by_hand(host):
    budget = make_budget(host, Request("auto", engine_reserve=16 * 20 * GIB, clients=16))
    # 554 free, less 16 of reserve and 320 of pools. Each 4096 bytes then cost 8 in each of 17 page tables.
    assert budget.usable_bytes == pytest.approx(218 * GIB * 4096 / (4096 + 8 * 17), abs=MIB)
    plans = budget.plans
    assert [plan.numa_node for plan in plans] == list(range(8))
    assert {round(plan.size_bytes / GIB, 1) for plan in plans} == {26.4}


def test_the_usable_size_fits_and_one_page_more_does_not(host):
    usable = make_budget(host, Request(GIB)).usable_bytes
    assert make_budget(host, Request(usable)).small_page_bytes == usable
    assert make_budget(host, Request(usable + 4096)).plans == []


def test_auto_leaves_half_until_it_is_told_what_the_engines_need(host):
    everything = make_budget(host, Request("auto", engine_reserve=0)).wanted_bytes
    assert make_budget(host, Request("auto")).wanted_bytes == pytest.approx(everything / 2, rel=0.001)


def test_a_percentage_is_of_the_container_where_there_is_one(host, tmp_path):
    assert make_budget(host, Request(Percent(25))).wanted_bytes == 256 * GIB
    contained = snapshot(tmp_path, large_host(), files=cgroup_v2("", 64 * GIB))
    assert make_budget(contained, Request(Percent(25))).wanted_bytes == 16 * GIB


def test_a_small_container_still_takes_a_small_donation(tmp_path):
    small = snapshot(tmp_path, large_host(), files=cgroup_v2("", 256 * MIB, used=200 * MIB, cache=80 * MIB))
    assert make_budget(small, Request(64 * MIB)).plans
    assert make_budget(small, Request(128 * MIB)).plans == []


def test_a_starting_node_counts_against_the_host_but_only_against_its_own_container(host):
    contained = replace(host, cgroups=(Cgroup(7, 100 * GIB, 0, 0, 0),))
    request = Request(60 * GIB)
    assert make_budget(contained, request, [Claim(60 * GIB, 60 * GIB, cgroups=frozenset([7]))]).plans == []
    assert make_budget(contained, request, [Claim(60 * GIB, 60 * GIB, cgroups=frozenset([8]))]).plans
    assert make_budget(contained, request, [Claim(500 * GIB, 500 * GIB, cgroups=frozenset([8]))]).plans == []
    assert make_budget(contained, request, [Claim(60 * GIB, 0, cgroups=frozenset([7]))]).plans


def test_sixteen_ranks_that_ask_for_auto_one_after_another_get_equal_shares(host):
    claims = []
    for _ in range(16):
        budget = make_budget(host, Request("auto", engine_reserve=0, engine=7, donors=16, clients=16), claims)
        claims.append(budget.claim(budget.small_page_bytes))
    assert {round(claim.size_bytes / GIB, 1) for claim in claims} == {32.5}
    assert sum(claim.pending_bytes for claim in claims) <= 538 * GIB


def test_a_bound_node_is_refused_rather_than_spilled_onto_other_numa_nodes(tmp_path):
    bound = snapshot(tmp_path, large_host(), policy="bind:3", cpus="0-23")
    assert make_budget(bound, Request(60 * GIB)).plans == [SegmentPlan(3, 60 * GIB, 0)]
    assert make_budget(bound, Request(70 * GIB)).plans == []
    assert make_budget(bound, Request(60 * GIB), [Claim(9 * GIB, 9 * GIB, numa_nodes=frozenset([3]))]).plans == []
    assert make_budget(bound, Request(60 * GIB), [Claim(9 * GIB, 9 * GIB, numa_nodes=frozenset([4]))]).plans


def test_a_full_numa_node_is_made_up_for_by_the_others(tmp_path):
    uneven = snapshot(tmp_path, [Node(free=GIB), Node(), Node()])
    assert make_budget(uneven, Request(100 * GIB)).plans == [SegmentPlan(1, 50 * GIB, 0), SegmentPlan(2, 50 * GIB, 0)]


def test_reserved_huge_pages_are_taken_first_and_come_on_top_of_available_memory(tmp_path):
    reserved = snapshot(tmp_path, [Node(free=10 * GIB, huge_pages={GIB: 20, 2 * MIB: 512})])
    assert make_budget(reserved, Request(23 * GIB)).plans == [
        SegmentPlan(0, GIB, 2 * MIB),
        SegmentPlan(0, 2 * GIB, 0),
        SegmentPlan(0, 20 * GIB, GIB),
    ]
    assert make_budget(reserved, Request(MIB)).plans == [SegmentPlan(0, MIB, 0)]
    assert make_budget(reserved, Request(23 * GIB, huge_pages=False)).plans == []


@pytest.mark.parametrize(
    ("size", "mode", "usable_page_sizes"),
    [("1GB", "", {2 * MIB}), (" 2mb", "required", {GIB}), ("1GB", "off", {GIB, 2 * MIB}), ("", "", {GIB, 2 * MIB})],
)
def test_huge_pages_that_sglang_asks_for_are_left_to_it(tmp_path, monkeypatch, size, mode, usable_page_sizes):
    monkeypatch.setenv("SGLANG_HUGEPAGE_SIZE", size)
    monkeypatch.setenv("SGLANG_HUGEPAGE_MODE", mode)
    reserved = snapshot(tmp_path, [Node(free=40 * GIB, huge_pages={GIB: 20, 2 * MIB: 512})])
    plans = make_budget(reserved, Request.of(NodeSettings(dram_size=23 * GIB))).plans
    assert {plan.huge_page_bytes for plan in plans} == {0, *usable_page_sizes}


def test_pools_to_come_cost_small_pages_only_if_sglangs_huge_pages_cannot_hold_them(tmp_path):
    reserved = snapshot(tmp_path, [Node(free=40 * GIB, huge_pages={GIB: 20})])
    for pools_bytes, kept_bytes in [(20 * GIB, 0), (21 * GIB, 21 * GIB)]:
        request = Request(GIB, pools_to_come_bytes=pools_bytes, engine_page_bytes=GIB)
        assert make_budget(reserved, request).engine_bytes == kept_bytes


def test_a_pod_with_only_huge_pages_takes_the_last_one_whole(tmp_path):
    pod = snapshot(tmp_path, [Node(huge_pages={GIB: 8})], files=cgroup_v2("", 256 * MIB, used=100 * MIB))
    assert make_budget(pod, Request(7 * GIB + 512 * MIB)).plans == [SegmentPlan(0, 8 * GIB, GIB)]


def counting_pod(root, limit_bytes, **node):
    return snapshot(root, [Node(**node)], files=cgroup_v2("", limit_bytes) | HUGETLB_ACCOUNTING)


@pytest.mark.parametrize("huge_pages", [{2 * MIB: 1024}, {2 * MIB: 10240}, {GIB: 3, 2 * MIB: 10240}, {GIB: 20}])
def test_with_hugetlb_accounting_huge_and_small_pages_share_the_containers_limit(tmp_path, huge_pages):
    pod = counting_pod(tmp_path, 8 * GIB, huge_pages=huge_pages)
    plans = make_budget(pod, Request("auto", memory_reserve=GIB // 2, engine_reserve=GIB)).plans
    assert 6.4 * GIB < sum(plan.size_bytes for plan in plans) <= 6.5 * GIB


def test_with_hugetlb_accounting_huge_pages_still_come_on_top_of_the_hosts_available_memory(tmp_path):
    pod = counting_pod(tmp_path, 64 * GIB, free=GIB, huge_pages={GIB: 40})
    assert make_budget(pod, Request(40 * GIB)).plans == [SegmentPlan(0, 40 * GIB, GIB)]


def test_with_hugetlb_accounting_huge_pages_that_others_have_yet_to_touch_count_against_the_limit(tmp_path):
    pod = counting_pod(tmp_path, 8 * GIB, huge_pages={GIB: 20, 2 * MIB: 10240})
    request = Request(4 * GIB, engine_page_bytes=GIB)
    starting = make_budget(pod, request).claim(0, 4 * GIB)
    assert make_budget(pod, request, [starting]).plans == []
    assert make_budget(pod, request, [starting._replace(cgroups=frozenset())]).plans
    assert make_budget(pod, replace(request, pools_to_come_bytes=4 * GIB)).plans == []


HUGE_PAGES_IN_USE = {
    "sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages": 0,
    "sys/devices/system/node/node0/hugepages/hugepages-1048576kB/free_hugepages": 0,
}
OWN_GIB = {"proc/self/status": f"Cpus_allowed_list:\t0-47\nRssAnon:\t {GIB // 1024} kB\n"}


@pytest.mark.parametrize(
    ("inherited", "request_fields", "most_gib"),
    [
        ({}, {}, 255),
        ({}, {"huge_pages": False}, 235),
        ({}, {"engine_reserve": 100 * GIB}, 155),
        ({"policy": "bind:1"}, {}, 127.5),
        ({"files": cgroup_v2("", 16 * GIB, used=15 * GIB) | HUGE_PAGES_IN_USE}, {}, 35),
        ({"files": cgroup_v2("", 16 * GIB, used=15 * GIB) | HUGE_PAGES_IN_USE | HUGETLB_ACCOUNTING}, {}, 15),
        ({"files": cgroup_v2("", 16 * GIB, used=15 * GIB) | OWN_GIB}, {"huge_pages": False}, 14),
    ],
)
def test_a_donation_may_fit_later_only_up_to_what_an_idle_host_has(tmp_path, inherited, request_fields, most_gib):
    busy = snapshot(tmp_path, [Node(free=2 * GIB, huge_pages={GIB: 20}), Node(free=2 * GIB)], **inherited)
    others = [Claim(100 * GIB, 100 * GIB)]
    within, beyond = (
        make_budget(busy, Request(int(share * most_gib * GIB), GIB, clients=0, **request_fields), others)
        for share in (0.99, 1.01)
    )
    assert not within.plans and within.when_idle().plans
    assert not beyond.when_idle().plans


@settings(derandomize=True, deadline=None, database=None)
@given(
    free=st.lists(st.integers(0, 100 * GIB), min_size=8, max_size=8),
    huge=st.lists(st.integers(0, 5000), min_size=8, max_size=8),
    share=st.floats(0.0001, 1.2),
)
def test_plans_add_up_and_stay_within_the_free_space_of_every_numa_node(host, free, huge, share):
    nodes = [
        replace(node, memory=replace(node.memory, available_bytes=free_bytes), free_huge_pages={2 * MIB: count})
        for node, free_bytes, count in zip(host.numa_nodes, free, huge)
    ]
    host = replace(host, numa_nodes=tuple(nodes), free_huge_bytes={2 * MIB: sum(huge) * 2 * MIB})
    usable = make_budget(host, Request(GIB)).usable_bytes
    budget = make_budget(host, Request(int(usable * share)))
    plans = budget.plans
    assert bool(plans) == (0 < budget.wanted_bytes <= usable)
    if plans:
        extra = sum(plan.size_bytes for plan in plans) - budget.wanted_bytes
        assert extra == 0 or (0 < extra < 2 * MIB and budget.small_page_bytes == 0)
        for node, size, huge_page in plans:
            assert size % (huge_page or 4096) == 0
            assert 0 < size <= (huge[node] * huge_page or free[node])


@pytest.mark.parametrize(("ranks", "donors", "agents_mib"), [(None, 1, 96), (8, 1, 96 + 8 * 128), (8, 8, 8 * 224)])
def test_rdma_agents_and_their_staging_are_set_aside(host, ranks, donors, agents_mib):
    def shared_bytes(**settings):
        return make_budget(host, Request.of(NodeSettings(**settings), ranks, donors)).shared_bytes

    assert shared_bytes(protocol="rdma") == shared_bytes()  # It is not allowed, so no agent starts.
    taken_bytes = shared_bytes() - shared_bytes(protocol="rdma", rdma_open_port=True)
    assert taken_bytes == pytest.approx(agents_mib * MIB, rel=0.02)  # The rest is page tables.
