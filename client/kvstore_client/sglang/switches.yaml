# Every server argument (lower case) and environment variable (upper case) of SGLang, by its effect on a page's bytes.
# The classes are model-labelled from the source of SGLang 1.0.1. A few switches of 0.5.10 and 0.5.23 are here too.
# A test fails if the pinned SGLang has a switch that is not listed.
#
# A switch under `matter` becomes a trait of the namespace when its condition holds and its value is not the default.
#   unused:   other values that give the same bytes as the default
#   only:     the only values that give other bytes
#   if_given: it does not count where SGLang chose the value
#   follows:  a setting whose value SGLang copies when this one is left out
#   known_by: for a path. `content` reads all of it, `fingerprint` samples a checkpoint, `presence` ignores the value

matter:
  always:
    dsv4_prefill_backend: {only: [flashmla_sparse_q8]}  # Runs DeepSeek-V4's prefill attention in fp8 instead of bf16.
    # These keep activations at 16 bits, where the others quantize them.
    fp4_gemm_runner_backend: {only: [marlin], if_given: true}
    moe_runner_backend: {only: [experimental_sgl_marlin, lora_marlin, marlin], if_given: true}
    # These quantize the experts' activations in a way of their own.
    moe_a2a_backend: {only: [megamoe, flashinfer_megamoe, mooncake, nixl]}
    ep_dispatch_algorithm: {only: [fake]}  # Replaces the router's logits with random numbers.
    offload_mode: {only: [meta]}  # Replaces offloaded weights with uninitialized memory.
    # A decode server gets no prompt KV, and offloads pages computed from garbage.
    disaggregation_transfer_backend: {only: [fake]}
    # These quantize the checkpoint, or load other weights than it has. Dummy weights show in the `weights` trait.
    load_format: {only: [flash_rl, bitsandbytes, expert_pack, private, remote_instance]}
    enable_deterministic_inference: {}  # The operator wants equal bits, so the switches under `rounding` count too.
    rl_on_policy_target: {}  # Gives media prompts plain text positions instead of M-RoPE ones.
    # A folder of separately quantized expert weights that replace the checkpoint's on the CPU.
    kt_weight_path: {known_by: fingerprint}
    # The quantized weights and scales are restored from this checkpoint.
    modelopt_checkpoint_restore_path: {known_by: fingerprint}
    # Setting it swaps online quantization for ModelOpt's calibration.
    modelopt_checkpoint_save_path: {known_by: presence}
    modelopt_export_path: {known_by: presence}  # Setting it swaps online quantization for ModelOpt's calibration.
    decrypted_config_file: {known_by: content}  # The file replaces the checkpoint's config.json.
    ds_channel_config_path: {known_by: content}  # The file ranks the channels by which double sparsity picks tokens.
    # These keys choose weights. The loader's other keys only tune its I/O.
    model_loader_extra_config.qlora_adapter_name_or_path: {known_by: content}
    model_loader_extra_config.pack_path: {known_by: fingerprint}
    model_loader_extra_config.source_path: {known_by: fingerprint}
    model_loader_extra_config.presharded_path: {known_by: fingerprint}
    model_loader_extra_config.manifest_path: {known_by: content}
    model_loader_extra_config.pattern: {}
    # DeepSeek-V4.1 stores no sliding-window KV and rebuilds it approximately on a prefix hit.
    enable_encoder_swa_bounded_replay: {}
    # DeepSeek-V4.1's late layers run only on a prompt's last window, so their sliding-window KV is approximate or never
    # written.
    enable_decoder_swa_bounded_replay: {unused: [false]}
    # With NVFP4 KV only, picks natively laid-out or token-linear block scales, and whether prefill reads an fp8 copy.
    prefill_kv_cache_dequant_dtype: {}
    # trtllm stores uniform 512-wide fp8 rows; flashmla_mega forces the V4.1 layout and quantizes attention's output to
    # MXFP8.
    dsv4_attn_backend: {unused: [flashmla]}
    enable_precise_embedding_interpolation: {}  # Qwen3-VL samples its vision position embeddings at other coordinates.
    enable_deepseek_v4_fp4_indexer: {}  # Stores DeepSeek-V4's C4 indexer keys in FP4 instead of FP8.
    enable_fp4_indexer: {}  # Stores and scores DSA indexer keys in FP4 instead of FP8.
    enable_dsa_fp4_indexer: {}  # Stores and scores DSA indexer keys in MXFP4 on gfx950.
    enable_flashindexer: {}  # ERNIE 5.5's indexer scores with only its top 8 heads, so other tokens are attended to.
    # On gfx950 the fused path stores Hadamard-rotated indexer keys and the AITER writer unrotated ones, at equal size.
    enable_dsa_fused_indexer: {unused: [true]}
    mamba_ssm_dtype: {}  # Sets the dtype of the stored recurrent state; float16 and bfloat16 have equal size.
    enable_scattered_sconv: {}  # Each rank stores only its slice of Inkling's output convolution state.
    enable_quant_communications: {unused: [false]}  # Quantizes tensor-parallel all-reduces to int8.
    enable_w4a4_mxfp4_megamoe: {}  # MegaMoE quantizes activations to MXFP4 instead of FP8.
    flashinfer_mxfp4_moe_precision: {}  # Picks bf16 or fp8 activations for MXFP4 experts.
    deepep_dispatcher_output_dtype: {}  # Sets the precision in which DeepEP sends activations to the experts.
    # Requantizes a shared expert to MXFP4 to fuse it, from FP8 (DeepSeek-V4 with FP4 experts) or BF16 (Quark Qwen on
    # ROCm).
    enforce_shared_experts_fusion: {}
    kt_method: {}  # The quantization of the CPU experts; only with kt_weight_path.
    # Decides which experts use the checkpoint's weights and which the CPU's quantized ones; only with kt_weight_path.
    kt_num_gpu_experts: {}
    # Adds some experts' outputs a layer late; only with kt_weight_path.
    kt_max_deferred_experts_per_token: {unused: [0]}
    dcp_size: {}  # Each rank stores only its interleaved share of a page's tokens.
    cp_kv_layout: {}  # A plugin's layout shards KV across CP ranks instead of replicating it.
    enable_dsa_cache_layer_split: {}  # Each CP rank stores only its own layers of the latents and indexer keys.
    enable_kv_cache_sharding: {}  # Each rank stores only its stripe of the pages.
    # Muse Spark's prefill quantizes expert inputs to NVFP4 with per-token scales instead of the checkpoint's static
    # one.
    enable_megamoe_for_layernorm_sp: {unused: [false]}
    # It runs another implementation of the model (Transformers or MindSpore), which need not keep K and V in the same
    # form.
    model_impl: {unused: [sglang]}
    # It chooses between config.json and params.json, and the Mistral parser changes RoPE's pairing of K elements.
    model_config_parser: {}
    training_free_loop: {}  # It runs a range of layers several times and chooses which pass's KV is kept.
    inkling2_loop_num_passes: {}  # It changes how many times the looped layers run.
    inkling2_loop_share_cache: {}  # All passes write one KV cache, so later tokens read the last pass's KV.
    qsa_indexer_dtype: {unused: [bfloat16]}  # It stores the QSA indexer's keys in FP8 and scores blocks in FP8.
    # It attaches the operator's own code to modules, and a hook can replace their outputs.
    forward_hooks: {unused: [[]]}
    uocr_doc_split: {}  # Unlimited-OCR reads a document in approximate windows, and carries KV between them.
    uocr_doc_page_window: {}
    c128_page_size: {}  # It sets how many tokens a page of DeepSeek-V4's C128 pool covers.
    torchao_config: {}  # It quantizes the projections' weights, and for some values activations, to int8, int4 or FP8.
    enable_double_sparsity: {}  # Decode attends to only the heaviest tokens.
    ds_heavy_channel_num: {}  # It sets how many channels double sparsity picks tokens by.
    ds_heavy_token_num: {}  # It sets how many tokens double sparsity attends to.
    ds_heavy_channel_type: {}  # It chooses which ranking of channels double sparsity uses.
    ds_sparse_decode_threshold: {}  # It sets the length from which double sparsity's decode is sparse.
    # Names the pack of routed-expert weights that the expert_pack load format uses.
    SGLANG_EXPERT_PACK_PATH: {known_by: fingerprint}
    SGLANG_HACK_FLASHMLA_BACKEND: {only: [unified_kv_triton]}  # Gives DeepSeek-V4 another KV format.
    # For Kimi-K3 with FP8 KV on gfx95, prefill quantizes the up-projected Q, K and V to FP8 instead of attending over
    # the latents.
    SGLANG_TRITON_DENSE_PREFILL_ATTN: {}
    # It runs MegaMoE through aiter's MegaMoEv2, with its own activation quantization (a8w4 by default).
    SGLANG_AMD_USE_FLYDSL_MEGA_MOE: {}
    # The shared expert runs inside MegaMoE, with power-of-two scales per 32 values instead of the linear layer's own
    # FP8 scales.
    SGLANG_OPT_DEEPGEMM_MEGA_MOE_FUSE_SHARED_EXPERTS: {}
    # With FP4 KV on SM100, QSA decode quantizes its query and output to fp8 instead of keeping the model dtype.
    SGLANG_QSA_FP4_KV_NATIVE_DECODE: {}
    SGLANG_EXTERNAL_MODEL_PACKAGE: {}  # Replaces SGLang's model code with that of another Python package.
    # Replaces the media processors, which also decide the M-RoPE positions that the feature hash leaves out.
    SGLANG_EXTERNAL_MM_PROCESSOR_PACKAGE: {}
    # Patches old bugs back in, such as wrong draft tokens in chunked prefill and overflowing KV index rows.
    SGLANG_DEBUG_REVERT_PR: {}
    # Skips HiSparse's KV swap-in, so attention reads garbage and later layers' KV is wrong.
    SGLANG_DEBUG_HISPARSE_SKIP_IO: {}
    # Forces draft acceptance and by default reports a fixed token, so decoded KV does not match the token ids in its
    # key.
    SGLANG_SIMULATE_ACC_LEN: {}
    # Under simulated acceptance, decides whether decoded KV is keyed by its real tokens or by a fixed fake one.
    SGLANG_SIMULATE_ACC_TOKEN_MODE: {}
    SGLANG_SIMULATE_UNIFORM_EXPERTS: {}  # Replaces the router's choice of experts with a uniform one.
    SGLANG_SIMULATE_ROUND_ROBIN_EXPERTS: {}  # Replaces the router's choice of experts with a round-robin one.
    # Orders an MHA page by head and then token at equal size; kv_format shows it for the anchor pool only, not for an
    # MHA draft beside an MLA target.
    SGLANG_USE_HND_KVCACHE: {}
    SGLANG_MORI_EP_V2: {}  # With FP4 experts EPv1 combines in fp8 by default and EPv2 in bf16.
    SGLANG_MORI_DISPATCH_DTYPE: {unused: [""]}  # Picks bf16, fp8, mxfp8 or fp4 for the activations sent to experts.
    SGLANG_MORI_COMBINE_DTYPE: {unused: [""]}  # Picks bf16, fp8 or fp4 for the expert outputs sent back.
    SGLANG_USE_MLA_ABSORB_BF16: {}  # Keeps the MLA absorb weights in bf16 instead of requantizing them to MXFP4.
    SGLANG_ROCM_QUICK_ALL_REDUCE_JIT: {}  # Runs an INT4 quick all-reduce in INT8 for small messages.
    # Sets the message size below which the JIT quick all-reduce uses INT8 instead of INT4.
    SGLANG_ROCM_QUICK_REDUCE_INT8_BELOW_MB: {}
    # Quantizes the hidden states to fp8 for the DP gather, so the router and shared experts see rounded values.
    SGLANG_ENABLE_DP_GATHER_FP8: {}
    # The gate/up layout also decides which dtype AITER quantizes the activations of MXFP4 experts to.
    SGLANG_USE_AITER_MOE_GU_ITLV: {}
    # Large batches quantize expert activations to MXFP8 instead of statically scaled fp8.
    SGLANG_GFX1250_W4A8_FLYDSL: {}
    # Sets the batch size from which expert activations are MXFP8 instead of static fp8 (only with
    # SGLANG_GFX1250_W4A8_FLYDSL).
    SGLANG_GFX1250_W4A8_FLYDSL_MIN_TOKENS: {}
    SGLANG_AITER_KV_CACHE_LAYOUT: {}  # vectorized_5d reorders K and V within a page at equal size.
    SGLANG_ROCM_DISABLE_LINEARQUANT: {}  # Leaves the QKV and row-parallel linears unquantized.
    # Small batches keep expert activations in bf16, where AITER would quantize them to MXFP4.
    SGLANG_ROCM_SMALLM_MOE: {}
    SGLANG_ROCM_GDN_ONLINE_MXFP4: {}  # Quantizes Qwen3.5's bf16 GDN projections to MXFP4 after loading.
    # Uses per-channel weight and per-token activation fp8 scales instead of per-tensor ones.
    SGLANG_USE_AITER_FP8_PER_TOKEN: {}
    SGLANG_AMD_FLYDSL_MEGA_QUANT: {unused: [a8w4]}  # Picks the quantization scheme of the FlyDSL MegaMoE experts.
    # Under decode context parallelism the ASM kernel casts the queries to fp8 and Gluon does not.
    SGLANG_AITER_MLA_DECODE_BACKEND: {}
    SGLANG_NPU_ARCH35_REQUANT_BLOCK_FP8: {}  # Requantizes block-FP8 weights to MXFP8 at load, with loss.
    SGLANG_NPU_ENABLE_SPARSE_KV_OFFLOAD: {}  # Leaves only indexer keys in the device pool, without the latents.
    # With sparse KV offload, puts the latents back into the pools of drafts and prefill nodes.
    SGLANG_NPU_ENABLE_FUSED_LIM_COPYSFA: {}
    DEEP_NORMAL_MODE_USE_INT8_QUANT: {}  # Makes Ascend's DeepEP library quantize dispatched activations to int8.
    SGLANG_INT4_WEIGHT: {}  # Reads MoE weights as packed INT4 and rescales their scales.
    SGLANG_FORCE_FP8_MARLIN: {}  # Runs fp8 linears weight-only, so activations are not quantized.
    SGLANG_NVFP4_CKPT_FP8_GEMM_IN_ATTN: {}  # Quantizes DeepSeek's bf16 q_b_proj to block fp8 at load.
    SGLANG_OPT_GLM53_KDA_PTPC_MODULES: {}  # Quantizes the named bf16 KDA projections to fp8 at load.
    SGLANG_FORCE_MXFP8_BLOCK_CONVERT_DENSE: {}  # Requantizes MXFP8 dense linears to block fp8.
    SGLANG_FP8_IGNORED_LAYERS: {}  # Keeps the named layers out of fp8 quantization.
    SGLANG_FP4_IGNORED_LAYERS: {}  # Keeps the named layers out of online NVFP4 quantization.
    # Block-FP8 projections of up to 16 rows keep bf16 activations instead of quantizing them to fp8.
    SGLANG_ENABLE_FP8_SMALL_M_W8A16: {}
    SGLANG_NVFP4_ONLINE_DENSE_LINEAR: {}  # Also quantizes a MoE model's dense linears to NVFP4.
    # Gives the scheme that Humming quantizes or requantizes weights to. SGLang reads it if it is a file.
    SGLANG_HUMMING_ONLINE_QUANT_CONFIG: {}
    # Gives the scheme that Humming quantizes activations to. SGLang reads it if it is a file.
    SGLANG_HUMMING_INPUT_QUANT_CONFIG: {}
    SGLANG_FLASHINFER_MEGAMOE_COMBINE_DTYPE: {}  # Quantizes expert outputs to mxfp8 or nvfp4 for the combine.
    # Scales NVFP4 expert activations per token instead of by the checkpoint's static scale.
    SGLANG_FLASHINFER_NVFP4_PER_TOKEN_ACTIVATION: {}
    SGLANG_FLASHINFER_CUTEDSL_NVFP4_W4A16: {}  # Keeps activations in bf16 instead of NVFP4.
    FLASHINFER_NVFP4_4OVER6: {}  # Switches NVFP4 quantization to the 4-over-6 choice of block scales.
    FLASHINFER_NVFP4_4OVER6_E4M3_USE_256: {}  # Under 4-over-6, derives the global scale from 256 instead of 448.
    FLASHINFER_NVFP4_4OVER6_ERR_MODE: {}  # Under 4-over-6, picks the error measure that chooses each block's scale.
    SGLANG_SKIP_SOFTMAX_PREFILL_THRESHOLD_SCALE_FACTOR: {unused: [0]}  # Skips low-scoring attention blocks in prefill.
    # Skips low-scoring attention blocks in decode and verify.
    SGLANG_SKIP_SOFTMAX_DECODE_THRESHOLD_SCALE_FACTOR: {unused: [0]}
    # On SM120, stores DeepSeek-V4's sliding-window KV in 64-token physical pages instead of 256.
    SGLANG_OPT_SM120_DIRECT_SWA_KV: {}
    # On Blackwell, DeepGEMM requantizes block-FP8 weights and activations to power-of-two scales (on Hopper mostly a
    # kernel choice).
    SGLANG_ENABLE_JIT_DEEPGEMM: {}
    # On SAIL, sends MXFP4 experts to the FP4xFP4 DeepGEMM runner, which quantizes activations to fp4.
    SGLANG_SAIL_DEEPGEMM_MOE: {}
    SGLANG_SAIL_DEEPGEMM_MXFP4_W4A16: {}  # On SAIL, runs MXFP4 experts with bf16 activations instead of fp4.
    # On SAIL, runs MXFP4 experts with bf16 activations instead of fp4, through the MMA kernel.
    SGLANG_SAIL_DEEPGEMM_MXFP4_W4A16_MMA: {}
    SGLANG_USE_DEEPGEMM_BMM: {}  # On Hopper, runs the MLA absorb products in fp8 instead of bf16.
    SGLANG_DEEPEP_BF16_DISPATCH: {}  # Sends activations to experts in bf16 instead of quantizing them.
    SGLANG_NIXL_EP_BF16_DISPATCH: {}  # Sends activations to experts in bf16 instead of fp8.
    SGLANG_MOONCAKE_EP_BF16_DISPATCH: {}  # Sends activations to experts in bf16 instead of fp8.
    # Mode 0 makes the sparse-attention top-k approximate; 1 and 2 are exact and differ only in ties.
    SGLANG_TOPK_V2_MODE: {unused: [1, 2]}
    SGLANG_MINICPM_DENSE_AS_SPARSE: {}  # Uses sparse attention also below MiniCPM's dense length.
    SGLANG_MINICPM_FORCE_DENSE: {}  # Replaces MiniCPM's sparse attention with dense attention.
    SGLANG_MAMBA_CONV_DTYPE: {}  # Sets the dtype of the stored convolution state; float16 and bfloat16 have equal size.
    SGLANG_MAMBA_SSM_DTYPE: {}  # Sets the dtype of the stored recurrent state.
    # Runs FP4 experts as block-FP8 ones, which changes how their activations are quantized.
    SGLANG_DSV4_FP4_DEQUANT: {}
    SGLANG_DSV4_KV_LAYOUT: {}  # Picks DeepSeek-V4's KV format; v41 and v41_new differ in byte order at equal size.
    SGLANG_DSV4_COMPRESSED_KV_LAYOUT: {}  # Stores the compressed KV as fp8 or fp4 under the V4.1 layouts.
    SGLANG_DSV4_UNIFIED_KV_FP8: {}  # Stores the unified KV pool as fp8 plus a bf16 RoPE pool instead of bf16.
    SGLANG_DSV4_DENSE_MXSCALE: {}  # Quantizes dense layers' activations with power-of-two scales instead of fp32 ones.
    # Chooses which dense layers get power-of-two activation scales under SGLANG_DSV4_DENSE_MXSCALE.
    SGLANG_DSV4_DENSE_MXSCALE_SHAPES: {}
    SGLANG_DSV4_COMPRESS_STATE_DTYPE: {unused: [fp32]}  # Sets the dtype of DeepSeek-V4's stored compressor state.
    # Prefill attends in bf16 where the v41_new layout's kernel would quantize queries to MXFP8; only rounding under
    # other layouts.
    SGLANG_OPT_HIP_OPUS_SPARSE_PREFILL: {}
    SGLANG_HIP_DSV41_INDEX_K_PAGE8: {}  # Reorders the ratio-1 indexer keys within a page at equal size.
    SGLANG_OPT_FUSED_WO_B_AR_FP8_GATHER: {}  # Sends the fused wo_b all-gather as fp8 instead of bf16.
    # Chooses which batches use MegaMoE, whose NVFP4 activations take a static outer scale instead of a dynamic one.
    SGLANG_OPT_INKLING2_MEGA_MOE_MIN_TOKENS: {}
    SGLANG_DSA_HIP_DISABLE_PRESHUFFLE: {}  # Stores the indexer keys unshuffled (and makes the page size 1).
    # On NVIDIA the unfused indexer stores Hadamard-rotated keys, the fused one unrotated keys (non-NeoX models).
    SGLANG_DISABLE_DSA_INDEXER_FUSION: {}
    # The legacy writer stores Hadamard-rotated indexer keys, the fused one unrotated keys.
    SGLANG_DISABLE_AITER_FUSED_FP8_DSA_INDEXER: {}
    SGLANG_ROCM_MUSE_EXTEND_FP8_Q: {}  # Quantizes Muse Spark's prefill queries to fp8.
    SGLANG_ROCM_MUSE_EXTEND_GLUON: {}  # When off, sliding layers' prefill queries stay bf16 instead of fp8 on gfx950.
    SGLANG_ROCM_MUSE_EXTEND_SWA_GLUON: {}  # Quantizes sliding layers' prefill queries to fp8 on gfx950.
    SGLANG_ROCM_MUSE_GFX1250_EXTEND: {}  # Quantizes sliding layers' prefill queries to fp8 on gfx1250.
    SGLANG_ROCM_MUSE_VERIFY_FP8: {}  # Runs verify attention with fp8 queries and probabilities instead of bf16.
    # When off, full layers' verify attention falls from a bf16 kernel to an fp8 one.
    SGLANG_ROCM_MUSE_VERIFY_FLYDSL: {}
    SGLANG_ROCM_MUSE_VERIFY_SWA_GQA: {}  # Selects fp8 verify kernels for sliding layers on gfx1250.
    SGLANG_ROCM_MUSE_VERIFY_FULL_V2: {}  # Selects the verify kernel with fp8 queries on gfx1250 or without FlyDSL.
    SGLANG_ROCM_MUSE_DENSE_FP8: {}  # Runs Muse Spark's bf16 dense projections on fp8 weights and activations.
    SGLANG_ROCM_MUSE_PREFILL_DENSE_FP8: {}  # Runs prefill's dense projections on fp8 weights and activations.
    # When off, small decode batches' QKV projection falls from bf16 to fp8 weights.
    SGLANG_ROCM_MUSE_FUSED_QKV_CACHE: {}
    SGLANG_ROCM_MUSE_QK_ROPE_CACHE: {}  # When off, small decode batches' QKV projection falls from bf16 to fp8 weights.
    SGLANG_ROCM_MUSE_COMPACT_A4_VERIFY: {}  # Quantizes the experts' activations to MXFP4 in verify batches.
    SGLANG_ROCM_MUSE_A4W4_MOE: {}  # Quantizes the experts' activations to MXFP4 in prefill.
    SGLANG_ROCM_MUSE_GFX1250_A8W4: {}  # Quantizes the experts' activations to fp8 on gfx1250.
    SGLANG_ROCM_MUSE_SHARED_ROUTER_POOLER: {}  # Gates the path that runs the decode pooler in fp8 instead of bf16.
    SGLANG_ROCM_MUSE_JOINT_ROUTER_POOLER: {}  # Gates the path that runs the decode pooler in fp8 instead of bf16.
    # Keeps MiniMax-M3's queries and stored index keys in bf16 instead of fp8 on SM100.
    SGLANG_DISABLE_M3_FP8_ATTN_GEMM: {}
    SGLANG_MINIMAX_M3_INDEX_TOPK_FREQ: {}  # Makes layers reuse an earlier layer's choice of sparse blocks.
    SGLANG_OPT_MINIMAX_M3_FP8_INDEX_CACHE: {}  # Stores the index keys in fp8 instead of the model's dtype on gfx95.
    SGLANG_MINIMAX_M3_AMD_KV_FORMAT: {}  # Stores M3.1's KV and index keys as packed NVFP4 or as fp8.
    # Keeps quick all-reduce on for MiniMax-M3, so that ROCM_QUICK_REDUCE_QUANTIZATION quantizes its communication.
    SGLANG_M3_ALLOW_CUSTOM_AR: {}
    SGLANG_KV_CANARY_PERTURB_REQ_TO_TOKEN_PROB: {}  # Points a request at another request's KV slots at random.
    SGLANG_KV_CANARY_PERTURB_REAL_KV_USED_PROB: {}  # Flips bytes of KV in use.
    SGLANG_KV_CANARY_PERTURB_REAL_KV_UNUSED_CACHE_PROB: {}  # Flips bytes of cached KV.
    SGLANG_KV_CANARY_PERTURB_REAL_KV_POST_FORWARD_PROB: {}  # Flips bytes of KV just written.
    # Sets the batch size from which AITER's MXFP4 experts take fp8 activations instead of bf16.
    AITER_BF16_FP8_MOE_BOUND: {unused: ["256"]}
    # With Triton below 3.5, stores FP8 indexer keys in 16x16 tiles instead of rows, at the same size.
    AITER_ENABLE_AOT_GLUON_PA_MQA_LOGITS: {unused: [false]}
    AITER_FORCE_A8W4: {unused: [false]}  # Runs AITER's MXFP4 experts on fp8 activations instead of fp4.
    # Keeps each expert's down-projection output in fp8 instead of bf16 before the top-k sum.
    AITER_OPUS_STAGE2_FP8: {unused: [true]}
    AITER_SITUV2_A4W4: {unused: [false]}  # Quantizes the activations of SiTU MXFP4 experts to fp4.
    AITER_SITUV2_A8W4: {unused: [false]}  # Quantizes the activations of SiTU MXFP4 experts to MXFP8.
    BIAS_PREP_ONLY: {unused: [false]}  # A benchmark hook that skips FA4's attention kernel on calls with a bias.
    DG_USE_FP8_COMBINE: {unused: [false]}  # Sends MegaMoE's expert outputs to the combine in fp8 instead of bf16.
    # Off, Muse Spark's decode QKV projection gets no fp8 input and runs in bf16 instead of fp8.
    MUSE_FUSE_FFN_BOUNDARY: {unused: [true]}
    MUSE_ROUTER_GEMV: {unused: [true]}  # Off, Muse Spark's decode pooler leaves the joint fp8 kernel and runs in bf16.
    # Quantizes large tensor-parallel all-reduces to INT8, INT6 or INT4.
    ROCM_QUICK_REDUCE_QUANTIZATION: {unused: [NONE, FP]}
    SGLANG_AITER_FP8_PREFILL_ATTN: {unused: [true]}  # Runs MLA prefill attention on fp8 Q, K and V instead of bf16.
    # Runs MLA prefill over a cached prefix on fp8 Q, K and V on gfx1250.
    SGLANG_AITER_GFX1250_FP8_PREFILL_ATTN: {unused: [false]}
    SGLANG_DSV4_Q8KV8_PREFILL: {}  # Forces DeepSeek-V4's sparse prefill attention onto or off fp8 Q and KV.
    SGLANG_FORCE_MXFP8_BLOCK_CONVERT: {unused: [false]}  # Requantizes MXFP8 weights to 128x128 block fp8 at load.
    # With DSPARK, keeps the MLA latent and RoPE key in one combined row instead of two buffers.
    SGLANG_NPU_USE_FLASH_MLA: {unused: [false]}
    # Changes which layers a pipeline stage's part holds, even where its size stays equal.
    SGLANG_PP_LAYER_PARTITION: {}
    SGLANG_USE_FIA_NZ: {unused: [false]}  # Writes MLA pages in NZ tile order at the same size.

  with_draft:  # A speculative draft stores KV.
    # As load_format, for the draft's weights.
    speculative_draft_load_format:
      only: [dummy, flash_rl, bitsandbytes, expert_pack, mistral, private, remote_instance]
    speculative_draft_model_quantization: {follows: quantization}  # It quantizes the draft's weights.
    decrypted_draft_config_file: {known_by: content}  # The file replaces the draft's config.json.
    model_loader_extra_config.draft_presharded_path: {known_by: fingerprint}  # Chooses the draft's weights.
    speculative_draft_kv_cache_dtype: {}  # It sets the dtype of the draft's KV.
    # It limits a Llama EAGLE-3 draft's attention to a window, which changes the KV of any draft layer after the first.
    speculative_draft_window_size: {}
    # The draft's KV lives in a ring per request, so pages hold none of it.
    speculative_dflash_draft_kv_ring: {unused: [false]}
    # It quantizes the draft's MoE activations to FP4 instead of FP8, which reaches the KV of any draft layer after the
    # first.
    speculative_enable_w4a4_mxfp4_megamoe: {unused: [false]}
    # An explicit draft quantization quantizes, or leaves unquantized, draft layers that the same inherited value would
    # not.
    _speculative_draft_quantization_explicitly_set: {unused: [false]}
    # On ROCm with fp8 KV, turning it off quantizes the draft-extend query to fp8, which changes a multi-layer draft's
    # later KV.
    SGLANG_AITER_UNIFIED_DRAFT_EXTEND: {}
    # On ROCm, stores a windowed DFLASH draft's KV with the target's sliding-window pages instead of with every full
    # page.
    SGLANG_ROCM_ENABLE_DFLASH_SWA_DRAFT_KV: {}
    # On NPU, folds the target's QuaRot rotation into a DSpark draft's input weights.
    SGLANG_NPU_GLM_DSPARK_APPLY_QUAROT_TO_DRAFT: {}
    # Leaves the draft's KV unwritten for tokens decoded while adaptive drafting is off.
    SGLANG_SPEC_SKIP_ZERO_STEP_DRAFT_EXTEND: {}
    # When off, multi-layer MTP draft rows computed from rejected tokens are not rewritten.
    SGLANG_ENABLE_MTP_BOUNDARY_KV_FIX: {}

  with_indexer:  # The model has sparse attention with an indexer, as DeepSeek-V3.2 and V4 do.
    # Any other backend attends densely, and writes no indexer keys.
    attention_backend: {unused: [dsa, nsa, dsv4, compressed, ascend]}
    prefill_attention_backend: {unused: [dsa, nsa, dsv4, compressed, ascend]}
    decode_attention_backend: {unused: [dsa, nsa, dsv4, compressed, ascend]}
    # Shuffles the DSA and DeepSeek-V4 indexer keys within a page at equal size, and enables AITER's own quantization
    # paths.
    SGLANG_USE_AITER: {}
    # Above the model's index_topk, it makes prefill attend densely where the model is sparse.
    SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD: {unused: [0], follows: index_topk}
    # Above the model's index_topk, prefill attends densely where it would be sparse.
    SGLANG_NSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD: {unused: [0], follows: index_topk}

  with_mistral_files:  # The checkpoint has Mistral's own format, maybe beside the usual one.
    load_format: {if_given: true}  # The two formats order K differently.

  with_fp8_kv:
    # These apply the checkpoint's KV scales differently from the other backends.
    attention_backend: {only: [torch_native, flex_attention, wave, triton]}
    prefill_attention_backend: {only: [torch_native, flex_attention, wave, triton]}
    decode_attention_backend: {only: [torch_native, flex_attention, wave, triton]}
    dsa_prefill_backend: {only: [flashmla_sparse_q8]}  # Quantizes the queries too.
    # With an fp8 KV cache, selects an attention path that also quantizes the queries to fp8.
    SGLANG_USE_AITER_UNIFIED_ATTN: {}
    # Turning it off sends 12-head fp8 MLA to the ASM kernel, whose long verify casts the queries to fp8.
    SGLANG_AITER_MLA_GLUON: {}
    # With an fp8 KV cache the ASM verify can cast the queries to fp8, and Gluon does not.
    SGLANG_AITER_MLA_VERIFY_BACKEND: {}
    SGLANG_TRITON_FP8_PREFILL_ATTN: {}  # Casts Q, K and V to fp8 for Kimi-K3's prefill attention.

  with_wider_kv:  # The KV is not fp8.
    # These quantize the cache to fp8 for attention.
    dsa_prefill_backend: {only: [flashmla_kv, flashmla_sparse_q8]}
    dsa_decode_backend: {only: [flashmla_kv, flashmla_sparse_q8]}

  deterministic:
    # These are `rounding` switches that name files.
    init_expert_location: {known_by: content}
    moe_ascend_ops_config: {known_by: content}
    SGLANG_MOE_CONFIG_DIR: {known_by: content}

