"""Puts the rig's models in a folder, each one only when it is whole: python -m sglang_cpu_shim make_models FOLDER."""

import json
import math
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

SMALL = {
    "vocab_size": 20000,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16384,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "tie_word_embeddings": False,
}
DENSE = {
    "vocab_size": 49152,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,  # large enough that a wrong page moves the logprobs
}
DENSE_CONFIGS = {
    "tiny-mha": lambda: transformers.LlamaConfig(**DENSE),
    "tiny-mha-retrained": lambda: transformers.LlamaConfig(**DENSE),
    # Unlike Llama, this one can run under DP attention and CP.
    "tiny-qwen3": lambda: transformers.Qwen3Config(**DENSE, head_dim=32),
    "tiny-mla": lambda: transformers.DeepseekV2Config(
        **DENSE,
        first_k_dense_replace=2,
        moe_layer_freq=1,
        q_lora_rank=None,
        kv_lora_rank=64,
        qk_nope_head_dim=32,
        qk_rope_head_dim=16,
        v_head_dim=32,
        # On the CPU, SGLang builds this model only with YaRN.
        rope_parameters={
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 2.0,
            "original_max_position_embeddings": 2048,
        },
    ),
}
HYBRID_CONFIGS = {
    "swa": lambda: transformers.Olmo3Config(
        **SMALL,
        sliding_window=128,
        layer_types=["sliding_attention"] * 3 + ["full_attention"],
        # SGLang ignores a base that is given per layer type, and uses this one.
        rope_parameters={f"{kind}_attention": {"rope_theta": 10000.0} for kind in ("sliding", "full")},
    ),
    "gdn": lambda: transformers.Qwen3NextConfig(
        **SMALL,
        head_dim=16,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        num_experts=2,
        num_experts_per_tok=2,
        moe_intermediate_size=32,
        shared_expert_intermediate_size=32,
    ),
    "kda": lambda: transformers.KimiLinearConfig(
        **{**SMALL, "num_key_value_heads": 4},
        first_k_dense_replace=4,
        kv_lora_rank=32,
        qk_nope_head_dim=16,
        qk_rope_head_dim=8,
        v_head_dim=16,
        linear_attn_config={  # alternating, because each pipeline stage needs both kinds
            "kda_layers": [1, 3],
            "full_attn_layers": [2, 4],
            "num_heads": 4,
            "head_dim": 16,
            "short_conv_kernel_size": 4,
        },
    ),
}
# These have only an output layer: see the shim's stand_in.py.
STAND_INS = {
    "dsa": dict(
        SMALL,
        architectures=["DeepseekV32ForCausalLM"],
        model_type="deepseek_v32",
        kv_lora_rank=512,
        qk_nope_head_dim=128,
        qk_rope_head_dim=64,
        v_head_dim=128,
        index_topk=2048,
        index_head_dim=128,
    ),
    "dsv4": dict(
        SMALL,
        architectures=["DeepseekV4ForCausalLM"],
        model_type="deepseek_v4",
        num_key_value_heads=1,
        head_dim=512,
        qk_rope_head_dim=64,
        index_head_dim=128,
        index_topk=512,
        sliding_window=128,
        compress_ratios=[0, 4, 128, 4],
    ),
}


def write_stand_in(name, folder):
    (folder / "config.json").write_text(json.dumps(STAND_INS[name]))
    head = torch.randn(SMALL["vocab_size"], SMALL["hidden_size"]) / 8
    save_file({"lm_head.weight": head}, folder / "model.safetensors")


def write_hybrid(name, folder):
    model = transformers.AutoModelForCausalLM.from_config(HYBRID_CONFIGS[name](), dtype=torch.float32)
    # The default weights are so small, and forget so fast, that a wrong page would go unnoticed.
    for key, weight in model.state_dict().items():
        if key.endswith("A_log"):
            weight.fill_(math.log(0.01))
        elif weight.ndim > 1:
            weight.normal_(std=weight.shape[-1] ** -0.5)
    model.config.full_attention_interval = 4  # SGLang reads it; transformers drops it
    model.save_pretrained(folder)
    # transformers saves Kimi's dense layers under the name of its sparse ones.
    path = folder / "model.safetensors"
    save_file({k.replace("block_sparse_moe", "mlp"): w.clone() for k, w in load_file(path).items()}, path)


def write_dense(name, folder):
    transformers.AutoModelForCausalLM.from_config(DENSE_CONFIGS[name]()).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(folder.parent / "smollm2").save_pretrained(folder)


def download(_name, folder):
    # The files are named because a mirror of the hub may serve a model's files and not their listing.
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    for file in files:
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", file, local_dir=folder)


WRITERS = {
    "smollm2": download,
    **dict.fromkeys(DENSE_CONFIGS, write_dense),
    **dict.fromkeys(HYBRID_CONFIGS, write_hybrid),
    **dict.fromkeys(STAND_INS, write_stand_in),
}

if __name__ == "__main__":
    for name, write in WRITERS.items():
        folder = Path(sys.argv[1], name)
        if not folder.exists():
            partial = folder.with_suffix(".part")
            partial.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(int(name.endswith("retrained")))
            write(name, partial)
            partial.rename(folder)
