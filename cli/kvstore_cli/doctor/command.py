"""`kvstore doctor`: what this host can donate, and whether the cluster can be reached from it."""

import json
import math
import os
import shutil
import time
from pathlib import Path
from typing import Annotated

import typer

from kvstore_cli.common.options import DeviceName, Json, OpenPort, parse_size_flag
from kvstore_cli.doctor.cluster import examine_cluster
from kvstore_cli.doctor.disk import examine_disk
from kvstore_cli.doctor.host import Engines, Keeping, examine_host
from kvstore_cli.doctor.nics import examine_nics
from kvstore_cli.doctor.report import Report
from kvstore_proto.errors import SettingsError, cause
from kvstore_proto.host.procfs import read_text
from kvstore_proto.limits import MIN_DRIVE_BYTES
from kvstore_proto.net.sockets import dial_unix
from kvstore_proto.rdma.nics import read_nics
from kvstore_proto.settings import ClientSettings, NodeSettings, load
from kvstore_proto.settings.sizes import MIB
from kvstore_proto.settings.values import split_paths
from kvstore_server.keeper.loan import KEEPER_SOCKET, NODE_SOCKET
from kvstore_server.memory.claims import read_claims
from kvstore_server.memory.host import read_host

_SGLANG_GB = 10**9  # Its flags count in powers of ten.
_DIAL_TIMEOUT_S = 1.0


def doctor(
    ranks: Annotated[int | None, typer.Option(min=1, max=4096, help="SGLang ranks on this host, all engines.")] = None,
    hicache_size: Annotated[
        float | None, typer.Option(help="As given to SGLang: one rank's host pool, in units of 10^9 bytes.")
    ] = None,
    hicache_ratio: Annotated[float | None, typer.Option(help="As given to SGLang. Needs --device-pool-size.")] = None,
    device_pool_size: Annotated[
        str | None, typer.Option(help="One rank's KV cache on its device, as SGLang logs it, such as 40GB.")
    ] = None,
    cpu_bytes_to_use: Annotated[
        str | None, typer.Option(help="As given to vLLM: one engine's host tier, such as 40GB.")
    ] = None,
    vllm_engines: Annotated[
        int | None, typer.Option(min=1, max=4096, help="vLLM engines on this host, one for each DP rank. Default: 1.")
    ] = None,
    engine_reserve: Annotated[
        str | None, typer.Option(help="Memory to leave for engines, in place of the host pool's size.")
    ] = None,
    dram_size: Annotated[str | None, typer.Option(help="Check that one node can donate this much.")] = None,
    disk_dir: Annotated[str | None, typer.Option(help="Check and measure these folders, separated by commas.")] = None,
    disk_size: Annotated[str | None, typer.Option(help="Check that this much fits in them.")] = None,
    prefill_rate: Annotated[
        str, typer.Option(help="KV that this host's engines compute in a second: tokens a second times bytes a token.")
    ] = "1GB",
    meta_service_url: Annotated[
        str | None,
        typer.Option(help="The cluster. Default: KVSTORE_META_SERVICE_URL, or tcp://127.0.0.1:5000 if one runs there."),
    ] = None,
    protocol: Annotated[str | None, typer.Option(help="With rdma, move a page by RDMA to each node and back.")] = None,
    device_name: DeviceName = None,
    rdma_open_port: OpenPort = False,
    config: Annotated[Path | None, typer.Option(help="A kvstore-node's settings file to check.")] = None,
    as_json: Json = False,
) -> None:
    """Work out how much memory this host can donate, and check that a cluster can be reached from it.

    With a disk_dir, it measures the drives too. Changes nothing. Exits 1 if it finds an error; warnings leave the
    status at 0.
    """
    pool_bytes = _host_pool_bytes(hicache_size, hicache_ratio, device_pool_size)
    if pool_bytes is not None and ranks is None:
        raise SettingsError("each rank has a host pool of that size: add --ranks, the number of ranks on this host")
    tier_bytes = 0 if cpu_bytes_to_use is None else _size_with_unit("--cpu-bytes-to-use", cpu_bytes_to_use)
    if (pool_bytes is not None or tier_bytes) and engine_reserve is not None:
        raise SettingsError("--engine-reserve is what the host pool's size is used to work out: give one of them")
    flags = {"dram_size": dram_size, "engine_reserve": engine_reserve, "meta_service_url": meta_service_url}
    if disk_dir and not disk_size and not config:  # Measuring needs no size.
        disk_size = str(MIN_DRIVE_BYTES * len(split_paths(disk_dir)))
    rdma_flags = {"protocol": protocol, "device_name": device_name, "rdma_open_port": rdma_open_port or None}
    settings = load(NodeSettings, config, flags | rdma_flags | {"disk_dir": disk_dir, "disk_size": disk_size})
    prefill_bytes_per_s = parse_size_flag("--prefill-rate", prefill_rate.removesuffix("/s"))

    # The flag --dram-size asks about memory that has yet to be taken.
    keeping = _keeping(settings.socket_dir) if settings.use_keeper and dram_size is None else None
    free_shm_bytes = shutil.disk_usage("/dev/shm").free if tier_bytes and os.path.isdir("/dev/shm") else None
    vllm_engines = vllm_engines or int(tier_bytes > 0)
    engines = Engines(ranks, pool_bytes, _an_engine_is_running(), vllm_engines, tier_bytes, free_shm_bytes)
    host = examine_host(read_host(), read_claims(), settings, engines, keeping)
    # Pass on only what was given, since a node's default socket_dir would hide where other nodes say theirs is.
    given = settings.model_fields_set & ClientSettings.model_fields.keys()
    cluster = examine_cluster(ClientSettings(**{key: getattr(settings, key) for key in given}))
    disk = Report(None, [], [])
    if settings.disk_dir and settings.disk_size:
        disk = examine_disk(settings.disk_dir, settings.disk_size, prefill_bytes_per_s)
    reports = {"host": host, "disk": disk, "rdma": examine_nics(read_nics(), settings), "cluster": cluster}
    problems = list(dict.fromkeys(problem for report in reports.values() for problem in report.problems))

    if as_json:
        listed = [problem._asdict() for problem in problems]
        print(json.dumps({name: report.json for name, report in reports.items()} | {"problems": listed}))
    else:
        verdict = [f"{severity}: {message}" for severity, message in problems] or ["No problems found."]
        sections = [*(report.lines for report in reports.values()), verdict]
        print("\n\n".join("\n".join(lines) for lines in sections if lines))
    if any(problem.severity == "error" for problem in problems):
        raise typer.Exit(1)


