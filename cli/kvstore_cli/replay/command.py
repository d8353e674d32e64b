"""`kvstore replay`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

from kvstore_cli.common.options import Json
from kvstore_cli.common.text import counted, percent, table
from kvstore_cli.replay.trace_file import read_trace
from kvstore_proto.errors import SettingsError
from kvstore_proto.pages.digests import digest_keys

_POLICIES = {"hit_density": "kvstore", "lru": "LRU", "optimum": "Optimum"}


def replay(
    trace: Annotated[
        Path, typer.Argument(help="A trace in Mooncake's or Qwen-Bailian's format, or kvstore-meta's trace_file.")
    ],
    capacities: Annotated[
        str, typer.Option(help="Percentages of the trace's distinct pages, separated by commas.")
    ] = "2,5,10,25",
    disk: Annotated[
        str | None, typer.Option(help="Sizes of disk to try behind each capacity, as percentages too, such as 25,50.")
    ] = None,
    block_tokens: Annotated[
        int, typer.Option(min=1, help="Tokens that each of the trace's hash_ids covers: 16 in Qwen-Bailian's.")
    ] = 512,
    as_json: Json = False,
) -> None:
    """Run a trace through the eviction policy at several capacities, beside LRU and the optimum."""
    # These load numpy, which other commands spare.
    from kvstore_cli.replay.disk import SimulationWithDisk
    from kvstore_server.meta.simulation import Simulation, optimal_hits

    shares, disks = _percentages("--capacities", capacities), [] if disk is None else _percentages("--disk", disk)
    requests = [pages for pages in read_trace(trace, block_tokens) if pages]
    asked_pages, distinct_pages = sum(map(len, requests)), 1 + max(map(max, requests))
    digests = [digest_keys(list(map(str, pages))) for pages in requests]
    results: list[dict[str, Any]] = []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=(2 + len(disks)) * len(shares) * len(requests))

        def pages_in(share: float) -> int:
            return max(1, int(distinct_pages * share / 100))

        def hit_rate(simulation: Simulation) -> float:
            hit_pages = 0
            for request in digests:
                hit_pages += simulation.serve(request)
                progress.advance(task)
            return hit_pages / asked_pages

        for share, pages in zip(shares, map(pages_in, shares)):
            rates = {policy: hit_rate(Simulation(policy, pages)) for policy in ("hit_density", "lru")}
            rates["optimum"] = optimal_hits(requests, pages) / asked_pages
            with_disk = [
                {"disk_percent": its_share, "disk_pages": its_pages}
                | {"hit_rate": hit_rate(SimulationWithDisk("hit_density", pages, its_pages))}
                for its_share, its_pages in zip(disks, map(pages_in, disks))
            ]
            results.append(
                {"capacity_percent": share, "capacity_pages": pages, "hit_rate": rates, "with_disk": with_disk}
            )

    if as_json:
        sizes = {"requests": len(requests), "lookup_pages": asked_pages, "distinct_pages": distinct_pages}
        print(json.dumps({**sizes, "results": results}))
        return
    print(f"{counted(len(requests), 'request')} ask for {counted(asked_pages, 'page')}, {distinct_pages:,} distinct.\n")
    rows = [
        [
            f"{result['capacity_percent']:g}%",
            f"{result['capacity_pages']:,}",
            *(percent(result["hit_rate"][name], 1) for name in _POLICIES),
            *(percent(each["hit_rate"], 1) for each in result["with_disk"]),
        ]
        for result in results
    ]
    print(
        "\n".join(
            table(["Capacity", "Pages", *_POLICIES.values(), *(f"With {share:g}% disk" for share in disks)], rows)
        )
    )


def _percentages(flag: str, text: str) -> list[float]:
    try:
        shares = [float(word) for word in text.replace("%", " ").replace(",", " ").split()]
    except ValueError:
        shares = []
    if not shares or not all(0 < share <= 10_000 for share in shares):
        raise SettingsError(f"{flag} {text!r} is not a list of percentages above 0, such as 2,5,10")
    return shares
