"""Other models, modes and versions. docs/models.md has the table of these."""

import pytest

from tests.client.sglang.served.checks import check_verify, server
from tests.sglang_rig import HOME
from tests.sglang_rig.server import Server, as_dynamic, by_name
from tests.support import needs
from tests.support.engines import (
    CACHED_TOKENS,
    check_damage_shows,
    check_sharing,
    is_same,
    random_prompt,
    read_from_storage,
    serving,
    write_new_prompt,
)

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(1800)]
exhaustive = pytest.mark.exhaustive


def case(model, flags="", pools=("kv",), in_ci=False):
    return pytest.param(model, flags.split(), pools, id=f"{model} {flags}".strip(), marks=() if in_ci else exhaustive)


@pytest.mark.parametrize(
    ("model", "flags", "pools"),
    [
        case("tiny-mla", "--tp-size 2"),
        case("tiny-mha", "--tp-size 2"),
        case("tiny-mha", "--hicache-host-memory-mode buffer_only"),
        case("smollm2", "--hicache-mem-layout layer_first"),
        case("swa", pools=("kv", "swa")),
        case("gdn", pools=("kv", "mamba")),
        case("kda", pools=("kv", "mamba")),
        case("kda", "--tp-size 2", ("kv", "mamba")),
        case("kda", "--pp-size 2", ("kv",)),
        case("dsa", pools=("kv", "indexer")),
        case("dsv4", "--page-size 256", ("swa", "deepseek_v4_c4", "deepseek_v4_c128", "deepseek_v4_c4_state")),
    ],
)
def test_a_second_server_reads(cluster, model, flags, pools):
    cluster.start("512MB")
    with serving(server(cluster, model, *flags), server(cluster, model, *flags)) as (writer, reader):
        prompt, cold = check_sharing(writer, reader)
        stats = cluster.await_stats(lambda stats: stats["fetched_tokens"] == CACHED_TOKENS)
        assert stats["hit_tokens"] == CACHED_TOKENS  # once, however many ranks asked
        for pool in pools:
            check_damage_shows(reader, prompt, cold, pool)


def test_a_hybrid_model_on_two_ranks_and_verify(cluster):
    """Its latent KV is stored once and its recurrent state by rank. One server, to spare CI's time."""
    with serving(server(cluster.start("256MB"), "kda", "--tp-size", "2")) as (alone,):
        check_sharing(alone, alone)
        assert cluster.await_stats(lambda stats: stats["fetched_tokens"])["hit_tokens"] == CACHED_TOKENS
        check_verify(alone, "mamba")


def test_memcaches_settings_work_with_only_the_metadata_service_running(cluster):
    settings = {"config_store_url": "tcp://127.0.0.1:6007", "log_level": "info", "world_size": 8}
    settings |= {"protocol": "device_sdma", "dram_size": "1GB", "socket_dir": str(cluster.folder)}
    with serving(server(cluster.start(), "tiny-mla", **settings)) as (alone,):
        check_sharing(alone, alone)
        stats = cluster.stats()
        assert (stats["capacity_bytes"], stats["ranks"], stats["world_size"]) == (1 << 30, 1, 8)
        assert alone.log().count("protocol device_sdma is not used") >= 1
    cluster.await_stats(lambda stats: not stats["nodes"])


@exhaustive
def test_it_starts_without_a_cluster_and_takes_every_policy(cluster):
    flags = by_name(meta_service_url=cluster.url, attach="background", lookup_timeout_s=5)
    with serving(Server("tiny-mha", *flags, folder=cluster.folder)) as (alone,):
        write_new_prompt(alone)
        cluster.start("256MB").await_stats(lambda stats: stats["ranks"])
        for prefetch in ("timeout", "best_effort", "wait_complete"):
            for write in ("write_through", "write_through_selective", "write_back"):
                alone.flush()
                policies = {"hicache_storage_prefetch_policy": prefetch, "hicache_write_policy": write}
                alone.call(
                    "/hicache/storage-backend",
                    {"hicache_storage_backend": "kvstore", **policies},
                    method="PUT",
                    admin=True,
                )
                prompt = random_prompt(CACHED_TOKENS)
                cold = alone.generate(prompt)
                alone.generate(prompt)  # A selective write waits for a second use,
                for _ in range(4):  # and write_back for eviction from L1.
                    alone.prefill(random_prompt(CACHED_TOKENS))
                warm = read_from_storage(alone, prompt)
                assert is_same(warm, cold)
                assert warm.cached_tokens["storage"] == CACHED_TOKENS or prefetch == "best_effort", policies


@exhaustive
@pytest.mark.parametrize(("version", "attach"), [("0.5.23", by_name), ("0.5.10", as_dynamic)])
def test_older_versions(cluster, version, attach):
    needs((HOME / f"sglang-{version}").exists(), "run tests/sglang_rig/install.sh --older-versions")
    with serving(server(cluster.start("256MB"), "tiny-mha", attach=attach, version=version)) as (alone,):
        check_sharing(alone, alone)
        assert cluster.stats()["namespaces"][0]["traits"]["sglang"] == version
        assert ("leaves cache_salt" in alone.log()) == (version == "0.5.10")
