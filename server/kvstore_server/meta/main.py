"""`kvstore-meta`."""

import asyncio
import contextlib
import logging
import signal
import socket
import time
from collections.abc import Callable, Coroutine
from concurrent import futures
from functools import partial
from typing import Any

import uvloop

from kvstore_proto.errors import KVStoreError
from kvstore_proto.limits import MAX_META_CONNECTIONS
from kvstore_proto.settings import MetaSettings
from kvstore_server.daemon import health, output, reloading
from kvstore_server.daemon.command import run_daemon
from kvstore_server.daemon.http import ROUTE_TIMEOUT_S, Route, serve_routes
from kvstore_server.daemon.listening import affordable_connections, bound_address, listen
from kvstore_server.memory.host import read_host
from kvstore_server.meta.admin.prometheus import exposition
from kvstore_server.meta.garbage import collect_only_leaks
from kvstore_server.meta.ha.drain_store import DrainFile
from kvstore_server.meta.ha.election import Election
from kvstore_server.meta.ha.epoch_store import EpochFile
from kvstore_server.meta.ha.history_store import HistoryFile
from kvstore_server.meta.leader import StoredDrains
from kvstore_server.meta.memory_limit import FIXED_BYTES, directory_budget
from kvstore_server.meta.rpc.grpc import GrpcServer
from kvstore_server.meta.rpc.listener import serve
from kvstore_server.meta.service import MOST_DOUBT_S, Service

log = logging.getLogger("kvstore")


def main() -> None:
    run_daemon("kvstore-meta", MetaSettings, lambda settings: uvloop.run(_run(settings)))


async def _run(settings: MetaSettings) -> None:
    listener = _listen(settings)
    http_listener = _listen_for_http(settings)
    history_file = HistoryFile(settings.state_dir)
    service = Service(settings, history_file.history)
    reloading.keep_fresh(service.tokens)
    reloading.keep_fresh(service.query_tokens)
    loop = asyncio.get_running_loop()
    reloading.subscribe(lambda reloaded: loop.call_soon_threadsafe(service.reconfigure, reloaded))
    limit_bytes = FIXED_BYTES + directory_budget(settings.memory_limit, read_host())
    jobs: list[Callable[[], Coroutine[Any, Any, None]]] = [
        partial(collect_only_leaks, limit_bytes),
        history_file.keep_saved,
    ]
    if settings.ha_enable:
        jobs.append(Election(settings, service).run)
    else:
        epoch_file, drain_file = EpochFile(settings.state_dir), DrainFile(settings.state_dir)
        service.lead(0, epoch_file.open(), epoch_file.save, drains=StoredDrains(drain_file.open(), drain_file.save))

    grpc = GrpcServer(service)
    await grpc.start()
    server = serve(listener, service, grpc, affordable_connections(MAX_META_CONNECTIONS))
    ready = f"ready on tcp://{bound_address(listener)}"
    if http_listener:
        serve_routes(http_listener, _routes(service))
        ready += f", metrics on http://{bound_address(http_listener)}/metrics"

    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, stopping.set)
    output.print_line(ready)
    tasks = [asyncio.create_task(job()) for job in jobs]
    await asyncio.wait([*tasks, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED)
    server.close()
    service.resign()
    await grpc.stop()
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
    await history_file.save()


def _listen(settings: MetaSettings) -> socket.socket:
    address = settings.listen_address
    listener = listen(address, "listen_url" if settings.listen_url else "meta_service_url")
    if (bound := bound_address(listener)).is_loopback and not address.is_loopback:
        log.warning(
            "%s is the loopback address %s here, so other hosts cannot reach this service."
            " Set listen_url to an address that they can, or to tcp://0.0.0.0:%d.",
            address.host,
            *bound,
        )
    return listener


def _listen_for_http(settings: MetaSettings) -> socket.socket | None:
    try:
        return listen(settings.metrics_address, "metrics_url") if settings.metrics_address else None
    except KVStoreError as error:
        if "metrics_url" in settings.model_fields_set:
            raise
        log.warning("%s Going on without metrics and health routes.", error)  # Port 8000 is a popular one.
        return None


def _routes(service: Service) -> dict[str, Route]:
    loop = asyncio.get_running_loop()

    def on_loop(route: Route) -> Callable[[], tuple[bool, str]]:
        async def run() -> tuple[bool, str]:
            return route()

        return lambda: asyncio.run_coroutine_threadsafe(run(), loop).result(ROUTE_TIMEOUT_S)

    def metrics() -> tuple[bool, str]:
        leader = service.leader_now()
        return True, exposition((leader.collector, leader.snapshot()) if leader else None, time.monotonic())

    def liveness() -> tuple[bool, str]:
        """A loop that is slow to get to us is alive if it serves others, or holds them while its lease is in doubt."""
        try:
            return on_loop(health.verdict)()
        except futures.TimeoutError:
            if time.monotonic() > service.asked_at + MOST_DOUBT_S:
                raise
            return health.verdict()

    return {
        "/health": liveness,
        "/ready": on_loop(lambda: (True, "leader\n") if service.leader_now() else (False, "standby\n")),
        "/metrics": on_loop(metrics),
    }


if __name__ == "__main__":
    main()
