"""The part of `kvstore doctor` that tries the metadata service and each node, as a client on this host would."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial

from kvstore_cli.common import admin
from kvstore_cli.common.text import counted, plain, table
from kvstore_cli.doctor.host import Problem
from kvstore_client.transports import connection as links
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net import sockets
from kvstore_proto.settings import Address, ClientSettings
from kvstore_proto.settings.sizes import format_size

_CONNECT_TIMEOUT_S = 2.0
_MAX_THREADS = 64
_PATHS = {"shm": "shared memory", "tcp": "TCP", None: "NOT REACHED"}


@dataclass(frozen=True)
class NodeReport:
    name: str
    address: str
    capacity_bytes: int
    path: str | None


@dataclass(frozen=True)
class ClusterReport:
    meta_service_url: str
    nodes: list[NodeReport] | None  # None if the service was not reached
    problems: list[Problem]

    def as_json(self) -> dict[str, object]:
        return {"meta_service_url": self.meta_service_url, "nodes": self.nodes and list(map(asdict, self.nodes))}

    def as_lines(self) -> list[str]:
        if self.nodes is None:
            return [f"Cluster: {self.meta_service_url} was not reached."]
        rows = [[node.name, node.address, format_size(node.capacity_bytes), _PATHS[node.path]] for node in self.nodes]
        heading = f"Cluster: {self.meta_service_url} answers, and has {counted(len(rows), 'node')}."
        return [heading, *(table(["Node", "Address", "Capacity", "Path from here"], rows) if rows else [])]


def examine_cluster(settings: ClientSettings) -> ClusterReport:
    try:
        nodes = admin.nodes(settings)
    except KVStoreError as error:
        return ClusterReport(settings.meta_service_url, None, [Problem("error", plain(error))])
    with ThreadPoolExecutor(_MAX_THREADS) as threads:
        tried = list(threads.map(partial(_try_node, settings), nodes))
    problems = [problem for _, problem in tried if problem]
    if not nodes:
        problems.append(Problem("warning", "the cluster has no node. Start one with kvstore-node."))
    return ClusterReport(settings.meta_service_url, [report for report, _ in tried], problems)


def _try_node(settings: ClientSettings, node: pb.NodeInfo) -> tuple[NodeReport, Problem | None]:
    address = str(Address(node.host, node.port))
    report = partial(NodeReport, node.name, address, node.capacity_bytes)
    try:
        link = links.connect(node, settings, settings.secret(), time.monotonic() + _CONNECT_TIMEOUT_S)
    except (OSError, KVStoreError) as error:
        message = (
            f"node {node.name!r} is registered, and cannot be reached at {address}: {sockets.cause(error)}."
            " Set its advertise_url (or data_url) to an address that engines reach, and open that port."
        )
        return report(None), Problem("error", plain(message))
    link.close()
    message = f"node {node.name!r} is on this host and is reached over TCP, which is slower: {link.why_not_shm}"
    return report(link.path), Problem("warning", plain(message)) if link.why_not_shm else None
