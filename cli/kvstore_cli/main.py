"""The `kvstore` command."""

import logging
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC reads this on import. Its log would repeat our errors.

from kvstore_cli.bench import bench
from kvstore_cli.clear import clear
from kvstore_cli.common.text import plain
from kvstore_cli.demo import demo
from kvstore_cli.doctor.command import doctor
from kvstore_cli.drain.command import drain
from kvstore_cli.replay.command import replay
from kvstore_cli.stats.command import stats, top
from kvstore_cli.up import up
from kvstore_cli.verify.command import verify
from kvstore_cli.why.command import why
from kvstore_proto.errors import KVStoreError, SettingsError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (up, demo, doctor, stats, top, why, clear, drain, replay, bench, verify):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print("kvstore", version("hicache-kvstore"))
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version, then exit.")
    ] = False,
) -> None:
    """A KV-cache store for SGLang and vLLM."""


def main() -> None:
    logging.basicConfig(format="kvstore: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop our children, as on Ctrl-C.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="kvstore")
    except KVStoreError as error:
        print("kvstore:", "\n".join(map(plain, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError) else 1)


if __name__ == "__main__":
    main()
