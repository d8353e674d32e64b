"""`kvstore bench`."""

import contextlib
import json
import mmap
import os
import statistics
import time
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import typer

from kvstore_cli.common import admin
from kvstore_cli.common.daemons import private_cluster
from kvstore_cli.common.options import (
    Config,
    DeviceName,
    Json,
    OpenPort,
    TokenFile,
    cluster_settings,
    confirm,
    parse_size_flag,
)
from kvstore_cli.common.rdma import probe_nodes
from kvstore_cli.common.text import plain, table
from kvstore_client import Client
from kvstore_client.parts import Namespace
from kvstore_client.transports.rdma import MIN_PAGE_BYTES
from kvstore_client.transports.shm import is_on_this_host
from kvstore_proto.errors import KVStoreError, SettingsError, cause
from kvstore_proto.limits import MAX_PART_BYTES
from kvstore_proto.net.wire import footprint
from kvstore_proto.rdma.agent import why_barred
from kvstore_proto.settings import ClientSettings, load
from kvstore_proto.settings.sizes import MIB, format_size

_LABEL = "kvstore bench"
_BATCH_PAGES = 128
_MAX_PAGES = 1 << 16  # The most of one size, so that tiny pages do not take minutes.
_STAMP_BYTES = 8
_FULL_SHARE = 0.95  # This is below any usual eviction threshold.


class _Result(NamedTuple):
    path: str
    page_bytes: int
    put_gb_per_s: float
    get_gb_per_s: float
    lookup_ms: float


