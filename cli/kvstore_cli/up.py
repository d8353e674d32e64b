"""`kvstore up`."""

import contextlib
import json
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from kvstore_cli.common.daemons import running
from kvstore_cli.common.options import MetaUrl
from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings import NodeSettings, load

_WATCH_EVERY_S = 0.5


def up(
    dram_size: Annotated[str | None, typer.Option(help="Memory to donate. Default: 1GB.", show_default=False)] = None,
    meta_service_url: MetaUrl = None,
    metrics_url: Annotated[str | None, typer.Option(help="Where to serve metrics, or off.")] = None,
    state_dir: Annotated[Path | None, typer.Option(help="Where clears are remembered.")] = None,
) -> None:
    """Start a metadata service and a node on this host, and print the flags for SGLang. Ctrl-C stops both."""
    node_flags = {"dram_size": dram_size, "meta_service_url": meta_service_url}
    common = {
        "log_level": None if "log_level" in load(NodeSettings, overrides=node_flags).model_fields_set else "warning"
    }
    meta_flags = {"meta_service_url": meta_service_url, "metrics_url": metrics_url, "state_dir": state_dir}
    with contextlib.suppress(KeyboardInterrupt), running("meta", {**common, **meta_flags}) as meta:
        # The node's own health routes would want the same port, if a variable names one.
        node_flags |= {"meta_service_url": meta.url, "metrics_url": "off"}
        with running("node", {**common, **node_flags}) as node:
            extra_config = shlex.quote(json.dumps({"meta_service_url": meta.url}))
            print(
                f"Metadata service {meta.ready_line}\nNode {node.ready_line}\n\n"
                "Add these flags to SGLang:\n\n"
                "  --page-size 64 --enable-hierarchical-cache --hicache-write-policy write_through \\\n"
                f"  --hicache-storage-backend kvstore --hicache-storage-backend-extra-config {extra_config}\n\n"
                f"Watch it with `kvstore top --meta-service-url {meta.url}`. Ctrl-C stops it.",
                flush=True,
            )
            while True:
                for name, daemon in {"kvstore-meta": meta, "kvstore-node": node}.items():
                    if daemon.process.poll() is not None:
                        raise KVStoreError(f"{name} ended with status {daemon.process.returncode}")
                time.sleep(_WATCH_EVERY_S)
