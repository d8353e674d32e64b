"""Has a worker save a freed block to the host tier before its next owner writes to it.

vLLM waits for such saves just before the forward pass. By then it has zeroed the step's new blocks, and copied
recurrent state and shared blocks into them, so those bytes would be stored under the former owner's key.
"""

from collections.abc import Callable
from typing import Any

from vllm.distributed.kv_transfer import get_kv_transfer_group

from kvstore_client.engine.patching import caller, wrap
from kvstore_proto.errors import SettingsError

_WORKER = "vllm.v1.worker.gpu_worker"
_FIRST_WRITE = "update_requests"


def save_first() -> None:
    """Call it while the worker builds its KV cache."""
    runner = getattr((caller(_WORKER) or {}).get("self"), "model_runner", None)
    if not hasattr(runner, _FIRST_WRITE):
        raise SettingsError("kvstore does not know this vLLM's model runner, and could store blocks that it has reused")
    wrap(runner, _FIRST_WRITE, _after_saves)


def _after_saves(original: Callable[[Any], None], scheduler_output: Any) -> None:
    if scheduler_output.kv_connector_metadata is not None:  # A step that warms the worker up has none.
        get_kv_transfer_group().handle_preemptions(scheduler_output.kv_connector_metadata)
    original(scheduler_output)
