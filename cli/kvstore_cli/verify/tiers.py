"""Drives one prompt through every cache tier of a running engine, and judges what came back."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

from kvstore_cli.common.engine_api import Answer, EngineApi

PREFIX_TOKENS = 1024
TAIL_TOKENS = 8  # The last token is always computed, so the prompt goes a little past its last page.
TOKEN_IDS = range(100, 20000)  # These are inside any vocabulary, and past its special tokens.

# Computing a prompt in one step or in two rounds differently, by an amount that depends on the dtype and the kernels.
# The L1 hit measures that amount. An L2 or L3 hit makes the same sums, so it may differ by little more.
MAX_L1_DRIFT = 0.5
MIN_TOLERANCE = 0.01
NOISE_MARGIN = 3


class Plan(NamedTuple):
    """What differs between engines."""

    prefix_tokens: int
    filler_tokens: int  # How many it takes to empty L1.
    empty_device: Callable[[], None]
    why_not_l1: str
    why_not_l2: Callable[[Answer], str]
    why_not_l3: str


class TierResult(NamedTuple):
    tier: str
    cached_tokens: dict[str, int]
    first_token_ms: float
    drift: float | None  # How far the logprobs are from the cold answer's, or None if too far to measure.
    matches: bool
    not_reached: str | None  # Why the prompt did not come from this tier, and what to change.


def passed(results: list[TierResult]) -> bool:
    return all(result.matches for result in results) and results[-1].not_reached is None


def drive(server: EngineApi, plan: Plan, tolerance: float | None, progress: Callable[[str], None]) -> list[TierResult]:
    """Returns the results when cold and from L1, L2 and L3. It flushes the server."""
    prompt = random_prompt(plan.prefix_tokens + TAIL_TOKENS)
    progress("cold, then L1")
    server.prefill(random_prompt(len(prompt)))  # This keeps the costs of a first call out of the cold time.
    cold = server.generate(prompt)
    from_device = server.generate(prompt)

    progress("L2: emptying L1" + (f" with {plan.filler_tokens} tokens" if plan.filler_tokens else ""))
    plan.empty_device()
    from_host = server.generate(prompt)

    progress("L3: flushing L1 and L2")
    server.flush()
    # A flush leaves the bytes in place, so a read that copied nothing could pass. It also restarts the allocators,
    # so this decoy overwrites the very slots that the prompt will be read into.
    server.prefill(random_prompt(len(prompt)))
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
        judge("L1", from_device, MAX_L1_DRIFT if tolerance is None else tolerance, "device", plan.why_not_l1),
        judge("L2", from_host, limit, "host", plan.why_not_l2(from_host)),
        judge("L3", from_storage, limit, "storage", plan.why_not_l3),
    ]


def random_prompt(tokens: int) -> list[int]:
    return random.choices(TOKEN_IDS, k=tokens)
