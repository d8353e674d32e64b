"""`kvstore replay`."""

import json
from pathlib import Path
from typing import Annotated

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
    trace: Annotated[Path, typer.Argument(help="Mooncake's format, as kvstore-meta's trace_file records it.")],
    capacities: Annotated[
        str, typer.Option(help="Percentages of the trace's distinct pages, separated by commas.")
    ] = "2,5,10,25",
    block_tokens: Annotated[int, typer.Option(min=1, help="Tokens that each of the trace's hash_ids covers.")] = 512,
    as_json: Json = False,
) -> None:
    """Run a trace through the eviction policy at several capacities, beside LRU and the optimum."""
    from kvstore_server.meta.simulation import Simulation, optimal_hits  # It loads numpy, which other commands spare.

    shares, requests = _percentages(capacities), [pages for pages in read_trace(trace, block_tokens) if pages]
    asked_pages, distinct_pages = sum(map(len, requests)), 1 + max(map(max, requests))
    digests = [digest_keys(list(map(str, pages))) for pages in requests]
    results = []
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Replaying", total=2 * len(shares) * len(requests))
        for share in shares:
            capacity_pages = max(1, int(distinct_pages * share / 100))
            hits = {"hit_density": 0, "lru": 0}
            for policy in hits:
                simulation = Simulation(policy, capacity_pages)
                for request in digests:
                    hits[policy] += simulation.serve(request)
                    progress.advance(task)
            hits["optimum"] = optimal_hits(requests, capacity_pages)
            rates = {policy: pages / asked_pages for policy, pages in hits.items()}
            results.append((share, capacity_pages, rates))

    if as_json:
        listed = [dict(zip(("capacity_percent", "capacity_pages", "hit_rate"), result)) for result in results]
        sizes = {"requests": len(requests), "lookup_pages": asked_pages, "distinct_pages": distinct_pages}
        print(json.dumps({**sizes, "results": listed}))
        return
    print(f"{counted(len(requests), 'request')} ask for {counted(asked_pages, 'page')}, {distinct_pages:,} distinct.\n")
    rows = [
        [f"{share:g}%", f"{pages:,}", *(percent(rates[name], 1) for name in _POLICIES)]
        for share, pages, rates in results
    ]
    print("\n".join(table(["Capacity", "Pages", *_POLICIES.values()], rows)))


def _percentages(text: str) -> list[float]:
    try:
        shares = [float(word) for word in text.replace("%", " ").replace(",", " ").split()]
    except ValueError:
        shares = []
    if not shares or not all(0 < share <= 10_000 for share in shares):
        raise SettingsError(f"--capacities {text!r} is not a list of percentages above 0, such as 2,5,10")
    return shares
