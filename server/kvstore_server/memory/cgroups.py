"""The memory limits of a process's control groups, v1 and v2, ancestors included."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from kvstore_proto.host.procfs import read_counters, read_number, read_text
from kvstore_proto.settings.sizes import size_setting

_V1_UNLIMITED_BYTES = 2**62


@dataclass(frozen=True)
class Cgroup:
    id: int  # The inode of its folder, which is the same from inside and outside a container.
    limit_bytes: int
    used_bytes: int
    cache_bytes: int  # The part of the used bytes that the kernel can take back once they are clean.
    dirty_bytes: int


def read_memory_limits(root: Path) -> tuple[Cgroup, ...]:
    return tuple(filter(None, map(_read_limit, _folders(root, "memory"))))


def read_huge_page_allowance(root: Path, page_bytes: int) -> int | None:
    """The bytes of huge pages that may still be taken, or None without a limit. Kubernetes allows 0 by default."""
    prefix = f"hugetlb.{size_setting(page_bytes)}"
    allowances = [
        max(0, limit - (read_number(folder / f"{prefix}.{used_name}") or 0))
        for folder in _folders(root, "hugetlb")
        for limit_name, used_name in (("max", "current"), ("limit_in_bytes", "usage_in_bytes"))
        if (limit := read_number(folder / f"{prefix}.{limit_name}")) is not None
    ]
    return min(allowances, default=None)


def read_hugetlb_accounting(root: Path) -> bool:
    """Whether huge pages count against the memory limits. systemd 259 and later mount cgroup v2 that way."""
    return "memory_hugetlb_accounting" in read_text(root / "proc/self/mountinfo")


def _read_limit(folder: Path) -> Cgroup | None:
    # Past memory.high a process is throttled to a crawl, so it counts as a limit.
    limits = [read_number(folder / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes")]
    stat = read_counters(folder / "memory.stat")
    limits.append(stat.get("hierarchical_memory_limit"))  # In v1 this shows ancestors that a container hides.
    limit = min((limit for limit in limits if limit is not None), default=_V1_UNLIMITED_BYTES)
    if limit >= _V1_UNLIMITED_BYTES:
        return None
    used = read_number(folder / "memory.current") or read_number(folder / "memory.usage_in_bytes") or 0
    if "total_active_file" in stat:
        cache, dirty = ("total_active_file", "total_inactive_file"), ("total_dirty", "total_writeback")
    else:
        cache, dirty = ("active_file", "inactive_file"), ("file_dirty", "file_writeback")
    cache_bytes, dirty_bytes = (sum(stat.get(name, 0) for name in names) for names in (cache, dirty))
    return Cgroup(folder.stat().st_ino, limit, used, min(cache_bytes, used), min(dirty_bytes, cache_bytes, used))


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """This process's group under `controller`, then each ancestor that is mounted."""
    groups = {}
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), group))
    is_v1 = controller in groups
    own = PurePosixPath(groups.get(controller if is_v1 else "", "/"))
    for line in read_text(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.split(" ")[0], filesystem.split(" ")[-1].split(",")
        if (kind == "cgroup" and controller in options) if is_v1 else kind == "cgroup2":
            mounted_group, mount_point = mount.split(" ")[3:5]
            top = root / mount_point.lstrip("/")
            # A container is often shown its own group at the top of the mount, under whatever name.
            below = own.relative_to(mounted_group) if own.is_relative_to(mounted_group) else PurePosixPath()
            yield from (top / path for path in (below, *below.parents) if ".." not in path.parts)
            return
