"""The part of `kvstore doctor` that works out what this host can donate. It is handed a snapshot, and does no I/O."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kvstore_cli.common.text import counted
from kvstore_cli.doctor.report import Problem, Report
from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import GIB, format_size, size_setting
from kvstore_server.memory import advice
from kvstore_server.memory.budget import Budget, Claim, Request, make_budget
from kvstore_server.memory.host import UNKNOWN_NODE, Host
from kvstore_server.node.core.disk.geometry import Geometry

# SGLang refuses to take a host pool unless this much would still be available afterwards. It serves as well for
# vLLM's own processes.
_HEADROOM_BYTES = 10 * GIB


class Engines(NamedTuple):
    ranks: int | None
    host_pool_bytes: int | None  # The size for one rank.
    already_running: bool = False
    vllm_engines: int = 0
    vllm_tier_bytes: int = 0  # The host tier of one engine, whatever its number of workers.
    free_shm_bytes: int | None = None  # vLLM's host tiers are files in /dev/shm.

    @property
    def vllm_bytes(self) -> int:
        return self.vllm_engines * self.vllm_tier_bytes

    @property
    def clients(self) -> int | None:
        """How many processes use kvstore, if that is known."""
        return (self.ranks or 0) + self.vllm_engines or None

    @property
    def reserve_bytes(self) -> int | None:
        if self.host_pool_bytes is None and not self.vllm_bytes:
            return None
        return (self.ranks or 1) * (self.host_pool_bytes or 0) + self.vllm_bytes + _HEADROOM_BYTES


class Keeping(NamedTuple):
    """What answers in the `socket_dir` of a node that has `use_keeper`."""

    has_keeper: bool
    has_node: bool  # A node has a keeper's memory. It keeps that even after the keeper has died.
    why_unknown: str = ""  # The sockets could not be tried.


def examine_host(
    host: Host, others: Sequence[Claim], settings: NodeSettings, engines: Engines, keeping: Keeping | None = None
) -> Report:
    request, ranks = Request.of(settings, engines.clients), engines.clients or 1
    if engines.reserve_bytes is not None:
        request = replace(request, engine_reserve=engines.reserve_bytes)
    if settings.disk_dir and settings.disk_size:  # The node takes its staging memory first.
        staging_bytes = Geometry.of(settings.disk_size, len(settings.disk_dir)).staging_bytes
        request = replace(request, memory_reserve=make_budget(host, request, others).reserve_bytes + staging_bytes)
    largest = make_budget(host, replace(request, dram_size="auto"), others)
    is_asked = "dram_size" in settings.model_fields_set
    budget = make_budget(host, request, others) if is_asked else largest

    if keeping and (keeping.has_keeper or keeping.has_node or keeping.why_unknown):
        problems = []  # The donation is taken already, or may be, so it need not fit in what is left.
    elif not budget.plans:
        # A host is expected to be full once its node runs.
        problems = [Problem("error" if is_asked or not others else "warning", advice.refusal(budget))]
    elif others and not is_asked:
        problems = []  # A node runs here, and nobody asked about a second one of the largest size.
    else:
        problems = [Problem("warning", note) for note in advice.slow_start(budget)]
        if settings.pin != "off" and (problem := advice.lock_problem(budget)):
            problems.append(Problem("error" if settings.pin == "required" else "warning", problem))
    if keeping and not keeping.has_keeper:
        problems.append(Problem("warning", _no_keeper(keeping, settings.socket_dir)))
    if engines.already_running and request.engine_reserve and largest.engine_bytes:
        message = (
            "An engine is running, so host pools that it has taken are counted twice: as used, and in engine_reserve."
            " Run this before it starts, or with --engine-reserve 0 in place of the host pool's size."
        )
        problems.append(Problem("warning", message))
    elif engines.free_shm_bytes is not None and engines.vllm_bytes > engines.free_shm_bytes:
        message = (
            f"vLLM's host tiers need {format_size(engines.vllm_bytes)} of /dev/shm, which has"
            f" {format_size(engines.free_shm_bytes)} free here. Enlarge it, or lower cpu_bytes_to_use."
        )
        problems.append(Problem("warning", message))
    more_agents_bytes = Request.of(settings, engines.clients, donors=ranks).rdma_bytes - request.rdma_bytes
    rank_bytes = max(0, largest.usable_bytes - more_agents_bytes) // ranks
    sizes = advice.round_for_setting(largest.usable_bytes), advice.round_for_setting(rank_bytes)
    lines = _as_lines(largest, engines, *sizes)
    if keeping and keeping.has_keeper:
        lines += ["", f"A keeper runs in {settings.socket_dir}. The sizes above are what its donation leaves."]
    return Report(_as_json(largest, *sizes), lines, problems)


def _no_keeper(keeping: Keeping, folder: Path) -> str:
    if keeping.why_unknown:
        return (
            f"cannot tell whether a keeper runs in {folder} ({keeping.why_unknown}), so dram_size is not checked."
            " Run this as the keeper's user, or in its group."
        )
    outcome = "the node's pages will end with it" if keeping.has_node else "a node would wait"
    return f"use_keeper is set, but no keeper answers in {folder}, so {outcome}. Start kvstore-keeper there."


def _as_json(budget: Budget, node_bytes: int, rank_bytes: int) -> dict[str, object]:
    return {
        "total_bytes": budget.host.memory.total_bytes,
        "available_bytes": budget.available_bytes,
        "page_cache_bytes": budget.host.memory.cache_bytes,
        "container_bytes": budget.container_bytes,
        "pending_bytes": budget.pending_bytes,
        "reserve_bytes": budget.reserve_bytes,
        "engine_reserve_bytes": budget.engine_bytes,
        "page_table_bytes": budget.page_table_bytes(budget.shared_bytes),
        "huge_page_bytes": budget.huge_bytes,
        "lock_limit_bytes": budget.host.lock_limit_bytes,
        "usable_bytes": budget.usable_bytes,
        "usable_bytes_by_numa_node": dict(budget.numa_bytes),
        "running_nodes_bytes": [claim.size_bytes for claim in budget.others],
        "recommended_dram_size_bytes": node_bytes,
        "recommended_rank_dram_size_bytes": rank_bytes,
    }


def _as_lines(budget: Budget, engines: Engines, node_bytes: int, rank_bytes: int) -> list[str]:
    host = budget.host
    lock_limit = "unlimited" if host.lock_limit_bytes is None else format_size(host.lock_limit_bytes)
    lines = [f"Host: {format_size(host.memory.total_bytes)}, {len(host.cpus)} CPUs, locked memory {lock_limit}"]
    if UNKNOWN_NODE not in budget.numa_bytes:
        nodes = ",".join(map(str, budget.numa_bytes))
        lines.append(f"  NUMA nodes allowed: {nodes} (of {len(host.numa_nodes)}), memory policy {host.policy}")
    if budget.others:
        held = format_size(sum(claim.size_bytes for claim in budget.others))
        lines.append(f"  nodes or keepers running: {len(budget.others)}, with {held}; the budget is what they leave")
    lines += ["", "Budget", *(f"  {term}" for term in advice.sums(budget))]
    lines.append(f"  usable {format_size(budget.usable_bytes)}")
    if engines.reserve_bytes is not None:
        lines.append(f"  engine_reserve is {_reserve_terms(engines)}.")
        if engines.ranks and engines.host_pool_bytes is None:
            lines.append("  It lacks SGLang's host pools: give --hicache-size.")
    elif budget.request.engine_reserve is None:
        lines.append("  engine_reserve is a guess: give --ranks and --hicache-size, or --cpu-bytes-to-use for vLLM.")
    if node_bytes:
        # Rounding the reserve up takes from the donation, so the step must be small beside both.
        unit_bytes = advice.setting_unit(min(budget.engine_bytes, node_bytes))
        or_auto = f"or auto, with engine_reserve {size_setting(-(-budget.engine_bytes // unit_bytes) * unit_bytes)}"
        lines += ["", "Recommended", f"  one kvstore-node: dram_size {size_setting(node_bytes)} ({or_auto})"]
    if rank_bytes and engines.clients:
        whom = [counted(engines.ranks, "SGLang rank")] if engines.ranks else []
        whom += [counted(engines.vllm_engines, "vLLM engine")] if engines.vllm_engines else []
        lines.append(
            f"  or in the extra config, for each of {' and '.join(whom)}: dram_size {size_setting(rank_bytes)}"
        )
    return lines


def _reserve_terms(engines: Engines) -> str:
    terms, headroom = [], "for the engines' processes"
    if engines.host_pool_bytes is not None:
        terms.append(f"{engines.ranks or 1} x {format_size(engines.host_pool_bytes)} of host pool")
        headroom = "that SGLang wants free beyond that"
    if engines.vllm_bytes:
        terms.append(f"{engines.vllm_engines} x {format_size(engines.vllm_tier_bytes)} of vLLM's host tier")
    return f"{', '.join(terms)}, and {format_size(_HEADROOM_BYTES)} {headroom}"
