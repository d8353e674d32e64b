"""What kvstore asks of the SGLang scheduler in this process.

The plugin imports this module in every SGLang process, so the rest of kvstore is imported only when it is needed.
"""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kvstore_client.engine.patching import caller
from kvstore_client.sglang import decode_offload

if TYPE_CHECKING:
    from kvstore_client.sglang.launch_files import LaunchFiles

MODULE = "sglang.srt.managers.scheduler"


class Scheduler:
    def __init__(self) -> None:
        self.instance: Any = None
        self.files: LaunchFiles | None = None  # This stays None in an engine that cannot attach a backend.
        self._gather: Callable[[object], list[object]] | None = None

    def bind(self, instance: Any) -> None:
        from kvstore_client.sglang.launch_files import LaunchFiles

        self.instance, self.files = instance, self.files or LaunchFiles()

    def attach(self, instance: Any) -> None:
        self.bind(instance)
        module = sys.modules[MODULE]
        # A collective is safe only if every rank is sure to join it, and an attach at run time can reach just some.
        if hasattr(module, "TypeBasedDispatcher") and not caller(module.TypeBasedDispatcher.__module__):
            self._gather = getattr(module, "control_request_all_gather_object", None)  # SGLang has it from 1.0.

    def index_topk(self) -> int | None:
        """How many tokens the model's indexer picks, or None if it has no indexer."""
        return getattr(self.instance and self.instance.model_config.hf_text_config, "index_topk", None)

    def weight_version(self) -> Any:
        return _flag("weight_version")

    def read_checkpoint(self, path: str, previous: str | None, is_known: bool) -> str | None:
        """The identity of the weights after a load over `previous`. It is None if some unknown weights remain."""
        if self.files is None:
            return None
        return self.files.after_loading(path, (previous or self.files.traits["weights"]) if is_known else None)

    def is_on_disk(self, checkpoint: str | None) -> bool:
        """Whether the path last loaded still holds that checkpoint. None means the checkpoint of the launch."""
        on_disk = self.read_checkpoint(_flag("model_path"), None, is_known=False)
        return self.files is not None and on_disk == (checkpoint or self.files.traits["weights"])

    def fails_everywhere(self, path: str) -> bool:
        """Whether a load that failed here has also failed on every rank that `ranks_agree` does not ask."""
        from kvstore_client.sglang import compat, launch_files

        gathers_all = self._gather is not None and not compat.dp_groups_take_requests_apart()
        is_checked = _flag("pp_size") == 1 and (_flag("tp_size") == 1 or gathers_all)
        if os.path.exists(path) or launch_files.checkpoint(path).fingerprint:
            return is_checked and not compat.has_draft()  # The target is loaded before its draft can fail.
        return is_checked or _flag("nnodes") == 1

    def ranks_agree(self, outcome: object) -> bool:
        """Whether the ranks that handle this request together all have this outcome. Each of them must call it."""
        return self._gather is None or all(other == outcome for other in self._gather(outcome))

    def stages_agree(self, state: object, is_together: bool) -> bool:
        """Pipeline stages handle a request in turn, so they can compare states only in a flush made together."""
        if self._gather is None or _flag("pp_size") == 1:
            return True
        return is_together and all(other == state for other in self.instance.pp_group.all_gather_object(state))

    def discards_weights(self, request: Any) -> bool:
        if hasattr(request, "action"):
            return bool(request.action == "reset_tensors")
        is_released = "weights" in (request.tags or ["weights"]) and _flag("enable_memory_saver")
        return bool(is_released and not _flag("enable_weights_cpu_backup"))

    def drain_writes(self) -> bool:
        """Waits for the writes that a flush leaves queued. Returns False if some remain."""
        offload = getattr(self.instance, "decode_offload_manager", None)
        return offload is None or decode_offload.drain_writes(offload)


current = Scheduler()


def _flag(name: str) -> Any:
    from kvstore_client.sglang import compat

    return compat.flag(name)
