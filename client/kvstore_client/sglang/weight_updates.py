"""Follows this scheduler's live weight updates, so that no page is stored or found under the wrong weights.

SGLang tells a backend nothing of them. Every version passes every request through one dispatcher, so that is watched.
"""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

SCHEDULER = "sglang.srt.managers.scheduler"
_FROM_DISK = "UpdateWeightFromDiskReqInput"
_FLUSH = "FlushCacheReqInput"
_CHANGES_WEIGHTS = re.compile(r"UpdateWeights?From\w+Input|\w+WeightUpdateReqInput")


class ServedWeights:
    """What is known of the weights behind the pages in SGLang's own caches. Only the scheduler's thread changes it."""

    def __init__(self) -> None:
        self.path: str | None = None  # None until an update: those that the server was launched with
        self.doubt: str | None = None  # why pages cannot be shared now, and the remedy
        self.listeners: list[Callable[[], None]] = []
        self._awaits_flush = False

    def serve(self, request: Any, handle: Callable[[], Any]) -> Any:
        kind = type(request).__name__
        if kind == _FLUSH and self._awaits_flush:
            reply = handle()
            if getattr(reply, "success", False):
                self._settle(None)
            return reply
        if not _CHANGES_WEIGHTS.fullmatch(kind):
            return handle()

        if kind != _FROM_DISK:
            self._settle(
                "its weights were changed in memory, where they cannot be told from other engines'."
                " An update from disk, or a restart, turns storage on again"
            )
            return handle()
        reply = handle()
        if not getattr(reply, "success", False):
            self._settle("a weight update failed, maybe half way. Update from disk again, or restart")
        elif getattr(request, "flush_cache", False):
            self.path = request.model_path
            self._settle(None)
        else:
            self.path = request.model_path
            self._settle("its caches still hold pages of the old weights. POST /flush_cache", awaits_flush=True)
        return reply

    def _settle(self, doubt: str | None, awaits_flush: bool = False) -> None:
        # An update in memory comes as hundreds of requests, and is worth saying once.
        repeated = doubt is not None and doubt == self.doubt
        self.doubt, self._awaits_flush = doubt, awaits_flush
        if not repeated:
            for listener in self.listeners:
                listener()


served = ServedWeights()


@functools.cache
def watch() -> bool:
    """Starts to keep `served` current, once a process. False if this SGLang gives no way to."""
    dispatcher = getattr(sys.modules.get(SCHEDULER), "TypeBasedDispatcher", None)
    if dispatcher is None:
        return False
    dispatch = dispatcher.__call__

    @functools.wraps(dispatch)
    def watched(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        return served.serve(request, lambda: dispatch(self, request, *args, **kwargs))

    dispatcher.__call__ = watched
    return True
