"""Hooks into this process's SGLang scheduler, which tells a backend nothing of its weights or its flushes.

Every version passes every request through one dispatcher, so that is watched. The plugin imports this module in every
SGLang process, so the rest of kvstore is imported only when it is needed.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kvstore_client.sglang import decode_offload
from kvstore_client.sglang.weight_updates import ServedWeights

if TYPE_CHECKING:
    from kvstore_client.sglang.launch_files import LaunchFiles

MODULE = "sglang.srt.managers.scheduler"


class Scheduler:
    """What `ServedWeights` asks of SGLang."""

    def __init__(self) -> None:
        self.instance: Any = None
        self.files: LaunchFiles | None = None  # None in an engine that cannot attach a backend
        self._gather: Callable[[object], list[object]] | None = None

    def meet(self, instance: Any) -> None:
        from kvstore_client.sglang.launch_files import LaunchFiles

        self.instance, self.files = instance, self.files or LaunchFiles()

    def attach(self, instance: Any) -> None:
        from kvstore_client.sglang import compat

        self.meet(instance)
        module = sys.modules[MODULE]
        is_at_launch = hasattr(module, "TypeBasedDispatcher") and not compat.caller(
            module.TypeBasedDispatcher.__module__
        )
        # A collective is safe only if every rank is sure to join it. An attach at run time can reach just some.
        if is_at_launch:
            self._gather = getattr(module, "control_request_all_gather_object", None)  # from 1.0

    def index_topk(self) -> int | None:
        """How many tokens the model's indexer picks. None if it has no indexer."""
        config = self.instance and self.instance.model_config.hf_text_config
        return getattr(config, "index_topk", None)

    def weight_version(self) -> str | None:
        version: str | None = _flag("weight_version")
        return version

    def read_checkpoint(self, path: str, previous: str | None, is_known: bool) -> str | None:
        if self.files is None:
            return None
        return self.files.after_loading(path, (previous or self.files.traits["weights"]) if is_known else None)

    def is_on_disk(self, checkpoint: str | None) -> bool:
        on_disk = self.read_checkpoint(_flag("model_path"), None, is_known=False)
        return self.files is not None and on_disk == (checkpoint or self.files.traits["weights"])

    def fails_everywhere(self, path: str) -> bool:
        from kvstore_client.sglang import compat, launch_files

        gathers_all = self._gather is not None and not compat.dp_groups_take_requests_apart()
        is_checked = _flag("pp_size") == 1 and (_flag("tp_size") == 1 or gathers_all)
        if os.path.exists(path) or launch_files.is_readable(path):
            return is_checked and not compat.has_draft()  # The target is loaded before its draft can fail.
        return is_checked or _flag("nnodes") == 1

    def ranks_agree(self, outcome: object) -> bool:
        return self._gather is None or all(other == outcome for other in self._gather(outcome))

    def stages_agree(self, state: object, is_together: bool) -> bool:
        """Pipeline stages handle a request in turn, and can compare notes only in a flush that they make together."""
        if self._gather is None or _flag("pp_size") == 1:
            return True
        return is_together and all(other == state for other in self.instance.pp_group.all_gather_object(state))

    def discards_weights(self, request: Any) -> bool:
        if hasattr(request, "action"):
            return bool(request.action == "reset_tensors")
        is_released = "weights" in (request.tags or ["weights"]) and _flag("enable_memory_saver")
        return bool(is_released and not _flag("enable_weights_cpu_backup"))

    def drain_writes(self) -> bool:
        offload = getattr(self.instance, "decode_offload_manager", None)
        return offload is None or decode_offload.drain_writes(offload)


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
    has_flushed = flush(*args, **kwargs)
    if has_flushed and current.stages_agree(served.state, is_together=kwargs.get("pp_all_idle", False)):
        served.flushed()
    return has_flushed


def _start(start: Callable[..., None], instance: Any) -> None:
    start(instance)
    if getattr(instance, "enable_hierarchical_cache", False):
        # The files may be overwritten before kvstore is attached. If it ever is, the attach reports any error.
        with contextlib.suppress(Exception):
            current.meet(instance)


def _flag(name: str) -> Any:
    from kvstore_client.sglang import compat

    return compat.flag(name)
