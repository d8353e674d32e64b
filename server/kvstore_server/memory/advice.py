"""What to tell an operator about a budget. kvstore only suggests these commands, and never runs them."""

from dataclasses import replace

from kvstore_proto.settings.sizes import GIB, KIB, MIB, format_size, size_setting
from kvstore_server.memory.budget import Budget, make_budget
from kvstore_server.memory.host import Host

_DROP_CACHES = "sync; echo 1 | sudo tee /proc/sys/vm/drop_caches"
_COMPACT_MEMORY = "echo 1 | sudo tee /proc/sys/vm/compact_memory"
_NOTICEABLE_BYTES = GIB  # Reclaiming or compacting less than this delays nobody.


def setting_unit(size_bytes: int) -> int:
    """The step in which to suggest a size like this one. It is at most a tenth of any size from 10 MiB up."""
    return GIB if size_bytes >= 10 * GIB else 64 * MIB if size_bytes >= GIB else MIB


def round_for_setting(size_bytes: int) -> int:
    """Rounds down, with a little slack, so that the size still fits a moment later."""
    size_bytes -= min(size_bytes // 50, 256 * MIB)
    return size_bytes - size_bytes % setting_unit(size_bytes)


def sums(budget: Budget) -> list[str]:
    """Each term that went into the budget."""
    host, request = budget.host, budget.request
    terms = [f"available {format_size(budget.available_bytes)}"]
    if (cache := min(host.memory.cache_bytes - host.memory.dirty_bytes, budget.available_bytes)) > 0:
        terms[0] += f" ({format_size(cache)} of it page cache)"
    if budget.container_bytes is not None:
        terms.append(f"container limit leaves {format_size(budget.container_bytes)}")
    if budget.pending_bytes:
        terms.append(f"other nodes now starting take {format_size(budget.pending_bytes)}")
    terms.append(f"reserve {format_size(budget.reserve_bytes)}")
    if request.pools_to_come_bytes:
        terms.append(f"host pools that other ranks have yet to take {format_size(request.pools_to_come_bytes)}")
    if engines := budget.engine_bytes - request.pools_to_come_bytes:
        terms.append(f"engine_reserve {format_size(engines)}")
    if request.rdma_bytes:
        terms.append(f"RDMA agents and their staging {format_size(request.rdma_bytes)}")
    if tables := budget.page_table_bytes(budget.shared_bytes):
        terms.append(f"page tables for {request.clients} clients {format_size(tables)}")
    if budget.huge_bytes:
        where = "the container limit also counts" if host.limits_count_huge_pages else "plus"
        terms.append(f"{where} free huge pages {format_size(budget.huge_bytes)}")
    if left_bytes := host.free_huge_bytes.get(request.engine_page_bytes):
        terms.append(f"not counting {format_size(left_bytes)} of huge pages left to SGLang (SGLANG_HUGEPAGE_SIZE)")
    if _numa_is_the_limit(budget):
        nodes = ",".join(map(str, budget.numa_bytes))
        terms.append(f"allowed NUMA nodes ({nodes}) leave {format_size(sum(budget.numa_bytes.values()))}")
    return terms


def refusal(budget: Budget) -> str:
    """Why the donation does not fit, and what would."""
    donors, served = budget.donors_left, budget.served_bytes
    asked = "any memory" if budget.request.dram_size == "auto" else format_size(budget.wanted_bytes)
    each = f" for each of {donors} ranks" if donors > 1 else ""
    lines = [f"cannot donate {asked}{each}: only {format_size(budget.usable_bytes)} is usable{each and ' by each'}."]
    lines.append(", ".join(sums(budget)))
    # On the next start every rank asks for the new size, including those that were served this time.
    largest = round_for_setting((budget.usable_bytes * donors + sum(served)) // (donors + len(served)))
    remedies = [f"set dram_size to {size_setting(largest)} or less"] if largest else ["free some memory"]
    limited_huge_bytes = sum(budget.host.free_huge_bytes.values()) if budget.host.limits_count_huge_pages else 0
    if budget.container_bytes is not None and budget.container_bytes < budget.available_bytes + limited_huge_bytes:
        remedies.append("raise the container's memory limit")
    if _numa_is_the_limit(budget) and len(budget.numa_bytes) < len(budget.host.numa_nodes):
        remedies.append("allow more NUMA nodes (numactl, cpuset, CPU affinity)")
    if budget.engine_bytes > budget.request.pools_to_come_bytes:
        remedies.append("lower engine_reserve")
    if budget.request.memory_reserve:
        remedies.append("lower memory_reserve")
    remedy = ", ".join([*remedies, "or lower SGLang's --hicache-ratio or vLLM's cpu_bytes_to_use."])
    lines.append(remedy[0].upper() + remedy[1:])
    if make_budget(_after_dropping_caches(budget.host), budget.request, budget.others).plans:
        freed = format_size(budget.host.memory.cache_bytes)
        lines.append(f"Unwritten page cache is in the way. It would fit after this frees {freed}: {_DROP_CACHES}")
    return "\n  ".join(lines)


def lock_problem(budget: Budget, cause: str | None = None) -> str | None:
    """Why the donation cannot be locked, or None if it can. Huge pages need no lock: they are never swapped."""
    need_bytes, limit_bytes = budget.small_page_bytes, budget.host.lock_limit_bytes
    if cause is None:
        if limit_bytes is None or need_bytes <= limit_bytes:
            return None
        cause = f"the limit on locked memory (RLIMIT_MEMLOCK) is {format_size(limit_bytes)}"
    return (
        f"cannot lock {format_size(need_bytes)} in RAM: {cause}.\n"
        f"  shell: ulimit -l {need_bytes // KIB} (as root, or after raising memlock in /etc/security/limits.conf)\n"
        "  systemd: LimitMEMLOCK=infinity\n"
        "  Docker: --ulimit memlock=-1 or --cap-add IPC_LOCK"
    )


def slow_start(budget: Budget) -> list[str]:
    """What will slow a donation that fits, each with its remedy."""
    host, need_bytes = budget.host, budget.small_page_bytes
    notes = []
    if (reclaimed := _cache_to_reclaim(budget)) >= _NOTICEABLE_BYTES:
        notes.append(
            f"the start will be slow, as {format_size(reclaimed)} of page cache must be reclaimed on the way."
            f" This frees {format_size(host.memory.cache_bytes)} beforehand: {_DROP_CACHES}"
        )
    scattered_bytes = host.memory.free_bytes - host.unfragmented_bytes
    is_fragmented = min(need_bytes - host.unfragmented_bytes, scattered_bytes) >= _NOTICEABLE_BYTES
    compact = f"This joins up to {format_size(scattered_bytes)} of fragmented free memory: {_COMPACT_MEMORY}"
    if not budget.request.huge_pages:
        return notes
    if host.free_huge_bytes and need_bytes >= min(host.free_huge_bytes):
        notes.append(
            f"{format_size(need_bytes)} falls back to small pages, as only {format_size(budget.huge_bytes)} of the"
            " host's huge pages is free and allowed here. Raise vm.nr_hugepages, or the container's share of them."
            + (f" Fragmentation would stand in the way of that. {compact}" if is_fragmented else "")
        )
    elif host.transparent_huge_pages and is_fragmented:
        notes.append(f"the start will be slow, as transparent huge pages need unbroken memory. {compact}")
    return notes


def _cache_to_reclaim(budget: Budget) -> int:
    host, by_node = budget.host, {plan.numa_node: plan.size_bytes for plan in budget.plans if not plan.huge_page_bytes}
    on_nodes = sum(
        max(0, min(by_node.get(node.id, 0) - node.memory.free_bytes, node.memory.cache_bytes))
        for node in host.numa_nodes
    )
    in_groups = [min(budget.small_page_bytes - (g.limit_bytes - g.used_bytes), g.cache_bytes) for g in host.cgroups]
    return min(max([on_nodes, *in_groups]), host.memory.cache_bytes)


def _numa_is_the_limit(budget: Budget) -> bool:
    # A NUMA node's available memory is an estimate, so a shortfall of a few percent says nothing about NUMA.
    return sum(budget.numa_bytes.values()) < 0.95 * budget.shared_bytes / budget.donors_left


def _after_dropping_caches(host: Host) -> Host:
    """Clean cache already counts as available, so what a sync and a drop add is the dirty part."""
    return replace(
        host,
        memory=replace(host.memory, dirty_bytes=0),
        cgroups=tuple(replace(group, dirty_bytes=0) for group in host.cgroups),
        numa_nodes=tuple(replace(node, memory=replace(node.memory, dirty_bytes=0)) for node in host.numa_nodes),
    )