def _host_pool_bytes(size_gb: float | None, ratio: float | None, device_pool_size: str | None) -> int | None:
    for flag, number in {"--hicache-size": size_gb, "--hicache-ratio": ratio}.items():
        if number is not None and not 0 <= number < 10**6:
            raise SettingsError(f"{flag} is {number:g}: give the number that SGLang gets, such as 2 or 30")
    if size_gb:  # As in SGLang, a size overrides the ratio, and 0 is no size.
        return math.ceil(size_gb * _SGLANG_GB)
    if size_gb is None and ratio is None and device_pool_size is None:
        return None
    if ratio is None or device_pool_size is None:
        raise SettingsError("give --hicache-size above 0, or both --hicache-ratio and --device-pool-size")
    return math.ceil(ratio * _size_with_unit("--device-pool-size", device_pool_size))


def _size_with_unit(flag: str, text: str) -> int:
    if (size_bytes := parse_size_flag(flag, text)) < MIB:
        raise SettingsError(f"{flag} is {size_bytes} bytes: add a unit, such as 40GB")
    return size_bytes


def _keeping(socket_dir: Path) -> Keeping:
    try:
        return Keeping(_answers(socket_dir / KEEPER_SOCKET), _answers(socket_dir / NODE_SOCKET))
    except OSError as error:
        return Keeping(False, False, why_unknown=cause(error))


def _answers(path: Path) -> bool:
    try:
        dial_unix(path, time.monotonic() + _DIAL_TIMEOUT_S).close()
    except (FileNotFoundError, ConnectionRefusedError):
        return False
    return True


def _an_engine_is_running() -> bool:
    # The kernel cuts the names sglang::scheduler and VLLM::EngineCore to 15 characters.
    names = map(read_text, Path("/proc").glob("[0-9]*/comm"))
    return any(name.startswith(("sglang::sched", "VLLM::EngineCor")) for name in names)
