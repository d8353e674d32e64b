"""Reads `kv_connector_extra_config`, and refuses the engines that a secondary tier cannot serve."""

import os
from collections.abc import Mapping
from typing import Any

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import BackendSettings, foreign, load
from kvstore_proto.settings.sizes import GIB, MIB, parse_size
from kvstore_proto.settings.values import did_you_mean

STAGE_BYTES = "kvstore_stage_bytes"  # The connector leaves this in the extra config for the spec.

_DEFAULT_HOST_TIER_BYTES = GIB
_TIER = {"type": "KVStoreTier", "module_path": "kvstore_client.vllm.tier"}
_SPEC = {"spec_name": "KVStoreSpec", "spec_module_path": "kvstore_client.vllm.spec"}
_SWITCHES_OF_VLLM = ("async_init", "canonical_layout", "offload_prompt_only", "self_describing_kv_events")
_KEYS_OF_VLLM = {
    *_SWITCHES_OF_VLLM,
    "access_mode",
    "async_init_pin_pace",
    "backpressure",
    "block_size",
    "blocks_per_chunk",
    "cache_policy_module_path",
    "cpu_bytes_to_use",
    "eviction_policy",
    "max_tracker_size",
    "secondary_tiers",
    "spec_module_path",
    "spec_name",
    "store_threshold",
    "sync_load_budget_bytes",
    "tier_poll_interval_s",
}

SPANS_HOSTS = (
    "kvstore cannot serve a vLLM engine whose workers span hosts: it reaches only the host tier beside the scheduler,"
    " which lacks the other hosts' KV. Keep each engine's TP and PP on one host, and add hosts by data parallelism."
)


def add_tier(extra_config: dict[str, Any]) -> None:
    """Fills in what vLLM needs to put kvstore behind its host tier. It can be repeated."""
    if (spec := extra_config.get("spec_name")) not in (None, "TieringOffloadingSpec", _SPEC["spec_name"]):
        raise SettingsError(f"spec_name is {spec!r}, and kvstore needs its own: leave it out")
    try:
        size_bytes = parse_size(extra_config.get("cpu_bytes_to_use", _DEFAULT_HOST_TIER_BYTES))
    except SettingsError as error:
        raise SettingsError(f"cpu_bytes_to_use: {error}") from None
    if size_bytes < MIB:
        raise SettingsError(f"cpu_bytes_to_use is {size_bytes} bytes: add a unit, such as 8GB")
    if extra_config.get("store_threshold", 0) not in (0, 1):
        raise SettingsError("vLLM allows no store_threshold with a tier behind its host tier: leave it out")
    for key in _SWITCHES_OF_VLLM:
        if not isinstance(extra_config.get(key, False), bool):  # To vLLM, "false" is true.
            raise SettingsError(f"{key} is {extra_config[key]!r}: write true or false, with no quotes")
    tiers = extra_config.setdefault("secondary_tiers", [])
    if not isinstance(tiers, list) or not all(isinstance(tier, dict) for tier in tiers):
        raise SettingsError("secondary_tiers must be a list of vLLM's other tiers. kvstore adds itself to it")
    if not any(tier.get("type") == _TIER["type"] for tier in tiers):
        tiers.insert(0, dict(_TIER))
    extra_config.update(_SPEC, cpu_bytes_to_use=size_bytes)


def settings_in(extra_config: Mapping[str, Any]) -> BackendSettings:
    ours = {key: value for key, value in extra_config.items() if key not in (*_KEYS_OF_VLLM, STAGE_BYTES)}
    for key in ours.keys() - {*BackendSettings.model_fields, *foreign.MEMCACHE_KEYS}:
        if hint := did_you_mean(key, _KEYS_OF_VLLM, cutoff=0.7):
            raise SettingsError(f"{key!r} is not a setting; {hint}")
    return load(BackendSettings, overrides=ours)


def check_engine(vllm_config: Any) -> None:
    parallel, algorithm = vllm_config.parallel_config, vllm_config.cache_config.prefix_caching_hash_algo
    if parallel.nnodes_within_dp > 1:
        raise SettingsError(SPANS_HOSTS)
    if parallel.distributed_executor_backend == "external_launcher" and parallel.world_size > 1:
        raise SettingsError(
            "kvstore cannot serve vLLM's external_launcher with several ranks: each has a scheduler of its own, and"
            " they would disagree on what is a hit. Use --distributed-executor-backend mp."
        )
    if parallel.prefill_context_parallel_size > 1:
        raise SettingsError(
            "kvstore cannot serve prefill context parallelism, under which vLLM does not report every worker's share"
            " of a page. Leave out --prefill-context-parallel-size."
        )
    if algorithm.startswith("xxhash") and "PYTHONHASHSEED" not in os.environ:
        raise SettingsError(
            f"with --prefix-caching-hash-algo {algorithm}, vLLM seeds its keys at random, so no other engine could find"
            " this one's pages. Use sha256, or give every engine the same PYTHONHASHSEED."
        )
