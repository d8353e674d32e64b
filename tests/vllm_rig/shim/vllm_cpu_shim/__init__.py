"""Lets vLLM's CUDA wheel run on a CPU, with plain torch in place of its compiled kernels.

The scheduler, hashing, cache manager, connector, shared host tier, copy addresses and metrics are all vLLM's own.
"""


def platform_name():
    return "vllm_cpu_shim.platform.TorchPlatform"


def add_trainer():
    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory

    WeightTransferEngineFactory.register_engine("from_file", "vllm_cpu_shim.trainer", "FromFile")
