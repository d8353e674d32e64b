"""`kvstore-meta`."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import time
from collections.abc import Callable

import uvloop

from kvstore_proto.errors import KVStoreError
from kvstore_proto.limits import MAX_META_CONNECTIONS
from kvstore_proto.settings import Address, MetaSettings
from kvstore_server.daemon.command import run_daemon
from kvstore_server.daemon.http import Route, serve_routes
from kvstore_server.daemon.listening import affordable_connections, listen
from kvstore_server.meta.admin.prometheus import exposition
from kvstore_server.meta.ha.election import Election
from kvstore_server.meta.ha.epoch_store import EpochFile
from kvstore_server.meta.rpc.grpc import GrpcServer
from kvstore_server.meta.rpc.listener import serve
from kvstore_server.meta.service import Service

log = logging.getLogger("kvstore")

_ROUTE_TIMEOUT_S = 3.0
_FULL_COLLECTION_EVERY_S = 600


def main() -> None:
    run_daemon("kvstore-meta", MetaSettings, lambda settings: uvloop.run(_run(settings)))


async def _run(settings: MetaSettings) -> None:
    listener = listen(settings.listen_address, "listen_url" if settings.listen_url else "meta_service_url")
    http_listener = _listen_for_http(settings)
    service = Service(settings)
    jobs = [_collect_garbage_rarely]
    if settings.ha_enable:
        jobs.append(Election(settings, service).run)
    else:
        epoch_file = EpochFile(settings.state_dir)
        service.lead(0, epoch_file.open(), epoch_file.save)

    grpc = GrpcServer(service)
    await grpc.start()
    server = await serve(listener, service, grpc, affordable_connections(MAX_META_CONNECTIONS))
    ready = f"ready on tcp://{_bound(listener)}"
    if http_listener:
        serve_routes(http_listener, _routes(service))
        ready += f", metrics on http://{_bound(http_listener)}/metrics"

    stopping = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    print(ready, flush=True)
    tasks = [asyncio.create_task(job()) for job in jobs]
    await asyncio.wait([*tasks, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED)
    server.close()
    service.resign()
    await grpc.stop()
    for task in tasks:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


def _listen_for_http(settings: MetaSettings) -> socket.socket | None:
    try:
        return listen(settings.metrics_address, "metrics_url") if settings.metrics_address else None
    except KVStoreError as error:
        if "metrics_url" in settings.model_fields_set:
            raise
        log.warning("%s Going on without metrics and health routes.", error)  # Port 8000 is a popular one.
        return None


def _bound(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])


def _routes(service: Service) -> dict[str, Route]:
    loop = asyncio.get_running_loop()

    def on_loop(route: Route) -> Callable[[], tuple[bool, str]]:
        async def run() -> tuple[bool, str]:
            return route()

        return lambda: asyncio.run_coroutine_threadsafe(run(), loop).result(_ROUTE_TIMEOUT_S)

    def metrics() -> tuple[bool, str]:
        leader = service.leader_now()
        return True, exposition((leader.collector, leader.snapshot()) if leader else None, time.monotonic())

    return {
        "/health": on_loop(lambda: (True, "ok\n")),
        "/ready": on_loop(lambda: (True, "leader\n") if service.leader_now() else (False, "standby\n")),
        "/metrics": on_loop(metrics),
    }


async def _collect_garbage_rarely() -> None:
    """A full collection walks the whole directory, which frees its objects by counting and leaves no cycles."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1 << 30)
    gc.freeze()
    while True:
        await asyncio.sleep(_FULL_COLLECTION_EVERY_S)
        gc.collect()


if __name__ == "__main__":
    main()
