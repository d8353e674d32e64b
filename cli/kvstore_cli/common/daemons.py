"""Starts kvstore-meta and kvstore-node as children, for the commands that bring a cluster of their own."""

import contextlib
import json
import os
import re
import select
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.daemons import ending_with_us
from kvstore_proto.settings.layers import VARIABLE_PREFIX

_START_TIMEOUT_S = 600  # A large donation takes a while.
_STOP_TIMEOUT_S = 5


class Daemon(NamedTuple):
    process: "subprocess.Popen[str]"
    url: str
    ready_line: str


class ExitedError(KVStoreError):
    """A daemon ended before it was ready. It has said why on the standard error that it shares with us."""


@contextlib.contextmanager
def running(
    role: str, settings: Mapping[str, object], environment: Mapping[str, str] | None = None
) -> Iterator[Daemon]:
    """`role` is meta or node. Settings that are None are left to their defaults."""
    flags = [
        f"--{key.replace('_', '-')}={value if isinstance(value, str | Path) else json.dumps(value)}"
        for key, value in settings.items()
        if value is not None
    ]
    command = ending_with_us(f"kvstore_server.{role}.main", *flags)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True
    ) as process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline() if select.select([process.stdout], [], [], _START_TIMEOUT_S)[0] else ""
            if not (url := re.search(r"tcp://[^\s,]+", line)):
                raise ExitedError(f"kvstore-{role} did not start")
            yield Daemon(process, url[0], line.strip())
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


@contextlib.contextmanager
def private_cluster(dram_size: str) -> Iterator[str]:
    """The URL of a cluster on loopback that nothing else knows of. The user's KVSTORE_ variables are set aside."""
    for name in [name for name in os.environ if name.startswith(VARIABLE_PREFIX)]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="kvstore-") as folder:
        common = {"log_level": "error", "meta_service_url": "tcp://127.0.0.1:0"}
        with running("meta", {**common, "metrics_url": "off", "state_dir": folder}) as meta:
            common["meta_service_url"] = meta.url
            with running("node", {**common, "dram_size": dram_size, "socket_dir": folder}):
                yield meta.url
