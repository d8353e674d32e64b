"""What the torch_native backend lacks for DP attention and prefill CP. Nothing between L2 and L3 is touched."""

import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
from sglang.srt.layers.cp.utils import get_cp_strategy, is_cp_active
from sglang.srt.plugins.hook_registry import HookRegistry, HookType


def attend_across_ranks(forward_extend, backend, q, k, v, layer, batch, *args, **kwargs):
    """As on a GPU, each CP rank gathers and stores the KV of all tokens, and keeps the output of its own."""
    if not is_cp_active(batch):
        return forward_extend(backend, q, k, v, layer, batch, *args, **kwargs)
    strategy = get_cp_strategy()
    q, k, v = (strategy.gather_kv_cache(x.contiguous(), batch) for x in (q, k, v))
    return strategy.shard_hidden_states(forward_extend(backend, q, k, v, layer, batch, *args, **kwargs), batch)


def register_hooks():
    TorchNativeAttnBackend.get_cpu_graph_seq_len_fill_value = lambda _: 1  # the length of a padding request
    torch.cuda.current_stream = torch.cpu.current_stream  # CP asks for it on every device
    extend = f"{TorchNativeAttnBackend.__module__}.TorchNativeAttnBackend.forward_extend"
    HookRegistry.register(extend, attend_across_ranks, HookType.AROUND)
