import re

import pytest

from kvstore_cli.doctor.host import Engines, Keeping, examine_host
from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_server.memory.budget import Claim, Request, make_budget
from tests.server.memory.snapshots import Node, cgroup_v2, large_host, snapshot

SIXTEEN_RANKS = Engines(16, 20 * GIB)


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return snapshot(tmp_path_factory.mktemp("host"), large_host())


def test_sixteen_ranks_on_a_large_host_get_the_sums_and_a_size_for_host_and_rank(host):
    report = examine_host(host, [], NodeSettings(), SIXTEEN_RANKS)
    # 554 free, less 16 of reserve and 330 for the engines, leaves 208. Page tables take 136 of each 4232 bytes.
    assert report.lines == [
        "Host: 1 TiB, 192 CPUs, locked memory unlimited",
        "  NUMA nodes allowed: 0,1,2,3,4,5,6,7 (of 8), memory policy default",
        "",
        "Budget",
        "  available 554 GiB",
        "  reserve 16 GiB",
        "  engine_reserve 330 GiB",
        "  page tables for 16 clients 6.7 GiB",
        "  usable 201.3 GiB",
        "  engine_reserve is 16 x 20 GiB of host pool, and 10 GiB that SGLang wants free beyond that.",
        "",
        "Recommended",
        "  one kvstore-node: dram_size 201GB (or auto, with engine_reserve 330GB)",
        "  or in the extra config, for each of 16 SGLang ranks: dram_size 12GB",
    ]
    assert report.problems == []


def test_vllms_host_tiers_are_reserved_once_for_each_engine_and_must_fit_in_shared_memory(host):
    both = SIXTEEN_RANKS._replace(vllm_engines=2, vllm_tier_bytes=40 * GIB, free_shm_bytes=64 * MIB)
    report = examine_host(host, [], NodeSettings(), both)
    assert report.json["engine_reserve_bytes"] == (16 * 20 + 2 * 40 + 10) * GIB
    assert "for each of 16 SGLang ranks and 2 vLLM engines" in report.lines[-1]
    assert ["80 GiB of /dev/shm" in problem.message for problem in report.problems] == [True]

    alone = examine_host(host, [], NodeSettings(), both._replace(ranks=None, host_pool_bytes=None, free_shm_bytes=None))
    assert alone.json["engine_reserve_bytes"] == (2 * 40 + 10) * GIB and not alone.problems


@pytest.mark.parametrize("ranks", [1, 2, 8, 16])
def test_what_is_recommended_is_granted_before_the_engines_start_and_while_they_do(host, ranks):
    sizes = examine_host(host, [], NodeSettings(), Engines(ranks, 20 * GIB)).json
    node_bytes, rank_bytes = sizes["recommended_dram_size_bytes"], sizes["recommended_rank_dram_size_bytes"]
    settings = NodeSettings(dram_size=node_bytes, engine_reserve=sizes["engine_reserve_bytes"])
    assert make_budget(host, Request.of(settings, ranks)).plans
    each = Request(rank_bytes, pools_to_come_bytes=ranks * 20 * GIB, donors=ranks, clients=ranks)
    assert make_budget(host, each).plans


@pytest.mark.parametrize(
    ("limit_bytes", "engine_reserve"), [(200 * MIB, None), (3 * GIB, None), (500 * GIB, "100MB"), (22 * GIB, "20.1GB")]
)
def test_auto_with_the_recommended_reserve_gives_about_the_recommended_size(tmp_path, limit_bytes, engine_reserve):
    contained = snapshot(tmp_path, large_host(), files=cgroup_v2("", limit_bytes))
    report = examine_host(contained, [], NodeSettings(engine_reserve=engine_reserve), Engines(None, None))
    reserve = re.search(r"or auto, with engine_reserve (\w+)", "\n".join(report.lines))[1]
    budget = make_budget(contained, Request.of(NodeSettings(dram_size="auto", engine_reserve=reserve)))
    assert 1 <= budget.engine_bytes / report.json["engine_reserve_bytes"] <= 1.1
    assert budget.wanted_bytes == pytest.approx(report.json["recommended_dram_size_bytes"], rel=0.1)


def test_a_size_that_would_starve_the_engines_is_an_error_with_the_size_that_would_not(host):
    (problem,) = examine_host(host, [], NodeSettings(dram_size="300GB"), SIXTEEN_RANKS).problems
    assert problem.severity == "error"
    assert "Set dram_size to 201GB or less" in problem.message


def test_host_pools_that_leave_nothing_are_an_error_unless_a_node_has_the_memory(host):
    report = examine_host(host, [], NodeSettings(), Engines(16, 40 * GIB))
    assert [problem.severity for problem in report.problems] == ["error"]
    assert "Recommended" not in report.lines
    report = examine_host(host, [Claim(400 * GIB, 0)], NodeSettings(), Engines(16, 40 * GIB))
    assert [problem.severity for problem in report.problems] == ["warning"]


@pytest.mark.parametrize(
    ("keeping", "severities"),
    [
        (Keeping(True, False), []),
        (Keeping(False, True), ["warning"]),
        (Keeping(False, False), ["error", "warning"]),
        (Keeping(False, False, "Permission denied"), ["warning"]),
    ],
)
def test_a_donation_must_fit_only_until_a_keeper_or_its_node_holds_it(host, keeping, severities):
    settings = NodeSettings(dram_size="600GB", use_keeper=True)
    problems = examine_host(host, [], settings, SIXTEEN_RANKS, keeping).problems
    assert [problem.severity for problem in problems] == severities


def test_without_the_engines_sizes_the_reserve_is_called_a_guess(tmp_path):
    contained = snapshot(tmp_path, large_host(), files=cgroup_v2("", 100 * GIB))
    text = "\n".join(examine_host(contained, [], NodeSettings(), Engines(None, None)).lines)
    assert "container limit leaves 100 GiB" in text
    assert "engine_reserve is a guess: give --ranks and --hicache-size" in text


@pytest.mark.parametrize(("pin", "severities"), [("auto", ["warning"]), ("required", ["error"]), ("off", [])])
def test_a_low_lock_limit_weighs_as_pin_says(tmp_path, pin, severities):
    limited = snapshot(tmp_path, [Node()], memlock=65536)
    problems = examine_host(limited, [], NodeSettings(dram_size="4GB", pin=pin), Engines(1, GIB)).problems
    assert [problem.severity for problem in problems] == severities
    assert all("is 64 KiB" in problem.message and "ulimit -l 4194304" in problem.message for problem in problems)


def test_host_pools_counted_twice_are_pointed_out(host):
    (problem,) = examine_host(host, [], NodeSettings(), Engines(2, GIB, already_running=True)).problems
    assert "counted twice" in problem.message
    for settings in (NodeSettings(engine_reserve=0), NodeSettings()):
        assert examine_host(host, [], settings, Engines(2, None, already_running=True)).problems == []
