"""The part of `kvstore doctor` that tries the metadata service and each node, as a client on this host would."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from kvstore_cli.common import admin
from kvstore_cli.common.complaints import complaints, failed_drives
from kvstore_cli.common.rdma import probe_nodes
from kvstore_cli.common.text import counted, plain, some_of, table
from kvstore_cli.doctor.report import Problem, Report
from kvstore_client.core.nodes import PROBE
from kvstore_client.transports.registry import Transports
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, UnavailableError, cause
from kvstore_proto.rdma.agent import has_agent
from kvstore_proto.settings import Address, ClientSettings, Tokens
from kvstore_proto.settings.sizes import format_size

_CONNECT_TIMEOUT_S = 2.0
_MAX_THREADS = 64
_PATHS = {"shm": "shared memory", "rdma": "RDMA", "mooncake_tcp": "Mooncake's TCP", "tcp": "TCP", None: "NOT REACHED"}


def examine_cluster(settings: ClientSettings) -> Report:
    """A node out of reach is an error only in a cluster that was named: a check of the host must not fail on it."""
    url, was_asked_for = settings.meta_service_url, "meta_service_url" in settings.model_fields_set
    try:
        nodes, stats = admin.nodes(settings), admin.inspect(settings, "stats")
    except KVStoreError as error:
        return _not_reached(url, error, was_asked_for)
    with ThreadPoolExecutor(_MAX_THREADS) as threads:
        tried = list(threads.map(partial(_try_node, settings), nodes))
    problems = [problem if was_asked_for else problem._replace(severity="warning") for _, problem in tried if problem]
    problems += [Problem("warning", f"{said}. Run kvstore doctor on their hosts.") for said in complaints(stats)]
    problems += [Problem("warning", f"{said}. Mend it, then restart that node.") for said in failed_drives(stats)]
    if lost := [node["name"] for node in stats.get("lost_nodes", ())]:
        problems.append(Problem("warning", f"node {some_of(lost)} was lost in the last day, and is not back."))
    if not nodes:
        problems.append(Problem("warning", "the cluster has no node. Start one with kvstore-node."))
    by_rdma, rdma_problems = _try_rdma(settings, [node for node, (path, _) in zip(nodes, tried) if path])
    listed, rows = [], []
    for node, (path, _) in zip(nodes, tried):
        rdma = by_rdma.get(node.incarnation)
        address = str(Address(node.host, node.port))
        about = {"name": node.name, "address": address, "capacity_bytes": node.capacity_bytes}
        listed.append(about | {"path": path, "rdma_works": rdma})
        words = _PATHS[settings.rdma_transport if rdma and path == "tcp" else path]
        words += ", and RDMA works" if rdma and path == "shm" else ""
        rows.append([node.name, address, format_size(node.capacity_bytes), words])
    lines = [f"Cluster: {url} answers, and has {counted(len(nodes), 'node')}."]
    lines += table(["Node", "Address", "Capacity", "Path from here"], rows)
    return Report({"meta_service_url": url, "nodes": listed}, lines, problems + rdma_problems)


def _not_reached(url: str, error: KVStoreError, was_asked_for: bool) -> Report:
    """A host may be sized before any cluster runs, and another program may have the default port."""
    if not was_asked_for and isinstance(error, UnavailableError):
        return Report(None, [f"Cluster: none answers at {url}. Give --meta-service-url to check one elsewhere."], [])
    problem = Problem("error" if was_asked_for else "warning", plain(error))
    return Report({"meta_service_url": url, "nodes": None}, [f"Cluster: {url} was not reached."], [problem])


def _try_rdma(settings: ClientSettings, nodes: list[pb.NodeInfo]) -> tuple[dict[int, bool], list[Problem]]:
    """Whether it works with each node, by incarnation, and what is wrong."""
    if not nodes or not has_agent(settings):
        return {}, []
    try:
        causes = probe_nodes(settings, nodes)
    except (OSError, KVStoreError) as error:
        problem = Problem("warning", f"protocol {settings.protocol}: {plain(cause(error))}.")
        return {node.incarnation: False for node in nodes}, [problem]
    problems = [
        Problem("warning", f"RDMA does not work with node {plain(node.name)!r}, so TCP stands in: {why}.")
        for node, why in zip(nodes, causes)
        if why
    ]
    return {node.incarnation: not why for node, why in zip(nodes, causes)}, problems


def _try_node(settings: ClientSettings, node: pb.NodeInfo) -> tuple[str | None, Problem | None]:
    """Returns the transport that reaches the node, if any does, and what is wrong."""
    address = Address(node.host, node.port)
    try:
        connection = Transports(settings, Tokens(settings)).connect(node, time.monotonic() + _CONNECT_TIMEOUT_S)
    except (OSError, KVStoreError) as error:
        remedy = "Set its advertise_url (or data_url) to an address that engines reach, and open that port."
        if isinstance(error, TimeoutError):
            remedy = f"Look for a firewall that drops packets, or a missing route. {remedy}"
        message = f"node {node.name!r} is registered, and cannot be reached at {address}: {cause(error)}. {remedy}"
        return None, Problem("error", plain(message))
    try:
        connection.ask(PROBE, time.monotonic() + _CONNECT_TIMEOUT_S)
    except (OSError, KVStoreError) as error:
        message = (
            f"node {node.name!r} at {address} takes a connection, and then fails to move bytes: {cause(error)}."
            " Check that the MTU is the same all along the link, and look for packet loss."
        )
        return None, Problem("error", plain(message))
    finally:
        connection.close()
    message = (
        f"node {node.name!r} is on this host and is reached over the network, which is slower: {connection.why_not_shm}"
    )
    return connection.path, Problem("warning", plain(message)) if connection.why_not_shm else None
