"""Follows the weight updates and flushes of this process's scheduler, since SGLang tells a backend of neither.

Every version of SGLang passes every request through one dispatcher, so that is wrapped. This needs no plugin.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from kvstore_client.engine.patching import wrap
from kvstore_client.sglang import scheduler
from kvstore_client.sglang.weight_updates import ServedWeights

weights = ServedWeights(scheduler.current)
on_flush: list[Callable[[], None]] = []


@functools.cache
def install() -> bool:
    """Starts to keep `weights` up to date, once in each process. Returns False if this SGLang gives no way to."""
    module: Any = sys.modules.get(scheduler.MODULE)
    if not hasattr(module, "TypeBasedDispatcher"):
        return False
    wrap(module.TypeBasedDispatcher, "__call__", _dispatch)
    wrap(module.Scheduler, "flush_cache", _flush)
    wrap(module.Scheduler, "init_request_dispatcher", _start)
    return True


def _dispatch(dispatch: Callable[..., Any], dispatcher: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    return weights.serve(request, lambda: dispatch(dispatcher, request, *args, **kwargs))


def _flush(flush: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    """Under PP, or with a timeout, a flush happens after its request has been handled."""
    has_flushed = flush(*args, **kwargs)
    if has_flushed and scheduler.current.stages_agree(weights.state, is_together=kwargs.get("pp_all_idle", False)):
        weights.flushed()
    for listener in on_flush if has_flushed else ():
        listener()
    return has_flushed


def _start(start: Callable[..., None], instance: Any) -> None:
    start(instance)
    if getattr(instance, "enable_hierarchical_cache", False):
        # The model's files may be overwritten before kvstore is attached. If it ever is, the attach reports any error.
        with contextlib.suppress(Exception):
            scheduler.current.bind(instance)
