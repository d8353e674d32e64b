"""`kvstore-node`."""

import contextlib
import gc
import os
import queue
import random
import socket
import threading
from collections.abc import Callable
from functools import partial

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.host import identity
from kvstore_proto.host.siblings import Siblings
from kvstore_proto.limits import MAX_NODE_CONNECTIONS
from kvstore_proto.net import wire
from kvstore_proto.settings import Address, NodeSettings, Tokens
from kvstore_proto.settings.sizes import format_size
from kvstore_server.daemon import health, output, reloading
from kvstore_server.daemon.command import run_daemon
from kvstore_server.daemon.http import serve_routes
from kvstore_server.daemon.listening import affordable_connections, bound_address, listen
from kvstore_server.daemon.unix_socket import UnixSocket
from kvstore_server.memory import Donation, donate
from kvstore_server.node import addresses, kept_memory
from kvstore_server.node.disk.startup import start_tier, take_disk
from kvstore_server.node.meta_session import MetaSessions
from kvstore_server.node.node import Node
from kvstore_server.node.probes import Probes
from kvstore_server.node.puller import Puller
from kvstore_server.node.rdma import Rdma
from kvstore_server.node.rpc.connection import Identity
from kvstore_server.node.rpc.listener import Listener


def main() -> None:
    run_daemon("kvstore-node", NodeSettings, _serve)


def _serve(settings: NodeSettings) -> None:
    incarnation = random.SystemRandom().getrandbits(64)
    tokens = Tokens(settings)
    reloading.keep_fresh(tokens)
    with contextlib.ExitStack() as stack:
        # Ports first: a clash should not come to light after minutes of taking memory.
        tcp = stack.enter_context(listen(addresses.data_address(settings), "data_url"))
        unix = stack.enter_context(
            contextlib.closing(UnixSocket(settings.socket_dir / wire.socket_name(incarnation), settings.socket_mode))
        )
        sessions = MetaSessions(settings, tokens)
        probes = Probes(sessions.is_synced, "waiting for the keeper" if settings.use_keeper else "taking memory")
        if settings.metrics_address:
            serve_routes(listen(settings.metrics_address, "metrics_url"), probes.routes)
        bound = bound_address(tcp)
        advertised = addresses.advertised_address(settings, bound)
        has_warned = addresses.warn_if_unusable(settings, bound, advertised)

        name = settings.node_name or f"{socket.gethostname()}:{advertised.port}"
        jobs: list[Callable[[], None]] = []
        disk = take_disk(settings)
        staging = disk.staging if disk else []
        if settings.use_keeper:
            loan, holder = kept_memory.await_loan(settings, name)
            jobs.append(stack.enter_context(contextlib.closing(holder)).run)
            donation, node = loan.donation, Node(loan.donation.segments, staging)
            kept_memory.restore_table(node.core.table, loan)
        else:
            if not Siblings.from_environment():  # A rank's node has no keeper, and gets a warning of its own.
                kept_memory.warn_of_keeper(settings)
            donation = donate(settings)
            node = Node(donation.segments, staging)
        if disk:
            jobs += [partial(node.run, task) for task in start_tier(node, disk, settings).tasks]
        probes.node = node
        rdma = Rdma(node, settings, advertised.host)
        listener = Listener(node, Identity(incarnation, tokens, rdma), affordable_connections(MAX_NODE_CONNECTIONS))
        info = _describe(settings, incarnation, name, advertised, donation, node)
        gc.freeze()

        def announce() -> None:
            sessions.has_tried.wait()
            rdma.agent.has_tried.wait()  # Until then the node serves over TCP.
            output.print_line(f"ready on tcp://{advertised} with {format_size(node.core.capacity_bytes)}")
            sessions.is_synced.wait()
            if not has_warned:
                addresses.warn_if_service_is_public(settings, advertised)

        _run_until_one_fails(
            lambda: health.keep_running("serving the TCP port", lambda: listener.accept_from(tcp)),
            lambda: health.keep_running("serving the Unix socket", lambda: listener.accept_from_unix(unix)),
            lambda: health.keep_running("pulling pages", Puller(node, tokens).run),
            # This one retries what it can. Started again half way, it could leave the node alive and never registered.
            lambda: sessions.run(node, info),
            node.maintain,
            announce,
            *jobs,
        )


def _run_until_one_fails(*jobs: Callable[[], None]) -> None:
    """The main thread only waits, so that a signal ends the process at once."""
    failures: queue.SimpleQueue[Exception] = queue.SimpleQueue()

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            failures.put(error)

    for job in jobs:
        threading.Thread(target=run, args=(job,), daemon=True).start()
    while True:
        # A signal that lands on another thread does not wake this one.
        with contextlib.suppress(queue.Empty):
            raise failures.get(timeout=0.5)


def _describe(
    settings: NodeSettings, incarnation: int, name: str, advertised: Address, donation: Donation, node: Node
) -> pb.NodeInfo:
    return pb.NodeInfo(
        incarnation=incarnation,
        name=name,
        host=advertised.host,
        port=advertised.port,
        boot_id=identity.boot_id(),
        socket_dir=os.path.abspath(settings.socket_dir),
        capacity_bytes=node.core.capacity_bytes,
        pinned=donation.pinned,
        world_size=settings.world_size,
        has_keeper=settings.use_keeper,
        segments=[
            pb.SegmentInfo(
                size_bytes=made.size_bytes,
                numa_node=made.numa_node,
                huge_pages=made.huge_pages,
                is_staging=made not in donation.segments,
            )
            for made in node.segments
        ],
    )


if __name__ == "__main__":
    main()
