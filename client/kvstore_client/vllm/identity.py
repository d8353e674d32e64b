"""An engine's name, which its API server also shows among vLLM's metrics, so that `kvstore why` can find it by URL."""

import re
import socket
from typing import Any

from prometheus_client import Gauge

from kvstore_client.engine.fingerprint import short_digest
from kvstore_client.vllm import config
from kvstore_proto.settings import BackendSettings


def engine_name(vllm_config: Any, settings: BackendSettings) -> str:
    """The API server and the scheduler are different processes, and vLLM gives them one engine_id."""
    engine_id = re.sub(r"(_dp\d+)+$", "", vllm_config.kv_transfer_config.engine_id)  # Each DP rank adds its number.
    return settings.engine_name or f"vLLM on {socket.gethostname()} id {short_digest(engine_id.encode())[:6]}"


def publish(vllm_config: Any, metric_types: Any) -> None:
    extra_config = vllm_config.kv_transfer_config.kv_connector_extra_config
    settings = config.settings_in(extra_config)
    # Engines that were started on other hosts have ids and settings of their own.
    has_engine = vllm_config.parallel_config.data_parallel_size_local != 0
    labels = {
        "engine_name": engine_name(vllm_config, settings) if has_engine else "",
        "meta_service_url": ",".join(f"tcp://{address}" for address in settings.meta_addresses),
        "access_mode": str(extra_config.get("access_mode") or "readwrite").lower(),
    }
    gauge = metric_types[Gauge](
        name="vllm:kvstore_info",
        documentation="How this server uses kvstore.",
        labelnames=list(labels),
        multiprocess_mode="mostrecent",
    )
    gauge.labels(**labels).set(1)
