"""Tracks which weights made the KV in SGLang's own caches, from the requests that its scheduler handles.

Storage is on only while that is known. Only the scheduler's thread runs this, and it computes no KV meanwhile, so a
change of state takes effect before the first page of new weights can be queued for writing.
"""

import logging
import re
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from kvstore_client.sglang.scheduler import Scheduler

_FROM_DISK = "UpdateWeightFromDiskReqInput"
_FROM_IPC = "UpdateWeightsFromIPCReqInput"  # All of its buckets travel within the one request.
_BEGIN, _END = "BeginWeightUpdateReqInput", "EndWeightUpdateReqInput"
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

_REMEMBERED_VERSIONS = 65536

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


class ServedWeights:
    def __init__(self, scheduler: Scheduler) -> None:
        self.checkpoint: str | None = None  # The identity of the last update from disk, or None before the first.
        self.in_memory = False  # Whether the weights have changed since then, so that no file has them.
        self.version: str | None = None  # The trainer's name for weights that changed in memory.
        self.listeners: list[Callable[[], None]] = []
        self._scheduler = scheduler
        self._used_versions: deque[str | None] = deque(maxlen=_REMEMBERED_VERSIONS)
        self._offered_version: str | None = None
        self._fault: str | None = None  # Why only a new update can make the weights known again.
        self._is_updating = self._awaits_flush = self._is_handling = False

    @property
    def why_off(self) -> str | None:
        """Why pages cannot be shared now, and the remedy."""
        if self._fault:
            return self._fault
        if self._is_updating:
            return UPDATING
        if self.in_memory and self.version is None:
            return UNNAMED
        if self._awaits_flush:
            return AWAITS_FLUSH
        return None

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
            self._leave_known_weights(version_before)
            self._fault = DISCARDED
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
        if is_whole or kind == _BEGIN:
            self._leave_known_weights(version_before)
            self._fault = None
        elif not self._is_updating:
            # Before 0.5.23 buckets come without a begin and an end, so no one can tell which is the last.
            self._leave_known_weights(version_before)
            self._fault = FAILED
        self._fault = FAILED if outcome.has_failed else self._fault
        self._is_updating = kind == _BEGIN or (self._is_updating and kind != _END)
        if is_whole and outcome.checkpoint:
            self.checkpoint, self.in_memory = outcome.checkpoint, False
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

    def _leave_known_weights(self, version_before: str | None) -> None:
        # After a fault, SGLang's version may be that of an attempt which is now being repeated.
        if not self._fault:
            self._used_versions.append(version_before)
        self.in_memory = self._awaits_flush = True
        self.version = self._offered_version = None

    def _offer_version(self, name: str | None) -> None:
        """The last name given during an update, or the first after it, is its version, unless other weights had it."""
        if self.in_memory and self.version is None:
            self._offered_version = self._offered_version if name is None else name
            if not (self._is_updating or self._fault) and self._offered_version not in (None, *self._used_versions):
                self.version = self._offered_version
                self._used_versions.append(self.version)

    def _tell_listeners(self) -> None:
        for listener in self.listeners:
            listener()
