"""Two real servers of a dense model: one selects kvstore by name, the other through `dynamic`."""

import json
import re
import subprocess
from collections import Counter

import pytest

from kvstore_client.engine.fingerprint import fingerprint
from kvstore_proto.errors import RefusedError
from tests.client.sglang.served.checks import check_verify
from tests.sglang_rig import PYTHON
from tests.sglang_rig.server import ADMIN_KEY, Server, as_dynamic, by_name, environment, model_path
from tests.support import wait_until
from tests.support.cluster import Cluster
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
from tests.support.pages import MIB, chain, put

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(1200)]
NAME = ("--served-model-name", "tiny")
BENCHMARK = """
    --backend sglang --dataset-name generated-shared-prefix --gsp-num-groups 8 --gsp-prompts-per-group 4
    --gsp-system-prompt-len 768 --gsp-question-len 32 --gsp-output-len 4 --max-concurrency 1 --warmup-requests 0
    --cache-report --disable-tqdm
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster.start("64MB", eviction_policy="lru")
        assert not cluster.tracebacks()


@pytest.fixture(scope="module")
def servers(cluster):
    settings = {"meta_service_url": cluster.url, "lookup_timeout_s": 5}
    with serving(
        Server("tiny-mha", *NAME, *by_name(**settings), folder=cluster.folder),
        Server("tiny-mha", *NAME, *as_dynamic(**settings), folder=cluster.folder),
    ) as servers:
        yield servers


def test_each_server_reads_what_only_the_other_has_seen(servers):
    check_sharing(*servers)
    check_sharing(*reversed(servers))
    for server in servers:
        assert "kvstore stores the kv pool: zero-copy" in server.log()


def test_a_plain_server_has_the_traits_that_it_had_in_the_first_release(cluster, servers):
    check_sharing(*servers)
    (traits,) = [entry["traits"] for entry in cluster.stats()["namespaces"] if entry["label"] == "tiny"]
    assert traits == {
        "weights": fingerprint(model_path("tiny-mha")),
        "sglang": "1.0.1",
        "device": "cpu",
        "dtype": "float32",
        "kv_format": "dtype_float32",
        "layout": "page_first",
        "page_size": "64",
        "tp_shards": "1",
        "pp_size": "1",
        "cp_size": "1",
    }
    assert "kvstore does not know whether" not in servers[0].log()


def test_the_check_fails_when_pages_are_corrupted_past_the_checksum(servers):
    check_damage_shows(servers[1], *check_sharing(*servers), "kv")


def test_a_server_gets_the_cold_answer_from_pages_that_are_only_on_disk():
    with Cluster().start() as cluster:
        node = cluster.add_node("64MB", disk_dir=cluster.folder / "disk", disk_size="256MB")
        attachment = by_name(meta_service_url=cluster.url, lookup_timeout_s=5)
        with serving(Server("tiny-mha", *attachment, folder=cluster.folder)) as (served,):
            prompt, cold = write_new_prompt(served)
            pages = cluster.await_stats(lambda stats: stats["disk"]["parts"] == stats["parts"])["pages"]
            node.restart()
            stats = cluster.await_stats(lambda stats: stats["disk"] and stats["disk"]["pages"] == pages)
            assert pages and not stats["pages"]
            warm = read_from_storage(served, prompt)
            assert warm.cached_tokens == {"device": 0, "host": 0, "storage": CACHED_TOKENS} and is_same(warm, cold)
            assert cluster.stats()["disk_hit_pages"] == CACHED_TOKENS // 64
        assert not cluster.tracebacks()


def test_verify(servers):
    check_verify(servers[0], "kv")


def test_sglangs_own_metrics_get_our_samples(servers):
    check_sharing(servers[0], servers[0])
    for name in ("prefetch_pgs", "backup_pgs", "prefetch_bandwidth"):
        assert re.search(
            rf'^sglang:{name}_count{{.*storage_backend="kvstore".*}} [1-9]', servers[0].call("/metrics"), re.M
        )


def test_the_shared_prefix_benchmark_hits_every_tier_and_stats_accounts_for_storage(cluster, servers, tmp_path):
    server = servers[0]

    def run(report):
        server.flush()
        command = [PYTHON, "-m", "sglang_cpu_shim", "sglang.benchmark.server_traffic", *BENCHMARK.split()]
        command += ["--base-url", server.url, "--model", model_path("tiny-mha"), "--output-file", tmp_path / report]
        env = environment() | {"HOME": str(tmp_path)}
        output = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        hits = re.findall(r"^  (Device|Host|Storage).*?: +(\d+) *$", output, re.M)
        return Counter({tier: int(tokens) for tier, tokens in hits})

    def fetched_and_saved(stats):
        return stats["fetched_tokens"], sum(model["saved_tokens"] or 0 for model in stats["models"])

    before = fetched_and_saved(cluster.await_stats(lambda stats: not stats["found_not_fetched_pages"]))
    cold, warm = run("cold"), run("warm")
    assert warm["Device"] and warm["Host"] and warm["Storage"], warm
    expected = tuple(tokens + cold["Storage"] + warm["Storage"] for tokens in before)
    cluster.await_stats(lambda stats: fetched_and_saved(stats) == expected)


def test_why_explains_a_hit_and_after_eviction_the_miss(cluster, servers):
    text = " ".join(map(str, random_prompt(100)))
    servers[0].call("/generate", {"text": text, "sampling_params": {"max_new_tokens": 1}})
    servers[0].flush()
    question = ("why", "--prompt", text, "--url", servers[0].url)
    assert re.fullmatch(
        rf"SGLang at {servers[0].url} uses (tiny \(\w+\)).\n\n"
        r"\1: (\d+) of \2 pages stored.*\n.* on node0\n.*would hit.\n",
        cluster.command(*question).stdout,
    )

    flood = cluster.client("flood")
    for batch in range(40):
        put(flood, chain(batch, 2), MIB)
    assert "It stops at page 1, which was evicted" in cluster.command(*question, "--namespace", "tiny").stdout
    flood.clear()


def test_why_follows_salts(cluster, servers):
    prompt = random_prompt(256)
    servers[0].call(
        "/generate", {"input_ids": prompt, "cache_salt": "tenant", "sampling_params": {"max_new_tokens": 1}}
    )
    servers[0].flush()
    for flags, stored_pages in [((), 0), (("--cache-salt", "tenant"), 4)]:
        answer = cluster.command("why", "--tokens", json.dumps(prompt), "--json", *flags).stdout
        assert json.loads(answer)["namespaces"][0]["stored_pages"] == stored_pages


def test_why_says_that_a_short_prefix_is_stored_and_passed_up(cluster, servers):
    prompt = random_prompt(256)[:256]  # SGLang asks for only three of its four pages.
    servers[1].prefill(prompt)
    servers[1].flush()
    question = "why", "--tokens", json.dumps(prompt), "--url", servers[1].url
    shown = cluster.command(*question, env={"SGLANG_ADMIN_API_KEY": ADMIN_KEY}).stdout
    assert "4 of 4 pages" in shown and "192 tokens is under SGLang's prefetch_threshold of 256.\n" in shown
    assert read_from_storage(servers[1], prompt).cached_tokens["storage"] == 0


def test_a_clear_empties_this_model_only_and_records_who_asked(cluster, servers):
    bystander = cluster.client("bystander")
    put(bystander, ["k"])
    prompt, _ = write_new_prompt(servers[0])
    servers[0].call("/hicache/storage-backend/clear", {}, admin=True)
    assert read_from_storage(servers[1], prompt).cached_tokens["storage"] == 0
    assert bystander.lookup(["k"]) == 1
    assert re.search(r"SGLang \S+ cleared tiny \(\d+ pages\)", cluster.command("stats", "--since", "1h").stdout)


def test_detach_and_attach_at_run_time(cluster, servers):
    writer, reader = servers
    route = "/hicache/storage-backend"

    def attach(**settings):
        config = {
            "hicache_storage_backend": "kvstore",
            "hicache_storage_backend_extra_config_json": json.dumps(settings),
        }
        reader.call(route, config, method="PUT", admin=True)

    reader.flush()
    reader.call(route, method="DELETE", admin=True)
    assert read_from_storage(reader, write_new_prompt(writer)[0]).cached_tokens["storage"] == 0
    reader.flush()
    with pytest.raises(RefusedError):
        attach(meta_service_url=f"tcp://127.0.0.1:{cluster.reserve_port()}", attach_timeout_s=0.5)
    assert re.search(r"no metadata service answers at 127.0.0.1:\d+.*kvstore up", reader.log())
    with pytest.raises(RefusedError, match="cannot donate"):  # This comes after SGLang's own rollback has ended.
        attach(meta_service_url=cluster.url, dram_size="100000GB", socket_dir=str(cluster.folder))
    attach(meta_service_url=cluster.url, lookup_timeout_s=5)
    check_sharing(writer, reader)


def test_old_and_new_weights_serve_side_by_side_under_one_name(servers):
    old, new = servers

    def load(model):
        new.flush()
        new.call("/update_weights_from_disk", {"model_path": str(model_path(model))}, admin=True)

    prompt, old_cold = write_new_prompt(old)
    load("tiny-mha-retrained")
    try:
        new_cold = read_from_storage(new, prompt)
        assert new_cold.cached_tokens["storage"] == 0 and not is_same(new_cold, old_cold)
        for server, cold in {old: old_cold, new: new_cold}.items():
            warm = read_from_storage(server, prompt)
            assert warm.cached_tokens["storage"] == CACHED_TOKENS and is_same(warm, cold)
    finally:
        load("tiny-mha")
    check_sharing(old, new)


def test_it_answers_correctly_while_its_node_then_its_service_is_killed(cluster, servers):
    server = servers[0]
    prompt, cold = check_sharing(server, server)
    logged_before = len(server.log())
    for daemon in (cluster.nodes[0], cluster.meta):
        daemon.kill()
        for _ in range(3):
            answer = read_from_storage(server, prompt)
            assert answer.cached_tokens["storage"] == 0 and is_same(answer, cold)
    assert server.log()[logged_before:].count("kvstore misses until it can reconnect") == 1

    cluster.meta.start()
    cluster.await_nodes([cluster.nodes[0].start()])
    warm = wait_until(lambda: (answer := read_from_storage(server, prompt)).cached_tokens["storage"] and answer, 120)
    assert is_same(warm, cold)


def test_a_storage_hit_outlives_the_only_node_for_as_long_as_its_keeper_lives(cluster, servers):
    server = servers[0]
    cluster.nodes[0].kill()
    keeper, node = cluster.daemon("keeper", dram_size="64MB"), cluster.daemon("node", use_keeper=True)

    def start(*daemons):
        for daemon in daemons:
            daemon.start()
        # A miss stores its prompt again, so only new prompts may be used to wait for the node.
        wait_until(lambda: read_from_storage(server, write_new_prompt(server)[0]).cached_tokens["storage"], 120)

    start(keeper, node)
    prompt, cold = check_sharing(server, server)
    node.kill()
    start(node)
    warm = read_from_storage(server, prompt)
    assert warm.cached_tokens == {"device": 0, "host": 0, "storage": CACHED_TOKENS} and is_same(warm, cold)

    node.kill()
    keeper.kill()
    start(keeper, node)
    assert not any(read_from_storage(server, prompt).cached_tokens.values())
