"""`kvstore clear`."""

import json
import os
import socket
from typing import Annotated

import typer

from kvstore_cli.common import admin
from kvstore_cli.common.namespaces import known_namespaces
from kvstore_cli.common.options import Config, Json, MetaUrl, TokenFile, cluster_settings, confirm
from kvstore_cli.common.text import in_tiers
from kvstore_proto.errors import SettingsError


def clear(
    name: Annotated[str | None, typer.Argument(help="A namespace's label or id, as stats shows them.")] = None,
    namespace: Annotated[str | None, typer.Option(help="The same, as a flag.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every namespace.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    meta_service_url: MetaUrl = None,
    config: Config = None,
    token_file: TokenFile = None,
    as_json: Json = False,
) -> None:
    """Empty one namespace, or all of them, after asking."""
    if [name is not None, namespace is not None, everything].count(True) != 1:
        raise SettingsError("name one namespace, or pass --all. kvstore stats lists them")
    settings = cluster_settings(meta_service_url, config, token_file)
    chosen = known_namespaces(settings, namespace if name is None else name)
    if len(chosen) > 1 and not everything:
        raise SettingsError(f"that label fits {', '.join(map(str, chosen))}: name one by its id")
    pages, disk_pages = sum(entry.pages for entry in chosen), sum(entry.disk_pages for entry in chosen)
    what = f"{in_tiers(pages, disk_pages)} of {'every namespace' if everything else chosen[0]}"
    if not yes:
        confirm(f"This drops {what}, for every engine.")
    who = f"{os.environ.get('USER') or f'uid {os.getuid()}'}@{socket.gethostname()} (kvstore clear)"
    admin.clear(settings, None if everything else chosen[0].namespace.encoded, who)
    cleared = [
        {"id": entry.id, "label": entry.namespace.label, "pages": entry.pages, "disk_pages": entry.disk_pages}
        for entry in chosen
    ]
    print(
        json.dumps({"pages": pages, "disk_pages": disk_pages, "namespaces": cleared}) if as_json else f"Cleared {what}."
    )