def bench(
    meta_service_url: Annotated[
        str | None, typer.Option(help="The cluster to measure. Default: one that it starts, on loopback.")
    ] = None,
    page_sizes: Annotated[str, typer.Option(help="Separated by commas.")] = "64KB,1MB,4MB",
    size: Annotated[str, typer.Option(help="How much to write for each page size and path.")] = "512MB",
    protocols: Annotated[
        str | None, typer.Option(help="Such as shm,tcp,rdma. Default: shm if a node is on this host, and tcp.")
    ] = None,
    device_name: DeviceName = None,
    rdma_open_port: OpenPort = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Go on even if live pages would be evicted.")] = False,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Measure put, get and lookup by page size and path, in a namespace of its own that it then clears."""
    total_bytes = _size("--size", size, 1, 1 << 50)
    largest_bytes = min(total_bytes, MAX_PART_BYTES)
    sizes = [_size("--page-sizes", word, _STAMP_BYTES, largest_bytes) for word in page_sizes.split(",")]
    rdma_flags = {"device_name": device_name, "rdma_open_port": rdma_open_port or None}
    settings = cluster_settings(meta_service_url, config, token_file, **rdma_flags)
    paths = [_with(settings, protocol=word) for word in protocols.split(",")] if protocols else []
    own: dict[str, Any] = {}  # the settings of a cluster that it starts
    if by_rdma := next((path for path in paths if path.rdma_transport), None):
        if why := why_barred(by_rdma):
            raise SettingsError(f"cannot measure {by_rdma.protocol}: {why}")
        own = {"protocol": by_rdma.protocol, "device_name": by_rdma.device_name, "rdma_open_port": True}
    with contextlib.ExitStack() as stack:
        if "meta_service_url" not in settings.model_fields_set:
            own_url = stack.enter_context(private_cluster(f"{total_bytes * 5 // 4 // MIB + 16}MB", **own))
            settings = ClientSettings(meta_service_url=own_url, **own)
        _check_free_space(settings, max(_page_count(total_bytes, each) * footprint(each) for each in sizes), yes)
        usual = ["shm", "tcp"] if any(map(is_on_this_host, admin.nodes(settings))) else ["tcp"]
        paths = [_with(settings, protocol=name) for name in [path.protocol for path in paths] or usual]
        results = [result for path in paths for result in _measure_path(path, sizes, total_bytes)]
    if as_json:
        print(json.dumps({"results": [result._asdict() for result in results]}))
        return
    rows = [[path, format_size(page), *(f"{number:.2f}" for number in numbers)] for path, page, *numbers in results]
    print("\n".join(table(["Path", "Page", "Put GB/s", "Get GB/s", "Lookup ms"], rows)))
    print(f"\nOne client, batches of up to {_BATCH_PAGES} pages, checksums on. Lookups are medians.")


def _size(flag: str, text: str, least: int, most: int) -> int:
    if not least <= (size_bytes := parse_size_flag(flag, text)) <= most:
        raise SettingsError(f"{flag}: {text!r} is not from {format_size(least)} to {format_size(most)}")
    return size_bytes


def _page_count(total_bytes: int, page_bytes: int) -> int:
    return min(total_bytes // footprint(page_bytes), _MAX_PAGES) or 1


def _check_free_space(settings: ClientSettings, wanted_bytes: int, yes: bool) -> None:
    stats = admin.inspect(settings, "stats")
    usable_bytes = int(_FULL_SHARE * stats["capacity_bytes"])
    if wanted_bytes > usable_bytes:
        raise SettingsError(f"the cluster holds {format_size(stats['capacity_bytes'])}: give a smaller --size")
    if (excess_bytes := stats["used_bytes"] + wanted_bytes - usable_bytes) > 0 and not yes:
        confirm(f"Writing {format_size(wanted_bytes)} may evict up to {format_size(excess_bytes)} of live pages.")


def _given(settings: ClientSettings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in settings.model_fields_set}


def _with(settings: ClientSettings, **changes: object) -> ClientSettings:
    return load(ClientSettings, overrides=_given(settings) | changes)


class _BenchClient(Client):
    """Each has a namespace of its own to clear. They share a label, so that reports show all runs as one model."""

    def __init__(self, run: str, **settings: Any) -> None:
        super().__init__(namespace=_LABEL, **settings)
        self._namespace = Namespace(_LABEL, {"run": run})
        self._session.announce(self._namespace)


def _measure_path(settings: ClientSettings, sizes: list[int], total_bytes: int) -> Iterator[_Result]:
    name = f"{_LABEL} {(run := os.urandom(4).hex())}"
    given = _given(settings) | {"engine_name": _LABEL, "attach": "wait"}
    if settings.rdma_transport:
        _check_rdma(settings, sizes)
        # With no socket to open, a node on this host is reached by RDMA too.
        given |= {"engine_name": name, "socket_dir": os.devnull, "log_level": "error", "attach_timeout_s": 60}
    with _BenchClient(run, **given) as client:
        for page_bytes in sizes:
            try:
                figures = _measure(client, page_bytes, _page_count(total_bytes, page_bytes))
                yield _Result(settings.protocol, page_bytes, *figures)
            finally:
                client.clear()
    if settings.rdma_transport:
        _check_that_tcp_carried_nothing(settings, name)


def _check_rdma(settings: ClientSettings, sizes: list[int]) -> None:
    if min(sizes) < MIN_PAGE_BYTES:
        raise SettingsError(f"--page-sizes: pages under {format_size(MIN_PAGE_BYTES)} go over TCP, and never RDMA")
    nodes = admin.nodes(settings)
    try:
        causes = [f"node {plain(node.name)}: {why}" for node, why in zip(nodes, probe_nodes(settings, nodes)) if why]
    except (OSError, KVStoreError) as error:
        causes = [cause(error)]
    if causes:
        raise KVStoreError(f"cannot measure {settings.protocol}: {causes[0]}")


def _check_that_tcp_carried_nothing(settings: ClientSettings, engine_name: str) -> None:
    for engine in admin.inspect(settings, "stats")["engines"]:
        if engine["name"] == engine_name and (tcp := engine.get("transports", {}).get("tcp")) and any(tcp.values()):
            size = format_size(tcp["get_bytes"] + tcp["put_bytes"])
            raise KVStoreError(f"RDMA failed on the way, and {size} went over TCP. kvstore doctor tries each node.")


def _measure(client: Client, page_bytes: int, count: int) -> tuple[float, float, float]:
    memory = memoryview(mmap.mmap(-1, min(count, _BATCH_PAGES) * page_bytes, flags=mmap.MAP_PRIVATE))
    buffers = [memory[at : at + page_bytes] for at in range(0, len(memory), page_bytes)]
    for buffer in buffers:
        buffer[:] = b"\1" * page_bytes
    batches = [range(start, min(start + _BATCH_PAGES, count)) for start in range(0, count, _BATCH_PAGES)]
    put_s, get_s, lookups_s = 0.0, 0.0, []
    for batch in batches:
        keys, pages = list(map(str, batch)), buffers[: len(batch)]
        for number, page in zip(batch, pages):
            page[:_STAMP_BYTES] = number.to_bytes(_STAMP_BYTES, "little")
        started = time.perf_counter()
        stored = client.put(keys, pages)
        put_s += time.perf_counter() - started
        if not all(stored):
            raise KVStoreError("a put failed. kvstore doctor tries each node.")
    for batch in batches:
        keys, pages = list(map(str, batch)), buffers[: len(batch)]
        for page in pages:
            page[:_STAMP_BYTES] = b"\xff" * _STAMP_BYTES
        started = time.perf_counter()
        client.lookup(keys)
        found = time.perf_counter()
        got = client.get(keys, pages)
        get_s += time.perf_counter() - found
        lookups_s.append(found - started)
        if not all(got):
            raise KVStoreError("a page was evicted or lost before it was read. Try a smaller --size.")
        if [int.from_bytes(page[:_STAMP_BYTES], "little") for page in pages] != list(batch):
            raise KVStoreError("a page came back wrong")
    moved_gb = count * page_bytes / 1e9
    return moved_gb / put_s, moved_gb / get_s, statistics.median(lookups_s) * 1e3
