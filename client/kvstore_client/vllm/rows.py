"""Finds which bytes of a host tier's row belong to each cache group. Only the workers know, so each reports its share.

Rows all have one size and are never cleared, so the other bytes hold whatever earlier requests left there.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorHandshakeMetadata
from vllm.v1.core.kv_cache_utils import is_mamba_group
from vllm.v1.kv_cache_interface import group_kernel_blocks

from kvstore_client.vllm.config import SPANS_HOSTS
from kvstore_client.vllm.pages import Group, Range
from kvstore_proto.errors import SettingsError
from kvstore_proto.host.identity import boot_id


@dataclass
class Share(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    """One worker's."""

    ranges: list[list[Range]]  # For each group.
    layers: list[list[str]]
    kernels: list[str]  # They decide the order of the bytes within a layer's page.
    row_bytes: int
    shared_memory: tuple[str, int]


def share_of(worker: Any, kv_caches: Mapping[str, Any]) -> Share:
    """`worker` is an OffloadingConnectorWorker. The ranges are read from the very views that it copies into."""
    handler, spec, blocks = worker.worker._store_handler, worker.spec, worker.kv_cache_config.num_blocks
    groups = [worker.kv_cache_config.kv_cache_groups[group.group_id] for group in spec.config.groups]
    ranges: list[list[Range]] = []
    for group, refs in zip(groups, handler.layer_refs_per_group, strict=True):
        ranges.append([])
        # A recurrent state is written only to its chunk's last block.
        written = range(spec.blocks_per_chunk)[-1 if is_mamba_group(group) else 0 :]
        for ref in refs:
            view = handler.cpu_tensors[ref.tensor_idx]
            size_bytes = ref.mapping.canonical_page_size_bytes if spec.config.canonical_layout else ref.page_size_bytes
            may_be_packed = len(handler.cpu_tensors) == 1 and not spec.config.canonical_layout
            in_block = _in_block(group, kv_caches, blocks, size_bytes) if may_be_packed else [(0, size_bytes)]
            for block in written:
                at = view.storage_offset() + block * (view.shape[1] // spec.blocks_per_chunk)
                ranges[-1] += [(at + start, at + stop) for start, stop in in_block]
    layers = [list(group.layer_names) for group in groups]
    names = [name for its_layers in layers for name in its_layers]
    kernels = {backend.__name__ for backend in get_current_attn_backends(worker.vllm_config, names)}
    kernels |= {f"split in {splits}" for name in names if (splits := len(kv_caches[name]) // blocks) > 1}
    return Share(ranges, layers, sorted(kernels), handler.cpu_tensors[0].stride(0), _shared_memory())


def groups_of(config: Any, shares: Sequence[Share], row_bytes: int) -> list[Group]:
    """`config` is the scheduler's OffloadingConfig."""
    if any(share.shared_memory != _shared_memory() for share in shares):
        raise SettingsError(SPANS_HOSTS)
    if any(share.row_bytes != row_bytes for share in shares):
        raise SettingsError(
            "kvstore cannot serve this engine: its processes give their one host tier rows of different sizes, and"
            " would overwrite each other's KV. Try it without --pipeline-parallel-size."
        )
    return [
        Group.of(
            group.group_id,
            group.tokens_per_block * config.cache.blocks_per_chunk,
            group.sliding_window_size_in_chunks,
            [byte_range for share in shares for byte_range in share.ranges[index]],
        )
        for index, group in enumerate(config.groups)
    ]


def _in_block(group: Any, kv_caches: Mapping[str, Any], blocks: int, block_bytes: int) -> list[Range]:
    """Where layers lie side by side in a block, vLLM copies all of it for every group. Only its own count."""
    ranges = []
    for name, spec in group.kv_cache_specs.items():
        layer = group_kernel_blocks(kv_caches[name], blocks)
        start = layer.storage_offset() * layer.element_size()
        elements = 1 + sum((length - 1) * stride for length, stride in zip(layer.shape[1:], layer.stride()[1:]))
        # A page of attention may keep scales beyond its view.
        stop = start + max(elements * layer.element_size(), getattr(spec, "unpadded_page_size_bytes", 0))
        if layer.stride(0) * layer.element_size() != block_bytes or stop > block_bytes:
            return [(0, block_bytes)]
        ranges.append((start, stop))
    return ranges


def _shared_memory() -> tuple[str, int]:
    return boot_id(), os.stat("/dev/shm").st_dev
