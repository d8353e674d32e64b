"""An engine's namespace: all that decides a page's bytes besides its key, and is the same on every rank.

A new trait must stay out of the namespace of an engine that does not use it, or an upgrade would empty the cache.
"""

import logging
import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import sglang
import torch

from kvstore_client.parts import Namespace
from kvstore_client.sglang import compat, scheduler, switches
from kvstore_client.sglang.compat import flag
from kvstore_client.sglang.launch_files import LaunchFiles, unread_path
from kvstore_client.sglang.weight_updates import ServedWeights
from kvstore_proto.pages.names import VERSION_TRAIT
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
_CHECKPOINTS = ("weights", "draft_weights")
# On ROCm these choose the order and rotation of an indexer's keys, by what is installed.
_ROCM_INDEXER_CHOICES = {
    "preshuffled": "sglang.srt.layers.attention.dsa.utils:aiter_can_use_preshuffle_paged_mqa",
    "fused": "sglang.kernels.ops.attention.dsa.fp8_fused_writer_hip:aiter_fused_fp8_writer_available",
}

log = logging.getLogger(__name__)


def at_launch(config: Any, settings: BackendSettings, anchor: Any, traits: dict[str, Any]) -> Namespace:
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
    kv_is_fp8 = "float8" in kv_format or "fp8" in str(flag("kv_cache_dtype"))
    traits = {name: str(value) for name, value in traits.items() if value not in _UNSET}
    traits |= switches.traits(
        files.of_switches, kv_is_fp8=kv_is_fp8, has_mistral_files=files.has_mistral_files, index_topk=index_topk
    )
    if newer := sorted(switches.unclassified()):
        log.warning(
            "kvstore does not know whether these switches of SGLang %s change the KV: %s. If one does, give the engines"
            " that differ in it their own extra_backend_tag.",
            sglang.__version__,
            ", ".join(newer),
        )
    # The served name is the model's path by default, and where a host mounts it must not matter.
    is_path = served_name == flag("model_path") or Path(served_name).is_absolute()
    return Namespace(Path(served_name).name if is_path else served_name, traits, anchor.page_size)


def now_serving(launched: Namespace, weights: ServedWeights, settings: BackendSettings) -> Namespace:
    """The namespace after the weight updates so far."""
    traits = dict(launched.traits)
    if weights.version is not None and settings.run_tag:
        # The trainer's names stand for the weights, whichever checkpoint an engine started from.
        del traits["weights"]
        traits.pop("load_format", None)
        traits["config"] = str(scheduler.current.files and scheduler.current.files.config)
        traits |= {"run_tag": switches.shown(settings.run_tag), VERSION_TRAIT: switches.shown(weights.version)}
    elif weights.checkpoint:
        if draft := traits.get("draft_weights"):
            # SGLang loads the draft from the same path, and a separate one keeps the tensors that only it has.
            is_separate = draft != traits["weights"]
            traits["draft_weights"] = f"{draft} under {weights.checkpoint}" if is_separate else weights.checkpoint
        traits["weights"] = weights.checkpoint
    for name in traits.keys() & _CHECKPOINTS:
        if (path := unread_path(traits[name])) and settings.weights_tag is None:
            log.warning(
                "kvstore cannot read the weights at %r, so it knows them by that name alone."
                " Set weights_tag, and change it whenever they change, or old pages will be served for new weights.",
                path,
            )
    return replace(launched, traits=traits)


def _gpu(has_indexer: bool) -> str | None:
    """The hardware, where it changes pages. SGLang calls ROCm's device `cuda` too."""
    if flag("device") != "cuda":
        return None
    facts = [torch.cuda.get_device_name()] if flag("enable_deterministic_inference") else []
    if torch.version.hip and has_indexer:
        # The architecture decides the encoding of fp8, which pools of bytes do not show.
        facts.append(torch.cuda.get_device_properties(torch.cuda.current_device()).gcnArchName.partition(":")[0])
        facts += [name for name, function in _ROCM_INDEXER_CHOICES.items() if _holds(function)]
    return ", ".join(facts) or None


def _holds(function: str) -> bool:
    try:
        return bool(pkgutil.resolve_name(function)())
    except (ImportError, AttributeError):  # This version has no such choice.
        return False
