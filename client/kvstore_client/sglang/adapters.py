"""Makes SGLang key the pages of a LoRA adapter by the adapter's content.

SGLang seeds a request's page keys with its adapter's id, which follows from name and path at launch, and is random
later. So an adapter that was retrained in place would get the old one's KV, and one loaded at run time could share
none. A digest of the loaded weights takes the id's place in the seed. Pages of the base model keep their keys.
"""

import hashlib
import inspect
import json
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kvstore_client.engine.fingerprint import content_digest, short_digest
from kvstore_client.engine.patching import wrap
from kvstore_client.sglang import compat, scheduler

_ID_CHARS = 32  # SGLang's own ids have as many.
# The rest of PEFT's configuration is a record of the training, with paths and names in it.
_CONFIG_KEYS = ("r", "lora_alpha", "use_rslora", "use_dora", "rank_pattern", "alpha_pattern")

log = logging.getLogger(__name__)


def key_by_content() -> str | None:
    """Keys the pages of every adapter by its content from now on.

    If this SGLang gives no way to, it returns a trait for the namespace instead, which covers the adapters that were
    named at launch. That is safe too, but it also keeps apart the base model's pages.
    """
    runner = getattr(getattr(scheduler.current.instance, "tp_worker", None), "model_runner", None)
    manager: Any = getattr(runner, "lora_manager", None)
    request_class: Any = getattr(sys.modules.get(scheduler.MODULE), "Req", None)
    if not hasattr(manager, "load_lora_weights") or "lora_id" not in inspect.signature(request_class).parameters:
        named = sorted((ref.lora_id, content_digest(Path(ref.lora_path))) for ref in compat.flag("lora_paths") or ())
        return short_digest(repr(named).encode()) if named else None
    if hasattr(manager, "kvstore_is_following"):
        return None

    def load(original: Callable[[Any], None], lora_ref: Any) -> None:
        original(lora_ref)
        _identify(manager, lora_ref)

    def make_request(original: Callable[..., None], request: Any, *args: Any, **kwargs: Any) -> None:
        # The constructor only adds the id to the request's `extra_key`, and keeps it for the forward pass.
        lora_id = kwargs.get("lora_id")
        digest = getattr(manager.loras.get(lora_id), "kvstore_digest", None)
        original(request, *args, **kwargs | ({"lora_id": digest} if digest else {}))
        if digest:
            request.lora_id = lora_id

    # An adapter that came as tensors has no path. It keeps its random id, since a rank may have got only its share.
    for lora_id, lora_ref in manager.lora_refs.items():
        if manager.configs[lora_id].path is not None:
            _identify(manager, lora_ref)
    wrap(manager, "load_lora_weights", load)
    wrap(request_class, "__init__", make_request)
    manager.kvstore_is_following = True
    return None


def _identify(manager: Any, lora_ref: Any) -> None:
    """Digests what SGLang has loaded, since the files may have changed already."""
    adapter = manager.loras[lora_ref.lora_id]
    groups = [layer.weights for layer in adapter.layers] + [adapter.embedding_layers, adapter.added_tokens_embeddings]
    config = {key: adapter.config.hf_config.get(key) or None for key in _CONFIG_KEYS}
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for tensors in groups:
        for name, tensor in sorted(tensors.items()):
            # SGLang's tensors are mapped from the file, and would change with it under the same digest.
            if not tensor.untyped_storage().resizable():
                tensor = tensors[name] = tensor.clone()
            # The server skips the weights of modules that it does not target.
            is_applied = any(module in name for module in manager.target_modules)
            digest.update(repr((name, tensor.dtype, tuple(tensor.shape), is_applied)).encode())
            digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    adapter.kvstore_digest = digest.hexdigest()[:_ID_CHARS]
    log.info("kvstore keys the pages of adapter %r by its digest, %s", lora_ref.lora_name, adapter.kvstore_digest)
