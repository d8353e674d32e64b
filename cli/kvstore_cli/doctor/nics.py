"""The part of `kvstore doctor` that lists this host's RDMA NICs. It is handed a snapshot, and does no I/O."""

from collections.abc import Sequence

from kvstore_cli.common.text import table
from kvstore_cli.doctor.report import Problem, Report
from kvstore_proto.rdma.agent import why_barred
from kvstore_proto.rdma.nics import Nic, choose_nics
from kvstore_proto.settings.models import TransportSettings


def examine_nics(nics: Sequence[Nic], settings: TransportSettings) -> Report:
    troubles = [why] if (why := why_barred(settings)) else []
    if settings.rdma_transport == "rdma":
        troubles += choose_nics(nics, settings.device_names(rank=None), near=())[1]
    rows = [
        [nic.name, nic.state, nic.link_layer, nic.rate, "-" if nic.numa_node is None else nic.numa_node] for nic in nics
    ]
    lines = table(["RDMA NIC", "State", "Link", "Rate", "NUMA"], rows)
    if nics and not settings.rdma_transport:
        lines.append(f"protocol is {settings.protocol}, so they are not used. To try them, give --protocol rdma.")
    problems = [Problem("warning", f"protocol {settings.protocol}: {trouble}.") for trouble in troubles]
    return Report({"nics": [nic._asdict() for nic in nics]}, lines, problems)