# These change a page, and show in something else: a trait that namespace.py sets, an adapter's id, a part's shape, or
# another switch.
covered: >
  attn_cp_size attn_dp_size device disable_hybrid_swa_memory dtype enable_cp_tp_group_sharing enable_lora
  enable_multi_layer_eagle enable_page_major_kv_layout enable_prefill_cp enable_unified_memory hicache_io_backend
  hicache_mem_layout hicache_storage_head_partition hicache_storage_key_scheme hicache_storage_layer_partition
  indexer_kv_cache_dtype json_model_override_args kv_cache_dtype lora_paths lora_target_modules model_path
  modelopt_quant nsa_decode_backend nsa_prefill_backend page_size pp_size quantization quantization_param_path revision
  speculative_algorithm speculative_draft_model_path speculative_draft_model_revision speculative_num_steps tp_size
  SGLANG_DSV4_FP4_EXPERTS SGLANG_ENABLE_DETERMINISTIC_INFERENCE SGLANG_ENABLE_DFLASH_DRAFT_KV_RING
  SGLANG_ENABLE_MINIMAX_M3_AMD_QUICK_REDUCE_INT4 SGLANG_NPU_W4A4_NEW_PACKING SGLANG_USE_CPU_ENGINE SGLANG_USE_MODELSCOPE

