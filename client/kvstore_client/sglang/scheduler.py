"""Hooks into this process's SGLang scheduler, which tells a backend nothing of its weights or its flushes.

Every version passes every request through one dispatcher, so that is watched. The plugin imports this module in every
SGLang process, so the rest of kvstore is imported only when it is needed.
"""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from kvstore_client.sglang.weight_updates import ServedWeights

MODULE = "sglang.srt.managers.scheduler"
_DRAIN_TIMEOUT_S = 5.0


class Scheduler:
    """What `ServedWeights` asks of SGLang."""

    def __init__(self) -> None:
        self.instance: Any = None
        self.launch_files: dict[str, str] | None = None

    def meet(self, instance: Any) -> None:
        """Reads the files that the scheduler has just loaded. They may be overwritten before kvstore is attached."""
        from kvstore_client.sglang import namespace

        self.instance = instance
        self.launch_files = self.launch_files or namespace.read_files()

    def index_topk(self) -> int | None:
        """How many tokens the model's indexer picks. None if it has no indexer."""
        config = self.instance and self.instance.model_config.hf_text_config
        return getattr(config, "index_topk", None)

    def weight_version(self) -> str | None:
        version: str | None = _flag("weight_version")
        return version

    def read_checkpoint(self, path: str) -> str:
        from kvstore_client.sglang import namespace

        return namespace.reloaded_checkpoint(path, (self.launch_files or {}).get("config"))

    def is_as_before(self, failed_path: str, checkpoint: str | None) -> bool:
        from kvstore_client.sglang import engine, namespace

        # Another pipeline stage, or the target before its draft, can have loaded what failed here.
        is_one_stage = _flag("pp_size") == 1
        is_missing = not os.path.exists(failed_path) and not namespace.is_fingerprint(self.read_checkpoint(failed_path))
        failed_everywhere = (
            (is_one_stage or _flag("nnodes") == 1) if is_missing else is_one_stage and not engine.has_draft()
        )
        # SGLang undoes a load by reading the old path again, where there may be other weights by now.
        loaded = checkpoint or (self.launch_files or {}).get("weights")
        return failed_everywhere and self.read_checkpoint(_flag("model_path")) == loaded

    def ranks_agree(self, outcome: object) -> bool:
        # Before 1.0, SGLang has no call for this.
        gather = getattr(sys.modules.get(MODULE), "control_request_all_gather_object", None)
        return gather is None or all(other == outcome for other in gather(outcome))

    def discards_weights(self, request: Any) -> bool:
        if hasattr(request, "action"):
            return bool(request.action == "reset_tensors")
        is_released = "weights" in (request.tags or ["weights"]) and _flag("enable_memory_saver")
        return bool(is_released and not _flag("enable_weights_cpu_backup"))

    def drain_writes(self) -> bool:
        """Decode offload has a queue of its own, which a flush neither empties nor waits for."""
        offload = getattr(self.instance, "decode_offload_manager", None)
        deadline = time.monotonic() + _DRAIN_TIMEOUT_S
        # Only this thread takes acknowledgements off their queue.
        while offload and offload.cache_controller.ack_backup_queue.qsize() < len(offload.ongoing_backup):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True


current = Scheduler()
served = ServedWeights(current)


@functools.cache
def watch() -> bool:
    """Starts to keep `served` current, once a process. False if this SGLang gives no way to."""
    module: Any = sys.modules.get(MODULE)
    if not hasattr(module, "TypeBasedDispatcher"):
        return False
    wrap(module.TypeBasedDispatcher, "__call__", _dispatch)
    wrap(module.Scheduler, "flush_cache", _flush)
    wrap(module.Scheduler, "init_request_dispatcher", _start)
    return True


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Calls `hook(original, ...)` in place of a method, if this SGLang has it. It works without SGLang's plugins."""
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        setattr(owner, name, wrapped)


def _dispatch(dispatch: Callable[..., Any], dispatcher: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    return served.serve(request, lambda: dispatch(dispatcher, request, *args, **kwargs))


def _flush(flush: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    """Under PP, or with a timeout, a flush happens after its request has been handled."""
    if has_flushed := flush(*args, **kwargs):
        served.flushed()
    return has_flushed


def _start(start: Callable[..., None], instance: Any) -> None:
    start(instance)
    if getattr(instance, "enable_hierarchical_cache", False):
        # This engine may never use kvstore. If it does, the attach tries again, and reports the error.
        with contextlib.suppress(Exception):
            current.meet(instance)


def _flag(name: str) -> Any:
    from kvstore_client.sglang import engine

    return engine.flag(name)
