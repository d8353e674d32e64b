"""Mooncake Transfer Engine: whether the settings allow it, and starting it."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import Address, ClientSettings, NodeSettings

log = logging.getLogger("kvstore")

_PROTOCOLS = {"rdma": "rdma", "host_rdma": "rdma", "device_rdma": "rdma", "mooncake_tcp": "tcp"}
_UNDRIVEN_PROTOCOLS = ("device_sdma", "device_urma", "host_urma")
# The transfer engine polls on a full core for as long as it waits, which by default is 30 s for a frozen node.
_TIMEOUTS_S = {"MC_TCP_STATUS_TIMEOUT_SEC": "2", "MC_TCP_PROGRESS_TIMEOUT_SEC": "2"}

_offered: list[Any] = []  # A node's transfer engine serves for as long as it is kept.


def is_wanted(settings: ClientSettings | NodeSettings) -> bool:
    return settings.protocol in _PROTOCOLS and settings.auth == "off"


def warn_if_unusable(settings: ClientSettings | NodeSettings) -> None:
    if settings.protocol in _UNDRIVEN_PROTOCOLS:
        warn_of_fallback(settings.protocol, "it is an Ascend fabric that kvstore does not drive")
    elif settings.protocol in _PROTOCOLS and not is_wanted(settings):
        why = 'Mooncake Transfer Engine lets in anyone on any interface, so it needs "auth": "off"'
        warn_of_fallback(settings.protocol, why)


@cache
def warn_of_fallback(protocol: str, why: str) -> None:
    log.warning("protocol %s is not used: %s. Using auto: shared memory on this host, TCP beyond.", protocol, why)


def start(settings: ClientSettings | NodeSettings, host: str) -> Any:
    """Starts a transfer engine that others reach at this host. Raises KVStoreError."""
    for name, value in _TIMEOUTS_S.items():
        os.environ.setdefault(name, value)
    try:
        from mooncake.engine import TransferEngine
    except ImportError as error:
        raise KVStoreError(
            f"Mooncake Transfer Engine does not load ({error}); install hicache-kvstore[mooncake]"
        ) from None
    transfer_engine = TransferEngine()
    protocol, device = _PROTOCOLS[settings.protocol], settings.device_name or ""
    if status := transfer_engine.initialize(host, "P2PHANDSHAKE", protocol, device):
        raise KVStoreError(f"Mooncake Transfer Engine did not start (status {status}); check device_name")
    return transfer_engine


def register(transfer_engine: Any, address: int, size_bytes: int) -> None:
    if status := transfer_engine.register_memory(address, size_bytes):
        raise KVStoreError(f"Mooncake Transfer Engine could not register memory (status {status}); check ulimit -l")


def offer(settings: NodeSettings, host: str, segments: Sequence[tuple[int, int]]) -> dict[str, object]:
    """Opens a node's segments, given as (address, size), to readers. Returns the fields to add to its welcome."""
    warn_if_unusable(settings)
    if not is_wanted(settings):
        return {}
    try:
        transfer_engine = start(settings, host)
        for address, size_bytes in segments:
            register(transfer_engine, address, size_bytes)
    except KVStoreError as error:
        warn_of_fallback(settings.protocol, str(error))
        return {}
    _offered.append(transfer_engine)
    name = str(Address(host, transfer_engine.get_rpc_port()))
    return {"engine": name, "segment_addresses": [address for address, _ in segments]}
