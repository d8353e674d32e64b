"""vLLM's tiering spec, mended for pipeline stages that hold different amounts of KV."""

from dataclasses import replace
from typing import Any

from vllm.v1.kv_offload.tiering.spec import TieringOffloadingSpec

from kvstore_client.vllm.config import STAGE_BYTES


class KVStoreSpec(TieringOffloadingSpec):  # type: ignore[misc]
    """Each process of vLLM would size the one host tier's rows by its own stage. Here all go by the largest."""

    def __init__(self, config: Any) -> None:
        slot_bytes = max(config.worker_kv_bytes_per_block, config.extra_config.get(STAGE_BYTES, 0))
        super().__init__(replace(config, worker_kv_bytes_per_block=slot_bytes))
