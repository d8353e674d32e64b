"""How much of a host may be donated, and where it goes. This is a pure function of a snapshot and a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from kvstore_proto.rdma.agent import has_agent
from kvstore_proto.rdma.staging import OF_NODE, OF_RANK
from kvstore_proto.settings.foreign import sglang_huge_page_bytes
from kvstore_proto.settings.models import DonationSettings, NodeSettings
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_proto.settings.values import Percent
from kvstore_server.memory.host import Host

_PAGE_TABLE_ENTRY_BYTES = 8
_DEFAULT_RESERVE = Percent(5)
_MIN_RESERVE_BYTES, _MAX_RESERVE_BYTES = 32 * MIB, 16 * GIB
_USUAL_RANKS_ON_HOST, _MOST_RANKS_ON_HOST = 8, 16


class Claim(NamedTuple):
    """The memory that a node tells the other nodes of its host that it has taken."""

    size_bytes: int
    pending_bytes: int  # Memory that it has not yet touched, and that the host therefore still shows as free.
    engine: int = 0  # The engine whose rank started the node, or 0 if none did.
    numa_nodes: frozenset[int] = frozenset()
    cgroups: frozenset[int] = frozenset()
    pending_huge_bytes: int = 0  # The host shows these as taken, but a cgroup is charged only as they are touched.


@dataclass(frozen=True)
class Request:
    dram_size: int | Percent | Literal["auto"]
    memory_reserve: int | Percent | None = None
    engine_reserve: int | Percent | None = None
    engine: int = 0  # As in Claim.
    donors: int = 1  # That engine's ranks on this host. Each makes this same request.
    pools_to_come_bytes: int = 0  # The host pools that those ranks have yet to take.
    clients: int = _USUAL_RANKS_ON_HOST  # Each needs page tables of its own to map the donation.
    huge_pages: bool = True
    engine_page_bytes: int = 0  # Huge pages of this size were reserved for the engines' host pools.
    rdma_bytes: int = 0  # The RDMA agents of the donors, and of the ranks if their number is known.

    @classmethod
    def of(cls, settings: DonationSettings, ranks_on_host: int | None = None, donors: int = 1) -> "Request":
        uses_rdma = isinstance(settings, NodeSettings) and has_agent(settings)
        return cls(
            settings.dram_size,
            settings.memory_reserve,
            settings.engine_reserve,
            donors=donors,
            clients=ranks_on_host or min(settings.world_size or _USUAL_RANKS_ON_HOST, _MOST_RANKS_ON_HOST),
            huge_pages=settings.huge_pages == "auto",
            engine_page_bytes=sglang_huge_page_bytes(),
            rdma_bytes=uses_rdma * (donors * OF_NODE.budget_bytes + (ranks_on_host or 0) * OF_RANK.budget_bytes),
        )


class SegmentPlan(NamedTuple):
    numa_node: int
    size_bytes: int
    huge_page_bytes: int  # It is 0 for small pages.


@dataclass(frozen=True)
class Budget:
    """Sizes are of small pages unless they say huge, since reserved huge pages are not in the available memory."""

    host: Host
    request: Request
    others: Sequence[Claim]
    available_bytes: int
    container_bytes: int | None  # What the tightest cgroup leaves.
    pending_bytes: int  # What other nodes that are starting have yet to touch.
    reserve_bytes: int
    engine_bytes: int
    shared_bytes: int  # What all donors can use together, after the above and page tables.
    numa_bytes: Mapping[int, int]  # What can be used on each allowed NUMA node.
    huge: tuple[SegmentPlan, ...]  # The huge pages that may be taken on each allowed NUMA node, largest pages first.

    @property
    def served_bytes(self) -> list[int]:
        """What each earlier rank of the same engine got."""
        return [claim.size_bytes for claim in self.others if claim.engine and claim.engine == self.request.engine]

    @property
    def donors_left(self) -> int:
        return max(1, self.request.donors - len(self.served_bytes))

    @property
    def huge_bytes(self) -> int:
        return sum(free.size_bytes for free in self.huge)

    @property
    def usable_bytes(self) -> int:
        """The largest donation that each donor can make."""
        share = (self.shared_bytes + self.huge_bytes) // self.donors_left
        return _round_down(min(share, sum(self.numa_bytes.values()) + self.huge_bytes), self.host.page_bytes)

    @property
    def wanted_bytes(self) -> int:
        size = self.request.dram_size
        if size == "auto":
            return _round_down(self.usable_bytes, 2 * MIB)
        return _round_down(_in_bytes(size, self.host), self.host.page_bytes)

    def page_table_bytes(self, size_bytes: int) -> int:
        return size_bytes // self.host.page_bytes * _PAGE_TABLE_ENTRY_BYTES * (self.request.clients + 1)

    @cached_property
    def plans(self) -> list[SegmentPlan]:
        """The segments for the wanted size, spread evenly over the NUMA nodes. There are none if it does not fit."""
        wanted = self.wanted_bytes
        if not 0 < wanted <= self.usable_bytes:
            return []
        # A pod may be given huge pages and little else. The last one is then taken whole.
        units = sorted({self.host.page_bytes, *(free.huge_page_bytes for free in self.huge)})
        return next(filter(None, (self._plan(wanted + -wanted % unit_bytes) for unit_bytes in units)), [])

    @property
    def small_page_bytes(self) -> int:
        return sum(plan.size_bytes for plan in self.plans if not plan.huge_page_bytes)

    def when_idle(self) -> "Budget":
        """What this has no plans for will never fit."""
        return make_budget(self.host.when_idle(), self.request)

    def claim(self, untouched_bytes: int, untouched_huge_bytes: int = 0) -> Claim:
        return Claim(
            sum(plan.size_bytes for plan in self.plans),
            untouched_bytes + self.page_table_bytes(untouched_bytes),
            self.request.engine,
            frozenset(plan.numa_node for plan in self.plans),
            frozenset(group.id for group in self.host.cgroups),
            untouched_huge_bytes,
        )

    def _plan(self, left: int) -> list[SegmentPlan]:
        plans = []
        for page_bytes in dict.fromkeys(free.huge_page_bytes for free in self.huge):
            by_node = {free.numa_node: free.size_bytes for free in self.huge if free.huge_page_bytes == page_bytes}
            shares = _spread(left, by_node, page_bytes)
            plans += [SegmentPlan(node, size, page_bytes) for node, size in shares.items()]
            left -= sum(shares.values())
        shares = _spread(left, self.numa_bytes, self.host.page_bytes)
        fits = left <= min(self.shared_bytes, sum(shares.values()))
        return sorted(plans + [SegmentPlan(node, size, 0) for node, size in shares.items()]) if fits else []


def make_budget(host: Host, request: Request, others: Sequence[Claim] = ()) -> Budget:
    # Dirty pages are left out: writing them back can take longer than the kernel waits before its OOM killer runs.
    available = max(0, host.memory.available_bytes - host.memory.dirty_bytes)
    limits = [(available, sum(claim.pending_bytes for claim in others))]
    for group in host.cgroups:
        leaves = max(0, group.limit_bytes - group.used_bytes + group.cache_bytes - group.dirty_bytes)
        inside = [claim for claim in others if group.id in claim.cgroups]
        pending_huge = sum(claim.pending_huge_bytes for claim in inside) if host.limits_count_huge_pages else 0
        limits.append((leaves, sum(claim.pending_bytes for claim in inside) + pending_huge))
    free, pending = min(limits, key=lambda pair: pair[0] - pair[1])

    if request.memory_reserve is None:
        reserve = min(max(_DEFAULT_RESERVE.of(host.capacity_bytes), _MIN_RESERVE_BYTES), _MAX_RESERVE_BYTES)
    else:
        reserve = _in_bytes(request.memory_reserve, host)
    huge_pools = 0
    if request.pools_to_come_bytes <= host.free_huge_bytes.get(request.engine_page_bytes, 0):
        huge_pools, request = request.pools_to_come_bytes, replace(request, pools_to_come_bytes=0)
    engines = request.pools_to_come_bytes
    if request.engine_reserve is not None:
        engines += _in_bytes(request.engine_reserve, host)
    elif request.dram_size == "auto":  # Nothing says what the engines will need.
        engines += max(0, free - pending - reserve) // 2

    def less_page_tables(size_bytes: int) -> int:
        page_cost_bytes = host.page_bytes + _PAGE_TABLE_ENTRY_BYTES * (request.clients + 1)
        return max(0, size_bytes) // page_cost_bytes * host.page_bytes

    set_aside = reserve + engines + request.rdma_bytes
    small = free - pending - set_aside
    if host.limits_count_huge_pages:  # Both kinds of page share the cgroup's room, and huge ones go first.
        room = max(0, min(leaves - claimed for leaves, claimed in limits[1:]) - set_aside - huge_pools)
        huge = _free_huge_pages(host, request, room)
        small = min(small, room - sum(plan.size_bytes for plan in huge))
    else:
        huge = _free_huge_pages(host, request, sum(host.free_huge_bytes.values()))
    shared = less_page_tables(small)
    numa = dict.fromkeys((node.id for node in host.allowed_nodes), shared)
    if len(host.numa_nodes) > 1:  # With one NUMA node, the host's own numbers are more exact.
        for node in host.allowed_nodes:
            kept = set_aside * node.memory.total_bytes // sum(n.memory.total_bytes for n in host.numa_nodes)
            kept += sum(claim.pending_bytes // len(claim.numa_nodes) for claim in others if node.id in claim.numa_nodes)
            numa[node.id] = less_page_tables(node.memory.available_bytes - node.memory.dirty_bytes - kept)

    container = min((leaves for leaves, _ in limits[1:]), default=None)
    return Budget(host, request, others, available, container, pending, reserve, engines, shared, numa, huge)


def _free_huge_pages(host: Host, request: Request, most_bytes: int) -> tuple[SegmentPlan, ...]:
    if not request.huge_pages:
        return ()
    free = []
    for page_bytes in sorted(host.free_huge_bytes.keys() - {request.engine_page_bytes}, reverse=True):
        by_node = {node.id: node.free_huge_pages.get(page_bytes, 0) * page_bytes for node in host.allowed_nodes}
        shares = _spread(min(host.free_huge_bytes[page_bytes], most_bytes), by_node, page_bytes)
        most_bytes -= sum(shares.values())
        free += [SegmentPlan(node, size, page_bytes) for node, size in shares.items()]
    return tuple(free)


def _spread(size_bytes: int, free_bytes: Mapping[int, int], unit_bytes: int) -> dict[int, int]:
    """Shares out up to `size_bytes` in whole units. The fullest NUMA nodes go first, so the rest make up for them."""
    shares = {}
    for done, node in enumerate(sorted(free_bytes, key=free_bytes.__getitem__)):
        if share := _round_down(min(free_bytes[node], size_bytes // (len(free_bytes) - done)), unit_bytes):
            shares[node] = share
            size_bytes -= share
    return shares


def _in_bytes(amount: int | Percent, host: Host) -> int:
    return amount.of(host.capacity_bytes) if isinstance(amount, Percent) else amount


def _round_down(size_bytes: int, unit_bytes: int) -> int:
    return size_bytes - size_bytes % unit_bytes
