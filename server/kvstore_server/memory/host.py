"""A snapshot of what /proc and /sys say about a host's memory and about what this process may use."""

import mmap
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.procfs import parse_ids, read_counters, read_number, read_status, read_text
from kvstore_proto.settings.sizes import KIB, MIB
from kvstore_server.memory.cgroups import Cgroup, read_huge_page_allowance, read_hugetlb_accounting, read_memory_limits

UNKNOWN_NODE = -1
_CAP_IPC_LOCK = 14
_TRANSPARENT_HUGE_PAGE_BYTES = 2 * MIB


@dataclass(frozen=True)
class Memory:
    """The memory of a host, or of one NUMA node."""

    total_bytes: int
    free_bytes: int
    available_bytes: int  # What is free, or can be reclaimed once it is clean.
    cache_bytes: int  # The page cache that drop_caches would free after a sync.
    dirty_bytes: int


@dataclass(frozen=True)
class NumaNode:
    id: int
    cpus: frozenset[int]
    memory: Memory
    free_huge_pages: Mapping[int, int]  # The count for each page size in bytes.
    huge_pages: Mapping[int, int]  # The same, with those in use.

    @property
    def huge_bytes(self) -> int:
        return sum(page_bytes * count for page_bytes, count in self.huge_pages.items())


@dataclass(frozen=True)
class Host:
    memory: Memory
    own_bytes: int  # What this process has taken so far, and the kernel cannot take back.
    cgroups: tuple[Cgroup, ...]
    limits_count_huge_pages: bool  # Whether there are such limits, and huge pages count against them.
    numa_nodes: tuple[NumaNode, ...]  # Those that have memory. If the kernel shows none, one has the id UNKNOWN_NODE.
    free_huge_bytes: Mapping[int, int]  # What we may take, for each size of huge page that the host has set aside.
    transparent_huge_pages: bool  # Whether shared memory can have them.
    unfragmented_bytes: int  # The free memory that lies in blocks as large as a huge page.
    page_bytes: int
    cpus: frozenset[int]
    cpuset_nodes: frozenset[int]
    policy: str  # The inherited memory policy as the kernel prints it: default, bind:0-1, interleave:0-7, prefer:1.
    lock_limit_bytes: int | None  # It is None if there is no limit, or CAP_IPC_LOCK lifts it.

    @property
    def capacity_bytes(self) -> int:
        return min([self.memory.total_bytes, *(group.limit_bytes for group in self.cgroups)])

    @property
    def allowed_nodes(self) -> tuple[NumaNode, ...]:
        """Within the cpuset, the NUMA nodes that the memory policy names, or else those that have our CPUs.

        Nodes without CPUs (CXL, or a GPU's own memory) are thus used only when asked for.
        """
        permitted = [node for node in self.numa_nodes if node.id in self.cpuset_nodes] or list(self.numa_nodes)
        named = parse_ids(self.policy.partition(":")[2])
        return tuple(
            [node for node in permitted if node.id in named]
            or [node for node in permitted if node.cpus & self.cpus]
            or permitted
        )

    def when_idle(self) -> "Host":
        """The best that waiting could bring: all memory is free but this process's own."""

        def emptied(memory: Memory, taken_bytes: int) -> Memory:
            return replace(memory, available_bytes=memory.total_bytes - taken_bytes, dirty_bytes=0)

        nodes = self.numa_nodes
        return replace(
            self,
            memory=emptied(self.memory, self.own_bytes + sum(node.huge_bytes for node in nodes)),
            cgroups=tuple(Cgroup(group.id, group.limit_bytes, self.own_bytes, 0, 0) for group in self.cgroups),
            numa_nodes=tuple(
                replace(node, memory=emptied(node.memory, node.huge_bytes), free_huge_pages=node.huge_pages)
                for node in nodes
            ),
            free_huge_bytes={
                size: size * sum(node.huge_pages.get(size, 0) for node in nodes) for size in self.free_huge_bytes
            },
        )


