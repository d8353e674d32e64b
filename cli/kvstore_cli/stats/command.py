"""`kvstore stats` and `kvstore top`."""

import contextlib
import itertools
import json
import time
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from kvstore_cli.common import admin
from kvstore_cli.common.options import Config, Json, MetaUrl, TokenFile, cluster_settings
from kvstore_cli.common.text import parse_duration, plain
from kvstore_cli.stats.advice import advise
from kvstore_cli.stats.view import describe
from kvstore_proto.errors import UnavailableError

_TOP_WINDOW_S = 30


def stats(
    meta_service_url: MetaUrl = None,
    since: Annotated[str | None, typer.Option(help="Show what changed in this long, such as 15m or 1h.")] = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Show what is stored, the hit rate, and why pages missed."""
    since_s = None if since is None else parse_duration(since, "--since")
    answer = admin.inspect(cluster_settings(meta_service_url, config, token_file), "stats", since_s=since_s)
    print(_as_json(answer) if as_json else "\n".join(describe(answer, with_changes=since is not None)))


def top(
    meta_service_url: MetaUrl = None,
    interval: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between updates.")] = 1.0,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many updates.")] = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON at each update.")] = False,
) -> None:
    """Show the same as stats, live. Ctrl-C ends it."""
    settings, console = cluster_settings(meta_service_url, config, token_file), Console()
    ask = partial(admin.inspect, settings, "stats", since_s=_TOP_WINDOW_S)
    answer, error = ask(), ""
    is_screen = console.is_terminal and not as_json
    live = Live(console=console, screen=True, auto_refresh=False, vertical_overflow="crop")
    with contextlib.suppress(KeyboardInterrupt), live if is_screen else contextlib.nullcontext():
        for update in range(count) if count else itertools.count():
            if update:
                time.sleep(interval)
                try:
                    answer, error = ask(), ""
                except UnavailableError as unavailable:
                    error = str(unavailable)
            title = f"kvstore top  {settings.meta_service_url}  {time.strftime('%H:%M:%S')}"
            text = "\n".join([title, "", *([plain(error)] if error else describe(answer, with_changes=False))])
            if is_screen:
                live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)
            elif as_json:
                print(json.dumps({"error": error}) if error else _as_json(answer), flush=True)
            else:
                print(text, end="\n\n", flush=True)


def _as_json(answer: dict[str, Any]) -> str:
    return json.dumps(answer | {"advice": advise(answer)})
