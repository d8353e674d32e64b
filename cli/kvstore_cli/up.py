"""`kvstore up`."""

import contextlib
import json
import shlex
import signal
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kvstore_cli.common.daemons import running
from kvstore_cli.common.options import MetaUrl
from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import NodeSettings, load

_WATCH_EVERY_S = 0.5
_CONNECTOR = {
    "kv_connector": "KVStoreConnector",
    "kv_connector_module_path": "kvstore_client.vllm",
    "kv_role": "kv_both",
}
_HOST_TIER = {"cpu_bytes_to_use": "1GB"}


def up(
    dram_size: Annotated[str | None, typer.Option(help="Memory to donate. Default: 1GB.", show_default=False)] = None,
    meta_service_url: MetaUrl = None,
    metrics_url: Annotated[str | None, typer.Option(help="Where to serve metrics, or off.")] = None,
    state_dir: Annotated[Path | None, typer.Option(help="Where clears and stats are kept.")] = None,
) -> None:
    """Start a metadata service and a node on this host, and print the engines' flags. Ctrl-C stops both."""
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it goes on.
        signal.signal(signal.SIGHUP, signal.default_int_handler)  # A closed terminal stops both, as Ctrl-C does.
    given = load(NodeSettings, overrides={"dram_size": dram_size, "meta_service_url": meta_service_url})
    start = partial(running, log_level=None if "log_level" in given.model_fields_set else "warning")
    with (
        contextlib.suppress(KeyboardInterrupt),
        start("meta", meta_service_url=meta_service_url, metrics_url=metrics_url, state_dir=state_dir) as meta,
        # If a variable names a metrics port, the node's health routes would want the same one.
        start("node", meta_service_url=meta.url, metrics_url="off", dram_size=dram_size) as node,
    ):
        extra_config = shlex.quote(json.dumps({"meta_service_url": meta.url}))
        vllm_config = _CONNECTOR | {"kv_connector_extra_config": {"meta_service_url": meta.url, **_HOST_TIER}}
        port_note = ", with a --port other than its default of 8000" if ":8000/" in meta.ready_line else ""
        print(
            f"Metadata service {meta.ready_line}\nNode {node.ready_line}\n\n"
            "Add these flags to SGLang:\n\n"
            "  --page-size 64 --enable-hierarchical-cache --hicache-write-policy write_through \\\n"
            f"  --hicache-storage-backend kvstore --hicache-storage-backend-extra-config {extra_config}\n\n"
            f"Or this one to vLLM{port_note}:\n\n"
            f"  --kv-transfer-config {shlex.quote(json.dumps(vllm_config))}\n\n"
            f"Watch it with `kvstore top --meta-service-url {meta.url}`. Ctrl-C stops it.",
            flush=True,
        )
        while not (ended := [daemon for daemon in (meta, node) if daemon.process.poll() is not None]):
            time.sleep(_WATCH_EVERY_S)
        raise KVStoreError(f"{ended[0].name} ended with status {ended[0].process.returncode}")
