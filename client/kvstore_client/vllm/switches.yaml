# Every config field (lower case) and environment variable (upper case) of vLLM, by its effect on a page's bytes.
# The classes are model-labelled from the source of vLLM 0.35.0.
# A test fails if the pinned vLLM has a switch that is not listed.
#
# A variable is a key of `vllm.envs.environment_variables`. A field of VllmConfig has its bare name, unless it holds a
# config dataclass: each field of that is then named `config.field`, and `config.*` stands for them all. A longer name
# picks one key inside a field. It classifies the whole field, and the keys that no rule names count for nothing.
#
# A switch counts by its value in the engine core, after vLLM has resolved it. A key inside a field has no default but
# None, so its rule lists any other under `unused`. The head of ../sglang/switches.yaml describes a rule's fields.
# `if_given` and `follows` are not available here.

matter:
  always:
    VLLM_BATCH_INVARIANT: {}  # The operator wants equal bits, so the switches under `rounding` count too.

    # The model's config and code.
    model_config.hf_overrides: {}  # It edits the model's config, including RoPE, windows and scales.
    model_config.hf_config_path: {known_by: content}  # The config is read from here instead of from the checkpoint.
    model_config.config_format: {}  # It chooses between config.json and Mistral's params.json, which can disagree.
    model_config.disable_sliding_window: {}  # Sliding-window layers attend to the whole context instead.
    # It runs another implementation of the model, which need not keep K and V in the same form.
    model_config.model_impl: {unused: [vllm]}
    model_config.model_class_overrides: {}  # It replaces the model's class with another.
    model_config.code_revision: {}  # It chooses another version of the model's remote code.
    compilation_config.inductor_passes: {}  # The operator's own code rewrites the model's graph.
    diffusion_config.canvas_length: {}  # It sets how many tokens a diffusion model computes and commits as one block.

    # The weights.
    # Other formats take weights from other files, another process or a plugin. Dummy weights show in their own trait.
    load_config.load_format:
      unused: [dummy, fastsafetensors, hf, instanttensor, mistral, npcache, runai_streamer, runai_streamer_sharded,
               safetensors, sharded_state]
    # These keys choose the weight files. The loader's other keys only tune its I/O.
    load_config.model_loader_extra_config.pattern: {}
    load_config.model_loader_extra_config.tensorizer_config.tensorizer_dir: {known_by: fingerprint}
    load_config.model_loader_extra_config.tensorizer_config.tensorizer_uri: {known_by: fingerprint}
    model_config.quantization_config: {}  # It chooses which layers are quantized at load, and to which formats.
    VLLM_HUMMING_ONLINE_QUANT_CONFIG: {}  # It gives the scheme that Humming quantizes weights to.
    VLLM_FP8_MOE_REQUANT: {}  # It requantizes block-FP8 experts to MXFP4.
    VLLM_ROCM_MUSE_MOE_ONLINE_QUANT: {}  # It quantizes Muse Spark's routed experts to MXFP4.
    VLLM_ROCM_USE_AITER_FP4BMM: {}  # It requantizes MLA's up-projection to FP4.
    VLLM_ROCM_USE_AITER_FP8BMM: {}  # It requantizes MLA's up-projection to FP8.
    VLLM_ROCM_USE_AITER_FUSION_SHARED_EXPERTS: {}  # A fused shared expert can be quantized to the routed ones' format.
    # When fused into MegaMoE, DeepSeek-V4's shared expert is quantized with other scales than on its own.
    VLLM_DISABLE_DSV4_MEGAMOE_SHARED_EXPERT_FUSION: {}
    # A specialized decode can have formats of its own: Mistral Large 4's requantizes the shared expert to MXFP4.
    kernel_config.monokernel: {}
    # On Blackwell, DeepGEMM requantizes block-FP8 weights and activations to power-of-two scales.
    VLLM_USE_DEEP_GEMM: {}
    VLLM_MOE_USE_DEEP_GEMM: {}
    VLLM_USE_DEEP_GEMM_E8M0: {}

    # The activations.
    # These keep activations at 16 bits where the others quantize them, or quantize them in a way of their own.
    kernel_config.moe_backend:
      only: [aiter_mega_moe, aiter_triton_mxfp4_bf16, aiter_triton_mxfp4_mxfp4, aiter_triton_mxfp8_mxfp8,
             deep_gemm_mega_moe, flashinfer_moe_ep_cutedsl, flashinfer_moe_ep_mega_deep_gemm, humming, marlin,
             rdna3_int4_int8]
    kernel_config.linear_backend: {only: [humming, marlin, xpu_woq]}  # These can run a W8A8 or W4A4 layer weight-only.
    kernel_config.linear_backend_per_quant: {unused: [{}]}  # It can choose a weight-only kernel for one scheme.
    VLLM_DISABLED_KERNELS: {}  # The kernel that takes over can be a weight-only one.
    VLLM_STRICT_QUANT_SCHEME: {}  # It rules out kernels that quantize activations otherwise than the checkpoint asks.
    VLLM_HUMMING_INPUT_QUANT_CONFIG: {}  # It gives the scheme that Humming quantizes activations to.
    VLLM_B12X_MOE_FP4_FORCE_A16: {}  # It keeps the activations of FP4 experts in bf16.
    VLLM_CPU_INT4_W4A8: {}  # When it is off, INT4 layers on a CPU keep 16-bit activations instead of int8.
    VLLM_XPU_INC_WNA16_BACKEND: {only: [w4a8]}  # It quantizes the activations of INT4 layers to int8.
    VLLM_FP8_MOE_REQUANT_ACT: {}  # It picks FP4, FP8 or bf16 activations for requantized experts.
    VLLM_ROCM_USE_AITER_MOE_A4W4_DSV4: {unused: [false]}  # DeepSeek-V4.1's experts take FP4 activations instead of FP8.
    # It picks FP4, FP8 or bf16 activations for Kimi-K3's experts.
    VLLM_ROCM_USE_AITER_MOE_SITUV2: {unused: [a4w4, "1"]}
    VLLM_ROCM_USE_AITER: {}  # AITER's own quantization and its shuffled KV layout take effect only when this is on.
    # The FlyDSL backend quantizes Q, K and V to FP8 for MLA prefill, and a plugin's backend may do anything.
    attention_config.mla_prefill_backend: {only: [ROCM_AITER_FLYDSL_FP8, CUSTOM]}
    # Muse Spark's prefill runs its attention projections and their exchange between ranks in FP8.
    additional_config.ulysses_prefill: {unused: ["off"]}
    VLLM_MOE_ROUTING_SIMULATION_STRATEGY: {}  # It replaces the router's choice of experts with a simulated one.

    # Communication.
    VLLM_DEEPEPLL_NVFP4_DISPATCH: {}  # DeepEP quantizes activations to NVFP4 as it sends them to the experts.
    VLLM_FLASHINFER_MOE_A2A_LOW_PRECISION_COMBINE: {}  # The experts' outputs are sent back in FP8 instead of bf16.
    VLLM_ROCM_QUICK_REDUCE_QUANTIZATION: {unused: [FP]}  # It quantizes large all-reduces to 8 bits or fewer.
    VLLM_ROCM_QUICK_REDUCE_QUANTIZATION_MIN_SIZE_KB: {}  # It sets the size from which all-reduces are quantized.

    # What a page holds, and in which order.
    # ROCM_ATTN tiles K and transposes V, and DeepSeek-V4.1's mega kernel quantizes attention's output. The others here
    # keep K and V in separate halves of a page, write no KV, or come from a plugin.
    attention_config.backend:
      only: [ROCM_ATTN, ROCM_SEGMENTED_ATTN, FLASHMLA_MEGA_ATTN_DSV41, B12X, NO_ATTENTION, CUSTOM]
    attention_config.backend_per_kind: {}  # It can choose one of those backends for some of the layers.
    # With ROCM_ATTN, the fused writer interleaves V at equal size.
    compilation_config.pass_config.fuse_qk_norm_rope_kvcache: {only: [true]}
    VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT: {}  # It reorders K and V within a page at equal size.
    VLLM_MLA_DISABLE: {}  # An MLA model stores whole keys and values instead of latents.
    attention_config.indexer_kv_dtype: {}  # It sets the format of the indexer's keys, and so which tokens it picks.
    attention_config.hisparse_config: {known_by: presence}  # Sparse layers keep their KV on the host, not in the page.
    cache_config.kv_cache_dtype_skip_layers: {}  # The named layers store their KV unquantized.
    # When it is on, DeepSeek-V4.1 rebuilds its sliding-window KV approximately on a hit instead of caching it.
    cache_config.swa_bounded_replay: {}
    # These set the dtypes of the stored recurrent state, and float16 and bfloat16 have equal size.
    cache_config.mamba_cache_dtype: {}
    cache_config.mamba_ssm_cache_dtype: {}
    VLLM_SSM_CONV_STATE_LAYOUT: {unused: [SD]}  # It transposes the stored convolution state.
    # These decide which of a page's tokens each DCP rank stores.
    parallel_config.cp_kv_cache_interleave_size: {}
    parallel_config.dcp_kv_cache_interleave_size: {}
    VLLM_PP_LAYER_PARTITION: {}  # It changes which layers a pipeline stage holds, even where its size stays equal.

  with_draft:  # A speculative draft model or head has KV of its own.
    speculative_config.quantization: {}  # It quantizes the draft's weights.
    speculative_config.kv_cache_dtype: {}  # It sets the dtype of the draft's KV.
    speculative_config.code_revision: {}  # It chooses another version of the draft's remote code.
    # These formats load other weights than the draft's checkpoint has.
    speculative_config.draft_load_config.load_format:
      unused: [auto, fastsafetensors, hf, instanttensor, mistral, npcache, runai_streamer, runai_streamer_sharded,
               safetensors, sharded_state]
    # These keys choose the draft's weight files.
    speculative_config.draft_load_config.model_loader_extra_config.pattern: {}
    speculative_config.draft_load_config.model_loader_extra_config.tensorizer_config.tensorizer_uri:
      known_by: fingerprint
    # These do to the draft what they do to the target under attention_config.backend.
    speculative_config.attention_backend:
      only: [ROCM_ATTN, ROCM_SEGMENTED_ATTN, FLASHMLA_MEGA_ATTN_DSV41, B12X, NO_ATTENTION, CUSTOM]
    # These quantize the draft's activations differently, which reaches the KV of any draft layer after the first.
    speculative_config.moe_backend:
      only: [aiter_mega_moe, aiter_triton_mxfp4_bf16, aiter_triton_mxfp4_mxfp4, aiter_triton_mxfp8_mxfp8,
             deep_gemm_mega_moe, flashinfer_moe_ep_cutedsl, flashinfer_moe_ep_mega_deep_gemm, humming, marlin,
             rdna3_int4_int8]
    # It decides whether a DCP rank stores all of the draft's KV or only its share.
    speculative_config.draft_decode_context_parallel_size: {unused: [1]}
    # Later MTP steps attend to the tokens that the first step picked instead of picking their own.
    speculative_config.index_share_for_mtp_iteration: {}
    speculative_config.speculator_options: {unused: [{}]}  # A plugin's speculator can give these any meaning.
    VLLM_KIMI_K3_AUX_ATTN_RES_STREAM: {}  # A DFlash draft computes its KV from other hidden states of Kimi-K3.

  with_lora:  # LoRA is enabled.
    lora_config.target_modules: {}  # An adapter's weights for any other module are not applied.
    lora_config.enable_embedding_modules: {}  # It decides whether an adapter changes the input embeddings.
    lora_config.enable_tower_connector_lora: {}  # It decides whether an adapter changes the media encoder.
    # These change the layout in which an adapter's expert weights are read.
    lora_config.enable_mixed_moe_lora_format: {}
    lora_config.enable_moe_shared_loras: {}

  with_media:  # The model is multimodal.
    # These resize and crop media, and an item's hash covers only the arguments that came with the request.
    model_config.multimodal_config.mm_processor_kwargs: {unused: [{}]}
    # These choose a video's frames and an image's background, and an item can be hashed by its undecoded bytes.
    model_config.multimodal_config.media_io_kwargs: {unused: [{}]}
    model_config.multimodal_config.video_pruning_rate: {unused: [0]}  # It drops a share of each video's tokens.
    model_config.multimodal_config.video_pruning_method: {unused: [evs]}  # It chooses which video tokens are dropped.
    model_config.multimodal_config.mm_encoder_attn_dtype: {}  # It runs the encoder's attention in FP8.
    # The file gives that attention static scales instead of dynamic ones.
    model_config.multimodal_config.mm_encoder_fp8_scale_path: {known_by: content}
    VLLM_VIDEO_LOADER_BACKEND: {}  # It samples other frames from a video that has the same hash.
    VLLM_MEDIA_CONNECTOR: {}  # A plugin's connector can decode the same bytes differently.
    VLLM_USE_RUST_FRONTEND: {}  # The Rust frontend decodes and resizes media with code of its own.

  with_fp8_kv:  # The KV is quantized.
    attention_config.disable_flashinfer_q_quantization: {}  # FlashInfer keeps queries at 16 bits instead of FP8.
    attention_config.use_prefill_query_quantization: {}  # MLA prefill quantizes its queries to FP8.
    VLLM_ROCM_AITER_MLA_ASM_PADDING: {}  # It chooses between two decode kernels that need not quantize queries alike.
    VLLM_ROCM_FP8_MFMA_PAGE_ATTN: {}  # ROCm's paged attention multiplies in FP8 instead of 16 bits.
    VLLM_XPU_SUPPORT_FP8_QUERY: {}  # It decides whether attention on an XPU quantizes its queries to FP8.

