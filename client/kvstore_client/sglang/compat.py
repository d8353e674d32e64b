"""Reads SGLang's flags, variables and rank layout, and hides the differences between its versions."""

import dataclasses
import logging
import os
import socket
from importlib.util import find_spec
from typing import Any

import msgspec
import sglang
import torch
from sglang.srt.environ import envs
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.mem_cache.hicache_storage import PoolTransferResult
from sglang.srt.server_args import ServerArgs

from kvstore_client.engine.sharding import Rank
from kvstore_proto.errors import SettingsError

_HAS_CONTEXT = find_spec("sglang.srt.runtime_context") is not None
_BOOLEANS = {"1": True, "true": True, "0": False, "false": False}

log = logging.getLogger(__name__)


def flag(name: str) -> Any:
    """A launch flag's value in effect, or None if this version has no such flag."""
    if not _HAS_CONTEXT:
        from sglang.srt.server_args import get_global_server_args

        return getattr(get_global_server_args(), name, None)
    from sglang.srt.runtime_context import get_context, get_parallel

    # Ranks and group sizes are settled after the flags are, and only this group has them.
    if hasattr(get_parallel(), name) or name not in ServerArgs.__struct_fields__:
        return getattr(get_parallel(), name, None)
    return get_context().config_leaf(name)


def is_given(name: str) -> bool:
    """Whether a flag has the value that the operator gave it. SGLang 0.5.10 keeps no record of that."""
    if not _HAS_CONTEXT:
        return True
    from sglang.srt.runtime_context import get_server_args

    return bool(getattr(get_server_args(), name, None) == flag(name))


def switch(name: str) -> Any:
    """A flag (lower case) or a variable (upper case). SGLang reads unregistered variables as text or as booleans."""
    if not name[0].isupper():
        return flag(name)
    if hasattr(envs, name):
        return getattr(envs, name).get()
    text = os.environ.get(name) or None
    return text and _BOOLEANS.get(text.lower(), text)


def defaults() -> dict[str, Any]:
    """Every launch flag and registered environment variable, with the default that SGLang declares for it."""
    fields = msgspec.structs.fields(ServerArgs) if _HAS_CONTEXT else dataclasses.fields(ServerArgs)
    flags = {
        field.name: field.default_factory() if callable(field.default_factory) else field.default for field in fields
    }
    variables = {name: getattr(envs, name).default for name in dir(envs) if name[0].isupper()}
    return flags | variables


def has_draft() -> bool:
    """Whether a speculative algorithm changes pages or their keys. NGRAM drafts from the text alone."""
    return str(flag("speculative_algorithm")).upper() not in ("NONE", "NGRAM")


def offloads_decode() -> bool:
    return flag("disaggregation_mode") == "decode" and bool(flag("disaggregation_decode_enable_offload_kvcache"))


def dp_groups_take_requests_apart() -> bool:
    """Whether each DP group handles a control request in a step of its own. This needs SGLang 1.0."""
    from sglang.srt.runtime_context import is_control_broadcast_local

    return bool(is_control_broadcast_local())


def rank_of(config: Any) -> Rank:
    cp_rank, cp_size = getattr(config, "attn_cp_rank", 0), getattr(config, "attn_cp_size", 1)
    within_tp = not is_dp_attention_enabled()
    return Rank(config.tp_rank, config.tp_size, config.pp_rank, config.pp_size, cp_rank, cp_size, within_tp)


def is_replicated(config: Any, pool: Any) -> bool:
    """Whether every TP rank holds the same bytes. Recurrent state and MHA drafts are sharded even beside MLA's KV."""
    replicated_kv = getattr(config, "is_rank_replicated", config.is_mla_model)
    return bool(replicated_kv) and not _is_a(pool, "MambaPoolHost") and not _is_a(pool, "MHATokenToKVPoolHost")


def is_replicated_over_cp(config: Any, pool: Any) -> bool:
    """Whether every CP rank holds the same bytes, as it does once prefill has gathered the KV.

    Recurrent state and a draft's heads can be sharded over the CP ranks as well, and a draft can lie in any pool.
    """
    if flag("enable_dsa_cache_layer_split") or flag("cp_kv_layout") or _is_a(pool, "MambaPoolHost"):
        return False
    return not has_draft() or is_replicated(config, pool)


def server_name() -> str:
    """A name that all ranks of a server share, across its hosts too."""
    return str(flag("dist_init_addr") or f"{socket.gethostname()}:{flag('port')}")


def ranks_on_host() -> int:
    return max(1, int(flag("tp_size") * flag("pp_size") * _replicas() // flag("nnodes")))


def global_rank() -> int:
    if not torch.distributed.is_initialized():
        return 0
    replica = (flag("dp_rank") or 0) // (flag("attn_dp_size") or 1) if _replicas() > 1 else 0
    return int(replica * torch.distributed.get_world_size() + torch.distributed.get_rank())


def check_version(anchor: Any) -> None:
    """Refuses what SGLang 0.5.10 gets wrong: it hides side pools from a backend, and does not seed page hashes."""
    if hasattr(PoolTransferResult, "restorable_prefix_pages"):
        return
    upgrade = "Upgrade to SGLang 0.5.23 or later."
    if type(anchor).__name__ not in ("MHATokenToKVPoolHost", "MLATokenToKVPoolHost"):
        raise SettingsError(
            f"SGLang {sglang.__version__} cannot hand kvstore all of this model's state ({type(anchor).__name__})."
            f" {upgrade}"
        )
    if flag("enable_lora"):
        raise SettingsError(
            f"SGLang {sglang.__version__} leaves LoRA adapters out of its page hashes, so one adapter would get"
            f" another's KV. {upgrade}"
        )
    log.warning(
        "SGLang %s leaves cache_salt and extra_key out of its page hashes, so requests that differ only in those share"
        " pages. If you use either, upgrade to 0.5.23 or later.",
        sglang.__version__,
    )


def _replicas() -> int:
    """How many whole TP and PP groups the server runs. Before 1.0, DP attention took over `dp_size`."""
    return 1 if flag("enable_dp_attention") else int(flag("dp_size"))


def _is_a(pool: Any, class_name: str) -> bool:
    return any(kind.__name__ == class_name for kind in type(pool).__mro__)
