"""Follows the weights from the calls that vLLM's EngineCore handles, since vLLM tells a connector of none."""

import inspect
import logging
import re
from collections.abc import Callable
from typing import Any

from kvstore_client.engine.checkpoints import Checkpoint
from kvstore_client.engine.patching import wrap
from kvstore_client.engine.weights import Step, Weights, WhyOff

CAUSES = WhyOff(
    updating="its weights are being updated. POST /finish_weight_update",
    unnamed="its weights changed in memory, and got no new weight_version. POST /update_weight_version",
    failed="a weight update failed, maybe half way or on some ranks. Update the weights again, or restart",
    discarded="its weights were released or reset. Update the weights",
    awaits_flush="its caches still hold pages of the old weights. POST /reset_prefix_cache?reset_external=true, and"
    " /reset_encoder_cache if the model takes images",
)
_STEPS = {
    "reload_weights": Step.WHOLE,
    "start_weight_update": Step.BEGIN,
    "start_draft_weight_update": Step.BEGIN,
    "update_weights": Step.BUCKET,
    "finish_weight_update": Step.END,
}
_LEAVE_THE_TARGET = ("start_draft_weight_update", "update_config")  # So they mend no fault of its weights.
# Trainers add methods of their own to the workers, so any other call counts as an update in memory.
_HARMLESS = {
    "check_health",
    "checkpoint_prepare",
    "checkpoint_restore",
    "compute_weight_checksums",
    "get_encoder_timing_stats",
    "get_model_inspection",
    "get_supported_tasks",
    "has_incomplete_weight_update",
    "init_weight_transfer_engine",
    "list_loras",
    "notify_kv_cache_ready",
    "profile",
    "release_late_interaction_query_cache",
    "reset_encoder_cache",
    "reset_mm_cache",
    "save_sharded_state",
    "save_tensorized_model",
    "set_kv_cache_reclaimable",
    "shutdown_weight_transfer_engine",
    "supports_draft_weight_updates",
    "synchronize_device",
    "update_max_model_len",
}
_LEAVES_DUMMY_WEIGHTS = {"load_config": {"load_format": "auto"}}
# vLLM tells its failures apart only in words. One that is not listed here may have stopped half way.
_REFUSED = re.compile(
    r"Weight transfer not configured|while a weight update is already active|must be called before update_weights"
    r"|without a matching start_weight_update|does not support draft model|not supported with prefill_context_kv_only"
)

log = logging.getLogger(__name__)


class ServedWeights(Weights):
    """`launched` is the checkpoint that the engine started from, and `identity` that of its weights then."""

    def __init__(self, launched: Checkpoint, identity: str, read: Callable[[str], Checkpoint], has_draft: bool) -> None:
        super().__init__(CAUSES)
        self._launched, self._launched_identity, self._read, self._has_draft = launched, identity, read, has_draft
        self._path: str | None = str(launched.folder)  # A reload with no path reads the last one again.
        self._can_name_reloads = True
        self._has_kv = self._has_embeddings = False  # Whether a request may have left any since they were emptied.

    def follow(self, engine: Any) -> None:
        self._engine = engine
        wrap(engine, "collective_rpc", self._call_workers)
        wrap(engine, "set_weight_version", self._name_version)
        wrap(engine, "reset_prefix_cache", self._reset)
        wrap(engine, "reset_encoder_cache", self._reset_encoder)
        wrap(engine.model_executor, "sleep", self._sleep)

    def note_request(self, has_media: bool = False) -> None:
        self._has_kv = True
        self._has_embeddings |= has_media

    def _call_workers(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs).arguments
        method, passed = call["method"], (call.get("args") or (), call.get("kwargs") or {})
        is_new_loader = method == "update_config" and [*passed[0], *passed[1].values()] == [_LEAVES_DUMMY_WEIGHTS]
        if is_new_loader or (isinstance(method, str) and method in _HARMLESS):
            return original(*args, **kwargs)
        name = method if isinstance(method, str) else "a function"
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            if not _REFUSED.search(str(error)):
                self._is_updating = False  # vLLM ends an update at its first failure.
                self._changed(name, *passed, has_failed=True)
            raise
        self._changed(name, *passed, has_failed=False)
        return result

    def _changed(self, method: str, args: Any, kwargs: Any, has_failed: bool) -> None:
        checkpoint, fault = None, self._fault
        if method == "reload_weights":
            try:
                checkpoint = self._reloaded(*args, **kwargs)
            except Exception:  # It reads files at a caller's path, and an error there must not end the engine.
                log.exception("kvstore cannot tell what a weight update did")
                has_failed = True
            if has_failed:  # The workers may or may not have taken the new path.
                checkpoint = self._path = None
        elif method not in (*_STEPS, *_LEAVE_THE_TARGET, "reset_weights"):
            log.warning("kvstore does not know %r, which the workers ran, and takes it for a weight update", method)
        if method == "reset_weights":
            self._discard(self._engine.get_weight_version())
        else:
            self._take_step(_STEPS.get(method, Step.WHOLE), self._engine.get_weight_version(), has_failed, checkpoint)
        if method in _LEAVE_THE_TARGET:
            self._can_name_reloads = False  # A reload now reads other files, or leaves a draft that no file has.
            self._fault = self._fault or fault
        self._offer_version(None)
        self._settle()

    def _reloaded(
        self, weights_iterator: object = None, weights_path: str | None = None, is_checkpoint_format: bool = True
    ) -> str | None:
        """The identity of the weights now, or None if no file has them. The arguments are the workers'."""
        if weights_iterator is not None:
            return None
        self._path = weights_path or self._path
        if not (self._path and is_checkpoint_format and self._can_name_reloads):
            return None
        previous = None if self.in_memory else self.checkpoint or self._launched_identity
        is_dummy = self._launched_identity.startswith("dummy")
        return self._launched.after_loading(self._read(self._path), previous, is_dummy)

    def _name_version(self, original: Callable[[str], None], weight_version: str) -> None:
        original(weight_version)
        self._offer_version(weight_version)
        self._tell_listeners()

    def _reset(
        self, original: Callable[..., bool], reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        """Only a reset that empties both the device and the host tier leaves no old KV."""
        is_done = original(reset_running_requests, reset_connector)
        if is_done and reset_connector:
            self._has_kv = False
            self._note_reset()
        return is_done

    def _reset_encoder(self, original: Callable[[], None]) -> None:
        original()
        self._has_embeddings = False
        self._note_reset()

    def _note_reset(self) -> None:
        if self._awaits_flush:
            self._settle()

    def _sleep(self, original: Callable[[int], None], level: int = 1) -> None:
        if level == 2 and "weights" not in self._engine.model_executor.sleeping_tags:
            self._can_name_reloads &= not self._has_draft  # A reload restores only the target.
            self._discard(self._engine.get_weight_version())
            self._settle()
        original(level)

    def _settle(self) -> None:
        """Trainers often empty the caches before an update and not after, which is as good if nothing ran between."""
        self._awaits_flush = self._has_kv or self._has_embeddings
        self._tell_listeners()
