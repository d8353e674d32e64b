"""How to reach each tier of a vLLM server, and what to change when one is not reached."""

import json
import math

from kvstore_cli.common.engine_api import ANSWER_TOKENS, StatusError
from kvstore_cli.verify.tiers import PREFIX_TOKENS, TAIL_TOKENS, Plan, random_prompt
from kvstore_cli.vllm.http import VLLMApi
from kvstore_proto.errors import RefusedError

_NOT_FOUND = 404
_NO_CONNECTOR = "kvstore is not attached. Add the --kv-transfer-config that `kvstore up` prints."


def plan(server: VLLMApi) -> Plan:
    try:
        server.call("/is_sleeping")  # It comes and goes with the route that resets the caches.
    except StatusError as error:
        if error.status != _NOT_FOUND:
            raise
        raise RefusedError(
            f"{server.url} has no route that empties its caches. Start it with VLLM_SERVER_DEV_MODE=1, where only"
            " you can reach it."
        ) from None
    server.prefill(random_prompt(TAIL_TOKENS))  # vLLM describes its tiers only once it has run a step.
    samples = server.samples()
    caches = [sample.labels for sample in samples if sample.name == "vllm:cache_config_info"]
    tiers = [sample.labels for sample in samples if sample.name == "vllm:kv_offload_config_info"]
    if len(caches) > 1:
        server.dp_rank = 0  # Each DP rank has an L1 and an L2 of its own.
    blocks_per_chunk = max((int(tier["cpu_blocks_per_chunk"] or 1) for tier in tiers), default=1)
    prefix_tokens = _prefix_tokens(server, int(caches[0]["block_size"]) * blocks_per_chunk)

    why_not_l1 = "The prompt was evicted at once. Stop other traffic."
    if caches[0].get("enable_prefix_caching") == "False":
        why_not_l1 = "The prefix cache is off. Remove --no-enable-prefix-caching."
    why_not_l2 = "The host tier did not keep the prompt. Raise cpu_bytes_to_use, and remove any access_mode."
    if not tiers:
        why_not_l2 = "There is no host tier. It comes with kvstore's connector."
    why_not_l3 = "The pages were not stored, or did not come back. See `kvstore why` and the server's log."
    if not any("KVStoreTier" in tier.get("tier", "") for tier in tiers):
        why_not_l3 = _NO_CONNECTOR
    return Plan(prefix_tokens, 0, server.empty_device, why_not_l1, lambda _: why_not_l2, why_not_l3)


def _prefix_tokens(server: VLLMApi, chunk_tokens: int) -> int:
    longest = int(json.loads(server.call("/v1/models"))["data"][0]["max_model_len"])
    chunks = min(math.ceil(PREFIX_TOKENS / chunk_tokens), (longest - TAIL_TOKENS - ANSWER_TOKENS) // chunk_tokens)
    if chunks < 1:
        raise RefusedError(f"prompts of {longest} tokens fill no chunk of {chunk_tokens}. Raise --max-model-len.")
    return chunks * chunk_tokens
