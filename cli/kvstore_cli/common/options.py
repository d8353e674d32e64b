"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kvstore_proto.errors import RefusedError
from kvstore_proto.settings import ClientSettings, load

MetaUrl = Annotated[
    str | None,
    typer.Option(
        "--meta-service-url",
        help="The metadata service. Default: KVSTORE_META_SERVICE_URL, or tcp://127.0.0.1:5000.",
        show_default=False,
    ),
]
Config = Annotated[Path | None, typer.Option(help="Any kvstore settings file, for its address and token.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file that holds the token, in place of KVSTORE_TOKEN.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def cluster_settings(meta_service_url: str | None, config: Path | None, token_file: Path | None) -> ClientSettings:
    overrides = {"meta_service_url": meta_service_url, "token_file": token_file}
    return load(ClientSettings, config, overrides, note_other_roles=False)


def ask_leave(plan: str) -> None:
    """Returns only on a yes."""
    try:
        if typer.confirm(f"{plan} Go on?", err=True):
            return
    except typer.Abort:
        if not sys.stdin.isatty():
            raise RefusedError("no one is there to ask. Pass --yes to allow that.") from None
    raise typer.Exit(1)
