"""Each kind of KV cache and of parallelism. docs/models.md lists these."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client.vllm.served.checks import logprobs_of, server, settled_stats, tokens_from_storage, verify, why
from tests.support import wait_until
from tests.support.engines import (
    CACHED_TOKENS,
    check_damage_shows,
    check_sharing,
    is_same,
    random_prompt,
    serving,
    write_new_prompt,
)

pytestmark = [pytest.mark.vllm, pytest.mark.exhaustive, pytest.mark.timeout(1800)]
TP_2, PP_2 = ("-tp", "2"), ("-pp", "2")
UNEVEN = {"VLLM_PP_LAYER_PARTITION": "1,3"}
PACKED = {"VLLM_KV_CACHE_LAYOUT": "BLHNC"}


@pytest.fixture
def cluster(cluster):
    return cluster.start("512MB")


@pytest.mark.parametrize(
    ("model", "flags", "options", "groups"),
    [
        pytest.param("smollm2", (), {}, 1, id="dense"),
        pytest.param("tiny-gqa", TP_2, {}, 1, id="dense at TP 2"),
        pytest.param("tiny-gqa", PP_2, {}, 1, id="dense at PP 2"),
        pytest.param("tiny-gqa", ("--dtype", "bfloat16"), {"blocks_per_chunk": 4}, 1, id="bfloat16 in long chunks"),
        pytest.param("tiny-gqa", PP_2, {"env": UNEVEN}, 1, id="dense in uneven stages"),
        pytest.param("tiny-window", PP_2, {"env": UNEVEN}, 2, id="window in uneven stages"),
        pytest.param("tiny-mla", PP_2, {}, 1, id="MLA at PP 2"),
        pytest.param("tiny-window", (), {}, 2, id="window"),
        pytest.param("tiny-window", TP_2, {}, 2, id="window at TP 2"),
        pytest.param("tiny-window", PP_2, {}, 2, id="window at PP 2"),
        pytest.param("tiny-window", (), {"blocks_per_chunk": 2}, 2, id="window in long chunks"),
        pytest.param("tiny-window", (), {"env": PACKED}, 2, id="window with packed layers"),
        pytest.param("tiny-state", (), {}, 2, id="state"),
        pytest.param("tiny-state", TP_2, {}, 2, id="state at TP 2"),
        pytest.param("tiny-state", PP_2, {}, 2, id="state at PP 2"),
        pytest.param("tiny-state", (), {"blocks_per_chunk": 2}, 2, id="state in long chunks"),
    ],
)
def test_a_prompt_comes_back_whole_and_counts_once(cluster, model, flags, options, groups):
    with serving(server(cluster, model, *flags, cpu_bytes_to_use="256MB", **options)) as (served,):
        prompt, cold = check_sharing(served, served)
        stats = settled_stats(cluster)
        assert (stats["lookup_tokens"], stats["fetched_tokens"]) == (3 * CACHED_TOKENS, CACHED_TOKENS)
        assert why(cluster, "--tokens", str(prompt))["stop"] is None
        for group in range(groups):
            check_damage_shows(served, prompt, cold, group)
        verified = verify(served)
        assert verified.returncode == 0, verified.stdout + verified.stderr


def test_a_block_that_is_reused_at_once_is_saved_before_it_is_cleared(cluster):
    flags = "--max-model-len", "512", "--num-gpu-blocks-override", "100"
    with serving(server(cluster, "tiny-state", *flags, offload_prompt_only=False)) as (served,):
        prompts = [random_prompt(256)[: 17 + 5 * number] for number in range(48)]
        cold = [logprobs_of(served, prompt, 20, cache_salt="cold") for prompt in prompts]
        asked = [(prompt, f"salt {salt}") for salt in range(4) for prompt in prompts]
        for _ in ("writing", "reading"):
            with ThreadPoolExecutor(20) as threads:
                answers = threads.map(lambda case: logprobs_of(served, case[0], 20, cache_salt=case[1]), asked)
            assert list(answers) == [pytest.approx(answer, abs=1e-3) for answer in cold] * 4
            served.flush()
        assert served.metric("vllm:num_preemptions_total") and settled_stats(cluster)["fetched_tokens"]


def test_a_model_with_no_full_attention_needs_only_its_last_window(cluster):
    with serving(server(cluster, "tiny-window-only")) as (served,):
        prompt, cold = write_new_prompt(served)
        assert cluster.stats()["pages"] == 64 // 16
        answer = served.generate(prompt)
        assert is_same(answer, cold) and served.metric("vllm:external_prefix_cache_hits_total") == CACHED_TOKENS


@pytest.mark.parametrize(
    ("model", "options"),
    [("tiny-gqa", {"canonical_layout": True}), ("tiny-window", {"canonical_layout": True}), ("tiny-mla", {})],
)
def test_tp_2_shares_with_tp_1(cluster, model, options):
    with serving(server(cluster, model, **options), server(cluster, model, *TP_2, **options)) as servers:
        check_sharing(*servers)
        check_sharing(*reversed(servers))


def test_tp_2_stays_apart_from_tp_1_in_the_default_layout(cluster):
    with serving(server(cluster, "tiny-gqa"), server(cluster, "tiny-gqa", *TP_2)) as (one, two):
        prompt, cold = write_new_prompt(one)
        assert tokens_from_storage(two, prompt, cold) == 0
        assert "tp_shards is 2 here and 1 there" in cluster.command("stats", "--since", "1h").stdout


@pytest.mark.parametrize("options", [{}, {"blocks_per_chunk": 2}, {"env": PACKED}], ids=["plain", "chunks", "packed"])
def test_a_state_is_stored_without_the_rest_of_its_row(cluster, options):
    with serving(server(cluster, "tiny-state", **options)) as (served,):
        prompt, cold = write_new_prompt(served)
        used_bytes = cluster.stats()["used_bytes"]
        assert tokens_from_storage(served, prompt, cold) == CACHED_TOKENS
    kv_bytes = CACHED_TOKENS * 2 * (2 * 2 * 32 * 4)  # Two layers, each with K and V for two heads of 32 floats.
    state_bytes = 2 * (2 * 128 * 4)  # Two layers, each with the last two inputs of its convolution.
    assert used_bytes == kv_bytes + state_bytes


@pytest.mark.parametrize("model", ["tiny-window", "tiny-state"])
def test_a_window_or_a_state_is_kept_where_prompts_fork_once_one_has_missed_there(cluster, model):
    def after(shared):
        return shared + random_prompt(256)

    with serving(server(cluster, model)) as (served,):
        shared = random_prompt(512)[:512]
        for has_missed_there in (False, True):
            assert not served.generate(after(shared)).cached_tokens["storage"]
            served.flush()
            shown = cluster.command("why", "--tokens", str(after(shared)), "--url", served.url).stdout
            assert ("(512 tokens)" if has_missed_there else "recurrent state where it ends") in shown, shown
        assert served.metric("vllm:kv_offload_tiering_read_bytes_total") == 0
        warm = served.generate(prompt := after(shared))
        assert warm.cached_tokens["storage"] == 512
        stats = settled_stats(cluster)
        assert stats["misses"]["incomplete"] and stats["fetched_tokens"] == stats["hit_tokens"] == 512
        served.flush()
        assert cluster.command("clear", "--all", "--yes").returncode == 0
        cold = served.generate(prompt)
        assert not any(cold.cached_tokens.values()) and is_same(warm, cold)


def test_a_block_that_a_prompt_only_begins_is_not_stored(cluster):
    with serving(server(cluster, "tiny-state", "--block-size", "64", "--prefix-match-unit", "16")) as (served,):
        prompt, cold = write_new_prompt(served, 1024 + 32)
        assert cluster.stats()["pages"] == 1024 // 64
        assert tokens_from_storage(served, prompt, cold) == 1024


def test_a_hit_longer_than_the_host_tier_is_cut_to_fit(cluster):
    with serving(server(cluster, "tiny-gqa"), server(cluster, "tiny-gqa", cpu_bytes_to_use="1MB")) as (large, small):
        prompt, cold = write_new_prompt(large)
        assert tokens_from_storage(small, prompt, cold) == (32 - 1) * 16
        assert "hold 496 of the 2048 tokens" in small.log()


def test_each_data_parallel_rank_reads_what_the_other_wrote(cluster):
    env = {"VLLM_CPU_SIM_MULTI_NUMA": "0"}  # Unless this is set, each rank wants a NUMA node of its own.
    with serving(server(cluster, "tiny-gqa", "-dp", "2", engine_name="pair", env=env)) as (served,):
        wait_until(lambda: served.log().count("Application startup complete") == 2, 120)  # Either may count a hit.
        served.dp_rank = 0
        prompt, cold = write_new_prompt(served)
        served.dp_rank = 1
        assert tokens_from_storage(served, prompt, cold) == CACHED_TOKENS
        assert [(engine["name"], engine["ranks"]) for engine in settled_stats(cluster)["engines"]] == [("pair", 2)]
        assert verify(served).returncode == 0


def test_why_finds_data_parallel_ranks_under_their_default_name_and_sees_that_they_only_read(cluster):
    env = {"VLLM_CPU_SIM_MULTI_NUMA": "0"}
    with serving(server(cluster, "tiny-gqa", "-dp", "2", access_mode="read", env=env)) as (served,):
        wait_until(lambda: served.log().count("Application startup complete") == 2, 120)
        logprobs_of(served, prompt := random_prompt(256))
        cluster.await_stats(lambda stats: [engine["ranks"] for engine in stats["engines"]] == [2])
        shown = cluster.command("why", "--tokens", str(prompt), "--url", served.url).stdout
        assert shown.startswith(f"vLLM at {served.url} uses tiny (") and "access_mode is read" in shown


@pytest.mark.parametrize("algorithm", ["sha256_cbor", "xxhash"])
def test_why_follows_the_hash_algorithm_and_its_seed(cluster, algorithm):
    flags = "--prefix-caching-hash-algo", algorithm
    with serving(server(cluster, "tiny-gqa", *flags, env={"PYTHONHASHSEED": "7"})) as (served,):
        prompt, _ = check_sharing(served, served)
        assert why(cluster, "--tokens", str(prompt))["stop"] is None
        assert "shares pages only where it is 7 too" in served.log()


def test_an_engine_can_donate_memory_and_stops_cleanly(cluster):
    cluster.nodes[0].kill()
    donor = server(cluster, "tiny-gqa", dram_size="64MB", pin="off", socket_dir=str(cluster.folder / "own"))
    with serving(donor):
        check_sharing(donor, donor)
        assert donor.shut_down() == 0
        assert "Traceback" not in donor.log().partition("Application startup complete")[2]
        assert not donor.host_tier_files()
    cluster.await_stats(lambda stats: not stats["nodes"])
