"""`kvstore-node`."""

import contextlib
import gc
import logging
import os
import queue
import random
import socket
import threading
import time
from collections.abc import Callable

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import cause
from kvstore_proto.host import identity
from kvstore_proto.limits import MAX_NODE_CONNECTIONS
from kvstore_proto.net import mooncake, sockets
from kvstore_proto.settings import Address, NodeSettings
from kvstore_proto.settings.sizes import format_size
from kvstore_server.daemon.command import run_daemon
from kvstore_server.daemon.http import serve_routes
from kvstore_server.daemon.listening import affordable_connections, listen
from kvstore_server.memory import Donation, donate
from kvstore_server.node.meta_session import MetaSessions
from kvstore_server.node.node import Node
from kvstore_server.node.puller import Puller
from kvstore_server.node.rpc.connection import Identity
from kvstore_server.node.rpc.listener import Listener, unix_listener

log = logging.getLogger("kvstore")

_ROUTE_RETRY_S = 1.0


def main() -> None:
    run_daemon("kvstore-node", NodeSettings, _serve)


def _serve(settings: NodeSettings) -> None:
    incarnation = random.SystemRandom().getrandbits(64)
    with contextlib.ExitStack() as stack:
        # Ports first: a clash should not come to light after minutes of taking memory.
        tcp = stack.enter_context(listen(_data_address(settings), "data_url"))
        unix = stack.enter_context(unix_listener(settings.socket_dir, incarnation, settings.socket_mode))
        sessions, has_memory = MetaSessions(settings), threading.Event()
        if settings.metrics_address:
            routes = {"/health": lambda: (True, "ok\n"), "/ready": lambda: _readiness(has_memory, sessions)}
            serve_routes(listen(settings.metrics_address, "metrics_url"), routes)
        advertised = _advertised_address(settings, Address(*tcp.getsockname()[:2]))

        donation = donate(settings)
        node = Node(donation.segments)
        has_memory.set()
        regions = [(made.address, made.size_bytes) for made in donation.segments]
        offers = mooncake.offer(settings, advertised.host, regions)
        listener = Listener(
            node, Identity(incarnation, settings.secret(), offers), affordable_connections(MAX_NODE_CONNECTIONS)
        )
        info = _describe(settings, incarnation, advertised, donation, node.core.capacity_bytes)
        gc.freeze()

        def announce() -> None:
            sessions.has_tried.wait()
            print(f"ready on tcp://{advertised} with {format_size(node.core.capacity_bytes)}", flush=True)

        _run_until_one_fails(
            lambda: listener.accept_from(tcp),
            lambda: listener.accept_from(unix),
            lambda: sessions.run(node, info),
            Puller(node, settings.secret()).run,
            announce,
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


def _readiness(has_memory: threading.Event, sessions: MetaSessions) -> tuple[bool, str]:
    if not has_memory.is_set():
        return False, "taking memory\n"
    return (True, "registered\n") if sessions.is_synced.is_set() else (False, "no metadata service\n")


def _data_address(settings: NodeSettings) -> Address:
    advertised = settings.advertise_address
    address = settings.data_address or Address(_own_host_towards(settings), advertised.port if advertised else 0)
    settings.require_auth(address)
    return address


def _advertised_address(settings: NodeSettings, bound: Address) -> Address:
    if given := settings.advertise_address:
        return Address(given.host, given.port or bound.port)
    return Address(_own_host_towards(settings), bound.port) if bound.is_wildcard else bound


def _own_host_towards(settings: NodeSettings) -> str:
    """This host's address on the route to the metadata service. It waits for a name to resolve, and sends nothing."""
    has_warned = False
    while True:
        for address in settings.meta_addresses:
            try:
                choices = sockets.resolve(address, time.monotonic() + 5 * _ROUTE_RETRY_S)
                family, _, _, _, target = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
                with socket.socket(family, socket.SOCK_DGRAM) as probe:
                    probe.connect(target)
                    return str(probe.getsockname()[0])
            except OSError as error:
                if not has_warned:
                    log.warning("no route to %s: %s; trying again until there is one", address, cause(error))
                has_warned = True
        time.sleep(_ROUTE_RETRY_S)


def _describe(
    settings: NodeSettings, incarnation: int, advertised: Address, donation: Donation, capacity_bytes: int
) -> pb.NodeInfo:
    return pb.NodeInfo(
        incarnation=incarnation,
        name=settings.node_name or f"{socket.gethostname()}:{advertised.port}",
        host=advertised.host,
        port=advertised.port,
        boot_id=identity.boot_id(),
        socket_dir=os.path.abspath(settings.socket_dir),
        capacity_bytes=capacity_bytes,
        pinned=donation.pinned,
        world_size=settings.world_size,
        segments=[
            pb.SegmentInfo(size_bytes=made.size_bytes, numa_node=made.numa_node, huge_pages=made.huge_pages)
            for made in donation.segments
        ],
    )


if __name__ == "__main__":
    main()
