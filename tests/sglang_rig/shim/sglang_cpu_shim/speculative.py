"""Plain torch in place of the kernels of speculative decoding. Nothing between L2 and L3 is touched.

Each step drafts one token, so every draft tree is a chain and causal attention is its mask.
"""

import copy
import sys

import torch

SRT = "sglang.srt"


def read_slots(rows, req_to_token, starts, ends, out, _width):
    slots = torch.cat([req_to_token[row, start:end] for row, start, end in zip(rows, starts, ends)])
    out[: len(slots)] = slots


def write_slots(rows, req_to_token, starts, ends, slots, _width):
    for row, start, end in zip(rows, starts, ends):
        req_to_token[row, start:end], slots = slots[: end - start], slots[end - start :]


def read_draft_slots(rows, req_to_token, seq_lens, out, width, _topk, steps):
    read_slots(rows, req_to_token, seq_lens, seq_lens + steps, out, width)


def link_chains(_mask, seq_lens, positions, index, next_token, next_sibling, *_):
    assert index.shape[1] == 2, "the CPU rig needs --speculative-num-draft-tokens 2"
    positions[:] = (seq_lens[:, None] + torch.arange(2)).flatten()
    index[:] = torch.arange(index.numel()).view_as(index)
    next_token[:] = torch.tensor([1, -1])
    next_sibling[:] = -1


def verify_chains(*, predicts, accept_index, accept_token_num, candidates, retrive_index, target_predict, **_):
    accepted = candidates[:, 1] == target_predict[:, 0]
    predicts[: target_predict.numel()] = target_predict.flatten()
    accept_token_num[:] = accepted
    accept_index[:, 0] = retrive_index[:, 0]
    accept_index[:, 1] = torch.where(accepted, retrive_index[:, 1], -1)


def last_accepted(tokens, lengths, out, stride):
    out[:] = tokens.view(-1, stride)[torch.arange(len(lengths)), lengths - 1]


def accepted_slots(accept_index, slots, out):
    accepted = accept_index[accept_index >= 0]
    out[: len(accepted)] = slots[accepted]


def leave_in_place(_pointers, _strides, targets, sources):
    assert torch.equal(targets, sources), "a chain's accepted tokens need no move"


def verify_as_extend(forward_extend, backend, q, k, v, layer, batch, *args, **kwargs):
    """A verifying batch lacks the lengths that the torch_native backend reads."""
    if batch.forward_mode.is_target_verify():
        batch = copy.copy(batch)
        batch.extend_prefix_lens = batch.seq_lens
        batch.extend_seq_lens = torch.full_like(batch.seq_lens, batch.spec_info.draft_token_num)
        batch.seq_lens = batch.seq_lens + batch.extend_seq_lens
    return forward_extend(backend, q, k, v, layer, batch, *args, **kwargs)


def draft_attention(factory):
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend

    return TorchNativeAttnBackend(factory.draft_model_runner)


KERNELS = {
    "assign_extend_cache_locs_cpu": read_slots,
    "assign_req_to_token_pool_cpu": write_slots,
    "assign_draft_cache_locs_contiguous_cpu": read_draft_slots,
    "reconstruct_indices_from_tree_mask": link_chains,
    "build_tree_kernel_efficient_cpu": lambda _parents, _best, lengths, mask, *out: link_chains(mask, lengths, *out),
    "verify_tree_greedy_cpu": verify_chains,
    "fill_bonus_tokens_cpu": last_accepted,
    "fill_accept_out_cache_loc_cpu": accepted_slots,
    "copy_all_layer_kv_cache_cpu": leave_in_place,
}


def add_kernels(module):
    vars(module).update(KERNELS)
    sys.modules["sgl_kernel.speculative"] = module


def register_hooks():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    extend = f"{SRT}.layers.attention.torch_native_backend.TorchNativeAttnBackend.forward_extend"
    HookRegistry.register(extend, verify_as_extend, HookType.AROUND)
    factory = f"{SRT}.speculative.draft_utils.DraftBackendFactory.create_draft_extend_backend"
    HookRegistry.register(factory, draft_attention, HookType.REPLACE)