# These change a page, and show in something else: a trait that kvstore's code sets, a cache group's shape, or another
# switch.
covered: >
  cache_config.block_size cache_config.cache_dtype cache_config.cache_hit_alignment_tokens
  cache_config.effective_attention_block_size cache_config.hash_block_size cache_config.is_attention_free
  cache_config.kv_cache_layout cache_config.mamba_block_size cache_config.mamba_page_size_padded
  cache_config.prefix_caching_hash_algo cache_config.prefix_match_unit cache_config.skip_page_size_padded
  cache_config.sliding_window device_config.device device_config.device_type model_config.dtype model_config.hf_config
  model_config.hf_text_config model_config.max_model_len model_config.model model_config.model_weights
  model_config.quantization model_config.revision model_config.served_model_name num_hash_lookahead_tokens
  parallel_config.decode_context_parallel_size parallel_config.pipeline_parallel_size
  parallel_config.prefill_context_parallel_size parallel_config.tensor_parallel_size parallel_config.world_size
  quant_config scheduler_config.disable_hybrid_kv_cache_manager speculative_config.custom_method
  speculative_config.draft_model_config speculative_config.draft_parallel_config
  speculative_config.draft_tensor_parallel_size speculative_config.method speculative_config.model
  speculative_config.num_speculative_tokens speculative_config.revision speculative_config.subfolder
  speculative_config.target_model_config speculative_config.target_parallel_config
  VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE VLLM_KV_CACHE_LAYOUT VLLM_MODEL_REDIRECT_PATH VLLM_TARGET_DEVICE
  VLLM_USE_MODELSCOPE