# These choose another kernel or order of summation for the same mathematics. SGLang's own results vary that much from
# batch to batch, so they count only under deterministic inference. Some of them are listed above as well.
rounding: >
  _speculative_moe_runner_backend_explicitly_set attention_backend attn_cp_size attn_dp_size bf16_gemm_backend
  boundary_reduction cp_strategy dcp_comm_backend dcp_replicate_q_proj decode_attention_backend deepep_mode
  deepep_v2_mode disable_aiter_allreduce_fusion_in_decode disable_aiter_allreduce_fusion_in_prefill
  disable_attn_tp_gather disable_chunked_prefix_cache disable_custom_all_reduce disable_flashinfer_autotune
  disable_flashinfer_cutlass_moe_fp4_allgather disable_multimodal disable_shared_experts_fusion dsa_decode_backend
  dsa_paged_mqa_logits_backend dsa_prefill_backend dsa_topk_backend dsa_triton_union dsv4_prefill_backend dwdp_size
  elastic_ep_backend enable_aiter_allreduce_fusion enable_amd_monokernel enable_attn_tp_input_scattered
  enable_cp_decode_attn_tp enable_dense_mlp_attn_tp enable_eplb enable_flashmla_prefill_token_packing
  enable_fused_moe_sum_all_reduce enable_fused_qk_norm_rope enable_layernorm_sp enable_lean_attention
  enable_linear_replayssm enable_linear_replayssm_spec enable_mamba_cache_stochastic_rounding enable_mscclpp
  enable_multimodal enable_nccl_nvls enable_nvidia_megakernel enable_paged_experts enable_shared_experts_attn_tp
  enable_single_batch_overlap enable_symm_mem enable_tf32_matmul enable_torch_compile enable_torch_symm_mem
  enable_two_batch_overlap enable_waterfill enforce_disable_flashinfer_allreduce_fusion ep_num_redundant_experts ep_size
  eplb_algorithm experts_shared_outer_loras flashinfer_a2a_dispatch_type flashinfer_allreduce_fusion_backend
  flashinfer_autotune_skip_ops flashinfer_mla_disable_ragged fp4_gemm_runner_backend fp8_gemm_runner_backend fuseep_mode
  language_model_only layernorm_sp_min_tokens linear_attn_backend linear_attn_decode_backend linear_attn_prefill_backend
  linear_attn_verify_backend linear_replayssm_cache_len lora_backend lora_use_virtual_experts mamba_backend
  mamba_cache_philox_rounds max_lora_chunk_size mm_attention_backend mm_enable_dp_encoder moe_a2a_backend
  moe_dense_tp_size moe_dp_size moe_runner_backend paged_experts_num_resident prefill_attention_backend
  shared_experts_tp_size speculative_attention_mode speculative_boundary_reduction speculative_draft_attention_backend
  speculative_dsa_topk_backend speculative_moe_a2a_backend speculative_moe_runner_backend torch_compile_max_bs tp_size
  triton_attention_num_kv_splits triton_attention_split_tile_size AITER_CONFIG_GROUPED_FMOE AITER_CUSTOM_AR_MAX_SIZE
  ASCEND_USE_FA ASCEND_USE_FIA ASCEND_USE_PAGED_MTP CCL_SYCL_ALLREDUCE_ARC CUTE_DSL_ARCH CUTE_DSL_PTXAS_PATH CU_NUM
  FA_DISABLE_2CTA FLASHINFER_DISABLE_FP4_QUANT_FAST_MATH FLASHINFER_NVFP4_4OVER6_ERR_USE_FAST_MATH
  FLASHINFER_USE_CUDA_NORM FLASH_ATTENTION_ARCH FLA_USE_FAST_OPS FLYDSL_FP8_MQA_LOGITS_VARIANT GPU_ARCHS MEGA_USE_NCU
  MINIMAX_NPU_PREFILL_BSQ MORI_ENABLE_SDMA MUSE_AITER_DENSE MUSE_FUSE_QK_NORM MUSE_MOE_BACKEND MUSE_MOE_FP4_MODE
  MUSE_MOE_SPLITK MUSE_SPARK_NVFP4_NATIVE_FINALIZE NCCL_ALGO NCCL_MAX_NCHANNELS NCCL_MIN_NCHANNELS NCCL_MNNVL_ENABLE
  NCCL_NVLS_ENABLE ROCM_QUICK_REDUCE_CAST_BF16_TO_FP16 ROCM_QUICK_REDUCE_MAX_SIZE_BYTES_MB
  SGLANG_AITER_ASM_PREFILL_HD128 SGLANG_AITER_DECODE_PARTITION_BUCKETS SGLANG_AITER_FUSE_RMSNORM_PAD
  SGLANG_AITER_GFX942_BLOCKSCALE_USE_CK SGLANG_AITER_INTREE_GEMM_TUNE SGLANG_AITER_INTREE_MHC_TILE_M16
  SGLANG_AITER_K3_OPT SGLANG_AITER_MEGA_EPLB_PREFILL_ONLY SGLANG_AITER_MLA_AUTO_KV_SPLITS SGLANG_AITER_MLA_GLUON
  SGLANG_AITER_MLA_PERSIST SGLANG_AITER_MLA_PREFIX_FUSED_K SGLANG_AITER_MLA_VERIFY_BACKEND
  SGLANG_AITER_PAGED_PREFILL_ASM SGLANG_AITER_UNIFIED_VERIFY SGLANG_BATCH_INVARIANT_OPS_ENABLE_MM_DEEPGEMM
  SGLANG_BATCH_INVARIANT_OPS_ENABLE_MM_FALLBACK_VARIANT SGLANG_BEAM_SHARED_CONTEXT_KERNEL
  SGLANG_CHUNKED_PREFIX_CACHE_THRESHOLD SGLANG_CI_DISABLE_MOE_FUSED_FUNC SGLANG_CPU_GRAPH_COMPILE_BACKEND
  SGLANG_CUSTOM_ALL_REDUCE_V2_MAX_SIZE_KB SGLANG_DCP_PUSH_COMBINE_MAX_ROWS SGLANG_DEEPEP_V2_ENABLE_PREFILL_EXPAND
  SGLANG_DEEPGEMM_MASKED_MEMORY_BUDGET_FRACTION SGLANG_DEEPGEMM_STANDARD_LAYOUT SGLANG_DEEP_SELECT_MULTIWAVE
  SGLANG_DETERMINISTIC_NCCL_NCHANNELS SGLANG_DISABLED_MODEL_ARCHS SGLANG_DISABLE_FUSED_AR_QUANT
  SGLANG_DISABLE_GFX115_KERNELS SGLANG_DISABLE_KDA_PREFILL_GRAPH_EXTEND SGLANG_DISABLE_LEAN_ATTENTION SGLANG_DISABLE_MSA
  SGLANG_DISABLE_SILU_FP4_QUANT_FUSION SGLANG_DISABLE_STATIC_WATERFILL SGLANG_DP_SHARED_EXPERT_LOCAL
  SGLANG_DP_USE_GATHERV SGLANG_DP_USE_REDUCE_SCATTER SGLANG_DSA_FUSE_TOPK SGLANG_DSA_INDEXER_BF16_LOGITS
  SGLANG_DSA_TOPK_BROADCAST SGLANG_DSA_TOPK_FLASHINFER_DETERMINISTIC SGLANG_DSA_TOPK_FLASHINFER_TIE_BREAK
  SGLANG_DSPARK_STACKED_CTX_KV SGLANG_DSV4_FLYDSL_DECODE SGLANG_DSV4_FLYDSL_DECODE_H128 SGLANG_DSV4_FLYDSL_DECODE_SOURCE
  SGLANG_DSV4_FP8_DECODE_SPLIT_CTX SGLANG_DSV4_FP8_DECODE_SPLIT_MODEL SGLANG_DSV4_FP8_HCA_PERSIST
  SGLANG_DSV4_FP8_HCA_PERSIST_MIN_ROWS SGLANG_DSV4_GROUPED_ASM SGLANG_DSV4_USE_BF16_KV_QUANT_SOURCE
  SGLANG_ENABLE_BEAM_SHARED_CONTEXT_ATTENTION SGLANG_ENABLE_DCP_PUSH_COMBINE
  SGLANG_ENABLE_DETERMINISTIC_FLASHINFER_BI_KERNELS SGLANG_ENABLE_DSA_DCP_FUSED_TOPK SGLANG_ENABLE_DSA_Q8KV8_BORN_FP8_Q
  SGLANG_ENABLE_FP8_BLOCK_GEMV SGLANG_ENABLE_FUSED_KDA_OUTPUT_QUANT SGLANG_ENABLE_GDN_DECODE_FUSED_PROJ_CONV
  SGLANG_ENABLE_GDN_PREFILL_GRAPH_EXTEND SGLANG_ENABLE_GDN_REPLAYSSM_VERIFY_CUDA SGLANG_ENABLE_LORA_CSGMV_SPLIT_K
  SGLANG_ENABLE_MOE_DEFERRED_FINALIZE SGLANG_ENABLE_MUSE_SPARK_AG_NORM_FUSION
  SGLANG_ENABLE_NV_MEGA_RUNTIME_K31_GB_OPTIMIZATION SGLANG_ENABLE_NV_MEGA_RUNTIME_OPTIMIZATION
  SGLANG_ENABLE_PCIE_IPC_ALLREDUCE SGLANG_ENABLE_PREFILL_GRAPH_IDLE_RANK_EAGER SGLANG_ENABLE_QWEN4_PLE_FUSION
  SGLANG_ENABLE_QWEN_MOE_FINALIZE_GATE_FUSION SGLANG_ENABLE_ROCM_K3_ROW_SHARDED_ROUTED_FRONT
  SGLANG_ENABLE_ROCM_K3_ROW_SHARDED_STREAM SGLANG_ENABLE_TORCH_COMPILE SGLANG_EXPERIMENTAL_LORA_OPTI
  SGLANG_EXPERIMENTAL_ONLINE_C128_MTP SGLANG_FLASHINFER_AUTOTUNE_EXTEND SGLANG_FLASHINFER_DECODE_SPLIT_TILE_SIZE
  SGLANG_FLASHINFER_MEGAMOE_IN_KERNEL_FC2_REDUCE SGLANG_FLASHINFER_MOE_FUSED_FINALIZE
  SGLANG_FLASHINFER_PREFILL_SPLIT_TILE_SIZE SGLANG_FLASHINFER_USE_PAGED SGLANG_FLASHINFER_USE_TENSOR_CORE
  SGLANG_FORCE_CONFIDENTIAL_COMPUTE SGLANG_FORCE_CUSTOM_ALL_REDUCE_V2_PULL_SIZE_KB
  SGLANG_FORCE_CUSTOM_ALL_REDUCE_V2_PUSH_SIZE_KB SGLANG_FORCE_FUSED_OP_BACKEND SGLANG_FORCE_LEAN_GRID_CU_MULT
  SGLANG_FP8_PAGED_MQA_LOGITS_TORCH SGLANG_FUSED_MLA_ENABLE_ROPE_FUSION SGLANG_FUSED_ROPE_KV_TILED SGLANG_GDN_CHUNK_H_BV
  SGLANG_GDN_CHUNK_H_NUM_STAGES SGLANG_GDN_CHUNK_H_NUM_WARPS SGLANG_GEMMA4_AR_FUSION SGLANG_GEMMA4_AR_FUSION_MAX_TOKENS
  SGLANG_GFX1250_W4A8_BACKEND SGLANG_GFX1250_W4A8_FUSED_GATHER_QUANT SGLANG_GFX1250_W4A8_KERNEL_GATHER
  SGLANG_HACK_FLASHMLA_BACKEND SGLANG_HIP_DP_ROUTED_MXFP8_GATHER SGLANG_HIP_DP_ROUTED_MXFP8_GATHER_PREFILL
  SGLANG_HIP_DSV41_MEGA_MHC SGLANG_HIP_DSV41_MEGA_MHC_MAX_ROWS SGLANG_HIP_DSV41_RADIX_TOPK
  SGLANG_HIP_DSV41_RADIX_TOPK_MIN_ROWS SGLANG_HIP_DSV41_RADIX_TOPK_MIN_WIDTH SGLANG_HIP_FOLD_ENCODER_SWA_REPLAY
  SGLANG_HIP_FP4_INDEXER_OPUS_PREFILL SGLANG_HIP_FP4_INDEXER_ROWGROUP SGLANG_HUMMING_MOE_GEMM_TYPE
  SGLANG_HUMMING_USE_F16_ACCUM SGLANG_INKLING_RS_MM_PREPROCESS SGLANG_IS_FLASHINFER_AVAILABLE SGLANG_K3_AR_FUSION
  SGLANG_K3_FUSED_FRONT SGLANG_K3_RADIX4_TOPK SGLANG_K3_SHARDED_MOE SGLANG_K3_SP_ATTN_RES SGLANG_K3_SP_COLLECTIVE
  SGLANG_LORA_CONFIG_DIR SGLANG_LORA_DENSE_CONFIG_DIR SGLANG_LORA_MOE_CONFIG_DIR SGLANG_M3_USE_AITER_FUSED_QKNORM
  SGLANG_MAX_KV_CHUNK_CAPACITY SGLANG_MINICPM_FUSE_TOPK SGLANG_MINIMAX_M3_FUSED_MOE_COMBINE
  SGLANG_MINIMAX_M3_FUSED_SWIGLU_MXFP8 SGLANG_MINIMAX_M3_INDEXER_CP SGLANG_MINIMAX_NPU_NATIVE_ATTN
  SGLANG_MINIMAX_NPU_NATIVE_INDEXER SGLANG_MINIMAX_NPU_PREFILL_FIA SGLANG_MINIMAX_NPU_PREFILL_MAIN_BPS
  SGLANG_MINIMAX_VIT_TOKEN_BLOCK SGLANG_MLA_DECODE_TUNE SGLANG_MLA_HCA_KV_SPLITS SGLANG_MLX_FUSE_SWIGLU
  SGLANG_MLX_USE_CUSTOM_ROPE SGLANG_MOE_DEFERRED_FINALIZE_MAX_TOKENS SGLANG_MOE_NVFP4_DISPATCH
  SGLANG_MORI_DISPATCH_INTER_KERNEL_SWITCH_THRESHOLD SGLANG_MORI_RECV_BOUND SGLANG_MUSE_SPARK_HOPPER_KERNELS
  SGLANG_NCCL_SO_PATH SGLANG_NPU_DCP_EXTEND_QUERY_GATHER_MAX_TOKENS SGLANG_NPU_DISABLE_ACL_FORMAT_WEIGHT
  SGLANG_NPU_ENABLE_FUSED_GMM_SWIGLU_QUANT SGLANG_NPU_ENABLE_STATIC_KERNEL SGLANG_NPU_FORWARD_NATIVE_GELUTANH
  SGLANG_NPU_FORWARD_NATIVE_GEMMA_RMS_NORM SGLANG_NPU_MOE_SITU_MXFP8_FUSED SGLANG_NPU_USE_FIAS_V2_BSND
  SGLANG_NPU_USE_MLAPO SGLANG_NVIDIA_MEGAKERNEL_SLOTS SGLANG_OPT_BEAM_DECODE_GEMV SGLANG_OPT_BF16_FP32_GEMM_ALGO
  SGLANG_OPT_CUTEDSL_EP_DEFERRED_FINALIZE SGLANG_OPT_DEEPGEMM_HC_PRENORM SGLANG_OPT_DEEPGEMM_MEGA_GATE
  SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK SGLANG_OPT_DFLASH_TP_AUX_FC SGLANG_OPT_DG_COMPACT_EAGER
  SGLANG_OPT_DSV41_BF16_INDEX_LOGITS SGLANG_OPT_DSV41_LARGE_PREFILL_SCORE_BUDGET SGLANG_OPT_DSV41_MEGA_MHC_PREFILL
  SGLANG_OPT_DSV41_SM90_DEEPGEMM_PREFILL SGLANG_OPT_DSV41_TRITON_PREFILL_SELECTION
  SGLANG_OPT_DSV41_VERIFY_INDEXER_BF16_K_REUSE SGLANG_OPT_DSV4_INDEXER_TP_SHARD SGLANG_OPT_DSV4_NONPAGED_INDEXER
  SGLANG_OPT_DSV4_NONPAGED_INDEXER_MIN_QUERY_TOKENS SGLANG_OPT_ERNIE5_5_FUSE_INEXACT SGLANG_OPT_FLASHMLA_SPARSE_PREFILL
  SGLANG_OPT_FP8_WO_A_FUSED_INVROPE SGLANG_OPT_FP8_WO_A_GEMM SGLANG_OPT_FUSED_KDA_VERIFY
  SGLANG_OPT_FUSED_QK_NORM_ROPE_VERIFY SGLANG_OPT_FUSED_WO_B_AR SGLANG_OPT_FUSE_MHC_POST_PRE
  SGLANG_OPT_FUSE_SWIGLU_INTERLEAVED SGLANG_OPT_FUSE_WQA_WKV SGLANG_OPT_GATE_GEMV_MODE SGLANG_OPT_HOPPER_BLOCK_FP8_BF16
  SGLANG_OPT_INKLING2_ATTN_PUSH_ALL_REDUCE SGLANG_OPT_INKLING2_EP_PARTIAL_COMBINE
  SGLANG_OPT_INKLING2_MEGA_MOE_LOCAL_INPUT SGLANG_OPT_INKLING2_VERIFY_REL_BIAS_KERNEL
  SGLANG_OPT_INKLING_MXFP8_FUSED_QUANT_STORE SGLANG_OPT_LINEARIZED_SHARED_SINK SGLANG_OPT_MOE_QUANT_ONCE
  SGLANG_OPT_MXFP4_DEFERRED_FINALIZED_SHAPE SGLANG_OPT_NPU_BF16_WO_A_GEMM SGLANG_OPT_Q8KV8_QPREP_VARIANT
  SGLANG_OPT_SM120_NVFP4_PHASE_LAYOUT SGLANG_OPT_USE_AITER_SILU_MUL SGLANG_OPT_USE_BF16_ROUTER_GEMM
  SGLANG_OPT_USE_CUSTOM_ALL_REDUCE_V2 SGLANG_OPT_USE_FLASHINFER_MHC SGLANG_OPT_USE_FUSED_GATE_TOPK
  SGLANG_OPT_USE_FUSED_HASH_TOPK SGLANG_OPT_USE_GATE_TOPK_JIT SGLANG_OPT_USE_INKLING_CUSTOM_AR
  SGLANG_OPT_USE_INKLING_FUSED_AR_SCONV SGLANG_OPT_USE_INKLING_FUSED_AR_SCONV_NORM
  SGLANG_OPT_USE_INKLING_FUSED_ATTN_PROLOGUE SGLANG_OPT_USE_INKLING_FUSED_LOG_TAU
  SGLANG_OPT_USE_INKLING_SHARED_FUSED_MOE SGLANG_OPT_USE_INKLING_SHEARED_BIAS SGLANG_OPT_USE_JIT_KERNEL_GROUPED_TOPK
  SGLANG_OPT_USE_MINIMAX_DECODE_TOPK_RADIX SGLANG_OPT_USE_MINIMAX_DENSE_SPARSE_DECODE
  SGLANG_OPT_USE_MINIMAX_GLUON_PREFILL SGLANG_OPT_USE_MSA_DECODE_UNDER_GRAPH SGLANG_OPT_USE_ONLINE_COMPRESS
  SGLANG_OPT_USE_PREFILL_LITE_TOPK SGLANG_OPT_USE_TILELANG_INDEXER SGLANG_OPT_USE_TILELANG_MHC_POST
  SGLANG_OPT_USE_TILELANG_MHC_PRE SGLANG_OPT_USE_TOPK_V2 SGLANG_PCIE_IPC_MAX_NUMEL SGLANG_PLATFORM
  SGLANG_QK_RMSNORM_TORCH SGLANG_QSA_HIP_SPLITK_DECODE SGLANG_QWEN35_PACKED_IN_PROJ SGLANG_RAGGED_VERIFY_MODE
  SGLANG_ROCM_DISABLE_AITER_TOPK_GATING SGLANG_ROCM_FUSED_DECODE_MLA SGLANG_ROCM_K3_FUSE_KDA_INPROJ
  SGLANG_ROCM_K3_FUSE_KDA_INPROJ_MAX_TOKENS SGLANG_ROCM_MUSE_DENSE_TILED SGLANG_ROCM_MUSE_DENSE_TUNED
  SGLANG_ROCM_MUSE_DFLASH_DENSE SGLANG_ROCM_MUSE_DFLASH_FUSED_CONV SGLANG_ROCM_MUSE_DFLASH_SPLITKV
  SGLANG_ROCM_MUSE_EXPERT_PLACEMENT SGLANG_ROCM_MUSE_EXTEND_FLYDSL SGLANG_ROCM_MUSE_FUSED_UNPOOL_BOUNDARY
  SGLANG_ROCM_MUSE_GFX1250_EXTEND_FLY SGLANG_ROCM_MUSE_GFX1250_SP_MX_GATHER SGLANG_ROCM_MUSE_GFX1250_TRY_GFX95
  SGLANG_ROCM_MUSE_GFX950_EXPERT_PLACEMENT SGLANG_ROCM_MUSE_GFX950_EXPERT_PLACEMENT_VERIFY_ROWS
  SGLANG_ROCM_MUSE_JOINT_ROUTER_MAX_ROWS SGLANG_ROCM_MUSE_PREFILL_FP8_PRESHUFFLE SGLANG_ROCM_MUSE_PREFILL_SP
  SGLANG_ROCM_MUSE_PREFILL_ULYSSES SGLANG_ROCM_MUSE_QK_ROPE_CACHE_MAX_ROWS SGLANG_ROCM_MUSE_VERIFY_BALANCED
  SGLANG_ROCM_MUSE_VERIFY_FULL_GQA SGLANG_ROCM_MUSE_VERIFY_REDUCE_NORM_GATE SGLANG_ROCM_MUSE_VERIFY_SP
  SGLANG_ROCM_MUSE_VERIFY_SWA_FLYDSL SGLANG_ROCM_MUSE_VERIFY_SWA_SPLITKV SGLANG_ROCM_MXFP8_AITER_PRESHUFFLE
  SGLANG_ROCM_OPT_QWEN4_FUSED_HC SGLANG_ROCM_SMALLM_FP8_BS SGLANG_ROCM_USE_AITER_FP4_ASM_GEMM SGLANG_ROPE_CACHE_FP32
  SGLANG_SAIL_DEEPGEMM_DENSE SGLANG_SAIL_DEEPGEMM_MOE_TP_FUSED SGLANG_SAIL_SILU_MUL_MASKED_QUANT_FP8_CHANNEL_CUDA
  SGLANG_SHARED_EXPERT_TP1 SGLANG_SM120_FLASHMLA_BACKEND SGLANG_TORCH_COMPILE_MODE SGLANG_TORCH_DYNAMIC_SHAPE
  SGLANG_TRITON_DECODE_ATTN_STATIC_KV_SPLITS SGLANG_TRITON_DECODE_SPLIT_TILE_SIZE
  SGLANG_TRTLLM_MHA_DECODE_SEQ_LEN_SPLITS SGLANG_TRTLLM_MHA_FULL_ATTN_KV_SPLITS
  SGLANG_TRTLLM_MHA_FULL_ATTN_KV_SPLITS_MIN_BS SGLANG_USE_1STAGE_ALLREDUCE SGLANG_USE_AG_AFTER_QLORA SGLANG_USE_AITER
  SGLANG_USE_AITER_AR SGLANG_USE_AITER_UNIFIED_ATTN SGLANG_USE_CUDA_MXFP4_DECODE_MOE SGLANG_USE_CUSTOM_ROUTER_SUM
  SGLANG_USE_FUSED_PARALLEL_QKNORM SGLANG_USE_HIP_K3_FLYDSL_SOURCE SGLANG_USE_HIP_K3_KDA_FUSED_BACKEND SGLANG_USE_MLX
  SGLANG_USE_QUACK_SWIGLU_GEMM SGLANG_USE_ROCM700A SGLANG_USE_SGL_FA3_KERNEL SGLANG_USE_TLX_BOUNDARY_NORM
  SGLANG_USE_TLX_GEMM SGLANG_USE_TLX_ROUTER_GEMM SGLANG_VIT_ENABLE_CUDA_GRAPH TIMM_FUSED_ATTN TLX_GFX950_TILE
  TLX_TMP_RAGGED_TAIL_TILE TLX_TMP_RAGGED_TAIL_WARP_GRID TLX_TMP_STREAMK_GROUP_M TLX_TMP_STREAMK_NUM_XCDS
  TORCH_DIST_USE_NCCL2 TORCH_SYMM_MEM_DISABLE_MULTICAST TRITON_INTERPRET TRTLLM_DISABLE_FP4_QUANT_FAST_MATH
  USE_ROCM_AITER_ROPE_BACKEND USE_TRITON_W8A8_FP8_KERNEL

