"""Paged attention by indexing. A layer's cache is [block, head, token, key then value], with any strides."""

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder


class Builder(AttentionMetadataBuilder):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class Impl(AttentionImpl):
    def __init__(self, num_heads, head_size, scale, num_kv_heads, alibi, window, dtype, soft_cap=None, *_, sinks=None):
        if alibi or soft_cap or sinks is not None:
            raise NotImplementedError("the shim has no ALiBi, soft cap or sinks")
        self.num_heads, self.head_size, self.num_kv_heads = num_heads, head_size, num_kv_heads
        self.scale, self.window, self.kv_cache_dtype = scale, window, dtype

    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        real = (slot_mapping >= 0).nonzero()[:, 0]
        slots, block_size = slot_mapping[real], kv_cache.shape[2]
        kv_cache[slots // block_size, :, slots % block_size] = torch.cat([key[real], value[real]], -1)

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **_):
        if attn_metadata is None:
            return output
        bounds, block_size = attn_metadata.query_start_loc.tolist(), kv_cache.shape[2]
        for blocks, length, start, end in zip(
            attn_metadata.block_table_tensor, attn_metadata.seq_lens.tolist(), bounds, bounds[1:]
        ):
            reach, first = self.window or length, length - (end - start)
            seen = torch.arange(max(0, first - reach + 1), length)
            distance = torch.arange(first, length)[:, None] - seen
            keys, values = kv_cache[blocks[seen // block_size], :, seen % block_size].transpose(0, 1).chunk(2, -1)
            output[start:end] = torch.nn.functional.scaled_dot_product_attention(
                query[None, start:end].transpose(1, 2),
                keys[None],
                values[None],
                attn_mask=(distance >= 0) & (distance < reach),
                scale=self.scale,
                enable_gqa=True,
            )[0].transpose(0, 1)
        return output


class Backend(AttentionBackend):
    supported_dtypes = (torch.float32, torch.bfloat16, torch.float16)
    forward_includes_kv_cache_update = False
    get_name = staticmethod(lambda: "CPU_ATTN")
    get_impl_cls = staticmethod(lambda: Impl)
    get_builder_cls = staticmethod(lambda: Builder)
    supports_sliding_window = classmethod(lambda cls: True)
