"""Starts daemons for the commands that bring a cluster of their own."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

import typer

from kvstore_proto.host.daemons import Daemon
from kvstore_proto.settings.layers import VARIABLE_PREFIX

_START_TIMEOUT_S = 600  # A large donation takes a while.


@contextlib.contextmanager
def running(role: str, **settings: object) -> Iterator[Daemon]:
    """Runs a `meta` or a `node`. Settings that are None keep their defaults."""
    daemon = Daemon(role, {key: value for key, value in settings.items() if value is not None})
    try:
        if daemon.wait_until_ready(_START_TIMEOUT_S) is not None:
            raise typer.Exit(1)  # The daemon has said why, on the standard error that it shares with us.
        yield daemon
    finally:
        daemon.stop()


@contextlib.contextmanager
def private_cluster(dram_size: str, **of_node: object) -> Iterator[str]:
    """Yields the URL of a cluster on loopback that nothing else knows of. The user's KVSTORE_ variables are dropped."""
    for name in [name for name in os.environ if name.startswith(VARIABLE_PREFIX)]:
        del os.environ[name]
    any_port = "tcp://127.0.0.1:0"
    with (
        tempfile.TemporaryDirectory(prefix="kvstore-") as folder,
        running("meta", log_level="error", meta_service_url=any_port, metrics_url="off", state_dir=folder) as meta,
        running(
            "node", log_level="error", meta_service_url=meta.url, dram_size=dram_size, socket_dir=folder, **of_node
        ),
    ):
        yield meta.url
