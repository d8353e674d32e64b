"""An engine's namespace: all that decides a page's bytes besides its key, and is the same on every rank.

A new trait must stay out of the namespace of an engine that does not use it, or an upgrade would empty the cache.
"""

import logging
import os
import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import sglang
import torch

from kvstore_client.parts import Namespace
from kvstore_client.sglang import engine, scheduler, switches
from kvstore_client.sglang.engine import flag
from kvstore_client.sglang.fingerprint import config_digest, content_digest, fingerprint
from kvstore_client.sglang.weight_updates import ServedWeights
from kvstore_proto.names import VERSION_TRAIT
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


def read_files() -> dict[str, str]:
    """What stands for each file that the launch flags name, by trait."""
    is_dummy = flag("load_format") == "dummy"
    files = {"weights": "dummy" if is_dummy else checkpoint(flag("model_path"), flag("revision"))}
    files["config"] = config_digest(_locate(flag("model_path"), flag("revision"))) or ""
    if draft_path := engine.has_draft() and flag("speculative_draft_model_path"):
        files["draft_weights"] = checkpoint(draft_path, flag("speculative_draft_model_revision"))
    if scales_path := flag("quantization_param_path"):
        files["kv_scales"] = content_digest(Path(scales_path)) or scales_path
    return files | switches.files()


def checkpoint(path: str, revision: str | None) -> str:
    """Its fingerprint or, if it cannot be read, its name."""
    found = fingerprint(_locate(path, revision))
    return found or f"{path}@{revision or 'main'}"


def reloaded_checkpoint(path: str, launch_config: str | None) -> str:
    """An update from disk keeps the configuration that the engine was launched with, whatever the new one says."""
    identity, config = checkpoint(path, flag("revision")), config_digest(_locate(path, flag("revision")))
    return identity if not launch_config or config == launch_config else f"{identity} under config {launch_config}"


def is_fingerprint(identity: str) -> bool:
    return "@" not in identity


def at_launch(config: Any, settings: BackendSettings, anchor: Any, traits: dict[str, Any]) -> Namespace:
    """`traits` are those that only the backend knows."""
    files, index_topk = scheduler.current.launch_files or read_files(), scheduler.current.index_topk()
    served_name = str(flag("served_model_name") or flag("model_path"))
    kv_format = (config.model_name or "").removeprefix(served_name).strip("-") or str(anchor.dtype)
    traits = {
        **traits,
        **{name: files.get(name) for name in (*_CHECKPOINTS, "kv_scales")},
        "weights_tag": settings.weights_tag,
        "extra_backend_tag": settings.extra_backend_tag,
        "sglang": sglang.__version__,
        "device": flag("device"),
        "gpu": _gpu(has_indexer=index_topk is not None),
        "kv_format": kv_format,
        "layout": anchor.layout,
        "page_size": anchor.page_size,
        "pp_size": config.pp_size,
        "speculative_algorithm": flag("speculative_algorithm") if engine.has_draft() else None,
        **{name: flag(name) for name in _PRECISION_FLAGS},
    }
    kv_is_fp8 = "float8" in kv_format or "fp8" in str(flag("kv_cache_dtype"))
    traits = {name: str(value) for name, value in traits.items() if value not in _UNSET}
    traits |= switches.traits(files, kv_is_fp8=kv_is_fp8, index_topk=index_topk)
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
        traits["config"] = (scheduler.current.launch_files or {}).get("config", "")
        traits |= {"run_tag": switches.shown(settings.run_tag), VERSION_TRAIT: switches.shown(weights.version)}
    elif weights.checkpoint:
        # SGLang loads a draft from the same path.
        traits |= dict.fromkeys(traits.keys() & _CHECKPOINTS, weights.checkpoint)
    for name in traits.keys() & _CHECKPOINTS:
        if not is_fingerprint(traits[name]) and settings.weights_tag is None:
            log.warning(
                "kvstore cannot read the weights at %r, so it knows them by that name alone."
                " Set weights_tag, and change it whenever they change, or old pages will be served for new weights.",
                traits[name].rpartition("@")[0],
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


def _locate(name: str, revision: str | None) -> Path:
    """A checkpoint's folder, given its path or its name on the hub."""
    if os.path.exists(name):
        return Path(name)
    from huggingface_hub import try_to_load_from_cache

    for cache_dir in (flag("download_dir"), None):
        try:
            config = try_to_load_from_cache(name, "config.json", cache_dir=cache_dir, revision=revision)
        except ValueError:  # not the name of a repository
            break
        if isinstance(config, str):
            return Path(config).parent
    return Path(name)
