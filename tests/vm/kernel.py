"""The guest kernel's own accounts of memory, and its cgroups."""

import contextlib
import re
import subprocess
from collections import Counter
from pathlib import Path

from kvstore_proto.settings.sizes import KIB, MIB
from tests.support import wait_until

HUGE_PAGE_BYTES = 2 * MIB
_CGROUPS = Path("/sys/fs/cgroup")


def counters(path):
    return {name: int(value) for name, value in map(str.split, Path(path).read_text().splitlines())}


def mapped_segments(pid):
    """For each segment that a process maps, its file and its resident bytes by NUMA node and page size."""
    resident = {}
    for line in Path(f"/proc/{pid}/numa_maps").read_text().splitlines():
        if "kvstore-segment" in line:
            page_bytes = int(line.rpartition("kernelpagesize_kB=")[2]) * KIB
            (path,) = Path(f"/proc/{pid}/map_files").glob(f"{line.split()[0]}-*")
            pages = re.findall(r" N(\d+)=(\d+)", line)
            resident[path] = Counter({(int(node), page_bytes): int(count) * page_bytes for node, count in pages})
    return resident


def resident_bytes(pid):
    """Of all its segments, by NUMA node and page size."""
    return sum(mapped_segments(pid).values(), Counter())


def free_huge_bytes():
    """On each NUMA node."""
    pools = sorted(Path("/sys/devices/system/node").glob("node*/hugepages/hugepages-2048kB/free_hugepages"))
    return [int(pool.read_text()) * HUGE_PAGE_BYTES for pool in pools]


class Cgroup:
    def __init__(self, folder):
        self.folder = folder
        self.prefix = ["sh", "-c", f'echo $$ >{folder}/cgroup.procs && exec "$@"', "-"]

    def read(self, name):
        return int((self.folder / name).read_text())

    def troubles(self):
        """How often it has met its memory limit, and how often the kernel has killed for that. Empty if never."""
        return +Counter(counters(self.folder / "memory.events"))


@contextlib.contextmanager
def cgroup(files):
    """A new group with these files written. End its processes before leaving."""
    control, folder = _CGROUPS / "cgroup.subtree_control", _CGROUPS / "kvstore-test"
    added = {name.partition(".")[0] for name in files} - set(control.read_text().split())
    for controller in added:
        control.write_text(f"+{controller}")
    folder.mkdir()
    try:
        for name, value in files.items():
            (folder / name).write_text(str(value))
        yield Cgroup(folder)
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()
        for controller in added:
            control.write_text(f"-{controller}")


@contextlib.contextmanager
def hugetlb_accounting(is_on):
    """Whether huge pages count against memory.max. systemd 259 and later turn that on."""

    def remount(options):
        command = ["mount", "--options-mode=ignore", "-o", ",".join(["remount", *options]), _CGROUPS]
        subprocess.run(command, check=True)

    option = "memory_hugetlb_accounting"
    before = re.search(rf" {_CGROUPS} cgroup2 (\S+)", Path("/proc/mounts").read_text())[1].split(",")
    remount([other for other in before if other != option] + [option] * is_on)
    try:
        yield
    finally:
        remount(before)
