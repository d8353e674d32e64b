"""Writes the /proc and /sys of hosts that the tests cannot run on, in the kernel's formats."""

from dataclasses import dataclass, field

from kvstore_proto.settings.sizes import GIB, MIB
from kvstore_server.memory.host import read_host

CPUS_PER_NODE = 24
V2_MOUNT = "35 24 0:30 / /sys/fs/cgroup rw,nosuid,relatime shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
HUGETLB_ACCOUNTING = {"proc/self/mountinfo": V2_MOUNT.replace("nsdelegate", "nsdelegate,memory_hugetlb_accounting")}


@dataclass
class Node:
    total: int = 128 * GIB
    free: int = 554 * GIB // 8
    cache: int = 0
    dirty: int = 0
    mapped: int = 0
    has_cpus: bool = True
    huge_pages: dict = field(default_factory=dict)  # Free ones, by page size.


def large_host(**node):
    """8 NUMA nodes and 554 GiB free."""
    return [Node(**node) for _ in range(8)]


def snapshot(root, nodes, *, cpus=None, mems=None, policy="default", memlock="unlimited", capabilities=0, files=()):
    tree = {
        "proc/meminfo": _meminfo("", nodes) + f"MemAvailable: {sum(n.free + n.cache for n in nodes) // 1024:>10} kB\n",
        "proc/self/status": (
            f"Name:\tkvstore-node\nCapEff:\t{capabilities:016x}\n"
            f"Cpus_allowed_list:\t{cpus or f'0-{CPUS_PER_NODE * len(nodes) - 1}'}\n"
            f"Mems_allowed_list:\t{mems or f'0-{len(nodes) - 1}'}\n"
        ),
        "proc/self/numa_maps": f"55d0c8a00000 {policy} file=/usr/bin/python3.11 mapped=31 N0=31 kernelpagesize_kB=4\n",
        "proc/self/limits": f"Max locked memory         {memlock:<21}{memlock:<21}bytes     \n",
        "proc/self/uid_map": "         0          0 4294967295\n",
        "proc/self/cgroup": "0::/\n",
        "proc/self/mountinfo": V2_MOUNT,
        "sys/kernel/mm/transparent_hugepage/shmem_enabled": "always within_size advise [never] deny force\n",
    }
    for number, node in enumerate(nodes):
        folder = f"sys/devices/system/node/node{number}"
        first_cpu = number * CPUS_PER_NODE
        tree[f"{folder}/meminfo"] = _meminfo(f"Node {number} ", [node])
        tree[f"{folder}/cpulist"] = f"{first_cpu}-{first_cpu + CPUS_PER_NODE - 1}\n" if node.has_cpus else "\n"
        for size, count in node.huge_pages.items():
            for name in ("nr", "free"):
                tree[f"{folder}/hugepages/hugepages-{size // 1024}kB/{name}_hugepages"] = count
    for size in (2 * MIB, GIB):
        count = sum(node.huge_pages.get(size, 0) for node in nodes)
        for name, value in {"nr": count, "free": count, "resv": 0}.items():
            tree[f"sys/kernel/mm/hugepages/hugepages-{size // 1024}kB/{name}_hugepages"] = value
    write_tree(root, tree | dict(files))
    return read_host(root, page_bytes=4096)


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


def cgroup_v2(path, limit, used=0, cache=0, dirty=0):
    return {
        f"sys/fs/cgroup/{path}/memory.max": f"{limit}\n",
        f"sys/fs/cgroup/{path}/memory.high": "max\n",
        f"sys/fs/cgroup/{path}/memory.current": f"{used}\n",
        f"sys/fs/cgroup/{path}/memory.stat": f"file_dirty {dirty}\ninactive_file {cache}\nactive_file 0\n",
    }


def _meminfo(prefix, nodes):
    names = {"MemTotal": "total", "MemFree": "free", "Inactive(file)": "cache", "Dirty": "dirty", "Mapped": "mapped"}
    lines = [f"{prefix}{name}: {sum(getattr(n, key) for n in nodes) // 1024:>10} kB\n" for name, key in names.items()]
    return "".join(lines) + f"{prefix}HugePages_Total:     0\n"
