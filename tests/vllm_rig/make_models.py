"""Writes the rig's models: SmolLM2, tiny ones with random weights for each kind of KV cache, and two LoRA adapters."""

import json
import sys
from pathlib import Path

import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

SMALL = {
    "vocab_size": 49152,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,  # Five times the default, so that the answer depends on every block.
}
GQA = {**SMALL, "num_key_value_heads": 2}
CONFIGS = {
    "tiny-gqa": hf.LlamaConfig(**GQA),
    "tiny-gqa-retrained": hf.LlamaConfig(**GQA),
    "tiny-mla": hf.DeepseekV2Config(
        **SMALL, num_key_value_heads=4, first_k_dense_replace=4, moe_layer_freq=1, q_lora_rank=None
    ),
    "tiny-window": hf.Gemma3TextConfig(
        **GQA, head_dim=32, sliding_window=64, layer_types=["sliding_attention", "full_attention"] * 2
    ),
    "tiny-window-only": hf.MistralConfig(**GQA, head_dim=32, sliding_window=64),
    "tiny-state": hf.Lfm2Config(**GQA, block_dim=128, conv_dim=128, layer_types=["conv", "full_attention"] * 2),
}
LORA_RANK = 8


def download(_name, folder):
    # The files are named because a mirror of the hub may serve a model's files and not their listing.
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    for file in files:
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", file, local_dir=folder)


def write_model(name, folder):
    hf.AutoModelForCausalLM.from_config(CONFIGS[name]).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(folder.parent / "smollm2").save_pretrained(folder)


def write_adapter(_name, folder):
    """For tiny-gqa. It changes the values, and so the KV."""
    tensors = {}
    for layer in range(SMALL["num_hidden_layers"]):
        name = f"base_model.model.model.layers.{layer}.self_attn.v_proj"
        tensors[f"{name}.lora_A.weight"] = torch.randn(LORA_RANK, 128) / 4
        tensors[f"{name}.lora_B.weight"] = torch.randn(64, LORA_RANK) / 4
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": LORA_RANK, "lora_alpha": LORA_RANK, "target_modules": ["v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))


WRITERS = {
    "smollm2": download,
    **dict.fromkeys(CONFIGS, write_model),
    **dict.fromkeys(["adapter-a", "adapter-b"], write_adapter),
}

if __name__ == "__main__":
    for seed, (name, write) in enumerate(WRITERS.items()):
        folder = Path(sys.argv[1], name)
        if not folder.exists():
            partial = folder.with_suffix(".part")
            partial.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(seed)
            write(name, partial)
            partial.rename(folder)