# These choose another kernel or order of summation for the same mathematics. vLLM's own results vary that much from
# batch to batch, so they count only under VLLM_BATCH_INVARIANT.
rounding: >
  attention_config.mla_prefill_backend kernel_config.linear_backend kernel_config.moe_backend
  speculative_config.moe_backend
  additional_config.decode_backend additional_config.gdn_prefill_backend additional_config.kda_decode_backend
  additional_config.kda_prefill_backend additional_config.kda_prefill_checkpoint additional_config.kda_prefill_conv
  additional_config.kda_spec_decode_backend additional_config.minimax_m3_monokernel additional_config.policy
  attention_config.flash_attn_max_num_splits_for_cuda_graph attention_config.flash_attn_version
  attention_config.flex_attn_block_m attention_config.flex_attn_block_n attention_config.flex_attn_kv_block_size
  attention_config.flex_attn_q_block_size attention_config.indexer_decode_cp attention_config.indexer_logits_dtype
  attention_config.indexer_sparse_logits attention_config.minimax_m3_indexer_cp
  attention_config.minimax_m3_msa_decode_backend attention_config.sparse_mla_force_mqa
  attention_config.sparse_mla_prefill_workspace_factor attention_config.sparse_mla_shard_q
  attention_config.sparse_mla_shard_q_min_tokens attention_config.sparse_mla_shard_q_mode
  attention_config.tokenspeed_mla_min_split_kv attention_config.tq_max_kv_splits_for_cuda_graph
  attention_config.trtllm_ragged_backend attention_config.use_non_causal attention_config.use_trtllm_attention
  cache_config.kv_sharing_fast_prefill cache_config.replayssm_buffer_len cache_config.use_kda_recoverssm
  cache_config.use_replayssm compilation_config.backend compilation_config.compile_mm_encoder
  compilation_config.compile_sizes compilation_config.cudagraph_decoder_replay compilation_config.custom_ops
  compilation_config.decoder_replay_trim_threshold compilation_config.inductor_compile_config
  compilation_config.ir_enable_torch_wrap compilation_config.mode
  compilation_config.pass_config.enable_qk_norm_rope_fusion
  compilation_config.pass_config.fi_allreduce_fusion_max_size_mb compilation_config.pass_config.fuse_act_padding
  compilation_config.pass_config.fuse_act_quant compilation_config.pass_config.fuse_allreduce_rms
  compilation_config.pass_config.fuse_attn_quant compilation_config.pass_config.fuse_mla_dual_rms_norm
  compilation_config.pass_config.fuse_norm_quant compilation_config.pass_config.fuse_rope_kvcache
  compilation_config.pass_config.fuse_rope_kvcache_cat_mla
  compilation_config.pass_config.rope_kvcache_fusion_max_token_num compilation_config.splitting_ops
  compilation_config.use_breakable_cudagraph compilation_config.use_inductor_graph_partition
  kernel_config.enable_flashinfer_autotune kernel_config.enable_flashinfer_mm_encoder_autotune
  kernel_config.enable_rocm_segmented_attn_autotune kernel_config.flashinfer_sparse_mla_kernel
  kernel_config.ir_op_priority kernel_config.rdna_hybrid_w4a16_prefill_dequant kernel_config.sparse_indexer_topk_backend
  kernel_config.step5_attention_backend lora_config.fully_sharded_loras lora_config.lora_dtype
  lora_config.split_k_reduction mamba_config.backend mamba_config.enable_stochastic_rounding
  mamba_config.prefill_backend mamba_config.ssu_algorithm mamba_config.stochastic_rounding_philox_rounds
  model_config.enforce_eager model_config.multimodal_config.mm_device_do_normalize
  model_config.multimodal_config.mm_encoder_attn_backend model_config.multimodal_config.mm_encoder_tp_mode
  optimization_level parallel_config.all2all_backend parallel_config.data_parallel_size
  parallel_config.dbo_decode_token_threshold parallel_config.dbo_prefill_token_threshold parallel_config.dbo_schedule
  parallel_config.dcp_comm_backend parallel_config.dcp_q_replicate parallel_config.disable_custom_all_reduce
  parallel_config.enable_dbo parallel_config.enable_elastic_ep parallel_config.enable_eplb
  parallel_config.enable_expert_parallel parallel_config.enable_hc_sp parallel_config.eplb_config
  parallel_config.expert_placement_strategy parallel_config.mori_ep_v2 parallel_config.ubatch_size performance_mode
  speculative_config.draft_enable_eplb speculative_config.enforce_eager
  speculative_config.resolved_draft_num_redundant_experts VLLM_ALLREDUCE_USE_FLASHINFER
  VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC VLLM_ALLREDUCE_USE_SYMM_MEM VLLM_BLOCKSCALE_FP8_GEMM_FLASHINFER
  VLLM_CPU_ATTN_SPLIT_KV VLLM_DCP_Q_REPLICATE VLLM_DEEPEP_HIGH_THROUGHPUT_FORCE_INTRA_NODE
  VLLM_DEEPEP_V2_ALLOW_HYBRID_MODE VLLM_DEEPEP_V2_ALLOW_MULTIPLE_REDUCTION VLLM_DISABLE_PYNCCL
  VLLM_ENABLE_FLA_PACKED_RECURRENT_DECODE VLLM_ENABLE_GEMM_RS VLLM_ENABLE_HPC_OPS
  VLLM_ENABLE_INDUCTOR_COORDINATE_DESCENT_TUNING VLLM_ENABLE_INDUCTOR_MAX_AUTOTUNE VLLM_FLASHINFER_ALLREDUCE_BACKEND
  VLLM_FLASHINFER_AUTOTUNE_SKIP_OPS VLLM_FLOAT32_MATMUL_PRECISION VLLM_GDN_DECODE_KERNEL VLLM_HUMMING_MOE_GEMM_TYPE
  VLLM_HUMMING_USE_F16_ACCUM VLLM_KIMI_K3_GEMM_AR VLLM_KIMI_K3_SHARD_SP_SHARED_EXPERT VLLM_MARLIN_USE_ATOMIC_ADD
  VLLM_MOE_SKIP_PADDING VLLM_MORI_DISPATCH_INTER_KERNEL_SWITCH_THRESHOLD VLLM_MORI_EP_V2
  VLLM_MXFP4_EMULATION_DEQUANT_AT_LOAD VLLM_MXFP8_EMULATION_DEQUANT_AT_LOAD VLLM_REPLICATE_EMBED
  VLLM_RESIDUAL_SP_MIN_TOKENS VLLM_ROCM_AITER_FLYDSL_SPARSE_MLA_MIN_TOKENS VLLM_ROCM_AITER_MOE_DISPATCH_POLICY
  VLLM_ROCM_FP8_PADDING VLLM_ROCM_MOE_PADDING VLLM_ROCM_MUSE_MOE_REDUCE_DTYPE VLLM_ROCM_MUSE_SP_MIN_TOKENS
  VLLM_ROCM_PARALLEL_INDEX_TOPK VLLM_ROCM_QUICK_REDUCE_CAST_BF16_TO_FP16 VLLM_ROCM_QUICK_REDUCE_MAX_SIZE_BYTES_MB
  VLLM_ROCM_QUICK_REDUCE_MIN_SIZE_BYTES_MB VLLM_ROCM_USE_AITER_CUSTOM_AR VLLM_ROCM_USE_AITER_FLYDSL_SPARSE_MLA
  VLLM_ROCM_USE_AITER_LINEAR VLLM_ROCM_USE_AITER_LINEAR_HIPBMM VLLM_ROCM_USE_AITER_MHA VLLM_ROCM_USE_AITER_MLA
  VLLM_ROCM_USE_AITER_MOE VLLM_ROCM_USE_AITER_RMSNORM VLLM_ROCM_USE_AITER_TRITON_GEMM VLLM_ROCM_USE_AITER_TRITON_ROPE
  VLLM_ROCM_USE_AITER_TRITON_SPARSE_MLA VLLM_ROCM_USE_AITER_UNIFIED_ATTENTION VLLM_ROCM_USE_SKINNY_GEMM
  VLLM_SKINNY_GEMM_MAX_WEIGHT_BYTES VLLM_STEP5_SHARD_SP_SHARED_EXPERT VLLM_TRITON_FORCE_FIRST_CONFIG VLLM_TRITON_USE_TD
  VLLM_TUNED_CONFIG_FOLDER VLLM_USE_BREAKABLE_CUDAGRAPH VLLM_USE_DEEP_GEMM_TMA_ALIGNED_SCALES VLLM_USE_DIRECT_DCP_A2A
  VLLM_USE_DIRECT_DCP_KV_GATHER VLLM_USE_DIRECT_DCP_Q_GATHER VLLM_USE_FLASHINFER_MOE_INT4
  VLLM_USE_FUSED_MOE_GROUPED_TOPK VLLM_USE_FUSED_MQA_TOPK VLLM_USE_HW_AGNOSTIC VLLM_USE_LOCALITY_DOMAINS
  VLLM_USE_NCCL_SYMM_MEM VLLM_USE_OINK_OPS VLLM_USE_TRITON_AWQ VLLM_ZENTORCH_WEIGHT_PREPACK

