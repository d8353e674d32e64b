"""Tracks which weights made the KV in an engine's own caches. Storage is on only while that is known.

Only the scheduler's thread runs this, and it computes no KV meanwhile, so a change of state takes effect before the
first page of new weights can be queued for writing.
"""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

_REMEMBERED_VERSIONS = 65536


class Step(Enum):
    """An update is one whole step, or buckets between a begin and an end."""

    WHOLE = auto()
    BEGIN = auto()
    BUCKET = auto()
    END = auto()


class WhyOff(NamedTuple):
    """Each cause with its remedy, in one engine's terms."""

    updating: str
    unnamed: str
    failed: str
    discarded: str
    awaits_flush: str


class Weights:
    """An engine's adapter subclasses this, to tell it of the engine's updates and flushes."""

    def __init__(self, causes: WhyOff) -> None:
        self.causes = causes
        self.checkpoint: str | None = None  # The identity of the last update from disk, or None before the first.
        self.in_memory = False  # Whether the weights have changed since then, so that no file has them.
        self.version: str | None = None  # The trainer's name for weights that changed in memory.
        self.listeners: list[Callable[[], None]] = []
        self._used_versions: deque[str | None] = deque(maxlen=_REMEMBERED_VERSIONS)
        self._offered_version: str | None = None
        self._fault: str | None = None  # Why only a new update can make the weights known again.
        self._is_updating = self._awaits_flush = False

    @property
    def why_off(self) -> str | None:
        """Why pages cannot be shared now, and the remedy."""
        if self._fault:
            return self._fault
        if self._is_updating:
            return self.causes.updating
        if self.in_memory and self.version is None:
            return self.causes.unnamed
        if self._awaits_flush:
            return self.causes.awaits_flush
        return None

    def _take_step(self, step: Step, version_before: str | None, has_failed: bool, checkpoint: str | None) -> None:
        """`checkpoint` identifies the weights that a whole step has loaded from disk."""
        is_whole = step is Step.WHOLE and not self._is_updating
        if is_whole or step is Step.BEGIN:
            self._leave_known_weights(version_before)
            self._fault = None
        elif not self._is_updating:
            # Where buckets come without a begin and an end, no one can tell which is the last.
            self._leave_known_weights(version_before)
            self._fault = self.causes.failed
        self._fault = self.causes.failed if has_failed else self._fault
        self._is_updating = step is Step.BEGIN or (self._is_updating and step is not Step.END)
        if is_whole and checkpoint:
            self.checkpoint, self.in_memory = checkpoint, False

    def _discard(self, version_before: str | None) -> None:
        self._leave_known_weights(version_before)
        self._fault = self.causes.discarded

    def _offer_version(self, name: str | None) -> None:
        """The last name given during an update, or the first after it, is its version, unless other weights had it."""
        if self.in_memory and self.version is None:
            self._offered_version = self._offered_version if name is None else name
            if not (self._is_updating or self._fault) and self._offered_version not in (None, *self._used_versions):
                self.version = self._offered_version
                self._used_versions.append(self.version)

    def _leave_known_weights(self, version_before: str | None) -> None:
        # After a fault, the engine's version may be that of an attempt which is now being repeated.
        if not self._fault:
            self._used_versions.append(version_before)
        self.in_memory = self._awaits_flush = True
        self.version = self._offered_version = None

    def _tell_listeners(self) -> None:
        for listener in self.listeners:
            listener()
