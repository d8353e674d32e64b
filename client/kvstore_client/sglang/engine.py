"""What the SGLang around us says of itself. The differences between its versions end here."""

import logging
import os
import socket
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sglang
import torch
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.mem_cache.hicache_storage import PoolTransferResult

from kvstore_client.parts import Namespace
from kvstore_client.sglang.fingerprint import fingerprint
from kvstore_client.sglang.sharding import Rank
from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import BackendSettings

# Launch flags that change the KV computed from the same checkpoint.
_KV_FLAGS = (
    "dtype",
    "kv_cache_dtype",
    "indexer_kv_cache_dtype",
    "quantization",
    "modelopt_quant",
    "json_model_override_args",
    "speculative_algorithm",
)
_UNSET = (None, "auto", "{}")

log = logging.getLogger(__name__)


def flag(name: str) -> Any:
    """A launch flag's value in effect; None if this version has no such flag."""
    if find_spec("sglang.srt.runtime_context") is None:
        from sglang.srt.server_args import get_global_server_args

        return getattr(get_global_server_args(), name, None)
    from sglang.srt import runtime_context as context

    groups = (context.get_model, context.get_serving, context.get_device, context.get_spec, context.get_parallel)
    return next((getattr(group(), name) for group in groups if hasattr(group(), name)), None)


def rank_of(config: Any) -> Rank:
    cp_rank, cp_size = getattr(config, "attn_cp_rank", 0), getattr(config, "attn_cp_size", 1)
    within_tp = not is_dp_attention_enabled()
    return Rank(config.tp_rank, config.tp_size, config.pp_rank, config.pp_size, cp_rank, cp_size, within_tp)


def is_replicated(config: Any, pool: Any) -> bool:
    """Whether every TP rank holds the same bytes. Beside latent KV, recurrent state and MHA drafts stay sharded."""
    kinds = {kind.__name__ for kind in type(pool).__mro__}
    replicated_kv = getattr(config, "is_rank_replicated", config.is_mla_model)
    return bool(replicated_kv) and kinds.isdisjoint({"MambaPoolHost", "MHATokenToKVPoolHost"})


def server_name() -> str:
    """The same on all ranks of a server, across its hosts too."""
    return str(flag("dist_init_addr") or f"{socket.gethostname()}:{flag('port')}")


def _replicas() -> int:
    """How many whole TP and PP groups the server runs. Before 1.0, DP attention took over `dp_size`."""
    return 1 if flag("enable_dp_attention") else int(flag("dp_size"))


def ranks_on_host() -> int:
    return max(1, int(flag("tp_size") * flag("pp_size") * _replicas() // flag("nnodes")))


def global_rank() -> int:
    if not torch.distributed.is_initialized():
        return 0
    replica = (flag("dp_rank") or 0) // (flag("attn_dp_size") or 1) if _replicas() > 1 else 0
    return int(replica * torch.distributed.get_world_size() + torch.distributed.get_rank())


def in_role_switch() -> bool:
    """Whether we are being called by a PD role switch, which SGLang gives no other sign of."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "sglang.srt.disaggregation.role_switch":
        frame = frame.f_back
    return frame is not None


def check_version(anchor: Any) -> None:
    """Before restorable prefixes (0.5.10), side pools lay outside a page's pieces and hashes had no seed."""
    if hasattr(PoolTransferResult, "restorable_prefix_pages"):
        return
    if type(anchor).__name__ not in ("MHATokenToKVPoolHost", "MLATokenToKVPoolHost"):
        raise SettingsError(
            f"SGLang {sglang.__version__} cannot hand kvstore all of this model's state ({type(anchor).__name__})."
            " Upgrade to SGLang 0.5.23 or later."
        )
    log.warning(
        "SGLang %s leaves cache_salt, extra_key and LoRA adapters out of its page hashes, so requests that differ"
        " only in those share pages. If you use any of them, upgrade to 0.5.23 or later.",
        sglang.__version__,
    )


def namespace(
    config: Any, settings: BackendSettings, anchor: Any, tp_shards: int, weights_path: str | None
) -> Namespace:
    """`weights_path` is that of the last update from disk, if there was one."""
    served_name = str(flag("served_model_name") or flag("model_path"))
    weights = _checkpoint(weights_path or flag("model_path"), flag("revision"), settings)
    draft_path, scales_path = flag("speculative_draft_model_path"), flag("quantization_param_path")
    traits = {
        "weights": "dummy" if flag("load_format") == "dummy" and not weights_path else weights,
        "weights_tag": settings.weights_tag,
        "extra_backend_tag": settings.extra_backend_tag,
        "draft_weights": draft_path and _checkpoint(draft_path, flag("speculative_draft_model_revision"), settings),
        "kv_scales": scales_path and Path(scales_path).name,
        "sglang": sglang.__version__,
        "device": flag("device"),
        "kv_format": (config.model_name or "").removeprefix(served_name).strip("-") or str(anchor.dtype),
        "layout": anchor.layout,
        "page_size": anchor.page_size,
        "tp_shards": tp_shards,
        "pp_size": config.pp_size,
        "cp_size": getattr(config, "attn_cp_size", 1),
        **{name: flag(name) for name in _KV_FLAGS},
    }
    # The served name is the model's path by default, and where a host mounts it must not matter.
    label = (
        Path(served_name).name if served_name == flag("model_path") or Path(served_name).is_absolute() else served_name
    )
    return Namespace(
        label, {name: str(value) for name, value in traits.items() if value not in _UNSET}, anchor.page_size
    )


def _checkpoint(path: str, revision: str | None, settings: BackendSettings) -> str:
    found = fingerprint(Path(path) if os.path.exists(path) else _in_hub_cache(path, revision))
    if found is None and settings.weights_tag is None:
        log.warning(
            "kvstore cannot read the weights at %r, so it knows them by that name alone."
            " Set weights_tag, and change it whenever they change, or old pages will be served for new weights.",
            path,
        )
    return found or f"{path}@{revision or 'main'}"


def _in_hub_cache(name: str, revision: str | None) -> Path:
    from huggingface_hub import try_to_load_from_cache

    for cache_dir in (flag("download_dir"), None):
        try:
            config = try_to_load_from_cache(name, "config.json", cache_dir=cache_dir, revision=revision)
        except ValueError:  # not the name of a repository
            break
        if isinstance(config, str):
            return Path(config).parent
    return Path(name)