def read_host(root: Path = Path("/"), page_bytes: int = mmap.PAGESIZE) -> Host:
    meminfo = read_counters(root / "proc/meminfo")
    if "MemAvailable" not in meminfo:
        raise KVStoreError("cannot check this host's memory: /proc/meminfo is missing or incomplete. Mount /proc.")
    memory = _memory(meminfo)
    status = read_status(root / "proc/self")
    cpus = parse_ids(status.get("Cpus_allowed_list", "0"))
    host_pools = root / "sys/kernel/mm/hugepages"
    # The program's own text is the first mapping, and has the process's policy. The kernel walks the page tables of
    # each mapping that it prints, so only the start of the file is read.
    mappings = read_text(root / "proc/self/numa_maps", limit=256)
    policy = re.match(r"\w+ ((?:prefer \(many\)|weighted interleave)?\S*)", mappings)
    shmem_mode = read_text(root / "sys/kernel/mm/transparent_hugepage/shmem_enabled")
    cgroups = read_memory_limits(root)
    return Host(
        memory=memory,
        own_bytes=read_counters(root / "proc/self/status").get("RssAnon", 0),
        cgroups=cgroups,
        limits_count_huge_pages=bool(cgroups) and read_hugetlb_accounting(root),
        numa_nodes=_numa_nodes(root) or (NumaNode(UNKNOWN_NODE, cpus, memory, *_huge_pages(host_pools)),),
        free_huge_bytes=_free_huge_bytes(root, host_pools),
        transparent_huge_pages=bool(re.search(r"\[(always|within_size|advise|force)\]", shmem_mode)),
        unfragmented_bytes=_unfragmented_bytes(root, page_bytes, memory.free_bytes),
        page_bytes=page_bytes,
        cpus=cpus,
        cpuset_nodes=parse_ids(status.get("Mems_allowed_list", "")),
        policy=policy[1] if policy else "default",
        lock_limit_bytes=_lock_limit(root, int(status.get("CapEff", "0"), 16)),
    )


def _memory(counters: Mapping[str, int]) -> Memory:
    def total(*names: str) -> int:
        return sum(counters.get(name, 0) for name in names)

    cache = total("Active(file)", "Inactive(file)")
    # A NUMA node has no MemAvailable. The reserve covers the watermarks that this estimate leaves out.
    available = counters.get("MemAvailable", total("MemFree") + cache + total("SReclaimable") // 2)
    mapped_cache = max(0, total("Mapped") - total("Shmem"))
    dirty = total("Dirty", "Writeback")
    return Memory(total("MemTotal"), total("MemFree"), available, max(0, cache - mapped_cache), dirty)


def _numa_nodes(root: Path) -> tuple[NumaNode, ...]:
    nodes = [
        NumaNode(
            int(folder.name.removeprefix("node")),
            parse_ids(read_text(folder / "cpulist")),
            _memory(read_counters(folder / "meminfo")),
            *_huge_pages(folder / "hugepages"),
        )
        for folder in root.glob("sys/devices/system/node/node[0-9]*")
    ]
    return tuple(sorted((node for node in nodes if node.memory.total_bytes), key=lambda node: node.id))


def _huge_pages(folder: Path) -> tuple[dict[int, int], dict[int, int]]:
    return _pools(folder, "free_hugepages"), _pools(folder, "nr_hugepages")


def _pools(folder: Path, counter: str) -> dict[int, int]:
    pools = folder.glob("hugepages-*kB")
    return {int(re.sub(r"\D", "", pool.name)) * KIB: read_number(pool / counter) or 0 for pool in pools}


def _free_huge_bytes(root: Path, pools: Path) -> dict[int, int]:
    free, reserved = _pools(pools, "free_hugepages"), _pools(pools, "resv_hugepages")
    usable = {}
    for page_bytes, count in _pools(pools, "nr_hugepages").items():
        if count:
            free_bytes = max(0, free[page_bytes] - reserved[page_bytes]) * page_bytes
            allowed_bytes = read_huge_page_allowance(root, page_bytes)
            usable[page_bytes] = free_bytes if allowed_bytes is None else min(free_bytes, allowed_bytes)
    return usable


def _unfragmented_bytes(root: Path, page_bytes: int, free_bytes: int) -> int:
    zones = [line.split()[4:] for line in read_text(root / "proc/buddyinfo").splitlines()]
    blocks = [(page_bytes << order, int(count)) for zone in zones for order, count in enumerate(zone)]
    return sum(size * count for size, count in blocks if size >= _TRANSPARENT_HUGE_PAGE_BYTES) if blocks else free_bytes


def _lock_limit(root: Path, capabilities: int) -> int | None:
    # Root in a user namespace shows the capability too, but there it does not lift the limit.
    in_user_namespace = read_text(root / "proc/self/uid_map").split() not in ([], ["0", "0", "4294967295"])
    if capabilities >> _CAP_IPC_LOCK & 1 and not in_user_namespace:
        return None
    # This reads the hard limit, since a process may raise its soft one that far.
    hard = re.search(r"^Max locked memory +\S+ +(\d+)", read_text(root / "proc/self/limits"), re.MULTILINE)
    return int(hard[1]) if hard else None
