"""SGLang's LoRA code pins its index tensors, which a CPU cannot do."""

import functools

import torch


def never_pin():
    torch.Tensor.pin_memory = lambda tensor, *_: tensor
    for name in ("tensor", "zeros"):
        setattr(torch, name, functools.partial(_unpinned, getattr(torch, name)))


def _unpinned(make, *args, pin_memory=False, **kwargs):
    return make(*args, **kwargs)
