"""How to reach each tier of an SGLang server, and what to change when one is not reached."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from kvstore_cli.common.engine_api import Answer
from kvstore_cli.sglang.http import SGLangApi
from kvstore_cli.verify.tiers import PREFIX_TOKENS, TAIL_TOKENS, Plan, random_prompt
from kvstore_proto.errors import KVStoreError, RefusedError

FILLER_TOKENS = 8192
MIN_STORAGE_HIT_TOKENS = 256  # This is SGLang's default prefetch_threshold.


def plan(server: SGLangApi) -> Plan:
    info = server.info()
    if info.get("disaggregation_mode") in ("prefill", "decode"):
        raise RefusedError(
            f"{server.url} is a PD {info['disaggregation_mode']} server, which answers no prompt by itself."
            " Verify a server with the same flags but no --disaggregation-mode."
        )
    # A backend attached at run time shows only here, and only to the holder of an admin key.
    with suppress(KVStoreError, ValueError):
        info |= json.loads(server.call("/hicache/storage-backend", admin=True))
    if (info.get("dp_size") or 1) * (info.get("attn_dp_size") or 1) > 1:
        server.dp_rank = 0  # Each DP rank has an L1 and an L2 of its own.
    prefix_tokens, device_tokens = _prefix_tokens(info), int(info["max_total_num_tokens"])

    def empty_device() -> None:
        filler_tokens = max(prefix_tokens + TAIL_TOKENS, min(FILLER_TOKENS, info["max_req_input_len"] // 2))
        for _ in range(math.ceil(device_tokens / filler_tokens)):
            server.prefill(random_prompt(filler_tokens))

    return Plan(
        prefix_tokens, device_tokens, empty_device, _why_not_l1(info), partial(_why_not_l2, info), _why_not_l3(info)
    )


def _prefix_tokens(info: Mapping[str, Any]) -> int:
    page_size = info.get("page_size") or 1
    most_tokens = min(PREFIX_TOKENS, info["max_req_input_len"] - 4 * TAIL_TOKENS)
    tokens: int = most_tokens // page_size * page_size
    if tokens < MIN_STORAGE_HIT_TOKENS:
        raise RefusedError(
            f"the server takes prompts of {info['max_req_input_len']} tokens in pages of {page_size}, and SGLang"
            f" fetches no hit under {MIN_STORAGE_HIT_TOKENS}. Raise --context-length or --max-total-tokens."
        )
    return tokens


def _why_not_l1(info: Mapping[str, Any]) -> str:
    if info.get("disable_radix_cache"):
        return "The prefix cache is off. Remove --disable-radix-cache."
    if info.get("mamba_radix_cache_strategy") == "no_buffer":
        return "No recurrent state is kept at a page's end. Use --mamba-radix-cache-strategy extra_buffer."
    return "The prompt was evicted at once. Stop other traffic, or raise --max-total-tokens."


def _why_not_l2(info: Mapping[str, Any], answer: Answer) -> str:
    if not info.get("enable_hierarchical_cache"):
        return "HiCache is off. Add --enable-hierarchical-cache."
    if info.get("hicache_host_memory_mode") == "buffer_only":
        return "With --hicache-host-memory-mode buffer_only there is no L2: kvstore serves all that leaves L1."
    if answer.cached_tokens["device"]:
        return "The prompt stayed in L1. Use --radix-eviction-policy lru."
    return "The prompt left L2 as soon as it left L1. Raise --hicache-ratio or --hicache-size."


def _why_not_l3(info: Mapping[str, Any]) -> str:
    if not info.get("enable_hierarchical_cache"):
        return "HiCache is off. Add --enable-hierarchical-cache --hicache-storage-backend kvstore."
    if not info.get("hicache_storage_backend"):
        return "No storage backend is attached. Add --hicache-storage-backend kvstore."
    if info.get("hicache_storage_prefetch_policy") == "best_effort":
        return "The request did not wait for its pages. Use --hicache-storage-prefetch-policy timeout."
    if info.get("hicache_write_policy") == "write_back":
        return "Pages are written only when they leave L1. Use --hicache-write-policy write_through."
    return (
        "The pages were not stored, or did not come back in time. See `kvstore why` and the server's log; check that"
        f" prefetch_threshold is under {PREFIX_TOKENS}, and try --hicache-storage-prefetch-policy wait_complete."
    )
