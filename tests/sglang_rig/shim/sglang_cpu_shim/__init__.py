"""Lets SGLang's HiCache run with no accelerator. Nothing between L2 and L3 is touched."""

import os
import sys
import types

import torch

POOLS = "sglang.srt.mem_cache.pool_host"


class MissingKernels(types.ModuleType):
    """Any name can be imported from it, and fails only when called."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args, **kwargs):
            raise NotImplementedError(f"{self.__name__}.{name} does not exist on the CPU rig")

        return missing


def prepare_imports():
    """Returns None, so SGLang keeps its own CPU platform."""
    if "sgl_kernel" in sys.modules:
        return
    sys.modules["sgl_kernel"] = MissingKernels("sgl_kernel")
    if os.environ.get("SGLANG_RIG_SPECULATIVE"):
        from sglang_cpu_shim import speculative

        speculative.add_kernels(sys.modules["sgl_kernel"])
    # torchvision's binary does not load beside a CPU torch, and its import needs these two names.
    for op in ("nms", "qnms"):
        if not hasattr(torch.ops.torchvision, op):
            torch.library.define(f"torchvision::{op}", "(Tensor boxes, Tensor scores, float iou) -> Tensor")


def unpinned(*args, **kwargs):
    return args, {**kwargs, "pin_memory": False}


def buffer_pairs(pool):
    """(host tensor, its device tensors by layer): K and V for MHA, one pair for MLA."""
    if hasattr(pool, "device_kv_buffers"):
        return [(pool.kv_buffer, pool.device_kv_buffers)]
    return [(pool.k_buffer, pool.device_k_buffers), (pool.v_buffer, pool.device_v_buffers)]


def host_rows(pool, slots, layer):
    """The index that selects these token slots of one layer in a host tensor."""
    if pool.layout == "layer_first":
        return layer, slots
    if pool.layout == "page_first":
        return slots, layer
    if pool.layout == "page_first_direct":
        return slots // pool.page_size, layer, slots % pool.page_size
    raise NotImplementedError(f"the CPU rig cannot copy the {pool.layout} layout")


def load_layer(pool, device_pool, host_indices, device_indices, layer_id, io_backend, *, is_draft=False):
    for host, device in buffer_pairs(pool):
        device[layer_id][device_indices] = host[host_rows(pool, host_indices, layer_id)]


def back_up_layers(pool, device_pool, host_indices, device_indices, io_backend):
    for host, device in buffer_pairs(pool):
        for layer, rows in enumerate(device):
            host[host_rows(pool, host_indices, layer)] = rows[device_indices]


def always_attend_on_latents():
    """torch_native reads K and V from the cache, so MLA's expanded prefill cannot use it."""
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers

    handlers.AttentionBackendRegistry.register("torch_native", lambda *_: handlers.AttnForwardMethod.MLA)


def register_hooks():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    prepare_imports()
    if "sglang.srt.managers.scheduler" in sys.modules:
        always_attend_on_latents()
    HookRegistry.register(f"{POOLS}.base.HostKVCache.__init__", unpinned, HookType.BEFORE)
    for pool in (f"{POOLS}.mha.MHATokenToKVPoolHost", f"{POOLS}.mla.MLATokenToKVPoolHost"):
        HookRegistry.register(f"{pool}.load_to_device_per_layer", load_layer, HookType.REPLACE)
        HookRegistry.register(f"{pool}.backup_from_device_all_layer", back_up_layers, HookType.REPLACE)
    if os.environ.get("SGLANG_RIG_HYBRID"):
        from sglang_cpu_shim import hybrid

        hybrid.register_hooks()
    if os.environ.get("SGLANG_RIG_LORA") and "sglang.srt.managers.scheduler" in sys.modules:
        from sglang_cpu_shim import lora

        lora.never_pin()
    if os.environ.get("SGLANG_RIG_SPECULATIVE") and "sglang.srt.managers.scheduler" in sys.modules:
        from sglang_cpu_shim import speculative

        speculative.register_hooks()
    if os.environ.get("SGLANG_RIG_PARALLEL") and "sglang.srt.managers.scheduler" in sys.modules:
        from sglang_cpu_shim import parallel

        parallel.register_hooks()
    if os.environ.get("SGLANG_RIG_DAMAGE_SWITCH") and "sglang.srt.managers.scheduler" in sys.modules:
        from sglang_cpu_shim.damage import damage_pages, hold_writes

        HookRegistry.register("kvstore_client.session.Session.read", damage_pages, HookType.AFTER)
        HookRegistry.register("kvstore_client.session.Session.write", hold_writes, HookType.BEFORE)