# These change no byte of a page.
neutral: >
  _max_running_requests_explicitly_set _moe_runner_backend_explicitly_set _radix_eviction_policy_explicitly_set
  _swa_full_tokens_ratio_explicitly_set abort_on_priority_when_disabled admin_api_key allow_auto_truncate
  allow_local_media_files allow_private_media_hosts allowed_local_media_paths allowed_media_domains api_key
  asr_max_buffer_seconds asr_max_concurrent_sessions aux_hidden_state_capture base_gpu_id batch_notify_size
  bucket_e2e_request_latency bucket_inter_token_latency bucket_time_to_first_token chat_template
  checkpoint_engine_wait_weights_before_ready checkpoint_prepare_on_startup chunked_prefill_size completion_template
  constrained_json_disable_any_whitespace constrained_json_max_whitespace_cnt constrained_json_whitespace_pattern
  context_length cpu_offload_gb crash_dump_folder cuda_graph_backend_decode cuda_graph_backend_prefill
  cuda_graph_bs_decode cuda_graph_bs_prefill cuda_graph_config cuda_graph_max_bs_decode cuda_graph_max_bs_prefill
  cuda_graph_max_seq_len_prefill cuda_graph_persistence cuda_graph_persistence_config cuda_graph_prefill_max_context
  custom_sigquit_handler custom_weight_loader debug_cuda_graph debug_tensor_dump_input_file debug_tensor_dump_layers
  debug_tensor_dump_output_folder decode_log_interval decode_state_free_radix_default decoupled_spec_bind_endpoint
  decoupled_spec_connect_endpoints decoupled_spec_rank decoupled_spec_role deepep_config default_chat_template_kwargs
  default_priority_value delete_ckpt_after_loading dense_dwdp_size detokenizer_worker_num device_lora_eviction_policy
  disable_cuda_graph disable_cuda_graph_padding disable_decode_cuda_graph disable_mamba_decode_tracking
  disable_normalize_embedding disable_overlap_schedule disable_prefill_cuda_graph disable_priority_preemption
  disable_radix_cache disable_tokenizer_batch_decode disaggregation_bootstrap_port
  disaggregation_decode_allocation_policy disaggregation_decode_enable_offload_kvcache
  disaggregation_decode_enable_radix_cache disaggregation_decode_extra_slots disaggregation_decode_first_token_stream
  disaggregation_decode_host_receive_threshold disaggregation_decode_polling_interval
  disaggregation_decode_radix_cache_prompt_only disaggregation_decode_retraction_backup
  disaggregation_enable_kv_checksum disaggregation_ib_device disaggregation_max_top_logprobs_num disaggregation_mode
  dist_init_addr dist_timeout dllm_algorithm dllm_algorithm_config dllm_fdfo download_dir dp_size
  dynamic_batch_tokenizer_batch_size dynamic_batch_tokenizer_batch_timeout elastic_ep_initial_size
  elastic_ep_retiree_lifecycle elastic_ep_reuse_cuda_graph elastic_ep_scale_timeout enable_adaptive_dispatch_to_encoder
  enable_broadcast_mm_inputs_process enable_cache_report enable_cudagraph_gc enable_custom_logit_processor
  enable_dp_attention_local_control_broadcast enable_dp_lm_head enable_draft_weights_cpu_backup
  enable_dynamic_batch_tokenizer enable_dynamic_chunking enable_elastic_expert_backup enable_flexkv
  enable_forward_pass_metrics enable_fp32_lm_head enable_hi_engram enable_hierarchical_cache enable_hisparse
  enable_http2 enable_http_worker_reuseport enable_int8_mamba_checkpoint enable_layerwise_nvtx_marker
  enable_linker_mla_dedup enable_lmcache enable_lora_overlap_loading enable_memory_saver enable_metrics
  enable_metrics_for_all_schedulers enable_mfu_metrics enable_mis enable_mixed_chunk enable_mm_global_cache
  enable_p2p_check enable_pd_role_switch enable_prefill_delayer enable_prefill_weight_versions enable_prefix_mm_cache
  enable_priority_scheduling enable_profile_cuda_graph enable_request_time_stats_logging enable_response_store
  enable_return_aux_hidden_states enable_return_hidden_states enable_return_indexer_topk enable_return_routed_experts
  enable_session_radix_cache enable_ssl_refresh enable_streaming_session enable_strict_thinking
  enable_token_space_processor enable_tokenizer_batch_encode enable_torch_compile_debug_mode
  enable_tp_lm_head_all_to_all enable_trace enable_uniboost_gamma_ada enable_unified_cache_external_linker
  enable_watermark enable_weights_cpu_backup encoder_bootstrap_port encoder_only encoder_register_urls
  encoder_transfer_backend encoder_urls engine_info_bootstrap_port engram_config ep_join_mode ep_join_rank_offset
  eplb_min_rebalancing_utilization_threshold eplb_rebalance_layers_per_chunk eplb_rebalance_num_iterations
  expert_balancedness_report_mode expert_distribution_recorder_buffer_size expert_distribution_recorder_mode
  export_metrics_to_file export_metrics_to_file_dir extra_metric_labels fastapi_root_path file_storage_path
  flexkv_config_file forward_pass_metrics_ipc_name forward_pass_metrics_worker_id gated_launch_port
  gc_freeze_on_idle_secs gc_threshold gc_warning_threshold_secs generation_tokens_buckets gpu_id_step grammar_backend
  grpc_mode grpc_port grpc_response_timeout_secs grpc_worker_threads hf_chat_template_name hi_engram_config
  hicache_host_memory_fraction hicache_host_memory_mode hicache_ratio hicache_size hicache_storage_backend
  hicache_storage_backend_extra_config hicache_storage_prefetch_policy hicache_storage_prefetch_retry_max_attempts
  hicache_storage_prefetch_retry_poll_interval hicache_write_policy hisparse_config host
  http2_initial_connection_window_size http2_max_concurrent_streams hybrid_cache_checkpoints_level
  image_processor_backend incremental_streaming_output inkling2_tool_call_author_name_mode int8_mamba_ckpt_size
  is_embedding kt_cpuinfer kt_threadpool_count kv_canary kv_canary_real_data kv_canary_sweep_interval kv_events_config
  language_only limit_mm_data_per_request lm_head_vp_size lmcache_config_file load_balance_method load_publish_endpoint
  load_snapshot_publish_interval log_level log_level_http log_requests log_requests_format log_requests_level
  log_requests_target log_schedule_decisions lora_drain_wait_threshold lora_strict_loading mamba_full_memory_ratio
  mamba_max_states_per_path mamba_radix_cache_strategy mamba_track_interval max_device_loras max_ep_size max_host_loras
  max_lora_rank max_mamba_cache_size max_prefill_tokens max_queued_requests max_running_requests
  max_running_requests_cap max_total_tokens media_url_max_file_size_mb media_url_timeout mem_fraction_static
  min_free_slots_delay mlx_enable_sampling mm_feature_transport mm_global_cache_backend mm_io_worker_num
  mm_preprocess_cache_size_mb mm_process_config mm_processor_worker_num model_checksum modelexpress_config
  mooncake_ib_device msprobe_dump_config nccl_port nnodes node_rank num_continuous_decode_steps
  num_reserved_decode_tokens numa_node offload_group_size offload_num_in_group offload_prefetch_step
  optimistic_prefill_attempts otlp_service_name otlp_traces_endpoint paged_experts_enable_disk
  paged_experts_host_memory_gb ple_offload_backend ple_offload_dir ple_offload_embedding port pp_async_batch_depth
  pp_max_micro_batch_size pre_warm_nccl preferred_sampling_params prefill_decode_interval prefill_decode_interval_min_bs
  prefill_delayer_fill_ratio prefill_delayer_forward_passes_buckets prefill_delayer_kv_high_watermark
  prefill_delayer_max_delay_ms prefill_delayer_max_delay_passes prefill_delayer_mode prefill_delayer_queue_min_ratio
  prefill_delayer_stall_ticks prefill_delayer_token_usage_low_watermark prefill_delayer_ttft_ticks
  prefill_delayer_wait_seconds_buckets prefill_max_requests prefill_only_disable_kv_cache
  priority_scheduling_preemption_threshold prompt_tokens_buckets quantize_and_serve radix_cache_backend
  radix_eviction_policy radix_eviction_policy_config random_seed reasoning_parser remote_instance_weight_loader_backend
  remote_instance_weight_loader_seed_instance_ip remote_instance_weight_loader_seed_instance_service_port
  remote_instance_weight_loader_send_weights_group_ports remote_instance_weight_loader_start_seed_via_transfer_engine
  retraction_policy return_aux_hidden_state_layer_ids return_hidden_states_mode return_input_ids return_output_ids
  rl_quant_profile sampling_backend sampling_defaults sampling_mask_max_tokens schedule_conservativeness
  schedule_low_priority_values_first schedule_policy scheduler_recv_interval served_model_name shared_experts_dwdp_size
  shortest_prefill_aging_factor sidecar sidecar_args skip_server_warmup skip_tokenizer_init sleep_on_idle
  soft_watchdog_timeout spec_trace_dir speculative_accept_threshold_acc speculative_accept_threshold_single
  speculative_adaptive speculative_adaptive_config speculative_dflash_block_size speculative_dfly_block_size
  speculative_domino_candidate_pool_size speculative_draft_sink_size
  speculative_dspark_align_verify_tokens_to_graph_tier speculative_dspark_block_size
  speculative_dspark_confidence_sts_path speculative_dspark_lm_head_dtype speculative_dspark_sps_table_path
  speculative_eagle_topk speculative_ngram_capacity speculative_ngram_external_corpus_max_tokens
  speculative_ngram_external_corpus_path speculative_ngram_external_sam_budget speculative_ngram_match_type
  speculative_ngram_max_bfs_breadth speculative_ngram_max_trie_depth speculative_ngram_min_bfs_breadth
  speculative_num_draft_tokens speculative_token_map speculative_use_block_verification
  speculative_use_rejection_sampling ssl_ca_certs ssl_certfile ssl_keyfile ssl_keyfile_password startup_weight_load_mode
  stat_loggers stream_interval stream_response_default_include_usage strip_thinking_cache swa_full_tokens_ratio
  swa_prefix_tails tbo_token_distribution_threshold tokenizer_backend tokenizer_metrics_allowed_custom_labels
  tokenizer_metrics_custom_labels_header tokenizer_mode tokenizer_path tokenizer_worker_num tool_call_parser tool_server
  trace_modules trust_mm_content_hashes trust_remote_code trust_request_chat_template uniboost_gamma
  unified_cache_external_linker_backend unified_cache_external_linker_config uno_lora_path uocr_max_page_tokens use_ray
  uses_mamba_radix_cache uvicorn_access_log_exclude_prefixes warmups watchdog_timeout watermark_algorithm
  watermark_config watermark_context_history_size watermark_context_window watermark_default_enabled
  watermark_enforce_all watermark_key watermark_key_b watermark_keys watermark_max_probability
  watermark_mixing_probability watermark_ngram_len watermark_num_candidates watermark_skip_first_ngram_calls
  weight_cache_mode weight_cache_socket weight_cache_timeout weight_cache_transport weight_loader_disable_mmap
  weight_loader_drop_cache_after_load weight_loader_prefetch_checkpoints weight_loader_prefetch_num_threads
  weight_version AIP_PREDICT_ROUTE AITER_FLYDSL_EP_NO_FAKE_EXPERT ASCEND_MF_STORE_URL ASCEND_MF_TRANSFER_PROTOCOL
  ASCEND_NPU_PHY_ID AWS_DEFAULT_BUCKET AWS_ENDPOINT_URL CK_MOE CUDA_COREDUMP_FILE CUDA_COREDUMP_PIPE
  CUDA_DEVICE_MAX_CONNECTIONS CUDA_DEVICE_ORDER CUDA_ENABLE_USER_TRIGGERED_COREDUMP CUDA_HOME CUDA_PATH
  CUDA_VISIBLE_DEVICES CUTE_DSL_DUMP_DIR CUTE_DSL_KEEP_CUBIN CUTE_DSL_KEEP_PTX CUTE_DSL_LOG_LEVEL
  CUTE_DSL_LOG_TO_CONSOLE CUTE_DSL_PTXAS_VERBOSE CXX DEEPEP_HCCL_BUFFSIZE DEVICE_ID DG_JIT_CACHE_DIR DG_JIT_USE_NVRTC
  DISABLE_OPENAPI_DOC DUMPER_SERVER_PORT ENABLE_ASCEND_TRANSFER_WITH_MOONCAKE EP_REUSE_NCCL_COMM EXA_API_KEY FA_CLC
  FA_LOG_LEVEL FLASHINFER_CUDA_ARCH_LIST FLASHINFER_DISABLE_VERSION_CHECK FLA_CACHE_RESULTS FLA_CI_ENV FLA_COMPILER_MODE
  FLA_USE_CUDA_GRAPH FLEXKV_CONFIG_PATH FLEXKV_ENABLE_LAYERWISE_TRANSFER FLEXKV_LAYERWISE_EVENTFD_CONNECT_MAX_RETRIES
  FMHA_SM100_ALLOW_JIT GDN_RECOMPUTE_SUPPRESS_LEVEL GITHUB_EVENT_NAME GITHUB_REPOSITORY GITHUB_RUN_ATTEMPT GITHUB_RUN_ID
  GPU_PINNED_MIN_XFER_SIZE HCCL_BUFFSIZE HF_HUB_DISABLE_XET HIP_FORCE_DEV_KERNARG HOSTNAME HOST_IP
  HSA_USERPTR_FOR_PAGED_MEM IN_BATCH_PREFIX_CACHING_CHECK_THRESHOLD IN_BATCH_PREFIX_CACHING_DEPRIORITIZE_THRESHOLD
  IS_H200 LLGUIDANCE_LOG_LEVEL LOCAL_HOSTNAME LOCAL_RANK LOCAL_SIZE MASTER_ADDR MASTER_PORT MATHDX_HOME MAX_JOBS
  MC_FORCE_TCP MC_TRANSFER_TIMEOUT MC_USE_NVLINK_IPC MOONCAKE_CHECK_SERVER MOONCAKE_CLIENT MOONCAKE_DEVICE
  MOONCAKE_EGM_NUMA_NODES MOONCAKE_ENABLE_EGM_STORE_POOL MOONCAKE_ENABLE_SSD_OFFLOAD MOONCAKE_GLOBAL_SEGMENT_SIZE
  MOONCAKE_HBM_SEGMENT_SIZE MOONCAKE_LOCAL_HOSTNAME MOONCAKE_MASTER MOONCAKE_MASTER_METRICS_PORT
  MOONCAKE_OFFLOAD_FILE_STORAGE_PATH MOONCAKE_PROTOCOL MOONCAKE_STANDALONE_STORAGE MOONCAKE_TENANT_ID
  MOONCAKE_TE_META_DATA_SERVER MORI_RDMA_DEVICES MS_NODE_ID MS_ROLE MS_SCHED_HOST MS_SCHED_PORT MS_WORKER_NUM
  MUSE_MOE_ALIGN NCCL_CUMEM_ENABLE NCCL_GRAPH_MIXING_SUPPORT NCCL_GRAPH_REGISTER NVSHMEM_DISABLE_LOCAL_ONLY_PROXY
  NVSHMEM_IB_ENABLE_IBGDA NVSHMEM_QP_DEPTH NVSHMEM_REMOTE_TRANSPORT OTEL_SERVICE_NAME PPU_HOME PPU_SDK
  PROMETHEUS_MULTIPROC_DIR RANK REQUEST_TIMEOUT ROCM_HOME ROCM_PATH ROCPROFILER_REGISTER_LIBRARY
  RUNAI_STREAMER_CONCURRENCY RUNAI_STREAMER_MEMORY_LIMIT RUNAI_STREAMER_S3_ENDPOINT RUNNER_TEMP SGLANG_ADMIN_API_KEY
  SGLANG_AITER_CAPTURE_COPY_IN SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION SGLANG_AITER_MEGA_EPLB_FUSED_MAP_RECORD
  SGLANG_AITER_MEGA_RANK_SYNC SGLANG_AITER_MOE_SORTING_DISPATCH_POLICY SGLANG_AITER_SYNC_FREE_VERIFY_LENS
  SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN SGLANG_ALT_STREAM SGLANG_AMD_FLYDSL_MEGA_MOE_DECODE_MTPR
  SGLANG_AMD_FLYDSL_MEGA_MOE_MTPR SGLANG_AUTO_NUMA_BIND SGLANG_BACKUP_PORT_BASE
  SGLANG_BATCH_INVARIANT_OPS_ENABLE_MM_COMPARISON_TEST SGLANG_BATCH_TOKENIZER_OUTPUTS
  SGLANG_BEAM_DECODE_GRAPH_FIXED_WIDTH SGLANG_BEAM_DECODE_GRAPH_NEW_TOKEN_CAPACITY
  SGLANG_BLACKWELL_OVERLAP_SHARED_EXPERTS_OUTSIDE_SBO SGLANG_BLOCK_NONZERO_RANK_CHILDREN SGLANG_BUCKET_EVICTION_DURATION
  SGLANG_BUCKET_LOAD_BACK_DURATION SGLANG_CACHE_DIR SGLANG_CACHE_HIT_RATE_WINDOW_SECONDS SGLANG_CHECK_KV_PAGE_INVARIANTS
  SGLANG_CLIP_MAX_NEW_TOKENS_ESTIMATION SGLANG_COMPACTION_MAX_PAGES_PER_MOVE SGLANG_CPU_OMP_THREADS_BIND
  SGLANG_CPU_QUANTIZATION SGLANG_CPU_WORKERS SGLANG_CRASH_ON_JIT_COMPILE SGLANG_CRASH_ON_NUMA_BIND_FAILURE
  SGLANG_CRASH_ON_TRITON_LOAD_AFTER_READY SGLANG_CUDA_COREDUMP SGLANG_CUDA_COREDUMP_BEFORE_CRASH
  SGLANG_CUDA_COREDUMP_BEFORE_CRASH_WAIT_SECS SGLANG_CUDA_COREDUMP_DIR SGLANG_CUTE_AOT_CACHE_DIR
  SGLANG_DEBUG_DSV41_RADIX_TOPK SGLANG_DEBUG_ENGRAM_STAGING SGLANG_DEBUG_FP4_INDEXER_OPUS SGLANG_DEBUG_FUSED_WO_B_AR
  SGLANG_DEBUG_MEMORY_POOL SGLANG_DEBUG_POISON_POOL SGLANG_DEBUG_SYMM_MEM SGLANG_DECODE_PROJECTION_HEADROOM
  SGLANG_DECODE_STATE_FREE_RADIX SGLANG_DEEPEP_LL_COMBINE_SEND_NUM_SMS SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK
  SGLANG_DEEPEP_V2_FORCE_MAX_LEN SGLANG_DEEPEP_V2_NUM_MAX_DISPATCH_TOKENS_PER_RANK SGLANG_DEEPEP_V2_NUM_SMS
  SGLANG_DEEPEP_V2_TRACE_CONTIG SGLANG_DEEPEP_V2_TRACE_MASKED SGLANG_DEEPGEMM_PDL SGLANG_DEEPGEMM_SANITY_CHECK
  SGLANG_DEFAULT_THINKING SGLANG_DETECT_SLOW_RANK SGLANG_DETOKENIZER_MAX_STATES SGLANG_DFLASH_EAGER_DRAFT_SAMPLER
  SGLANG_DG_CACHE_DIR SGLANG_DG_USE_NVRTC SGLANG_DIAG_BYPASS_HEALTH_GENERATE SGLANG_DIFFUSION_TRITON_FAST_LAUNCH
  SGLANG_DISABLE_AITER_GREEDY_SAMPLE SGLANG_DISABLE_DFLASH2_FUSED_SELECT SGLANG_DISABLE_DFLASH_COMPACT_SWA_WINDOW
  SGLANG_DISABLE_DRAFT_EXTEND_CUDA_GRAPH SGLANG_DISABLE_FUSED_MAMBA_SLOT_OPS SGLANG_DISABLE_GFX1250_FP8_GEMM
  SGLANG_DISABLE_HISPARSE_PREFETCH SGLANG_DISABLE_LAZY_COMPACTION SGLANG_DISABLE_OVERLAP_AFTER_PREFILL
  SGLANG_DISABLE_THP SGLANG_DISAGGREGATION_ALL_CP_RANKS_TRANSFER SGLANG_DISAGGREGATION_BOOTSTRAP_ENTRY_CLEANUP_INTERVAL
  SGLANG_DISAGGREGATION_BOOTSTRAP_LISTEN_BACKLOG SGLANG_DISAGGREGATION_BOOTSTRAP_TIMEOUT
  SGLANG_DISAGGREGATION_DEFERRED_DECODE_KV_RELEASE SGLANG_DISAGGREGATION_DEFERRED_DECODE_KV_RELEASE_TIMEOUT
  SGLANG_DISAGGREGATION_ENGINE_INIT_TIMEOUT SGLANG_DISAGGREGATION_FORCE_QUERY_PREFILL_DP_RANK
  SGLANG_DISAGGREGATION_HEARTBEAT_INTERVAL SGLANG_DISAGGREGATION_HEARTBEAT_MAX_FAILURE
  SGLANG_DISAGGREGATION_MAX_HEADER_VER SGLANG_DISAGGREGATION_NIXL_BACKEND SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS
  SGLANG_DISAGGREGATION_PREFILL_RELEASE_DRAIN_TIMEOUT SGLANG_DISAGGREGATION_QUEUE_SIZE
  SGLANG_DISAGGREGATION_THREAD_POOL_SIZE SGLANG_DISAGGREGATION_WAITING_TIMEOUT SGLANG_DISAGGREGATION_ZMQ_MAX_SOCKETS
  SGLANG_DISAGGREGATION_ZMQ_SEND_TIMEOUT SGLANG_DISAGG_CUSTOMIZED_INFO_MAX_BYTES
  SGLANG_DISAGG_PREFILL_EARLY_SEND_CACHED_PREFIX SGLANG_DISAGG_PREFILL_POLL_HICACHE_WHILE_WAITING
  SGLANG_DISAGG_PREFILL_POLL_TRANSFERS_WHILE_WAITING SGLANG_DISAGG_STAGING_BUFFER SGLANG_DISAGG_STAGING_POOL_SIZE_MB
  SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE SGLANG_DP_RANK SGLANG_DP_SIZE SGLANG_DSA_KPOOL_DEBUG_BOUNDS
  SGLANG_DSA_MQA_LOGITS_FREE_MEM_FRACTION SGLANG_DSPARK_BLOCK_ACCEPT_ESTIMATE_PATH
  SGLANG_DSPARK_BLOCK_ACCEPT_ONLINE_INTERVAL SGLANG_DSPARK_CONFIDENCE_RELAY_LAG_STEPS
  SGLANG_DSPARK_DEBUG_CONFIDENCE_METRICS SGLANG_DSPARK_DEBUG_CONFIDENCE_PREFIX_SCHEDULER SGLANG_DSPARK_DEBUG_DUMP
  SGLANG_DSPARK_EMBED_IN_GRAPH SGLANG_DSPARK_ENABLE_MULTI_STREAM SGLANG_DSPARK_ENABLE_SPS_RECORD
  SGLANG_DSPARK_FOLDED_PROPOSAL SGLANG_DSPARK_FP32_LM_HEAD SGLANG_DSPARK_LOG_SPS_PRED_INTERVAL
  SGLANG_DSPARK_NVLINK_VOCAB_GATHER SGLANG_DSPARK_OPT_INT8_MARKOV_WALK SGLANG_DSPARK_OPT_MARKOV_W2_BF16
  SGLANG_DSPARK_OPT_MARKOV_W2_TP_SHARD SGLANG_DSPARK_SIMULATE_FOLD SGLANG_DSPARK_STS_COLLECT_PATH
  SGLANG_DSPARK_USE_GREEDY_DRAFT SGLANG_DSPARK_USE_ONLINE_ESTIMATOR SGLANG_DSV41_REASONING_EFFORT
  SGLANG_DSV4_DECODER_TAIL_GRAPH_MAX_ROWS SGLANG_DSV4_DECODER_TAIL_GRAPH_MIN_PREFILL_TOKENS
  SGLANG_DSV4_FP4_LOGITS_BUDGET_MB SGLANG_DSV4_REASONING_EFFORT SGLANG_DUMP_FUSED_OPS SGLANG_DUMP_LOADER_DIR
  SGLANG_DYNAMIC_CHUNKING_SMOOTH_FACTOR SGLANG_EAGER_INPUT_NO_COPY SGLANG_EMBEDDINGS_SPARSE_HEAD
  SGLANG_EMBEDDING_POOL_SIZE_MB SGLANG_EMPTY_CACHE_INTERVAL SGLANG_ENABLE_ASYNC_ASSERT SGLANG_ENABLE_BEAM_DECODE_GRAPH
  SGLANG_ENABLE_BEAM_TRIE_SELECTION_GRAPH SGLANG_ENABLE_COLOCATED_BATCH_GEN SGLANG_ENABLE_CUDA_GRAPH_CAPTURE_TRACE
  SGLANG_ENABLE_CUDA_GRAPH_DEDUP SGLANG_ENABLE_DISAGG_DECODE_DEFERRED_PUBLISH
  SGLANG_ENABLE_DISAGG_PREFILL_CONTINUOUS_INPUT_POLLING SGLANG_ENABLE_DISAGG_SAMPLING_MASK
  SGLANG_ENABLE_DP_SPEC_PREFILL_COORDINATION SGLANG_ENABLE_DSA_Q8KV8_KV_CAT_FUSION SGLANG_ENABLE_DSA_Q8KV8_QPREP_OVERLAP
  SGLANG_ENABLE_EAGLE_POST_VERIFY_CUDA_GRAPH SGLANG_ENABLE_ELASTIC_SCALE_REBALANCE SGLANG_ENABLE_EMBED_REPLICATION
  SGLANG_ENABLE_EXPERIMENTAL_RUST_AUDIO SGLANG_ENABLE_EXTERNAL_ENCODER_HANDOFF SGLANG_ENABLE_FAILED_SESSION_PROBE
  SGLANG_ENABLE_FAST_INPUT_LOGPROBS SGLANG_ENABLE_FLUX3_PRIMS_TS_AUTOTUNE SGLANG_ENABLE_GRAPH_POOL_BORROW
  SGLANG_ENABLE_GRAPH_POOL_PRECARVE SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION SGLANG_ENABLE_HICACHE_SWA_TAIL_ONLY_BACKUP
  SGLANG_ENABLE_KV_SHARD_ZERO_SM_GATHER SGLANG_ENABLE_LILICORR_SAMPLING SGLANG_ENABLE_LOGPROB_CHUNK
  SGLANG_ENABLE_LORA_DUAL_GRAPH SGLANG_ENABLE_METADATA_GLUE_GRAPH SGLANG_ENABLE_METRICS_DEVICE_TIMER
  SGLANG_ENABLE_METRICS_DP_ATTENTION SGLANG_ENABLE_MLP_SYNC_METADATA_FILL SGLANG_ENABLE_NAN_LOGITS_CHECK
  SGLANG_ENABLE_NIXL_KV_PACKING SGLANG_ENABLE_NVTX_FORWARD SGLANG_ENABLE_NVTX_OPERATIONS SGLANG_ENABLE_NVTX_SCHEDULER
  SGLANG_ENABLE_NV_MEGA_PDDEC_RUNTIME_OPTIMIZATION SGLANG_ENABLE_OVERLAP_PLAN_STREAM SGLANG_ENABLE_PCG_DSV2_DUAL_STREAM
  SGLANG_ENABLE_POST_CAPTURE_KV_SIZING SGLANG_ENABLE_PP_OUTPUT_RECV_AFTER_FORWARD SGLANG_ENABLE_PP_PD_PREFILL_EARLY_SEND
  SGLANG_ENABLE_PP_SPEC SGLANG_ENABLE_PREFILL_WAR_READ_DONE SGLANG_ENABLE_QWEN_DEEPEP_SHARED_OVERLAP
  SGLANG_ENABLE_RANK_CONSENSUS_CHECKER SGLANG_ENABLE_REQUEST_DECOMPRESSION SGLANG_ENABLE_REQUEST_HEADER_OVERRIDES
  SGLANG_ENABLE_REQUEST_TRACE_LEVEL SGLANG_ENABLE_RESPONSE_TEMPLATE_TURN_GRAMMAR SGLANG_ENABLE_RUNNING_REQS_CHECK
  SGLANG_ENABLE_SINGLE_CG_DRAFT SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_BUSY SGLANG_ENABLE_STRICT_MEM_CHECK_DURING_IDLE
  SGLANG_ENABLE_TORCH_INFERENCE_MODE SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK SGLANG_ENABLE_TREE_CACHE_SANITY_CHECK
  SGLANG_ENABLE_UOCR_ASYNC_SHM_MATERIALIZATION SGLANG_ENABLE_UOCR_CROP_PREFETCH SGLANG_ENABLE_UOCR_DOC_PREFETCH
  SGLANG_ENABLE_UOCR_SHM_WRAP_MODEL_DATA SGLANG_ENABLE_WAITING_PREFIX_REFRESH SGLANG_ENABLE_WAR_BARRIER
  SGLANG_ENABLE_WEIGHT_LOADER_V2 SGLANG_ENABLE_WEIGHT_PAGE_CACHE_PREFETCH SGLANG_ENCODER_BOOTSTRAP_EVICTED_TTL
  SGLANG_ENCODER_BOOTSTRAP_HEALTH_CHECK_INTERVAL SGLANG_ENCODER_BOOTSTRAP_HEALTH_CHECK_TIMEOUT
  SGLANG_ENCODER_DISPATCH_MIN_ITEMS SGLANG_ENCODER_DP_WORKER_MAX_INFLIGHT SGLANG_ENCODER_GRPC_TIMEOUT_SECS
  SGLANG_ENCODER_HTTP_TIMEOUT SGLANG_ENCODER_IMAGE_PROCESSOR_USE_GPU SGLANG_ENCODER_MAX_BATCH_SIZE
  SGLANG_ENCODER_MM_LOAD_WORKERS SGLANG_ENCODER_MM_RECEIVER_MODE SGLANG_ENCODER_PREPROC_WORKERS
  SGLANG_ENCODER_RECV_TIMEOUT SGLANG_ENCODER_REQ_TIMEOUT SGLANG_ENCODER_SEND_TIMEOUT
  SGLANG_ENCODER_VIDEO_DECODE_NUM_THREADS SGLANG_EPLB_HEATMAP_COLLECTION_INTERVAL SGLANG_EPLB_P2P_BATCH_CHUNK_SIZE
  SGLANG_EXA_INCLUDE_HIGHLIGHTS SGLANG_EXA_NUM_RESULTS SGLANG_EXA_SEARCH_TYPE SGLANG_EXPERT_CACHE_VRAM_MIB
  SGLANG_EXPERT_DISTRIBUTION_RECORDER_DIR SGLANG_EXPERT_LOCATION_UPDATER_CANARY SGLANG_EXPERT_LOCATION_UPDATER_LOG_INPUT
  SGLANG_EXPERT_LOCATION_UPDATER_LOG_METRICS SGLANG_EXPERT_PACK_STATS_PATH SGLANG_EXPERT_STAGE_SLOTS
  SGLANG_EXPOSE_OWN_ENV_VARS SGLANG_EXTERNAL_MM_MODEL_ARCH SGLANG_FAILED_SESSION_IDLE_TIMEOUT_S
  SGLANG_FAILED_SESSION_PROBE_INTERVAL_S SGLANG_FAILED_SESSION_PROBE_MAX_INTERVAL_S SGLANG_FLASHINFER_AUTOTUNE_CACHE
  SGLANG_FLASHINFER_AUTOTUNE_PROFILE_REPLAYS SGLANG_FLASHINFER_MEGAMOE_DECODE_MAX_TOKENS_PER_RANK
  SGLANG_FLASHINFER_MEGAMOE_MAX_TOKENS_PER_RANK SGLANG_FLASHINFER_MEGAMOE_SM120_TRANSPORT_TABLE
  SGLANG_FLASHINFER_NUM_MAX_DISPATCH_TOKENS_PER_RANK SGLANG_FLASHINFER_WORKSPACE_SIZE SGLANG_FORCE_COARSE_WAR_BARRIER
  SGLANG_FORCE_CPU_IMAGE_PREPROCESSING SGLANG_FORCE_MM_KV_NAMESPACE SGLANG_FORCE_PYTHON_MM_PROCESSOR
  SGLANG_FORCE_SHUTDOWN SGLANG_FORCE_STREAM_INTERVAL SGLANG_FORWARD_UNKNOWN_TOOLS SGLANG_GATED_TRANSFER_WATCHDOG_MS
  SGLANG_GDN_DECODE_FUSION_LOG_LAYER_HITS SGLANG_GDN_DECODE_FUSION_VERIFY_REAL_TENSORS SGLANG_GDN_PREFILL_GRAPH_MAX_SEQS
  SGLANG_GDN_QKVZ_BA_ALT_STREAM SGLANG_GDN_REPLAYSSM_VERIFY_NUM_STAGES SGLANG_GEMMA_OUT_OF_PLACE_POSITION_MUTATION
  SGLANG_GFX1250_W4A8_BYPASS_TOPK SGLANG_GFX_ASM_CTX_GATHER_CHECK SGLANG_GLM_NEXTN_MOE_PTPC
  SGLANG_GRAMMAR_MAX_POLL_ITERATIONS SGLANG_GRAMMAR_POLL_INTERVAL SGLANG_GRAPH_BATCH_CAPTURE SGLANG_GRPC_ENDPOINT
  SGLANG_GRPC_PORT SGLANG_HEALTH_CHECK_TIMEOUT SGLANG_HF_CACHE_READ_ONLY SGLANG_HICACHE_BUFFER_ANCHOR_LOCK_CAP
  SGLANG_HICACHE_DECODE_OFFLOAD_STRIDE SGLANG_HICACHE_FILE_BACKEND_ENABLE_METADATA_CACHE
  SGLANG_HICACHE_FILE_BACKEND_EVICTION_RATIO SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE
  SGLANG_HICACHE_FILE_BACKEND_METADATA_TTL SGLANG_HICACHE_FILE_BACKEND_MIN_FREE_SPACE
  SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR SGLANG_HICACHE_HF3FS_CONFIG_PATH SGLANG_HICACHE_HOST_HUGEPAGE
  SGLANG_HICACHE_HOST_HUGEPAGE_SIZE SGLANG_HICACHE_HOST_MEM_BACKEND SGLANG_HICACHE_HOST_NUMA_NODE
  SGLANG_HICACHE_HOST_PARALLEL_ALLOC_THREADS SGLANG_HICACHE_HOST_PREFAULT SGLANG_HICACHE_HOST_REGISTER_CHUNK_GB
  SGLANG_HICACHE_LOAD_BLOCK_QUOTA SGLANG_HICACHE_MAMBA_HOST_RATIO SGLANG_HICACHE_MEMCACHE_CONFIG_PATH
  SGLANG_HICACHE_MOONCAKE_CONFIG_PATH SGLANG_HICACHE_MOONCAKE_REUSE_TE SGLANG_HICACHE_NIXL_BACKEND_PLUGIN
  SGLANG_HICACHE_NIXL_BACKEND_STORAGE_DIR SGLANG_HICACHE_NIXL_USE_DIRECT_IO SGLANG_HICACHE_SIMM_CONFIG_PATH
  SGLANG_HICACHE_SKIP_HOST_DUPLICATE_RECLAIM SGLANG_HIP_DP_FUSED_PAD_GATHER SGLANG_HIP_DP_MASK_PAD_TOPK
  SGLANG_HIP_DSPARK_DRAFT_RAW_METADATA SGLANG_HIP_DSV41_Q_ROPE_QUANT SGLANG_HIP_DSV41_Q_ROPE_QUANT_MIN_TOKENS
  SGLANG_HIP_REQUEST_WINDOW_DIRECT SGLANG_HIP_SILU_MXFP8_FLYDSL SGLANG_HIP_SILU_MXFP8_FLYDSL_MIN_M
  SGLANG_HIP_VMM_HANDLE_TYPE SGLANG_HOST_IP SGLANG_HTTP_SERVER_APP_PATH SGLANG_HUGEPAGE_MODE SGLANG_HUGEPAGE_SIZE
  SGLANG_IMAGE_MAX_PIXELS SGLANG_INIT_NEW_TOKEN_RATIO SGLANG_INKLING_DEFAULT_REASONING_EFFORT SGLANG_INVARIANT_CHECK
  SGLANG_IN_DEEPGEMM_PRECOMPILE_STAGE SGLANG_IO_WORKERS SGLANG_IS_FIRST_RANK_ON_NODE SGLANG_IS_IN_CI SGLANG_IS_IN_CI_AMD
  SGLANG_JIT_BENCHMARK_CASE_FILTER SGLANG_JIT_BENCHMARK_DISABLE_LOG_BANDWIDTH SGLANG_JIT_BENCHMARK_DISABLE_LOG_FLOPS
  SGLANG_JIT_BENCHMARK_FORCE_FULL SGLANG_JIT_BENCHMARK_OUTPUT SGLANG_JIT_BENCHMARK_RUN_KIND SGLANG_JIT_CACHE_DEBUG
  SGLANG_JIT_CACHE_DIR SGLANG_JIT_CACHE_KEEP SGLANG_JIT_CUDA_ARCH_POLICY SGLANG_JIT_DEBUG_TRACE
  SGLANG_JIT_DEEPGEMM_FAST_WARMUP SGLANG_JIT_DEEPGEMM_PRECOMPILE SGLANG_JIT_ENABLE_LINEINFO SGLANG_JIT_FORCE_RECOMPILE
  SGLANG_JIT_KERNEL_RUN_FULL_TESTS SGLANG_JIT_LOG_LEVEL SGLANG_JIT_LOG_RESOURCE_USAGE SGLANG_KDA_PREFILL_GRAPH_MAX_SEQS
  SGLANG_KERNEL_API_DUMP_DIR SGLANG_KERNEL_API_DUMP_EXCLUDE SGLANG_KERNEL_API_DUMP_INCLUDE SGLANG_KERNEL_API_LOGDEST
  SGLANG_KERNEL_API_LOGLEVEL SGLANG_KILLPG_ON_SCHEDULER_EXCEPTION SGLANG_KIMI_K3_VIT_CUDA_GRAPH_CACHE_CAPACITY
  SGLANG_KIMI_K3_VIT_CUDA_GRAPH_MAX_SEQLEN SGLANG_KIMI_K3_VIT_CUDA_GRAPH_MIN_HITS SGLANG_KV_CANARY_ENABLE_INFO
  SGLANG_KV_CANARY_ENABLE_MHA_V SGLANG_KV_CANARY_ENABLE_TOKEN_ORACLE SGLANG_KV_CANARY_ENABLE_VERIFY_TOKEN_ASSERT
  SGLANG_KV_CANARY_ENABLE_WRITE_INPUT_ASSERT SGLANG_KV_CANARY_PERTURB_DETOKENIZER_SWAP_AT_OUTPUT
  SGLANG_KV_CANARY_PERTURB_NEXT_TOKEN_SWAP_PROB SGLANG_KV_CANARY_PERTURB_TARGET_GROUP
  SGLANG_KV_CANARY_PERTURB_WARMUP_STEPS SGLANG_KV_CANARY_RING_CAPACITY SGLANG_KV_CANARY_STATS_PRINT_EVERY_N_STEPS
  SGLANG_KV_CANARY_SWA_DIVERGENCE_STATS_INTERVAL SGLANG_LAZY_COMPACTION_MAX_MOVES_PER_CALL
  SGLANG_LILICORR_REQUIRE_SAMPLING SGLANG_LOAD_SNAPSHOT_USE_ZMQ SGLANG_LOCAL_IP_NIC SGLANG_LOGGING_CONFIG_PATH
  SGLANG_LOGPROB_CHUNK_SIZE SGLANG_LOG_DECODE_GRAPH_KEY SGLANG_LOG_EXPERT_LOCATION_METADATA SGLANG_LOG_FORWARD_ITERS
  SGLANG_LOG_GC SGLANG_LOG_LAZY_COMPACTION_STATS SGLANG_LOG_LAZY_COMPACTION_STATS_INTERVAL_SEC SGLANG_LOG_MS
  SGLANG_LOG_PICKLE_IPC_OBJECTS SGLANG_LOG_REQUEST_EXCEEDED_MS SGLANG_LOG_REQUEST_HEADERS
  SGLANG_LOG_SCHEDULER_STATUS_INTERVAL SGLANG_LOG_SCHEDULER_STATUS_TARGET SGLANG_MAMBA_DEBUG_ASSERTS
  SGLANG_MAX_BATCH_REQS_PER_HTTP_REQ SGLANG_MAX_NEW_TOKENS_LIMIT SGLANG_MAX_THINK_TOKENS SGLANG_MEMORY_SAVER_CUDA_GRAPH
  SGLANG_MEM_PROFILE_MAX_ENTRIES SGLANG_MIN_NEW_TOKEN_RATIO_FACTOR SGLANG_MLA_DEDUP_CHUNK_TOKENS
  SGLANG_MLX_CACHE_LIMIT_GB SGLANG_MLX_CLEAR_CACHE_STEPS SGLANG_MM_AVOID_RETOKENIZE SGLANG_MM_BUFFER_SIZE_MB
  SGLANG_MM_FEATURE_CACHE_MB SGLANG_MM_ITEM_MEM_POOL_RECYCLE_INTERVAL_SEC SGLANG_MM_LOAD_MAX_RETRIES
  SGLANG_MM_PRECOMPUTE_HASH SGLANG_MM_RS_MAX_REQUEST_MB SGLANG_MM_RS_THREADS SGLANG_MM_SKIP_COMPUTE_HASH
  SGLANG_MOE_COPY_WEIGHT_VIEWS_BEFORE_H2D SGLANG_MOE_PADDING SGLANG_MOONCAKE_CUSTOM_MEM_POOL
  SGLANG_MOONCAKE_EP_NUM_MAX_DISPATCH_TOKENS_PER_RANK SGLANG_MOONCAKE_MAX_TRANSFER_BATCH_INDICES
  SGLANG_MOONCAKE_SEND_AUX_TCP SGLANG_MOONCAKE_TRANSFER_ENGINE SGLANG_MORI_MOE_MAX_INPUT_TOKENS SGLANG_MORI_NO_PAD_MASK
  SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK SGLANG_MORI_NUM_WORKERS SGLANG_MORI_POST_BATCH_SIZE
  SGLANG_MORI_PREALLOC_MAX_RECV_TOKENS SGLANG_MORI_QP_PER_TRANSFER SGLANG_MORI_SEND_AUX_RDMA SGLANG_MORI_TRANSFER_SHARDS
  SGLANG_MORI_TRANSFER_TIMEOUT_MS SGLANG_MORI_WAIT_POLL_MS SGLANG_MUSA_FA3_FORCE_UPDATE_METADATA
  SGLANG_MXFP4_USE_OFFICIAL_SHUFFLE SGLANG_NATIVE_MOVE_KV_CACHE SGLANG_NCCL_ALL_GATHER_IN_OVERLAP_SCHEDULER_SYNC_BATCH
  SGLANG_NEW_TOKEN_RATIO_DECAY_STEPS SGLANG_NIXL_EP_NUM_MAX_DISPATCH_TOKENS_PER_RANK SGLANG_NIXL_KV_PACK_BUFFER_SIZE_MB
  SGLANG_NPU_ATTN_BACKEND_NEEDS_CPU_SEQ_LENS SGLANG_NPU_DCP_EXTEND_GATHER_PIECE_ROWS
  SGLANG_NPU_FINE_GRAINED_MOE_DUAL_STREAM SGLANG_NPU_MEMCACHE_ENABLE_WARMUP SGLANG_NPU_SPARSE_KV_CACHE_SIZE
  SGLANG_NPU_USE_MULTI_STREAM SGLANG_NPU_USE_SCATTER_PA_KV_CACHE SGLANG_NPU_USE_TRITON_PREFIX_KV_CACHE_STORE
  SGLANG_NSYS_PROFILING SGLANG_NUMA_BIND_V2 SGLANG_NVFP4_CKPT_FP8_NEXTN_MOE SGLANG_OLLAMA_CHAT_ROUTE
  SGLANG_OLLAMA_GENERATE_ROUTE SGLANG_OLLAMA_ROOT_ROUTE SGLANG_OLLAMA_SHOW_ROUTE SGLANG_OLLAMA_TAGS_ROUTE
  SGLANG_ONE_VISIBLE_DEVICE_PER_PROCESS SGLANG_OPT_COSMOS3_SM120_GEMM SGLANG_OPT_CUDA_GRAPH_FILL_FAST_PATH
  SGLANG_OPT_DEEPGEMM_MEGA_MOE_LOCALIZE SGLANG_OPT_DEEPGEMM_MEGA_MOE_RESERVED_SMS SGLANG_OPT_DFLASH_AUX_OVERLAP
  SGLANG_OPT_DFLASH_BATCHED_SMALL_COPY SGLANG_OPT_DFLASH_COMMIT_METADATA SGLANG_OPT_DFLASH_DEFER_PLAIN_GATHER
  SGLANG_OPT_DFLASH_DRAFT_L2_PREFETCH SGLANG_OPT_DFLASH_FUSED_CANDIDATE_AG SGLANG_OPT_DFLASH_SPARSE_VERIFY
  SGLANG_OPT_DG_MASKED_M_CAP SGLANG_OPT_DSV41_BLOCKWISE_REJECTION SGLANG_OPT_DSV41_DSPARK_MID_FOLD
  SGLANG_OPT_DSV41_DSPARK_POST_FOLD SGLANG_OPT_DSV41_DSPARK_PREPARE_INPUTS_ONCE
  SGLANG_OPT_DSV41_DSPARK_SKIP_PREFILLED_INPUTS SGLANG_OPT_DSV41_ENGRAM_HOST_STAGING
  SGLANG_OPT_DSV41_POST_FORWARD_CUDA_GRAPH SGLANG_OPT_ENGRAM_EXTEND_HASH SGLANG_OPT_FLASHINFER_DRAFT_HOST_INDPTR
  SGLANG_OPT_FLASHINFER_VERIFY_HOST_PLAN SGLANG_OPT_FLUX3_PRIMS_TS_TUNING_BUCKETS SGLANG_OPT_FREEZE_ENV_READS
  SGLANG_OPT_FUSED_WO_B_AR_GATHER_TRANSPORT SGLANG_OPT_FUSED_WO_B_AR_SELF_TEST_TIMEOUT_S
  SGLANG_OPT_FUSED_WO_B_AR_SHAPE_LOG SGLANG_OPT_MAMBA_HOST_ONLY_CHECKPOINT SGLANG_OPT_MAMBA_SKIP_DECODE_LOCK
  SGLANG_OPT_MASK_DP_PAD_MOE SGLANG_OPT_RELEASE_PREFILL_SWA SGLANG_OPT_SCHEDULER_SHM_SYNC
  SGLANG_OPT_SCHEDULER_SHM_SYNC_LEADER_TCP SGLANG_OPT_SCHEDULER_SHM_SYNC_MULTIHOST SGLANG_OPT_SKIP_GLUED_REPLAY_VIEW
  SGLANG_OPT_SMALL_FIELD_COPY_VECTORIZED SGLANG_OPT_SPEC_COMPACT_VERIFY_SAMPLING SGLANG_OPT_SPEC_DECODE_HEADROOM_PAGES
  SGLANG_OPT_SPEC_FUSED_TOP_P_MASS SGLANG_OPT_SPEC_PACKED_VERIFY_BCAST SGLANG_OPT_SPEC_POST_VERIFY_ONE_LAUNCH_LOAD
  SGLANG_OPT_SPEC_RELAY_IN_PLACE SGLANG_OPT_SPEC_VERIFY_REUSE_STAGED_INPUTS SGLANG_OPT_TRTLLM_MHA_CHAIN_VERIFY
  SGLANG_OPT_UNIFIED_CACHE_FREE_OUT_OF_WINDOW_SLOTS SGLANG_OPT_USE_FUSED_DRAFT_SAMPLE SGLANG_OPT_USE_GUMBEL_SAMPLE
  SGLANG_OPT_USE_INKLING_FUSED_AR_SHARED SGLANG_OPT_USE_INKLING_MULTI_STREAM_OVERLAP
  SGLANG_OPT_USE_INKLING_REL_PROJ_DISPATCH SGLANG_OPT_USE_JIT_INDEXER_METADATA
  SGLANG_OPT_USE_MINIMAX_FUSED_KV_INDEX_STORE SGLANG_OPT_USE_MULTI_STREAM_OVERLAP
  SGLANG_OTLP_EXPORTER_MAX_EXPORT_BATCH_SIZE SGLANG_OTLP_EXPORTER_SCHEDULE_DELAY_MILLIS SGLANG_PARALLEL_PROMPT_ENCODE
  SGLANG_PARALLEL_PROMPT_ENCODE_MIN_CHARS SGLANG_PATCH_TOKENIZER SGLANG_PHASE_CHECKER_DEBUG SGLANG_PLB_SCATTER_CTAS
  SGLANG_PLB_SCATTER_DEFER SGLANG_PLB_STREAM_PRIORITY SGLANG_PLUGINS SGLANG_PORT
  SGLANG_PPLX_NUM_MAX_DISPATCH_TOKENS_PER_RANK SGLANG_PP_COMM_OVERLAP SGLANG_PP_PARALLEL_DEEPGEMM_WARMUP
  SGLANG_PP_SKIP_PURE_CHUNKED_OUTPUT_COMM SGLANG_PREFETCH_BLOCK_SIZE_MB SGLANG_PREFILL_DELAYER_DEBUG_LOG
  SGLANG_PREFILL_DELAYER_MAX_PREFILL_BS_WINDOW_SIZE SGLANG_PREFILL_TILE_BUDGET SGLANG_PREFILL_TILE_BUDGET_MODE
  SGLANG_PROFILE_BY_STAGE_DECODE_MIN_BS SGLANG_PROFILE_RECORD_SHAPES SGLANG_PROFILE_V2 SGLANG_PROFILE_WITH_STACK
  SGLANG_PYSPY_DUMP_BEFORE_CRASH SGLANG_QK_NORM_ALT_STREAM SGLANG_QUANT_ALLOW_DOWNCASTING SGLANG_QWEN4_PLE_FILE_DIR
  SGLANG_QWEN4_PLE_FILE_PREFETCH SGLANG_QWEN4_PLE_FILE_RSS_BUDGET_GB SGLANG_QWEN4_PLE_FILE_RSS_INTERVAL_S
  SGLANG_QWEN4_PLE_FILE_SKIP_DEVICE_CHECK SGLANG_RADIX_FORCE_MISS SGLANG_RAY_BUNDLE_INDICES SGLANG_RECORD_STEP_TIME
  SGLANG_REQUEST_STATE_WAIT_TIMEOUT SGLANG_REQ_RUNNING_TIMEOUT SGLANG_REQ_WAITING_TIMEOUT SGLANG_RESIZE_RESAMPLE
  SGLANG_RETRACT_DECODE_STEPS SGLANG_RETURN_ORIGINAL_LOGPROB SGLANG_RINGBUFFER_WARNING_INTERVAL
  SGLANG_ROCM_DSPARK_SPLIT_ACCEPT SGLANG_ROCM_KEEP_INHERITED_ROCPROFILER_REGISTER
  SGLANG_ROCM_MUSE_DFLASH_FUSED_CANDIDATES SGLANG_ROCM_MUSE_FINALIZE_AR_PUSH SGLANG_ROCM_MUSE_GFX1250_LMHEAD
  SGLANG_ROCM_MUSE_REUSE_EXTEND_METADATA SGLANG_ROCM_MUSE_REUSE_VERIFY_LENGTHS SGLANG_ROCM_MUSE_SHARDED_GREEDY_LOGITS
  SGLANG_ROCM_MUSE_SYNC_FREE_VERIFY SGLANG_ROCM_MUSE_ULYSSES_LOCAL_GATE SGLANG_ROCM_MUSE_ULYSSES_PIPELINE
  SGLANG_ROCM_RUNTIME_RESERVE_GB SGLANG_ROCM_USE_MULTI_STREAM SGLANG_ROLE_NAMESPACES SGLANG_ROLE_NAMESPACES_OUT
  SGLANG_ROPE_CACHE_ALIGN SGLANG_ROPE_CACHE_SAFETY_MARGIN SGLANG_ROUTING_KEY_POLICY_DEBUG_LOG SGLANG_RUN_ID
  SGLANG_RUST_BUILD_MODE SGLANG_RUST_REQUEST_LOG_FULL_BUFFER SGLANG_RUST_SERVER SGLANG_SAIL_DEEPEP_RECV_HOOK
  SGLANG_SAIL_GPU_ARCH SGLANG_SAIL_MNNVL_FABRIC_SUPPORTED SGLANG_SAIL_NORMAL_DISPATCH_TIMEOUT SGLANG_SANITIZE_NAN_LOGITS
  SGLANG_SCHEDULER_MAX_RECV_PER_POLL SGLANG_SCHEDULER_RECV_SKIPPER_WEIGHT_DECODE
  SGLANG_SCHEDULER_RECV_SKIPPER_WEIGHT_DEFAULT SGLANG_SCHEDULER_RECV_SKIPPER_WEIGHT_NONE
  SGLANG_SCHEDULER_RECV_SKIPPER_WEIGHT_TARGET_VERIFY SGLANG_SCHEDULER_SKIP_ALL_GATHER SGLANG_SET_CPU_AFFINITY
  SGLANG_SIMULATE_ACC_GREEDY SGLANG_SIMULATE_ACC_METHOD SGLANG_SKIP_P2P_CHECK SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK
  SGLANG_SORT_WEIGHT_FILES SGLANG_SPEC_EXPANSION_SAFETY_FACTOR SGLANG_SPEC_TP_SYNC SGLANG_STAGING_USE_TORCH
  SGLANG_SWA_EVICTION_INTERVAL SGLANG_SYMM_MEM_PREALLOC_GB_SIZE SGLANG_SYNC_TOKEN_IDS_ACROSS_TP SGLANG_TBO_DEBUG
  SGLANG_TCP_STORE_PORT SGLANG_TENT_CONFIG_OVERRIDE SGLANG_TEST_CRASH_AFTER_STREAM_OUTPUTS
  SGLANG_TEST_DISAGG_FAILURE_PROB SGLANG_TEST_DISAGG_KV_CHECKSUM_MISMATCH_PROB
  SGLANG_TEST_FORCE_OPTIMISTIC_PREFILL_RETRY_PROB SGLANG_TEST_HICACHE_BACKEND_RANDOM_DELAY
  SGLANG_TEST_HICACHE_BACKEND_RANDOM_FAILURE SGLANG_TEST_HICACHE_H2D_DELAY_CYCLES SGLANG_TEST_MAMBA_LAZY_POOL_FULL
  SGLANG_TEST_MAX_RETRY SGLANG_TEST_METRICS_FILE SGLANG_TEST_PD_DISAGG_BACKEND SGLANG_TEST_PD_DISAGG_DEVICES
  SGLANG_TEST_PD_ROUTER_BINARY SGLANG_TEST_RAGGED_VERIFY_FORCE_UNIFORM_CAPTURE SGLANG_TEST_REQUEST_TIME_STATS
  SGLANG_TEST_RETRACT SGLANG_TEST_RETRACT_INTERVAL SGLANG_TEST_RETRACT_NO_PREFILL_BS SGLANG_TEST_SCRIPTED_RUNTIME
  SGLANG_TEST_SCRIPTED_RUNTIME_IPC_ADDR SGLANG_TEST_SCRIPTED_RUNTIME_OUT_OF_BAND_ERROR_PATH
  SGLANG_TEST_SCRIPTED_RUNTIME_SYS_PATH_ENTRY SGLANG_TEST_SKIP_CACHE_HIT_ASSERT SGLANG_TEST_STUCK_DETOKENIZER
  SGLANG_TEST_STUCK_DP_CONTROLLER SGLANG_TEST_STUCK_SCHEDULER_INIT SGLANG_TEST_STUCK_TOKENIZER
  SGLANG_TEST_TI2I_INPUT_IMAGE SGLANG_TIMEOUT_KEEP_ALIVE SGLANG_TOOL_STRICT_LEVEL SGLANG_TORCH_PROFILER_DIR
  SGLANG_TRACE_ASYNC SGLANG_TRACE_ASYNC_FLUSH_THRESHOLD SGLANG_TRACE_LEVEL SGLANG_TRACE_LOGITS_E2E
  SGLANG_TRACE_LOGITS_E2E_SYNC SGLANG_TRACE_QWEN_MOE_DEEPEP_E2E SGLANG_TRACE_SAMPLER_E2E
  SGLANG_TRITON_COMPACT_EXTEND_ATTENTION SGLANG_TRITON_LOAD_WARNING_THRESHOLD_GB
  SGLANG_TRITON_SLOW_COMPILE_THRESHOLD_SECS SGLANG_TRTLLM_MLA_WORKSPACE_MB SGLANG_TRTLLM_MOE_PDL_MAX_TOKENS
  SGLANG_UNIBOOST_ALPHA_US_PER_TOKEN SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND SGLANG_UOCR_ASYNC_SHM_MAX_MB
  SGLANG_UOCR_CROP_PREFETCH_MAX_MB SGLANG_UOCR_DOC_PREFETCH_MAX_MB SGLANG_USAGE_HEADER_PREFIX SGLANG_USE_AITER_AG
  SGLANG_USE_ATTN_TP_NGRAM SGLANG_USE_BEAM_FAST_VOCAB_SELECTION SGLANG_USE_CUSTOM_TRITON_KERNEL_CACHE
  SGLANG_USE_IPC_POOL_HANDLE_CACHE SGLANG_USE_MESSAGE_QUEUE_BROADCASTER SGLANG_USE_PICKLE_IPC
  SGLANG_USE_SAGE_ATTENTION_IMPL SGLANG_UVICORN_WORKER_HEALTHCHECK_TIMEOUT SGLANG_VALIDATE_MAMBA_REPLAY_STATE_INDICES
  SGLANG_VIT_ENABLE_VECTORIZED_POS_EMBED SGLANG_VLM_CACHE_SIZE_MB SGLANG_VLM_HOST_CACHE_SIZE_MB
  SGLANG_WAITING_PREFIX_REFRESH_BOOTSTRAP_MAX SGLANG_WAIT_PORT_TIMEOUT SGLANG_WAIT_WEIGHTS_READY_TIMEOUT
  SGLANG_WARMUP_BF16_GEMM_MAX_M SGLANG_WARMUP_TIMEOUT SGLANG_WEIGHT_CACHE_READY_TEMPLATE
  SGLANG_WEIGHT_CACHE_SOCKET_TEMPLATE SGLANG_X SGLANG_ZBAL_BOOTSTRAP_URL SGLANG_ZBAL_LOCAL_MEM_SIZE
  SGLANG_ZMQ_ALLOWED_PEERS SGLANG_ZMQ_SOURCE_IP SICL_NET_DEVICES TENSOR_DUMP_LAYERS_MODULE_NAME
  TENSOR_DUMP_TOP_LEVEL_MODULE_NAME TLLM_LOG_LEVEL TLX_TMP_RAGGED_MAIN_MAPPING TLX_TMP_RAGGED_MAIN_XCDS TMPDIR
  TOKENIZERS_PARALLELISM TORCHINDUCTOR_CACHE_DIR TORCH_CUBLAS_WORKSPACE_CACHE TORCH_DISTRIBUTED_DEFAULT_TIMEOUT
  TORCH_EXTENSIONS_DIR TRITON_CACHE_DIR TRITON_COMPILE_IQ_COLLECT TRITON_DUMP_TLX_BENCHMARK TRTLLM_ENABLE_PDL
  UCX_NET_DEVICES UMBP_LAYER_GROUP UMBP_LOAD_SPLIT UMBP_OFFLOAD_COALESCE_PAGES UMBP_RANGES_PER_CALL
  UMBP_SPDK_PROXY_TENANT_ID UMBP_STANDALONE_ADDRESS VIDEO_MAX_PIXELS WAVE_DUMP_MLIR WORLD_SIZE XDG_CACHE_HOME
  XHS_VIDEO_JPEG_QUALITY ZE_AFFINITY_MASK ZE_ENABLE_PCI_ID_DEVICE_ORDER
