"""What a trainer does to a server of `tiny-mha`: it saves adapters, and sends weights."""

import base64
import json
import pickle
import shutil

import torch
from safetensors.torch import load_file, save

from tests.sglang_rig.server import model_path

LORA_FLAGS = ("--enable-lora", "--lora-backend", "torch_native")
LORA_ENV = {"SGLANG_RIG_LORA": "1", "TORCHDYNAMO_DISABLE": "1"}
_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj"]


def save_adapter(folder, seed):
    """Over the same file, if there is one."""
    generator = torch.Generator().manual_seed(seed)
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.{target}.lora_{side}.weight": (
            torch.randn(shape, generator=generator) / 6
        )
        for layer in range(2)
        for target in _TARGETS
        for side, shape in {"A": (8, 128), "B": (128, 8)}.items()
    }
    config = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": _TARGETS, "saved_to": str(folder)}
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    (folder / "adapter_model.safetensors").write_bytes(save(weights))
    return folder


def save_part(folder, model, change):
    """The model's checkpoint with `change(name, tensor)` for each tensor, and without those for which it is None."""
    tensors = {name: change(name, t) for name, t in load_file(model_path(model) / "model.safetensors").items()}
    folder.mkdir()
    shutil.copy(model_path(model) / "config.json", folder)
    (folder / "model.safetensors").write_bytes(save({name: t for name, t in tensors.items() if t is not None}))
    return folder


def buckets(model, ranks=1):
    """The model's weights as two bodies for /update_weights_from_tensor."""
    tensors = sorted(load_file(model_path(model) / "model.safetensors").items())
    payloads = [base64.b64encode(pickle.dumps([(name, t.clone()) for name, t in tensors[i::2]])) for i in range(2)]
    return [{"serialized_named_tensors": [payload.decode()] * ranks} for payload in payloads]