# These change no byte of a page.
neutral: >
  aux_output_config.* cache_config._block_size_resolved cache_config._extensible_kv_cache_resolved
  cache_config.enable_extensible_kv_cache cache_config.enable_mamba_shared_prefix_checkpoint
  cache_config.enable_prefix_caching cache_config.gpu_memory_utilization cache_config.kv_cache_max_concurrency
  cache_config.kv_cache_memory_bytes cache_config.kv_cache_size_tokens cache_config.kv_offloading_backend
  cache_config.kv_offloading_size cache_config.num_cpu_blocks cache_config.num_gpu_blocks
  cache_config.num_gpu_blocks_override cache_config.prefix_cache_retention_interval
  cache_config.user_specified_block_size compilation_config.cache_dir compilation_config.compilation_time
  compilation_config.compile_cache_save_format compilation_config.compile_ranges_endpoints
  compilation_config.cudagraph_capture_sizes compilation_config.cudagraph_copy_inputs
  compilation_config.cudagraph_mm_encoder compilation_config.cudagraph_mode compilation_config.cudagraph_num_of_warmups
  compilation_config.cudagraph_specialize_lora compilation_config.debug_dump_path
  compilation_config.decode_cudagraph_capture_request_sizes compilation_config.decoder_replay_cudagraph_capture_sizes
  compilation_config.disabled_custom_ops compilation_config.dynamic_shapes_config compilation_config.enabled_custom_ops
  compilation_config.encoder_compilation_time compilation_config.encoder_cudagraph_max_frames_per_batch
  compilation_config.encoder_cudagraph_max_token_budget compilation_config.encoder_cudagraph_max_vision_items_per_batch
  compilation_config.encoder_cudagraph_token_budgets compilation_config.fast_moe_cold_start
  compilation_config.local_cache_dir compilation_config.max_cudagraph_capture_size
  compilation_config.max_decode_cudagraph_capture_requests compilation_config.max_decode_cudagraph_capture_tokens
  compilation_config.max_prefill_cudagraph_capture_tokens compilation_config.prefill_cudagraph_capture_token_sizes
  compilation_config.static_all_moe_layers compilation_config.static_forward_context compilation_config.traced_files
  diffusion_config.max_denoising_steps diffusion_config.model_options ec_events_config.*
  ec_manager_config.encoder_cache_manager_cls ec_manager_config.manager_config ec_transfer_config.ec_buffer_device
  ec_transfer_config.ec_buffer_size ec_transfer_config.ec_connector ec_transfer_config.ec_connector_extra_config
  ec_transfer_config.ec_connector_module_path ec_transfer_config.ec_ip ec_transfer_config.ec_port
  ec_transfer_config.ec_role ec_transfer_config.engine_id ec_transfer_config.mm_encoder_output_widths
  engram_config.cpu_offload engram_config.disk_offload engram_config.dp_shared_memory engram_config.embedding_across_dp
  engram_config.peer_group_fetch engram_config.peer_group_rdma_inflight engram_config.peer_group_size
  engram_config.peer_group_store engram_config.peer_group_thp_dir engram_config.peer_group_transport
  engram_config.use_thp instance_id kernel_config.b12x_moe_uncompressed_scales kernel_config.enable_cutedsl_warmup
  kernel_config.enable_jit_warmup kernel_config.enable_rocm_aiter_gemm_warmup kv_events_config.*
  kv_transfer_config.enable_permute_local_kv kv_transfer_config.engine_id kv_transfer_config.kv_buffer_device
  kv_transfer_config.kv_connector kv_transfer_config.kv_connector_extra_config
  kv_transfer_config.kv_connector_module_path kv_transfer_config.kv_load_failure_policy kv_transfer_config.kv_port
  kv_transfer_config.kv_role load_config.device load_config.download_dir load_config.ignore_patterns
  load_config.pt_load_map_location load_config.safetensors_load_strategy load_config.safetensors_prefetch_block_size
  load_config.safetensors_prefetch_num_threads load_config.shuffle_safetensors_files load_config.use_tqdm_on_load
  logging_config.* lora_config.default_mm_loras lora_config.max_cpu_loras lora_config.max_expert_lora_rank
  lora_config.max_lora_cls_labels lora_config.max_lora_rank lora_config.max_loras lora_config.specialize_active_lora
  model_config.allow_deprecated_quantization model_config.allowed_local_media_path model_config.allowed_media_domains
  model_config.checkpoint_prepare_on_startup model_config.convert model_config.enable_cumem_allocator
  model_config.enable_nccl_comm_suspend model_config.enable_prompt_embeds model_config.enable_sleep_mode
  model_config.enable_trace_replay model_config.generation_config model_config.hf_token model_config.io_processor_plugin
  model_config.is_submodel_config model_config.logits_processors model_config.logprobs_mode
  model_config.masked_token_ids model_config.max_logprobs model_config.override_generation_config
  model_config.pooler_config model_config.renderer_num_workers model_config.return_sampling_mask model_config.runner
  model_config.seed model_config.skip_tokenizer_init model_config.sleep_mode_backend
  model_config.sleep_mode_offload_cudagraph model_config.sleep_preserve_parameter_names
  model_config.spec_target_max_model_len model_config.tokenizer model_config.tokenizer_mode
  model_config.tokenizer_revision model_config.trust_remote_code model_config.use_fp64_gumbel
  model_config.word_embeddings_untied_by_checkpoint observability_config.* offload_config.offload_backend
  offload_config.prefetch offload_config.uva parallel_config._all2all_backend_auto_one_sided
  parallel_config._allow_auto_resolve_cp_interleave_size parallel_config._api_process_count
  parallel_config._api_process_rank parallel_config._coord_store_port parallel_config._data_parallel_master_port_list
  parallel_config._numa_bind_auto parallel_config.assigned_physical_gpu_ids
  parallel_config.cpu_distributed_timeout_seconds parallel_config.data_parallel_backend
  parallel_config.data_parallel_coordinator_startup_timeout_seconds parallel_config.data_parallel_external_lb
  parallel_config.data_parallel_hybrid_lb parallel_config.data_parallel_index parallel_config.data_parallel_master_ip
  parallel_config.data_parallel_master_port parallel_config.data_parallel_rank parallel_config.data_parallel_rank_local
  parallel_config.data_parallel_rpc_port parallel_config.data_parallel_size_local
  parallel_config.disable_nccl_for_dp_synchronization parallel_config.distributed_executor_backend
  parallel_config.distributed_timeout_seconds parallel_config.dp_sync_interval parallel_config.elastic_ep_max_dp_size
  parallel_config.enable_batch_sharded_sampling parallel_config.enable_ep_weight_filter
  parallel_config.enable_fault_tolerance parallel_config.enable_shm_tensor_arena parallel_config.fault_tolerance_config
  parallel_config.is_moe_model parallel_config.master_addr parallel_config.master_port
  parallel_config.max_parallel_loading_workers parallel_config.nnodes parallel_config.node_rank
  parallel_config.numa_bind parallel_config.numa_bind_cpus parallel_config.numa_bind_nodes
  parallel_config.placement_group parallel_config.rank parallel_config.ray_runtime_env
  parallel_config.ray_workers_use_nsight parallel_config.worker_cls parallel_config.worker_extension_cls
  profiler_config.* reasoning_config.* scheduler_config.async_scheduling scheduler_config.async_scheduling_depth
  scheduler_config.cache_aware_admission_threshold scheduler_config.cache_aware_admission_window
  scheduler_config.disable_chunked_mm_input scheduler_config.enable_chunked_prefill scheduler_config.encoder_cache_size
  scheduler_config.is_multimodal_model scheduler_config.long_prefill_token_threshold
  scheduler_config.long_prefill_token_threshold_adaptive scheduler_config.max_async_kv_loads_per_step
  scheduler_config.max_num_active_seqs scheduler_config.max_num_batched_tokens
  scheduler_config.max_num_encoder_input_tokens scheduler_config.max_num_inflight_kv_loads
  scheduler_config.max_num_queued_reqs scheduler_config.max_num_queued_tokens scheduler_config.max_num_scheduled_tokens
  scheduler_config.max_num_seqs scheduler_config.policy scheduler_config.pp_microbatch_min_tokens
  scheduler_config.prefill_schedule_interval scheduler_config.runner_type scheduler_config.scheduler_cls
  scheduler_config.scheduler_reserve_full_isl scheduler_config.stream_interval scheduler_config.watermark
  shutdown_timeout speculative_config.draft_lm_head_quantization speculative_config.draft_sample_method
  speculative_config.dspark_draft_topk speculative_config.enable_adaptive_verification
  speculative_config.fly_entropy_threshold speculative_config.fly_entropy_top_k speculative_config.fly_window_size
  speculative_config.max_model_len speculative_config.num_speculative_tokens_per_batch_size
  speculative_config.parallel_drafting speculative_config.prefill_context_kv_only speculative_config.prompt_lookup_max
  speculative_config.prompt_lookup_min speculative_config.rejection_sample_method
  speculative_config.suffix_decoding_corpus_tokens speculative_config.suffix_decoding_max_cached_requests
  speculative_config.suffix_decoding_max_spec_factor speculative_config.suffix_decoding_max_tree_depth
  speculative_config.suffix_decoding_min_token_prob speculative_config.synthetic_acceptance_length
  speculative_config.synthetic_acceptance_rates speculative_config.tensor_parallel_size
  speculative_config.use_local_argmax_reduction speculative_config.xpress_topc structured_outputs_config.*
  watchdog_config.* watermark_config.* weight_transfer_config.backend CMAKE_BUILD_TYPE CUDA_HOME CUDA_VISIBLE_DEVICES
  FORCE_COLOR LD_LIBRARY_PATH LOCAL_RANK MAX_JOBS MOONCAKE_PREFERRED_SEGMENT MOONCAKE_REQUESTER_LOCAL_HOSTNAME NO_COLOR
  NVCC_THREADS S3_ACCESS_KEY_ID S3_ENDPOINT_URL S3_SECRET_ACCESS_KEY VERBOSE
  VLLM_ADAPTIVE_VERIFICATION_PROFILE_CONTEXT_LEN VLLM_ALLOW_INSECURE_SERIALIZATION VLLM_ALLOW_LONG_MAX_MODEL_LEN
  VLLM_ALLOW_RUNTIME_LORA_UPDATING VLLM_API_KEY VLLM_ASSETS_CACHE VLLM_ASSETS_CACHE_MODEL_CLEAN VLLM_AUDIO_FETCH_TIMEOUT
  VLLM_BEAM_ALWAYS_CONSTRAIN_OUTPUT VLLM_BUILD_COMMIT VLLM_BUILD_PIPELINE VLLM_BUILD_URL VLLM_CACHE_ROOT
  VLLM_CHAT_TEMPLATE_FUEL VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT VLLM_COHERE2_ATTN_MOE_DUAL_STREAM_TOKEN_THRESHOLD
  VLLM_COMPILE_CACHE_SAVE_FORMAT VLLM_COMPILE_ON_ONE_RANK VLLM_COMPUTE_NANS_IN_LOGITS VLLM_CONFIDENTIAL_COMPUTE
  VLLM_CONFIGURE_LOGGING VLLM_CONFIG_ROOT VLLM_CPU_CI_ENV VLLM_CPU_KVCACHE_SPACE VLLM_CPU_NUM_OF_RESERVED_CPU
  VLLM_CPU_OMP_THREADS_BIND VLLM_CUDART_SO_PATH VLLM_CUDA_COMPATIBILITY_PATH VLLM_CUSTOM_SCOPES_FOR_PROFILING
  VLLM_DBO_COMM_SMS VLLM_DEBUG_DUMP_PATH VLLM_DEBUG_LOG_API_SERVER_RESPONSE VLLM_DEBUG_MFU_METRICS VLLM_DEBUG_WORKSPACE
  VLLM_DEEPEP_BUFFER_SIZE_MB VLLM_DEEPEP_LOW_LATENCY_USE_MNNVL VLLM_DEEPEP_V2_PREFER_OVERLAP VLLM_DEEP_GEMM_WARMUP
  VLLM_DISABLE_COMPILE_CACHE VLLM_DISABLE_LOG_LOGO VLLM_DISABLE_REQUEST_ID_RANDOMIZATION
  VLLM_DISABLE_SHARED_EXPERTS_STREAM VLLM_DISTRIBUTED_USE_SPLIT_GROUP VLLM_DOCKER_BUILD_CONTEXT VLLM_DO_NOT_TRACK
  VLLM_DP_MASTER_IP VLLM_DP_MASTER_PORT VLLM_DP_RANK VLLM_DP_RANK_LOCAL VLLM_DP_SIZE VLLM_EC_SIDE_CHANNEL_HOST
  VLLM_EC_SIDE_CHANNEL_PORT VLLM_ELASTIC_EP_DRAIN_REQUESTS VLLM_ELASTIC_EP_SCALE_UP_LAUNCH VLLM_ENABLE_COHERE_API
  VLLM_ENABLE_CUDAGRAPH_GC VLLM_ENABLE_CUDA_COMPATIBILITY VLLM_ENABLE_RESPONSES_API_STORE VLLM_ENABLE_STARTUP_PLAN
  VLLM_ENABLE_V1_MULTIPROCESSING VLLM_ENFORCE_STRICT_TOOL_CALLING VLLM_ENGINE_READY_TIMEOUT_S
  VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS VLLM_FASTSAFETENSORS_QUEUE_SIZE VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR
  VLLM_FLASHINFER_CUTEDSL_MOE_LOCALIZE_FREE_FULL_WEIGHTS VLLM_FLASHINFER_CUTEDSL_MOE_LOCALIZE_MEMSET_OVERLAP
  VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE VLLM_FORCE_AOT_LOAD VLLM_GC_DEBUG VLLM_GPT_OSS_HARMONY_SYSTEM_INSTRUCTIONS
  VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS VLLM_GPU_NIC_PCIE_MAPPING VLLM_GPU_SYNC_CHECK VLLM_HAS_FLASHINFER_CUBIN
  VLLM_HOST_IP VLLM_HTTP_MAX_REQUEST_BODY_SIZE VLLM_HTTP_TIMEOUT_KEEP_ALIVE VLLM_IMAGE_FETCH_TIMEOUT VLLM_IMAGE_TAG
  VLLM_KEEP_ALIVE_ON_ENGINE_DEATH VLLM_KV_EVENTS_USE_INT_BLOCK_HASHES VLLM_KV_OFFLOAD_MAX_BATCH_DESCRIPTORS
  VLLM_LOGGING_COLOR VLLM_LOGGING_CONFIG_PATH VLLM_LOGGING_LEVEL VLLM_LOGGING_PREFIX VLLM_LOGGING_STREAM
  VLLM_LOG_BATCHSIZE_INTERVAL VLLM_LOG_MODEL_INSPECTION VLLM_LOG_STATS_INTERVAL VLLM_LOOPBACK_IP VLLM_LORA_DISABLE_PDL
  VLLM_LORA_ENABLE_DUAL_STREAM VLLM_LORA_RESOLVER_CACHE_DIR VLLM_LORA_RESOLVER_HF_REPO_LIST VLLM_MAIN_CUDA_VERSION
  VLLM_MAX_AUDIO_CLIP_FILESIZE_MB VLLM_MAX_AUDIO_DECODE_BYTES VLLM_MAX_AUDIO_DECODE_DURATION_S
  VLLM_MAX_AUDIO_PREPROCESS_WORKERS VLLM_MAX_BAD_WORDS_TOTAL_TOKENS VLLM_MAX_COMPLETION_PROMPTS
  VLLM_MAX_EMBED_DECODE_BYTES VLLM_MAX_IMAGE_PIXELS VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB VLLM_MAX_MEDIA_PREPROCESSING_BYTES
  VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB VLLM_MAX_NUM_BAD_WORDS
  VLLM_MAX_N_SEQUENCES VLLM_MAX_STOP_STRINGS VLLM_MAX_STOP_TOKEN_IDS VLLM_MAX_TOKENIZE_TOKENS
  VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE VLLM_MEDIA_CACHE VLLM_MEDIA_CACHE_MAX_SIZE_MB VLLM_MEDIA_CACHE_TTL_HOURS
  VLLM_MEDIA_FETCH_MAX_RETRIES VLLM_MEDIA_LOADING_THREAD_COUNT VLLM_MEDIA_URL_ALLOW_REDIRECTS
  VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS VLLM_MOE_LOCALIZE_BACKFILL VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT
  VLLM_MOONCAKE_BOOTSTRAP_PORT VLLM_MOONCAKE_CONNECTOR_TIMEOUT VLLM_MOONCAKE_DISK_STAGING_USABLE_RATIO
  VLLM_MOONCAKE_LOAD_RECV_THREADS VLLM_MOONCAKE_STORE_SELECTIVE_LEASE VLLM_MOONCAKE_STORE_TIER_LOG
  VLLM_MQ_MAX_CHUNK_BYTES_MB VLLM_MSGPACK_ZERO_COPY_THRESHOLD VLLM_MULTI_STREAM_GEMM_TOKEN_THRESHOLD
  VLLM_NCCL_INCLUDE_PATH VLLM_NCCL_SO_PATH VLLM_NIC_SELECTION_VARS VLLM_NIXL_SIDE_CHANNEL_HOST
  VLLM_NIXL_SIDE_CHANNEL_PORT VLLM_NO_USAGE_STATS VLLM_NVTX_SCOPES_FOR_PROFILING VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME
  VLLM_P2P_HANDSHAKE_TIMEOUT_S VLLM_P2P_IDLE_TIMEOUT_S VLLM_P2P_MAX_PEERS VLLM_P2P_SIDE_CHANNEL_HOST
  VLLM_P2P_SIDE_CHANNEL_PORT VLLM_P2P_TRANSFER_STALL_TIMEOUT_S VLLM_PATTERN_MATCH_DEBUG VLLM_PLUGINS VLLM_PORT
  VLLM_PP_TRANSPORT VLLM_PROCESS_NAME_PREFIX VLLM_RAISE_ON_LOGIT_NANS VLLM_RANDOMIZE_DP_DUMMY_INPUTS
  VLLM_RAY_BUNDLE_INDICES VLLM_RAY_DP_PACK_STRATEGY VLLM_RAY_DP_PLACEMENT_NODE_IPS VLLM_RAY_EXTRA_ENV_VARS_TO_COPY
  VLLM_RAY_EXTRA_ENV_VAR_PREFIXES_TO_COPY VLLM_RAY_PER_WORKER_GPUS VLLM_REGEX_COMPILATION_TIMEOUT_S VLLM_RELOAD_MODE
  VLLM_REQUEST_BODY_LOG_LEVEL VLLM_RINGBUFFER_WARNING_INTERVAL VLLM_ROCM_ENGRAM_HIP_VMM VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE
  VLLM_RPC_BASE_PATH VLLM_RUST_FRONTEND_PATH VLLM_SERVER_DEV_MODE VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD
  VLLM_SKIP_MODEL_NAME_VALIDATION VLLM_SKIP_P2P_CHECK VLLM_SKIP_PRECOMPILED_VERSION_SUFFIX VLLM_SKIP_VERSION_SUFFIX
  VLLM_SPARSE_INDEXER_MAX_DECODE_LOGITS_MB VLLM_SPARSE_INDEXER_MAX_LOGITS_MB VLLM_SYSTEM_START_DATE
  VLLM_TEST_FORCE_LOAD_FORMAT VLLM_TOOL_JSON_ERROR_AUTOMATIC_RETRY VLLM_TOOL_PARSE_REGEX_TIMEOUT_SECONDS
  VLLM_TPU_USING_PATHWAYS VLLM_TRACE_FUNCTION VLLM_TRITON_JIT_WARMUP_NUM_THREADS VLLM_USAGE_SOURCE
  VLLM_USAGE_STATS_SERVER VLLM_USE_AOT_COMPILE VLLM_USE_BYTECODE_HOOK VLLM_USE_EXPERIMENTAL_PARSER_CONTEXT
  VLLM_USE_FASTOKENS VLLM_USE_FLASHINFER_SAMPLER VLLM_USE_LAYERNAME VLLM_USE_MEGA_AOT_ARTIFACT VLLM_USE_PRECOMPILED
  VLLM_USE_PRECOMPILED_RUST VLLM_USE_RUST_BENCH VLLM_USE_SIMPLE_KV_OFFLOAD VLLM_USE_SPINLOOP_EXT
  VLLM_USE_STANDALONE_COMPILE VLLM_V1_OUTPUT_PROC_CHUNK_SIZE VLLM_V1_USE_OUTLINES_CACHE VLLM_VIDEO_FETCH_TIMEOUT
  VLLM_WEIGHT_OFFLOADING_DISABLE_PIN_MEMORY VLLM_WEIGHT_OFFLOADING_DISABLE_UVA VLLM_WORKER_MULTIPROC_METHOD
  VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS VLLM_WSL2_ENABLE_PIN_MEMORY VLLM_XGRAMMAR_CACHE_MB VLLM_XLA_CACHE_PATH
  VLLM_XLA_CHECK_RECOMPILATION VLLM_XLA_USE_SPMD VLLM_XPU_PP_MICROBATCH VLLM_XPU_USE_SAMPLER_KERNEL
