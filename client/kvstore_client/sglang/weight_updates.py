"""Which weights made the KV in SGLang's own caches, worked out from the requests that its scheduler handles.

Storage is on only while that is known. Only the scheduler's thread comes here, and it computes no KV meanwhile, so a
change of state takes effect before the first page of new weights can be queued for writing.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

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
_UNDONE = re.compile(r"Failed to get (model loader|weights iterator)|.* Rolled back to original weights\.$", re.S)
_NOT_FLUSHED = "Weights were updated, but the cache was not flushed"

_REMEMBERED_VERSIONS = 65536

UPDATING = "its weights are being updated. POST /end_weight_update, then /flush_cache"
UNNAMED = "its weights changed in memory, and got no new weight_version. POST /update_weight_version"
FAILED = "a weight update failed, maybe half way or on some ranks. Update the weights again, or restart"
DISCARDED = "its weights were released or reset. Update the weights"
AWAITS_FLUSH = "its caches still hold pages of the old weights. POST /flush_cache"


class Scheduler(Protocol):
    """What is asked of the SGLang around us."""

    def weight_version(self) -> str | None: ...

    def read_checkpoint(self, path: str) -> str: ...

    def is_as_before(self, failed_path: str, checkpoint: str | None) -> bool:
        """Whether a load that this rank undid has left every rank on that checkpoint, or with None on the first."""

    def ranks_agree(self, outcome: object) -> bool:
        """Whether the ranks that handle this request together all have this outcome. Each of them must call it."""

    def discards_weights(self, request: Any) -> bool: ...

    def drain_writes(self) -> bool:
        """Waits for the writes that a flush leaves queued. False if some remain."""


class ServedWeights:
    def __init__(self, scheduler: Scheduler) -> None:
        self.checkpoint: str | None = None  # of the last update from disk; None for the one it was launched with
        self.in_memory = False  # The weights have changed since, and no file has them.
        self.version: str | None = None  # the trainer's name for those
        self.listeners: list[Callable[[], None]] = []
        self._scheduler = scheduler
        self._used_versions: deque[str | None] = deque(maxlen=_REMEMBERED_VERSIONS)
        self._offered_version: str | None = None
        self._fault: str | None = None  # why only a new update can make the weights known again
        self._is_updating = self._awaits_flush = self._is_handling = False

    @property
    def doubt(self) -> str | None:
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

    def serve(self, request: Any, handle: Callable[[], Any]) -> Any:
        """Has SGLang handle any request, and follows what that does to the weights."""
        kind = type(request).__name__
        is_discarding = kind in _DISCARDS_WEIGHTS and self._scheduler.discards_weights(request)
        if not (is_discarding or kind in (_NAME_VERSION, _FLUSH) or _CHANGES_WEIGHTS.fullmatch(kind)):
            return handle()
        version_before = self._scheduler.weight_version()
        self._is_handling = kind != _FLUSH
        try:
            reply = handle()
        finally:
            self._is_handling = False

        if kind == _FLUSH:
            if getattr(reply, "success", False):
                self.flushed()
            return reply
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
        message = str(getattr(reply, "message", ""))
        has_flushed = bool(getattr(reply, "success", False))
        has_loaded = has_flushed or message.startswith(_NOT_FLUSHED)
        is_refused = not has_loaded and bool(_REFUSED.match(message))
        if kind == _FROM_DISK and not has_loaded and _UNDONE.match(message):
            is_refused = not self.in_memory and self._scheduler.is_as_before(request.model_path, self.checkpoint)
        checkpoint = self._scheduler.read_checkpoint(request.model_path) if kind == _FROM_DISK and has_loaded else None
        has_failed = not (has_loaded or is_refused) or (kind == _END and self._fault is not None)
        # SGLang reports only its first rank's outcome, and a rank's KV depends on every other's weights.
        must_agree = kind in (_FROM_DISK, _FROM_IPC, _END) and self.listeners
        if must_agree and not self._scheduler.ranks_agree((is_refused, has_failed, checkpoint)):
            is_refused, has_failed = False, True
        if is_refused:
            return

        is_whole = kind in (_FROM_DISK, _FROM_IPC) and not self._is_updating
        if is_whole or kind == _BEGIN:
            self._leave_known_weights(version_before)
            self._fault = None
        elif not self._is_updating:
            # Before 0.5.23 buckets come without a begin and an end, so no one can tell which is the last.
            self._leave_known_weights(version_before)
            has_failed = True
        self._fault = FAILED if has_failed else self._fault
        self._is_updating = kind == _BEGIN or (self._is_updating and kind != _END)
        if is_whole and kind == _FROM_DISK and not has_failed:
            self.checkpoint, self.in_memory = checkpoint, False
        self._offer_version(getattr(request, "weight_version", None))
        if is_whole and has_flushed and request.flush_cache:
            self._awaits_flush = not self._scheduler.drain_writes()

    def _leave_known_weights(self, version_before: str | None) -> None:
        if not self.in_memory:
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
