"""Options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kvstore_proto.errors import RefusedError, SettingsError
from kvstore_proto.settings import ClientSettings, load
from kvstore_proto.settings.sizes import parse_size

MetaUrl = Annotated[
    str | None, typer.Option(help="The metadata service. Default: KVSTORE_META_SERVICE_URL, or tcp://127.0.0.1:5000.")
]
Config = Annotated[Path | None, typer.Option(help="Any kvstore settings file, for its address and token.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file that holds the token, in place of KVSTORE_TOKEN.")]
DeviceName = Annotated[str | None, typer.Option(help="The NICs for rdma, such as mlx5_0,mlx5_1. Default: the nearest.")]
OpenPort = Annotated[bool, typer.Option("--rdma-open-port", help="Accept that Mooncake's own port lets in anyone.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def cluster_settings(
    meta_service_url: str | None, config: Path | None, token_file: Path | None, **more: object
) -> ClientSettings:
    overrides = {"meta_service_url": meta_service_url, "token_file": token_file, **more}
    return load(ClientSettings, config, overrides, note_other_roles=False)


def parse_size_flag(flag: str, text: str) -> int:
    try:
        return parse_size(text)
    except SettingsError as error:
        raise SettingsError(f"{flag}: {error}") from None


def confirm(plan: str) -> None:
    """Asks whether to go on, and ends the command unless the answer is yes."""
    try:
        if typer.confirm(f"{plan} Go on?", err=True):
            return
    except typer.Abort:
        if not sys.stdin.isatty():
            raise RefusedError("no one is there to ask. Pass --yes to allow that.") from None
    raise typer.Exit(1)
