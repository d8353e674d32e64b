"""Namespaces, parts and the v2 calls, with SGLang's real pools and a real cluster."""

import argparse
import json
import re
import shlex
from contextlib import ExitStack

import pytest

from kvstore_proto.errors import KVStoreError, SettingsError
from kvstore_proto.settings.sizes import parse_size
from tests.support import CHECKOUT, wait_until
from tests.support.pages import chain

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(300)]
KEYS = chain("page", 6)


def stats_of(cluster, label):
    return next(entry for entry in cluster.stats()["namespaces"] if entry["label"] == label)


def test_no_hit_under_anything_that_changes_the_bytes(rig, calls, attach):
    assert all(calls.write(attach(rig.mha()), KEYS))
    others = {
        "model": attach(rig.mha(), model="another"),
        "dtype": attach(rig.mha(dtype=rig.torch.float16)),
        "layout": attach(rig.mha("page_first_direct")),
        "page size": attach(rig.mha(page_size=2, heads=4)),
        "TP size": attach(rig.mha(), tp_size=2),
        "PP size": attach(rig.mha(), pp_size=2),
        "weights": attach(rig.mha(), settings={"weights_tag": "new"}),
        "deployment": attach(rig.mha(), settings={"extra_backend_tag": "staging"}),
        "quantization": attach(rig.mha(), flags={"quantization": "fp8"}),
    }
    hits = {name: (other.batch_exists(KEYS), any(calls.read(other, KEYS))) for name, other in others.items()}
    assert hits == dict.fromkeys(others, (0, False))
    assert attach(rig.mha(), dp_rank=1).batch_exists(KEYS) == 6


@pytest.mark.parametrize("axis", ["tp", "pp", "attn_cp"])
def test_each_rank_reads_its_own_shard(rig, calls, attach, axis):
    def rank(number):
        place = {f"{axis}_rank": number, f"{axis}_size": 2}
        if axis == "attn_cp":
            place |= {"tp_rank": number, "tp_size": 2, "flags": {"enable_dsa_cache_layer_split": True}}
        return attach(rig.mha(), **place)

    writers, readers = [rank(0), rank(1)], [rank(0), rank(1)]
    for writer, reader in zip(writers, readers):
        assert reader.batch_exists(KEYS) == 0
        rig.fill_random(writer.pools["kv"])
        assert all(calls.write(writer, KEYS)) and all(calls.read(reader, KEYS))
        assert rig.page_bytes(reader.pools["kv"], 3) == rig.page_bytes(writer.pools["kv"], 3)


def test_a_replicated_pool_is_stored_once_and_read_at_any_tp_size(rig, calls, attach, shared_cluster):
    writer = attach(rig.mla(), "mla", is_mla_model=True, tp_size=8)
    reader = attach(rig.mla(), "mla", is_mla_model=True, tp_rank=1, tp_size=2)
    rig.fill_random(writer.pools["kv"])
    assert all(calls.write(writer, KEYS)) and all(calls.read(reader, KEYS))
    page = rig.page_bytes(writer.pools["kv"], 0)
    assert rig.page_bytes(reader.pools["kv"], 0) == page
    assert stats_of(shared_cluster, "mla")["used_bytes"] == 6 * len(page)


