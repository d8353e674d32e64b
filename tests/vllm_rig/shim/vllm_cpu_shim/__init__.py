"""Lets vLLM's CUDA wheel run on a CPU, with plain torch in place of its compiled kernels.

The scheduler, hashing, cache manager, connector, shared host tier, copy addresses and metrics are all vLLM's own.
"""


def platform_name():
    return "vllm_cpu_shim.platform.TorchPlatform"
