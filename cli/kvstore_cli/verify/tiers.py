"""Drives one prompt through every cache tier of a running SGLang, and judges what came back."""

import math
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kvstore_cli.sglang.http import Answer, SGLangApi
from kvstore_proto.errors import RefusedError

PREFIX_TOKENS = 1024
TAIL_TOKENS = 8  # The last token is always computed, so the prompt goes a little past its last page.
FILLER_TOKENS = 8192
MIN_STORAGE_HIT_TOKENS = 256  # This is SGLang's default prefetch_threshold.
TOKEN_IDS = range(100, 20000)  # These are inside any vocabulary, and past its special tokens.

# Computing a prompt in one step or in two rounds differently, by an amount that depends on the dtype and the kernels.
# The L1 hit measures that amount. An L2 or L3 hit makes the same sums, so it may differ by little more.
MAX_L1_DRIFT = 0.5
MIN_TOLERANCE = 0.01
NOISE_MARGIN = 3


class TierResult(NamedTuple):
    tier: str
    cached_tokens: dict[str, int]
    first_token_ms: float
    drift: float | None  # How far the logprobs are from the cold answer's, or None if too far to measure.
    matches: bool
    not_reached: str | None  # Why the prompt did not come from this tier, and what to change.


def passed(results: list[TierResult]) -> bool:
    return all(result.matches for result in results) and results[-1].not_reached is None


def drive(
    server: SGLangApi, info: Mapping[str, Any], tolerance: float | None, progress: Callable[[str], None]
) -> list[TierResult]:
    """Returns the results when cold and from L1, L2 and L3. It flushes the server."""
    if (info.get("dp_size") or 1) * (info.get("attn_dp_size") or 1) > 1:
        server.dp_rank = 0  # Each DP rank has an L1 and an L2 of its own.
    prompt = _random_prompt(_prefix_tokens(info) + TAIL_TOKENS)
    progress("cold, then L1")
    server.prefill(_random_prompt(len(prompt)))  # This keeps the costs of a first call out of the cold time.
    cold = server.generate(prompt)
    from_device = server.generate(prompt)

    device_tokens = int(info["max_total_num_tokens"])
    progress(f"L2: pushing the prompt out of L1 with {device_tokens} tokens")
    filler_tokens = max(len(prompt), min(FILLER_TOKENS, info["max_req_input_len"] // 2))
    for _ in range(math.ceil(device_tokens / filler_tokens)):
        server.prefill(_random_prompt(filler_tokens))
    from_host = server.generate(prompt)

    progress("L3: flushing L1 and L2")
    server.flush()
    # A flush leaves the bytes in place, so a read that copied nothing could pass. It also restarts the allocators,
    # so this decoy overwrites the very slots that the prompt will be read into.
    server.prefill(_random_prompt(len(prompt)))
    server.flush()
    from_storage = server.generate(prompt)

    def judge(tier: str, answer: Answer, limit: float, source: str | None, why: str | None) -> TierResult:
        drift = answer.drift_from(cold)
        hit = source is None or answer.cached_tokens[source] > 0
        shown_drift = drift if math.isfinite(drift) else None
        milliseconds = round(answer.first_token_s * 1000, 1)
        return TierResult(tier, answer.cached_tokens, milliseconds, shown_drift, drift <= limit, None if hit else why)

    noise = min(from_device.drift_from(cold), MAX_L1_DRIFT)
    limit = max(MIN_TOLERANCE, NOISE_MARGIN * noise) if tolerance is None else tolerance
    return [
        judge("cold", cold, math.inf, None, None),
        judge("L1", from_device, MAX_L1_DRIFT if tolerance is None else tolerance, "device", _why_not_l1(info)),
        judge("L2", from_host, limit, "host", _why_not_l2(info, from_host)),
        judge("L3", from_storage, limit, "storage", _why_not_l3(info)),
    ]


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


def _random_prompt(tokens: int) -> list[int]:
    return random.choices(TOKEN_IDS, k=tokens)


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
