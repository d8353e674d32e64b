"""Makes up for two gaps in a PD decode server's offload, which writes through a controller of its own."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

MODULE = "sglang.srt.disaggregation.decode_kvcache_offload_manager"
_DRAIN_TIMEOUT_S = 5.0


def write_with_parent(trigger_backup: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Offload writes a page at a time and names no prefix, so eviction would take a chain's head before its tail."""
    parent = inspect.signature(trigger_backup).bind(*args, **kwargs).arguments.get("prior_hash")
    controller = trigger_backup.__self__.cache_controller  # type: ignore[attr-defined]
    write = controller.write_storage
    controller.write_storage = functools.partial(write, prefix_keys=[parent] if parent else None)
    try:
        return trigger_backup(*args, **kwargs)
    finally:
        controller.write_storage = write


def drain_writes(manager: Any) -> bool:
    """Waits for offload's queue of writes, which a flush does not wait for. Returns False if some remain."""
    deadline = time.monotonic() + _DRAIN_TIMEOUT_S
    # Only the scheduler's thread takes acknowledgements off their queue, and that is this thread.
    while manager.cache_controller.ack_backup_queue.qsize() < len(manager.ongoing_backup):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True
