"""The part of `kvstore doctor` that works out what this host can donate. Pure: it is handed a snapshot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import GIB, format_size, size_setting
from kvstore_server.memory import advice
from kvstore_server.memory.budget import Budget, Claim, Request, make_budget
from kvstore_server.memory.host import UNKNOWN_NODE, Host

# SGLang refuses to take a host pool unless this much would still be available afterwards.
_SGLANG_HEADROOM_BYTES = 10 * GIB


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]  # An error stops something from working.
    message: str  # Ends with the fix.


@dataclass(frozen=True)
class Engines:
    ranks: int | None
    host_pool_bytes: int | None  # Of one rank.
    already_running: bool = False

    @property
    def pools_bytes(self) -> int:
        return (self.ranks or 1) * (self.host_pool_bytes or 0)


@dataclass(frozen=True)
class HostReport:
    budget: Budget  # For the most that one node can take.
    engines: Engines
    others: Sequence[Claim]
    problems: list[Problem]

    @property
    def recommended_bytes(self) -> int:
        return advice.round_for_setting(self.budget.usable_bytes)

    @property
    def recommended_rank_bytes(self) -> int:
        return advice.round_for_setting(self.budget.usable_bytes // (self.engines.ranks or 1))

    def as_json(self) -> dict[str, object]:
        budget, host = self.budget, self.budget.host
        return {
            "total_bytes": host.memory.total_bytes,
            "available_bytes": budget.available_bytes,
            "page_cache_bytes": host.memory.cache_bytes,
            "container_bytes": budget.container_bytes,
            "pending_bytes": budget.pending_bytes,
            "reserve_bytes": budget.reserve_bytes,
            "engine_reserve_bytes": budget.engine_bytes,
            "page_table_bytes": budget.page_table_bytes(budget.shared_bytes),
            "huge_page_bytes": budget.huge_bytes,
            "lock_limit_bytes": host.lock_limit_bytes,
            "usable_bytes": budget.usable_bytes,
            "usable_bytes_by_numa_node": dict(budget.numa_bytes),
            "running_nodes_bytes": [claim.size_bytes for claim in self.others],
            "recommended_dram_size_bytes": self.recommended_bytes,
            "recommended_rank_dram_size_bytes": self.recommended_rank_bytes,
        }

    def as_lines(self) -> list[str]:
        budget, host, engines = self.budget, self.budget.host, self.engines
        lock_limit = "unlimited" if host.lock_limit_bytes is None else format_size(host.lock_limit_bytes)
        lines = [f"Host: {format_size(host.memory.total_bytes)}, {len(host.cpus)} CPUs, locked memory {lock_limit}"]
        if UNKNOWN_NODE not in budget.numa_bytes:
            nodes = ",".join(map(str, budget.numa_bytes))
            lines.append(f"  NUMA nodes allowed: {nodes} (of {len(host.numa_nodes)}), memory policy {host.policy}")
        if self.others:
            held = format_size(sum(claim.size_bytes for claim in self.others))
            lines.append(f"  nodes running: {len(self.others)}, with {held}; the budget is what they leave")
        lines += ["", "Budget", *(f"  {term}" for term in advice.sums(budget))]
        lines.append(f"  usable {format_size(budget.usable_bytes)}")
        if engines.host_pool_bytes is not None:
            lines.append(f"  engine_reserve is {_engine_sums(engines)}.")
        elif budget.request.engine_reserve is None:
            lines.append("  engine_reserve is a guess: give --ranks and --hicache-size to have it worked out.")
        if self.recommended_bytes:
            lines += ["", "Recommended", f"  one kvstore-node: dram_size {size_setting(self.recommended_bytes)}"]
            lines[-1] += f" (or auto, with engine_reserve {-(-budget.engine_bytes // GIB)}GB)"
        if self.recommended_rank_bytes and engines.ranks:
            size = size_setting(self.recommended_rank_bytes)
            lines.append(f"  or in SGLang's extra config, for each of {engines.ranks} ranks: dram_size {size}")
        return lines


def examine_host(host: Host, others: Sequence[Claim], settings: NodeSettings, engines: Engines) -> HostReport:
    request = Request.of(settings, engines.ranks)
    if engines.host_pool_bytes is not None:
        request = replace(request, engine_reserve=engines.pools_bytes + _SGLANG_HEADROOM_BYTES)
    most = make_budget(host, replace(request, dram_size="auto"), others)
    is_asked = "dram_size" in settings.model_fields_set
    budget = make_budget(host, request, others) if is_asked else most

    problems = []
    placements = budget.place()
    if placements is None:
        # A full host is as it should be once its node runs.
        problems.append(Problem("error" if is_asked or not others else "warning", advice.refusal(budget, others)))
    else:
        problems += [Problem("warning", note) for note in advice.slow_start(budget, placements)]
        if settings.pin != "off" and (problem := advice.lock_problem(budget, placements)):
            problems.append(Problem("error" if settings.pin == "required" else "warning", problem))
    if engines.already_running and most.engine_bytes:
        message = (
            "SGLang is running, so host pools that it has taken are counted twice: as used, and in engine_reserve."
            " Run this before it starts, or with --engine-reserve 0 in place of the host pool's size."
        )
        problems.append(Problem("warning", message))
    return HostReport(most, engines, others, problems)


def _engine_sums(engines: Engines) -> str:
    pools = f"{engines.ranks or 1} x {format_size(engines.host_pool_bytes or 0)} of host pool"
    return f"{pools}, and {format_size(_SGLANG_HEADROOM_BYTES)} that SGLang wants free beyond that"