@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_cp_ranks_store_their_kv_once_and_share_it_with_servers_without_cp(rig, calls, attach, shared_cluster, kind):
    def rank(tp_rank, cp_size):
        place = {"tp_rank": tp_rank, "tp_size": 2 * cp_size, "attn_cp_rank": tp_rank // 2, "attn_cp_size": cp_size}
        backend = attach(rig.BUILDERS[kind](), f"cp {kind}", is_mla_model=kind == "mla", **place)
        rig.torch.manual_seed(tp_rank % 2 if kind == "mha" else 0)
        return backend

    writers = []
    for tp_rank in range(8):
        writers.append(rank(tp_rank, cp_size=4))
        rig.fill_random(writers[-1].pools["kv"])
        assert all(calls.write(writers[-1], KEYS)) and not writers[-1].requires_rank_local_backup
    for tp_rank in range(2):
        reader = rank(tp_rank, cp_size=1)
        assert reader.batch_exists(KEYS) == 6 and all(calls.read(reader, KEYS))
        page = rig.page_bytes(reader.pools["kv"], 3)
        assert page == rig.page_bytes(writers[6 + tp_rank].pools["kv"], 3)
    assert stats_of(shared_cluster, f"cp {kind}")["used_bytes"] == 6 * len(page) * (2 if kind == "mha" else 1)


def test_recurrent_state_stays_with_its_cp_rank(rig, calls, attach):
    first, second = (
        attach(rig.BUILDERS["kda"](), is_mla_model=True, tp_rank=rank, tp_size=2, attn_cp_rank=rank, attn_cp_size=2)
        for rank in range(2)
    )
    assert all(calls.write(first, KEYS)) and all(calls.write(first, KEYS[:1], "mamba"))
    assert all(calls.read(second, KEYS)) and not any(calls.read(second, KEYS[:1], "mamba"))


def test_servers_of_different_tp_sizes_share_through_tp_lcm_size(rig, calls, attach):
    whole = attach(rig.mha("page_head", heads=4), tp_lcm_size=2, should_split_heads=True)
    rig.fill_random(whole.pools["kv"])
    assert all(calls.write(whole, KEYS))
    for rank in range(2):
        half = attach(rig.mha("page_head", heads=2), tp_rank=rank, tp_size=2, tp_lcm_size=2)
        assert half.batch_exists(KEYS) == 6 and all(calls.read(half, KEYS))
        # K and V, page, head, and the rest.
        expected = whole.pools["kv"].kv_buffer[:, :6, 2 * rank : 2 * rank + 2]
        assert rig.as_bytes(half.pools["kv"].kv_buffer[:, :6]) == rig.as_bytes(expected)


def test_the_hit_stops_at_a_missing_side_page(rig, calls, attach):
    writer, reader = attach(rig.dsa()), attach(rig.dsa())
    for pool in (*writer.pools.values(), *reader.pools.values()):
        rig.fill_random(pool)
    calls.write(writer, KEYS)
    calls.write(writer, [*KEYS[:4], KEYS[5]], "indexer", [0, 1, 2, 3, 5])
    hit = reader.batch_exists_v2(KEYS, [calls.probe("indexer")])
    assert (hit.kv_hit_pages, hit.extra_pool_hit_pages) == (4, {"kv": 6, "indexer": 4})
    assert calls.read(reader, KEYS, "indexer") == [True] * 4 + [False, True]
    assert all(calls.read(reader, KEYS[:4]))
    for name in writer.pools:
        for page in range(4):
            assert rig.page_bytes(reader.pools[name], page) == rig.page_bytes(writer.pools[name], page)


def test_trailing_and_block_pools_take_one_lookup(rig, calls, attach, shared_cluster):
    backend = attach(rig.mamba() | {"c128": rig.mha()["kv"]}, "one lookup")
    calls.write(backend, KEYS)
    for page in (1, 4):
        calls.write(backend, [KEYS[page]], "mamba", policy="trailing_pages")
    calls.write(backend, [KEYS[1], KEYS[5]], "c128", policy="block_groups", block_pages=2)
    mamba, blocks = calls.probe("mamba", "trailing_pages", 1), calls.probe("c128", "block_groups", block_pages=2)
    assert backend.batch_exists_v2(KEYS, [mamba]).restorable_prefix_pages == [2, 5]
    assert backend.batch_exists_v2(KEYS, [mamba, blocks]).restorable_prefix_pages == [2]
    assert stats_of(shared_cluster, "one lookup")["lookup_pages"] == 2 * len(KEYS)
    assert backend.batch_get_v2([]) == {}


def test_a_draft_pool_may_arrive_late(rig, calls, attach):
    backend = attach(rig.mla(), is_mla_model=True, tp_rank=1, tp_size=2)
    backend.pools["draft"] = rig.mha()["kv"]
    backend.register_mem_host_pool_v2(backend.pools["draft"], "draft")
    assert all(calls.write(backend, KEYS, "draft")) and all(calls.read(backend, KEYS, "draft"))
    other_rank = attach(rig.mla() | {"draft": rig.mha()["kv"]}, is_mla_model=True, tp_rank=0, tp_size=2)
    assert not any(calls.read(other_rank, KEYS, "draft"))


def test_decode_offloads_second_instance_writes_what_a_prefill_server_hits(rig, calls, attach):
    decode_flags = {"disaggregation_mode": "decode", "disaggregation_decode_enable_offload_kvcache": True}
    first, offload = attach(rig.mha(), flags=decode_flags), attach(rig.mha(pages=16), flags=decode_flags)
    prefill = attach(rig.mha(), flags={"disaggregation_mode": "prefill"})
    first.close()
    rig.fill_random(offload.pools["kv"])
    assert all(calls.write(offload, KEYS))
    assert prefill.batch_exists(KEYS) == 6 and all(calls.read(prefill, KEYS))
    assert rig.page_bytes(prefill.pools["kv"], 5) == rig.page_bytes(offload.pools["kv"], 5)


def test_a_pd_role_switch_keeps_the_fleets_pages(rig, calls, attach):
    from sglang.srt.disaggregation import role_switch

    backend = attach(rig.mha())
    calls.write(backend, KEYS)
    scheduler = rig.mock.MagicMock(disable_radix_cache=False)
    scheduler.tree_cache.clear_storage_backend.side_effect = backend.clear
    role_switch._release_prefix_cache_for_role_switch(scheduler)
    scheduler.tree_cache.clear_storage_backend.assert_called()
    assert backend.batch_exists(KEYS) == 6
    backend.clear()
    assert backend.batch_exists(KEYS) == 0


def test_a_lookup_of_200_000_keys_at_page_size_1(rig, calls, attach):
    backend, keys = attach(rig.mha(page_size=1, layers=1, pages=4096)), chain("token", 200_000)
    for start in range(0, 196_000, 4000):
        assert all(calls.write(backend, keys[start : start + 4000]))
    assert backend.batch_exists(keys) == 196_000


def test_page_size_1_draws_one_warning_from_a_server(rig, attach, caplog):
    attach(rig.mha()).close()
    assert "page size is 1" not in caplog.text
    attach(rig.mha(page_size=1), tp_rank=1, tp_size=2).close()
    for _ in ("HiCache", "decode offload"):
        attach(rig.mha(page_size=1), tp_size=2)
    assert caplog.text.count("page size is 1") == 1 and "--page-size 64" in caplog.text


@pytest.mark.parametrize("kind", ["mha", "kda", "dsa", "deepseek_v4"])
def test_a_ranks_budget_counts_every_pool(rig, attach, kind):
    pools = rig.BUILDERS[kind]()
    with pytest.raises(KVStoreError, match="host pools that other ranks have yet to take") as refusal:
        attach(pools, settings={"dram_size": "100000GB"}, flags={"tp_size": 64})
    counted_bytes = parse_size(re.search(r"yet to take ([\d.]+ \w+)", str(refusal.value))[1])
    pool_bytes = sum(tensor.nbytes for pool in pools.values() for tensor in rig.tensors(pool))
    assert counted_bytes == pytest.approx(63 * pool_bytes, rel=0.05)


def test_the_first_rank_of_every_dp_group_counts_its_unanswered_pages(rig, calls, cluster, monkeypatch):
    from kvstore_client.sglang import compat

    cluster.start("8MB")
    with ExitStack() as stack:
        backends = []
        for rank in range(4):
            monkeypatch.setattr(compat, "global_rank", lambda rank=rank: rank)
            place = {"tp_rank": rank % 2, "tp_size": 2, "dp_rank": rank // 2}
            attached = calls.attached(cluster.url, rig.mha(), "model", {"lookup_timeout_s": 0.2}, **place)
            backends.append(stack.enter_context(attached))
        wait_until(lambda: all(calls.write(backends[0], ["so that the service knows the namespace"])))
        with cluster.meta.frozen():
            assert [backend.batch_exists(KEYS) for backend in backends] == [0] * 4
        stats = cluster.await_stats(lambda stats: stats["misses"]["unreachable"] >= 12)
    assert stats["misses"]["unreachable"] == cluster.stats()["misses"]["unreachable"] == 2 * len(KEYS)


def test_get_stats_gives_each_sample_once(rig, calls, attach):
    backend = attach(rig.mha())
    calls.write(backend, KEYS), calls.read(backend, KEYS[:2])
    samples = backend.get_stats()
    assert (samples.backup_pgs, samples.prefetch_pgs) == ([6], [2])
    assert backend.get_stats() is None


def test_a_pool_with_neither_addresses_nor_pages_is_refused_naming_the_layout(rig, attach):
    pools = rig.mha(v_head_dim=8)
    pools["kv"].layout = "layer_first"  # SGLang's constructor refuses it first, and a later release might not.
    with pytest.raises(SettingsError, match="Use --hicache-mem-layout page_first"):
        attach(pools)


def test_a_hook_that_has_moved_gives_the_dynamic_flags(rig, caplog, monkeypatch):
    from kvstore_client.sglang import plugin

    monkeypatch.setattr(plugin, "ADD_FLAGS", "sglang.srt.server_args.ServerArgs.moved")
    plugin.register()
    assert "--hicache-storage-backend dynamic" in caplog.text and "KVStoreBackend" in caplog.text


def test_the_manuals_flags_for_dynamo_parse_before_plugins_load(rig):
    from sglang.srt.server_args import ServerArgs

    from kvstore_client.sglang.plugin import AS_DYNAMIC, PREFIX_KEYS

    parser = argparse.ArgumentParser(exit_on_error=False)
    ServerArgs.add_cli_args(parser)
    with pytest.raises(argparse.ArgumentError, match="invalid choice: 'kvstore'"):
        parser.parse_args(["--model-path", "model", "--hicache-storage-backend", "kvstore"])
    manual = (CHECKOUT / "docs/models.md").read_text().replace("\\\n", "")
    parsed = parser.parse_args(shlex.split(re.search("\npython -m dynamo.sglang(.*?)```", manual, re.S)[1]))
    assert parsed.hicache_storage_backend == "dynamic"
    assert json.loads(parsed.hicache_storage_backend_extra_config).items() >= (AS_DYNAMIC | {PREFIX_KEYS: True}).items()


def test_a_rank_takes_its_own_nics_from_a_map(rig, attach):
    settings = {"device_name": {"0": "mlx5_0", "1": "mlx5_1,mlx5_2"}}
    ranks = [attach(rig.mha(), settings=settings, tp_rank=number, tp_size=3) for number in range(3)]
    assert [rank._session._settings.device_names(0) for rank in ranks] == [["mlx5_0"], ["mlx5_1", "mlx5_2"], []]
