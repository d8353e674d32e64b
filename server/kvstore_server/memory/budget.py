"""How much of a host may be donated, and where it goes. Pure: a function of a snapshot and a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from kvstore_proto.settings import NodeSettings, Percent
from kvstore_proto.settings.foreign import sglang_huge_page_bytes
from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_server.memory.host import Host

_PAGE_TABLE_ENTRY_BYTES = 8
_DEFAULT_RESERVE = Percent(5)
_MIN_RESERVE_BYTES, _MAX_RESERVE_BYTES = 32 * MIB, 16 * GIB
_USUAL_RANKS_ON_HOST, _MOST_RANKS_ON_HOST = 8, 16


class Claim(NamedTuple):
    """Another node on this host."""

    size_bytes: int
    pending_bytes: int  # Granted to it and not yet touched, so still shown as free.
    engine: int = 0  # Of the rank that started it; 0 if none did.
    numa_nodes: frozenset[int] = frozenset()
    cgroups: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Request:
    dram_size: int | Percent | Literal["auto"]
    memory_reserve: int | Percent | None = None
    engine_reserve: int | Percent | None = None
    pools_to_come_bytes: int = 0  # Of sibling ranks.
    donors: int = 1  # Nodes yet to make this same request, this one included.
    clients: int = _USUAL_RANKS_ON_HOST  # Each needs page tables of its own to map the donation.
    huge_pages: bool = True
    engine_page_bytes: int = 0  # Huge pages of this size were reserved for the engines' host pools.

    @classmethod
    def of(cls, settings: NodeSettings, ranks_on_host: int | None = None) -> "Request":
        return cls(
            settings.dram_size,
            settings.memory_reserve,
            settings.engine_reserve,
            clients=ranks_on_host or min(settings.world_size or _USUAL_RANKS_ON_HOST, _MOST_RANKS_ON_HOST),
            huge_pages=settings.huge_pages == "auto",
            engine_page_bytes=sglang_huge_page_bytes(),
        )


class Placement(NamedTuple):
    """One segment to make."""

    numa_node: int
    size_bytes: int
    huge_page_bytes: int  # 0 for small pages.


@dataclass(frozen=True)
class Budget:
    """Sizes are of small pages unless they say huge: reserved huge pages are in nobody's available memory."""

    host: Host
    request: Request
    available_bytes: int
    container_bytes: int | None  # What the tightest cgroup leaves.
    pending_bytes: int  # Of other nodes that are starting.
    reserve_bytes: int
    engine_bytes: int
    shared_bytes: int  # Usable by all donors together, after the above and page tables.
    numa_bytes: Mapping[int, int]  # Usable on each allowed NUMA node.
    huge: tuple[Placement, ...]  # Free on the allowed NUMA nodes, largest pages first.

    @property
    def huge_bytes(self) -> int:
        return sum(placement.size_bytes for placement in self.huge)

    @property
    def usable_bytes(self) -> int:
        """The largest donation that each donor can make."""
        share = (self.shared_bytes + self.huge_bytes) // self.request.donors
        return _round_down(min(share, sum(self.numa_bytes.values()) + self.huge_bytes), self.host.page_bytes)

    @property
    def wanted_bytes(self) -> int:
        size = self.request.dram_size
        if size == "auto":
            return _round_down(self.usable_bytes, 2 * MIB)
        return _round_down(_in_bytes(size, self.host), self.host.page_bytes)

    def page_table_bytes(self, size_bytes: int) -> int:
        return size_bytes // self.host.page_bytes * _PAGE_TABLE_ENTRY_BYTES * (self.request.clients + 1)

    def place(self) -> list[Placement] | None:
        """The segments for the wanted size, as even over the NUMA nodes as their room allows. None if it cannot fit."""
        wanted = self.wanted_bytes
        if not 0 < wanted <= self.usable_bytes:
            return None
        # A pod may be given huge pages and little else. The last one is then taken whole.
        units = sorted({self.host.page_bytes, *(placement.huge_page_bytes for placement in self.huge)})
        return next(filter(None, (self._place(wanted + -wanted % unit_bytes) for unit_bytes in units)), None)

    def _place(self, left: int) -> list[Placement] | None:
        placements = []
        for page_bytes in dict.fromkeys(placement.huge_page_bytes for placement in self.huge):
            rooms = {free.numa_node: free.size_bytes for free in self.huge if free.huge_page_bytes == page_bytes}
            shares = _spread(left, rooms, page_bytes)
            placements += [Placement(node, size, page_bytes) for node, size in shares.items()]
            left -= sum(shares.values())
        shares = _spread(left, self.numa_bytes, self.host.page_bytes)
        if left > self.shared_bytes or left > sum(shares.values()):
            return None
        return sorted(placements + [Placement(node, size, 0) for node, size in shares.items()])


