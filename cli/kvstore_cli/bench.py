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
from kvstore_cli.common.options import Config, Json, TokenFile, cluster_settings, confirm, parse_size_flag
from kvstore_cli.common.text import table
from kvstore_client import Client
from kvstore_client.transports.shm import is_on_this_host
from kvstore_proto.errors import KVStoreError, SettingsError
from kvstore_proto.limits import MAX_PART_BYTES
from kvstore_proto.net.wire import footprint
from kvstore_proto.settings import ClientSettings
from kvstore_proto.settings.sizes import MIB, format_size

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
        str | None, typer.Option(help="Separated by commas. Default: shm if a node is on this host, and tcp.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Go on even if live pages would be evicted.")] = False,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Measure put, get and lookup by page size and path, in a namespace of its own that it then clears."""
    total_bytes = _size("--size", size, 1, 1 << 50)
    largest_bytes = min(total_bytes, MAX_PART_BYTES)
    sizes = [_size("--page-sizes", word, _STAMP_BYTES, largest_bytes) for word in page_sizes.split(",")]
    settings = cluster_settings(meta_service_url, config, token_file)
    with contextlib.ExitStack() as stack:
        if "meta_service_url" not in settings.model_fields_set:
            own_url = stack.enter_context(private_cluster(f"{total_bytes * 5 // 4 // MIB + 16}MB"))
            settings = ClientSettings(meta_service_url=own_url)
        _check_free_space(settings, max(_page_count(total_bytes, each) * footprint(each) for each in sizes), yes)
        usual = "shm,tcp" if any(map(is_on_this_host, admin.nodes(settings))) else "tcp"
        paths = map(str.strip, (protocols or usual).split(","))
        results = [result for path in paths for result in _measure_path(settings, path, sizes, total_bytes)]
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


def _measure_path(settings: ClientSettings, protocol: str, sizes: list[int], total_bytes: int) -> Iterator[_Result]:
    given: dict[str, Any] = {key: getattr(settings, key) for key in settings.model_fields_set}
    given |= {"protocol": protocol, "engine_name": "kvstore bench", "attach": "wait"}
    with Client(namespace=f"kvstore bench {os.urandom(4).hex()}", **given) as client:
        for page_bytes in sizes:
            try:
                yield _Result(protocol, page_bytes, *_measure(client, page_bytes, _page_count(total_bytes, page_bytes)))
            finally:
                client.clear()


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
