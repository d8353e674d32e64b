"""vLLM's namespace: all that decides a page's bytes besides its key."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import vllm
from vllm.platforms import current_platform

from kvstore_client.engine.checkpoints import Checkpoint
from kvstore_client.engine.fingerprint import content_digest
from kvstore_client.engine.serving import Launch
from kvstore_client.engine.traits import as_trait, model_label
from kvstore_client.parts import Namespace
from kvstore_client.vllm import switches
from kvstore_client.vllm.rows import Share
from kvstore_proto.settings import BackendSettings

_DRAFTS_FROM_TEXT = ("ngram", "ngram_gpu", "suffix")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")

log = logging.getLogger(__name__)


class LaunchFiles:
    """The files that vLLM has loaded, known by their content. They are read at once, as they may be overwritten."""

    def __init__(self, vllm_config: Any) -> None:
        self._download_dir = vllm_config.load_config.download_dir
        model, speculation = vllm_config.model_config, vllm_config.speculative_config
        self.model = self._of(model)
        is_dummy = vllm_config.load_config.load_format == "dummy"
        self.traits = {"weights": f"dummy {self.model.config}" if is_dummy else self.model.identity}
        self.has_draft = speculation is not None and speculation.method not in _DRAFTS_FROM_TEXT
        if self.has_draft:
            draft = self._of(speculation.draft_model_config or model)
            if draft.folder == self.model.folder:  # An MTP draft is part of the model's own checkpoint.
                draft.fingerprint = self.model.fingerprint
            self.traits |= {"speculative_method": speculation.method, "draft_weights": draft.identity}
        if model.is_multimodal_model:  # vLLM hashes an image as it came, before these files have shaped it.
            self.traits["processor"] = as_trait([content_digest(self.model.folder / name) for name in _PROCESSOR_FILES])

    def checkpoint(self, path: str, revision: str | None = None) -> Checkpoint:
        return Checkpoint(path, revision, self._download_dir)

    def _of(self, model: Any) -> Checkpoint:
        """With an object store, `model` is a folder that has only the configuration."""
        return self.checkpoint(model.model_weights or model.model, model.revision)


def at_launch(
    vllm_config: Any,
    offloading: Any,
    settings: BackendSettings,
    files: LaunchFiles,
    shares: Sequence[Share],
    page_tokens: int,
) -> Launch:
    """`offloading` is the scheduler's OffloadingConfig, and `shares` are in the order of the workers."""
    model, parallel = vllm_config.model_config, offloading.parallel
    has_one_copy = parallel.is_parallelism_agnostic or offloading.replicated_layout
    stages = list(dict.fromkeys(as_trait(share.layers) for share in shares))
    is_kv_quantized = vllm_config.cache_config.cache_dtype not in ("auto", "float16", "bfloat16")
    traits = {
        **files.traits,
        "weights_tag": settings.weights_tag,
        "extra_backend_tag": settings.extra_backend_tag,
        "vllm": vllm.__version__,
        "device": current_platform.device_type,
        "gpu": _gpu(),
        "rope_length": _rope_length(model),
        "dtype": str(model.dtype).removeprefix("torch."),
        "kv_cache_dtype": offloading.model.dtype,
        "quantization": model.quantization,
        "attention": as_trait(", ".join(sorted({kernel for share in shares for kernel in share.kernels}))),
        "layout": offloading.kv_cache_layout,
        "canonical_layout": offloading.canonical_layout or None,
        "layers": as_trait(" ".join(stages)),
        "blocks_per_chunk": offloading.cache.blocks_per_chunk,
        "tp_shards": 1 if has_one_copy else parallel.tp_size,
        "pp_size": parallel.pp_size,
        "dcp_size": parallel.dcp_size,
        # These decide the keys, which `kvstore why` works out from them.
        "hash_algorithm": vllm_config.cache_config.prefix_caching_hash_algo,
        "hash_seed": os.environ.get("PYTHONHASHSEED"),
        "hash_tokens": offloading.cache.tokens_per_hash,
        "hash_lookahead": vllm_config.num_hash_lookahead_tokens or None,
    }
    if seed := traits["hash_seed"]:
        log.warning("PYTHONHASHSEED seeds vLLM's keys, so kvstore shares pages only where it is %s too.", seed)
    facts = {
        "always": True,
        "with_draft": files.has_draft,
        "with_lora": vllm_config.lora_config is not None,
        "with_media": model.is_multimodal_model,
        "with_fp8_kv": is_kv_quantized,
        "deterministic": vllm.envs.VLLM_BATCH_INVARIANT,
    }
    named = {name: str(value) for name, value in traits.items() if value is not None}
    named |= switches.traits(vllm_config, facts)
    label = model_label(str(model.served_model_name or model.model), model.model)
    return Launch(Namespace(label, named, page_tokens), files.model.config, reloads_draft=False)


def _gpu() -> str | None:
    """Describes the hardware where that changes pages. vLLM calls ROCm's device `cuda` too, and its fp8 varies."""
    if current_platform.device_type != "cuda":
        return None
    facts = [current_platform.get_device_name()] if vllm.envs.VLLM_BATCH_INVARIANT else []
    facts += [f"ROCm with {current_platform.fp8_dtype()}"] if current_platform.is_rocm() else []
    return ", ".join(facts) or None


def _rope_length(model: Any) -> object:
    """These kinds of rope choose their frequencies by --max-model-len. With -1, vLLM lowers that afterwards."""
    rope = str(getattr(model.hf_text_config, "rope_parameters", None))
    if "longrope" not in rope and "dynamic" not in rope:
        return None
    return "auto" if model.original_max_model_len == -1 else model.max_model_len
