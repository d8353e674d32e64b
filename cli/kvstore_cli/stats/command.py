"""`kvstore stats` and `kvstore top`."""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import typer
from rich.console import Console

from kvstore_cli.common.options import Config, Json, MetaUrl, TokenFile, cluster_settings
from kvstore_cli.common.text import parse_duration, plain, terminal_width
from kvstore_cli.stats import report
from kvstore_cli.stats.screen import Screen, Update
from kvstore_cli.stats.sections import Stats
from kvstore_cli.stats.view import describe, sections
from kvstore_proto.errors import UnavailableError

PrefillSpeed = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[MODEL=]TOKENS",
        help="The tokens that one GPU prefills in a second, to show the GPU time saved. Repeat it for each model.",
    ),
]


def stats(
    meta_service_url: MetaUrl = None,
    since: Annotated[
        str | None, typer.Option(help="The period, such as 15m, 1d or 7d, with what changed in it. Default: an hour.")
    ] = None,
    prefill_speed: PrefillSpeed = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Show each model's hit rate and savings, why pages missed, whether more room would help, and what to do."""
    since_s, speeds = (
        None if since is None else parse_duration(since, "--since"),
        report.parse_speeds(prefill_speed or ()),
    )
    answer = report.ask(cluster_settings(meta_service_url, config, token_file), since_s, speeds)
    print(json.dumps(answer) if as_json else describe(answer, since is not None, terminal_width()))


def top(
    meta_service_url: MetaUrl = None,
    interval: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between updates.")] = 1.0,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many updates.")] = None,
    since: Annotated[str, typer.Option(help="The period of the hit rate.")] = "30s",
    prefill_speed: PrefillSpeed = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON at each update.")] = False,
) -> None:
    """Show the same as stats, live. The arrows scroll, and q quits."""
    since_s, speeds = parse_duration(since, "--since"), report.parse_speeds(prefill_speed or ())
    settings, console = cluster_settings(meta_service_url, config, token_file), Console()
    answers = itertools.islice(_answers(partial(report.ask, settings, since_s, speeds), interval), count)

    def title() -> str:
        return f"kvstore top  {time.strftime('%H:%M:%S')}  {plain(settings.meta_service_url)}"

    def as_update(answer: Stats) -> Update:
        return title(), [[answer["error"]]] if "error" in answer else sections(answer, with_changes=False)

    with contextlib.suppress(KeyboardInterrupt):
        if console.is_terminal and not console.is_dumb_terminal and not as_json:
            Screen(console, as_update(next(answers))).run(map(as_update, answers))
            return
        for answer in answers:
            text = json.dumps(answer) if as_json else f"{title()}\n\n{answer.get('error') or describe(answer, False)}\n"
            print(text, flush=True)


def _answers(ask: Callable[[], Stats], interval_s: float) -> Iterator[Stats]:
    """Only the first must come. Later, a service that is away may return."""
    yield ask()
    while True:
        time.sleep(interval_s)
        try:
            yield ask()
        except UnavailableError as error:
            yield {"error": plain(error)}
