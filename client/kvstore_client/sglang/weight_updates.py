"""Follows the weights from the requests that SGLang's scheduler handles."""

import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kvstore_client.engine.weights import Step, Weights, WhyOff
from kvstore_client.sglang.scheduler import Scheduler

_FROM_DISK = "UpdateWeightFromDiskReqInput"
_FROM_IPC = "UpdateWeightsFromIPCReqInput"  # All of its buckets travel within the one request.
_BEGIN, _END = "BeginWeightUpdateReqInput", "EndWeightUpdateReqInput"
_STEPS = {_FROM_DISK: Step.WHOLE, _FROM_IPC: Step.WHOLE, _BEGIN: Step.BEGIN, _END: Step.END}
_NAME_VERSION = "UpdateWeightVersionReqInput"
_FLUSH = "FlushCacheReqInput"
_CHANGES_WEIGHTS = re.compile(r"UpdateWeights?From\w+Input|\w+WeightUpdateReqInput")
_DISCARDS_WEIGHTS = ("ReleaseMemoryOccupationReqInput", "CheckWeightsReqInput")

# SGLang tells its failures apart only in words. One that is not listed here may have stopped half way.
_REFUSED = re.compile(
    r"\w+ must run between|a weight-update session is already open|no weight-update session is open"
    r"|this platform has no weight-update handler|Online weight updates are not supported|\[weight_cache\] \w+ is not"
)
_NOT_STARTED = ("Failed to get model loader", "Failed to get weights iterator")
_ROLLED_BACK = "Rolled back to original weights."
_NOT_FLUSHED = "Weights were updated, but the cache was not flushed"

UPDATING = "its weights are being updated. POST /end_weight_update, then /flush_cache"
UNNAMED = "its weights changed in memory, and got no new weight_version. POST /update_weight_version"
FAILED = "a weight update failed, maybe half way or on some ranks. Update the weights again, or restart"
DISCARDED = "its weights were released or reset. Update the weights"
AWAITS_FLUSH = "its caches still hold pages of the old weights. POST /flush_cache"

log = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    is_refused: bool = False
    has_failed: bool = False
    checkpoint: str | None = None


class ServedWeights(Weights):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(WhyOff(UPDATING, UNNAMED, FAILED, DISCARDED, AWAITS_FLUSH))
        self._scheduler = scheduler
        self._is_handling = False

    @property
    def state(self) -> object:
        """A value that is equal on ranks that have had the same updates with the same outcomes."""
        return None if self.in_memory else self.checkpoint, self.in_memory, self.version, self._fault

    def serve(self, request: Any, handle: Callable[[], Any]) -> Any:
        """Has SGLang handle any request, and follows what that does to the weights."""
        kind = type(request).__name__
        if kind == _FLUSH:
            if getattr(reply := handle(), "success", False):
                self.flushed()
            return reply
        is_discarding = kind in _DISCARDS_WEIGHTS and self._scheduler.discards_weights(request)
        if not (is_discarding or kind == _NAME_VERSION or _CHANGES_WEIGHTS.fullmatch(kind)):
            return handle()
        version_before = self._scheduler.weight_version()
        self._is_handling = True
        try:
            reply = handle()
        finally:
            self._is_handling = False

        if kind == _NAME_VERSION:
            self._offer_version(request.new_version)
        elif not is_discarding:
            self._updated(kind, request, reply, version_before)
        elif getattr(reply, "success", True):
            self._discard(version_before)
        self._tell_listeners()
        return reply

    def flushed(self) -> None:
        """SGLang has emptied its caches. A flush within an update counts when the update's outcome is known."""
        if self._awaits_flush and not (self._is_updating or self._is_handling) and self._scheduler.drain_writes():
            self._awaits_flush = False
            self._tell_listeners()

    def _updated(self, kind: str, request: Any, reply: Any, version_before: str | None) -> None:
        try:
            outcome = self._outcome(kind, request, reply)
        except Exception:  # It reads files at a caller's path, and an error there must not end the engine.
            log.exception("kvstore cannot tell what a weight update did")
            outcome = _Outcome(has_failed=True)
        # SGLang reports only its first rank's outcome, and a rank's KV depends on every other's weights.
        if kind in (_FROM_DISK, _FROM_IPC, _END) and not self._scheduler.ranks_agree(outcome):
            outcome = _Outcome(has_failed=True)
        is_undone = outcome.is_refused or outcome.has_failed
        if self.listeners and kind in (_FROM_DISK, _FROM_IPC) and is_undone and not reply.success:
            # The request goes on to the later pipeline stages. One that takes the update must now wait for a flush
            # that the stages make together, where they find that they differ.
            request.flush_cache = False
        if outcome.is_refused:
            return

        is_whole = kind in (_FROM_DISK, _FROM_IPC) and not self._is_updating
        self._take_step(_STEPS.get(kind, Step.BUCKET), version_before, outcome.has_failed, outcome.checkpoint)
        self._offer_version(getattr(request, "weight_version", None))
        if is_whole and reply.success and request.flush_cache:
            self._awaits_flush = not self._scheduler.drain_writes()

    def _outcome(self, kind: str, request: Any, reply: Any) -> _Outcome:
        scheduler, message = self._scheduler, str(getattr(reply, "message", ""))
        if getattr(reply, "success", False) or message.startswith(_NOT_FLUSHED):
            if kind != _FROM_DISK:
                return _Outcome(has_failed=kind == _END and self._fault is not None)
            identity = scheduler.read_checkpoint(request.model_path, self.checkpoint, not self.in_memory)
            return _Outcome(checkpoint=identity)
        is_refused = bool(_REFUSED.match(message))
        if kind == _FROM_DISK and not is_refused:
            # SGLang rolls back by reading its old path again, where there may be other weights by now.
            is_back = message.endswith(_ROLLED_BACK) and not self.in_memory and scheduler.is_on_disk(self.checkpoint)
            is_unchanged = is_back or message.startswith(_NOT_STARTED)
            is_refused = is_unchanged and scheduler.fails_everywhere(request.model_path)
        return _Outcome(is_refused, has_failed=not is_refused)