def make_budget(host: Host, request: Request, others: Sequence[Claim] = ()) -> Budget:
    # Dirty pages are left out: writing them back can take longer than the kernel waits before it kills.
    available = max(0, host.memory.available_bytes - host.memory.dirty_bytes)
    rooms = [(available, sum(claim.pending_bytes for claim in others))]
    for group in host.cgroups:
        leaves = max(0, group.limit_bytes - group.used_bytes + group.cache_bytes - group.dirty_bytes)
        rooms.append((leaves, sum(claim.pending_bytes for claim in others if group.id in claim.cgroups)))
    room, pending = min(rooms, key=lambda pair: pair[0] - pair[1])

    if request.memory_reserve is None:
        reserve = min(max(_DEFAULT_RESERVE.of(host.capacity_bytes), _MIN_RESERVE_BYTES), _MAX_RESERVE_BYTES)
    else:
        reserve = _in_bytes(request.memory_reserve, host)
    if request.pools_to_come_bytes <= host.huge_page_room_bytes.get(request.engine_page_bytes, 0):
        request = replace(request, pools_to_come_bytes=0)  # They will take no small page.
    engines = request.pools_to_come_bytes
    if request.engine_reserve is not None:
        engines += _in_bytes(request.engine_reserve, host)
    elif request.dram_size == "auto":  # Nothing says what the engines will need.
        engines += max(0, room - pending - reserve) // 2

    def less_page_tables(size_bytes: int) -> int:
        page_cost_bytes = host.page_bytes + _PAGE_TABLE_ENTRY_BYTES * (request.clients + 1)
        return max(0, size_bytes) // page_cost_bytes * host.page_bytes

    shared = less_page_tables(room - pending - reserve - engines)
    numa = dict.fromkeys((node.id for node in host.allowed_nodes), shared)
    if len(host.numa_nodes) > 1:  # Otherwise the host's figures say it all, and more exactly.
        for node in host.allowed_nodes:
            kept = (reserve + engines) * node.memory.total_bytes // sum(n.memory.total_bytes for n in host.numa_nodes)
            kept += sum(claim.pending_bytes // len(claim.numa_nodes) for claim in others if node.id in claim.numa_nodes)
            numa[node.id] = less_page_tables(node.memory.available_bytes - node.memory.dirty_bytes - kept)

    container = min((leaves for leaves, _ in rooms[1:]), default=None)
    huge = _free_huge_pages(host, request.engine_page_bytes) if request.huge_pages else ()
    return Budget(host, request, available, container, pending, reserve, engines, shared, numa, huge)


def small_page_bytes(placements: Sequence[Placement]) -> int:
    return sum(placement.size_bytes for placement in placements if not placement.huge_page_bytes)


def _free_huge_pages(host: Host, engine_page_bytes: int) -> tuple[Placement, ...]:
    free = []
    for page_bytes, room_bytes in sorted(host.huge_page_room_bytes.items(), reverse=True):
        if page_bytes == engine_page_bytes:
            continue
        rooms = {node.id: node.free_huge_pages.get(page_bytes, 0) * page_bytes for node in host.allowed_nodes}
        free += [Placement(node, size, page_bytes) for node, size in _spread(room_bytes, rooms, page_bytes).items()]
    return tuple(free)


def _spread(size_bytes: int, rooms: Mapping[int, int], unit_bytes: int) -> dict[int, int]:
    """Up to `size_bytes` in whole units. The tightest rooms go first, so the others make up what they lack."""
    shares = {}
    for done, node in enumerate(sorted(rooms, key=rooms.__getitem__)):
        if share := _round_down(min(rooms[node], size_bytes // (len(rooms) - done)), unit_bytes):
            shares[node] = share
            size_bytes -= share
    return shares


def _in_bytes(amount: int | Percent, host: Host) -> int:
    return amount.of(host.capacity_bytes) if isinstance(amount, Percent) else amount


def _round_down(size_bytes: int, unit_bytes: int) -> int:
    return size_bytes - size_bytes % unit_bytes
