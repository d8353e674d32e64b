"""A weight transfer backend that takes its tensors from a file, since vLLM's own need a GPU."""

from dataclasses import dataclass

from safetensors.torch import load_file
from vllm.distributed.weight_transfer.base import WeightTransferEngine


@dataclass
class Bucket:
    path: str


class FromFile(WeightTransferEngine):
    init_info_cls, update_info_cls = dict, Bucket

    def update_weights(self, update_info):
        self.receive_weights(self.parse_update_info(update_info))

    def receive_weights(self, update_info):
        self.model.load_weights(load_file(update_info.path).items())

    def do_nothing(self, *_):
        pass

    init_transfer_engine = start_weight_update = finish_weight_update = shutdown = do_nothing
