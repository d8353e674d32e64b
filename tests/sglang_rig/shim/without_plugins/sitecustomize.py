"""Applies the shim to SGLang 0.5.10, which has no plugins, in each process that Python starts."""

import sys
from collections import defaultdict
from importlib.machinery import PathFinder


def copy_by_indexing(module):
    import sglang_cpu_shim as shim

    def with_device_buffers(copy):
        def method(pool, device_pool, *arguments):
            pool.device_k_buffers, pool.device_v_buffers = device_pool.k_buffer, device_pool.v_buffer
            copy(pool, device_pool, *arguments)

        return method

    module.ALLOC_MEMORY_FUNCS["cpu"] = lambda dims, dtype, **_: module.torch.empty(dims, dtype=dtype)
    module.MHATokenToKVPoolHost.load_to_device_per_layer = with_device_buffers(shim.load_layer)
    module.MHATokenToKVPoolHost.backup_from_device_all_layer = with_device_buffers(shim.back_up_layers)


def allocate_without_triton(module):
    """A kernel is called as `kernel[grid](...)`."""

    def extend(prefix_lens, seq_lens, last_loc, free_pages, out_indices, _batch_size, page_size):
        module.alloc_extend_naive(prefix_lens, seq_lens, last_loc, free_pages, out_indices, page_size, "cpu")

    module.alloc_extend_kernel = defaultdict(lambda: extend)
    module.alloc_decode_kernel = defaultdict(lambda: lambda seq_lens, *rest: extend(seq_lens - 1, seq_lens, *rest))


PATCHES = {
    "sglang.srt.mem_cache.memory_pool_host": copy_by_indexing,
    "sglang.srt.mem_cache.allocator": allocate_without_triton,
}


class Finder:
    def find_spec(self, name, path, target=None):
        if name == "sglang":
            import sglang_cpu_shim as shim

            shim.prepare_imports()
            sys.modules["sgl_kernel.kvcacheio"] = shim.MissingKernels("sgl_kernel.kvcacheio")
        if name not in PATCHES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), PATCHES[name](module))
        return spec


sys.meta_path.insert(0, Finder())
