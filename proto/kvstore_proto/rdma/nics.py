"""This host's RDMA NICs as sysfs shows them, and the choice among them."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from kvstore_proto.host.procfs import parse_ids, read_number, read_text


class Nic(NamedTuple):
    name: str
    state: str  # of its first port, which is the one that Mooncake uses
    link_layer: str
    rate: str
    numa_node: int | None
    can_open: bool

    @property
    def trouble(self) -> str:
        if not self.can_open:
            return f"{self.name} does not open: load ib_uverbs, and give this user or container /dev/infiniband"
        return "" if self.state == "ACTIVE" else f"the port of {self.name} is {self.state}: check its link"


def read_nics(root: Path = Path("/")) -> list[Nic]:
    openable = {
        read_text(verbs / "ibdev").strip()
        for verbs in root.glob("sys/class/infiniband_verbs/uverbs*")
        if os.access(root / "dev/infiniband" / verbs.name, os.R_OK | os.W_OK)
    }
    nics = []
    for nic in sorted(root.glob("sys/class/infiniband/*")):
        state, link_layer, rate = (
            read_text(nic / "ports/1" / name).strip() for name in ("state", "link_layer", "rate")
        )
        numa_node = read_number(nic / "device/numa_node")
        nics.append(Nic(nic.name, state.partition(" ")[2], link_layer, rate, numa_node, nic.name in openable))
    return nics


def own_numa_nodes(root: Path = Path("/")) -> set[int]:
    """Those on whose CPUs this thread may run."""
    cpus, nodes = os.sched_getaffinity(0), root.glob("sys/devices/system/node/node[0-9]*")
    return {int(node.name.removeprefix("node")) for node in nodes if cpus & parse_ids(read_text(node / "cpulist"))}


def choose_nics(nics: Sequence[Nic], names: Sequence[str], near: Collection[int]) -> tuple[list[str], list[str]]:
    """Those to use, and the trouble with those that were named. With none to use, there is always some trouble."""
    if not nics:
        return [], ["this host shows no RDMA NIC in /sys/class/infiniband"]
    by_name = {nic.name: nic for nic in nics}
    wanted = [by_name[name] for name in names if name in by_name] if names else nics
    usable = [nic for nic in wanted if not nic.trouble]
    if not names and usable:
        return [nic.name for nic in [nic for nic in usable if nic.numa_node in near] or usable], []
    unknown = [
        f"device_name has {name}, and this host has {', '.join(by_name)}" for name in names if name not in by_name
    ]
    return [nic.name for nic in usable], unknown + [nic.trouble for nic in wanted if nic.trouble]
