"""Mooncake Transfer Engine: whether the settings allow it, and starting it."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import Address, ClientSettings, NodeSettings

log = logging.getLogger("kvstore")

_ENGINE_PROTOCOLS = {"rdma": "rdma", "host_rdma": "rdma", "device_rdma": "rdma", "mooncake_tcp": "tcp"}
_UNDRIVEN_PROTOCOLS = ("device_sdma", "device_urma", "host_urma")
# It polls on a full core for as long as it waits, which by default is 30 s for a frozen peer.
_TIMEOUTS_S = {"MC_TCP_STATUS_TIMEOUT_SEC": "2", "MC_TCP_PROGRESS_TIMEOUT_SEC": "2"}

_offered: list[Any] = []  # A node's engine serves for as long as it is kept.


def is_wanted(settings: ClientSettings | NodeSettings) -> bool:
    """Says once why not, if the protocol asks for something that it will not get."""
    if settings.protocol in _UNDRIVEN_PROTOCOLS:
        warn_of_fallback(settings.protocol, "it is an Ascend fabric that kvstore does not drive")
    elif settings.protocol in _ENGINE_PROTOCOLS and settings.auth != "off":
        warn_of_fallback(
            settings.protocol, 'Mooncake Transfer Engine lets in anyone on any interface, so it needs "auth": "off"'
        )
    else:
        return settings.protocol in _ENGINE_PROTOCOLS
    return False


@cache
def warn_of_fallback(protocol: str, why: str) -> None:
    log.warning("protocol %s is not used: %s. Using auto: shared memory on this host, TCP beyond.", protocol, why)


def start(settings: ClientSettings | NodeSettings, host: str) -> Any:
    """An engine that peers reach at this host. Raises KVStoreError."""
    for name, value in _TIMEOUTS_S.items():
        os.environ.setdefault(name, value)
    try:
        from mooncake.engine import TransferEngine
    except ImportError as error:
        raise KVStoreError(
            f"Mooncake Transfer Engine does not load ({error}); install hicache-kvstore[mooncake]"
        ) from None
    engine = TransferEngine()
    if status := engine.initialize(
        host, "P2PHANDSHAKE", _ENGINE_PROTOCOLS[settings.protocol], settings.device_name or ""
    ):
        raise KVStoreError(f"Mooncake Transfer Engine did not start (status {status}); check device_name")
    return engine


def register(engine: Any, address: int, size_bytes: int) -> None:
    if status := engine.register_memory(address, size_bytes):
        raise KVStoreError(f"Mooncake Transfer Engine could not register memory (status {status}); check ulimit -l")


def offer(settings: NodeSettings, host: str, segments: Sequence[tuple[int, int]]) -> dict[str, object]:
    """Opens a node's segments, as (address, size), to readers' engines. Returns what they need to know, if anything."""
    if not is_wanted(settings):
        return {}
    try:
        engine = start(settings, host)
        for address, size_bytes in segments:
            register(engine, address, size_bytes)
    except KVStoreError as error:
        warn_of_fallback(settings.protocol, str(error))
        return {}
    _offered.append(engine)
    name = str(Address(host, engine.get_rpc_port()))
    return {"engine": name, "segment_addresses": [address for address, _ in segments]}
