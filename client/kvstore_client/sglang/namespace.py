"""SGLang's namespace: all that decides a page's bytes besides its key, and is the same on every rank."""

import pkgutil
from typing import Any

import sglang
import torch

from kvstore_client.engine.serving import Launch
from kvstore_client.engine.traits import model_label
from kvstore_client.parts import Namespace
from kvstore_client.sglang import compat, scheduler
from kvstore_client.sglang.compat import flag
from kvstore_client.sglang.launch_files import SWITCHES, LaunchFiles
from kvstore_proto.settings import BackendSettings

_PRECISION_FLAGS = (
    "dtype",
    "kv_cache_dtype",
    "indexer_kv_cache_dtype",
    "quantization",
    "modelopt_quant",
    "json_model_override_args",
)
_UNSET = (None, "auto", "{}")
# On ROCm these choose the order and rotation of an indexer's keys, by what is installed.
_ROCM_INDEXER_CHOICES = {
    "preshuffled": "sglang.srt.layers.attention.dsa.utils:aiter_can_use_preshuffle_paged_mqa",
    "fused": "sglang.kernels.ops.attention.dsa.fp8_fused_writer_hip:aiter_fused_fp8_writer_available",
}


def at_launch(config: Any, settings: BackendSettings, anchor: Any, traits: dict[str, Any]) -> Launch:
    """`traits` are those that only the backend knows."""
    files, index_topk = scheduler.current.files or LaunchFiles(), scheduler.current.index_topk()
    served_name = str(flag("served_model_name") or flag("model_path"))
    kv_format = (config.model_name or "").removeprefix(served_name).strip("-") or str(anchor.dtype)
    traits = {
        **traits,
        **files.traits,
        "weights_tag": settings.weights_tag,
        "extra_backend_tag": settings.extra_backend_tag,
        "sglang": sglang.__version__,
        "device": flag("device"),
        "gpu": _gpu(has_indexer=index_topk is not None),
        "kv_format": kv_format,
        "layout": anchor.layout,
        "page_size": anchor.page_size,
        "pp_size": config.pp_size,
        "speculative_algorithm": flag("speculative_algorithm") if compat.has_draft() else None,
        **{name: flag(name) for name in _PRECISION_FLAGS},
    }
    traits = {name: str(value) for name, value in traits.items() if value not in _UNSET}
    traits |= _switch_traits(files, index_topk, kv_is_fp8="float8" in kv_format or "fp8" in str(flag("kv_cache_dtype")))
    namespace = Namespace(model_label(served_name, flag("model_path")), traits, anchor.page_size)
    return Launch(namespace, files.model.config, reloads_draft=True)


def _switch_traits(files: LaunchFiles, index_topk: int | None, kv_is_fp8: bool) -> dict[str, str]:
    defaults = compat.defaults()
    SWITCHES.warn_of_newer(defaults, f"SGLang {sglang.__version__}")
    facts = {
        "always": True,
        "with_draft": compat.has_draft(),
        "with_indexer": index_topk is not None,
        "with_mistral_files": files.has_mistral_files,
        "with_fp8_kv": kv_is_fp8,
        "with_wider_kv": not kv_is_fp8,
        "deterministic": flag("enable_deterministic_inference"),
        "index_topk": index_topk,
        "quantization": flag("quantization"),
    }
    return SWITCHES.traits(defaults, files.of_switches, facts)


def _gpu(has_indexer: bool) -> str | None:
    """Describes the hardware where that changes pages. SGLang calls ROCm's device `cuda` too."""
    if flag("device") != "cuda":
        return None
    facts = [torch.cuda.get_device_name()] if flag("enable_deterministic_inference") else []
    if torch.version.hip and has_indexer:
        # The architecture decides the encoding of fp8, which pools of bytes do not show.
        facts.append(torch.cuda.get_device_properties(torch.cuda.current_device()).gcnArchName.partition(":")[0])
        facts += [name for name, function in _ROCM_INDEXER_CHOICES.items() if _is_chosen(function)]
    return ", ".join(facts) or None


def _is_chosen(function: str) -> bool:
    try:
        return bool(pkgutil.resolve_name(function)())
    except (ImportError, AttributeError):  # This version has no such choice.
        return False
