"""Two real servers of a dense model. The first is attached as the README says, and the second reads over TCP."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kvstore_client.engine.fingerprint import fingerprint
from tests import sglang_rig
from tests.client.sglang.served import checks as sglang
from tests.client.vllm.served.checks import NAME, logprobs_of, settled_stats, tokens_from_storage, verify, why
from tests.support import needs, wait_until
from tests.support.cluster import kvstore
from tests.support.engines import (
    CACHED_TOKENS,
    check_damage_shows,
    check_sharing,
    is_same,
    random_prompt,
    serving,
    write_new_prompt,
)
from tests.support.memory import memfds
from tests.vllm_rig.server import model_path

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]
PAGES = CACHED_TOKENS // 16


def works_again(pair):
    """Each client keeps away from a peer that failed until a probe has reached it."""
    for writer, reader in (pair, reversed(pair)):
        wait_until(lambda w=writer, r=reader: tokens_from_storage(r, *write_new_prompt(w)) == CACHED_TOKENS, 120)


def test_each_server_reads_what_only_the_other_has_seen(pair):
    check_sharing(*pair)
    check_sharing(*reversed(pair))
    assert pair[0].metric("vllm:kv_offload_tiering_read_bytes_total", tier="1:KVStoreTier") >= PAGES * 32768


def test_the_check_fails_when_pages_are_corrupted_past_the_checksum(pair):
    check_damage_shows(pair[1], *check_sharing(*pair), 0)


def test_a_plain_server_has_these_traits(fleet, pair):
    """A trait that appeared here in an upgrade would empty every user's cache."""
    prompt, _ = write_new_prompt(pair[0])
    its_id = why(fleet, "--tokens", str(prompt))["id"]
    (traits,) = [entry["traits"] for entry in fleet.stats()["namespaces"] if entry["id"] == its_id]
    assert traits == {
        "weights": fingerprint(model_path("tiny-gqa")),
        "vllm": "0.35.0",
        "device": "cpu",
        "dtype": "float32",
        "kv_cache_dtype": "float32",
        "attention": "Backend",
        "layout": "LBHNC",
        "layers": "940a2dfed7ca8a34",
        "blocks_per_chunk": "1",
        "tp_shards": "1",
        "pp_size": "1",
        "dcp_size": "1",
        "hash_algorithm": "sha256",
        "hash_tokens": "16",
    }
    assert "kvstore does not know whether" not in pair[0].log()


def test_a_request_counts_once_and_asks_only_for_what_the_engine_lacks(fleet, pair):
    writer, reader = pair
    before = settled_stats(fleet)
    prompt, _ = write_new_prompt(writer)
    reader.generate(prompt[:256])
    assert reader.generate(prompt).cached_tokens == {"device": 256, "host": 0, "storage": CACHED_TOKENS - 256}
    after = settled_stats(fleet)
    gained = [after[name] - before[name] for name in ("lookup_pages", "hit_pages", "fetched_pages", "written_pages")]
    assert gained == [2 * PAGES, PAGES, PAGES, PAGES]


def test_many_requests_at_once_get_their_own_answers(pair):
    writer, reader = pair
    shared = random_prompt(128)[:128]
    prompts = [shared + random_prompt(256) for _ in range(12)]

    def answers(served):
        with ThreadPoolExecutor(len(prompts)) as threads:
            return list(threads.map(partial(logprobs_of, served), prompts))

    cold = answers(writer)
    for served in pair:
        served.flush()
    before = reader.metric("vllm:prompt_tokens_cached_by_source_total", source="disk")
    for warm, its_cold in zip(answers(reader), cold):
        assert warm == pytest.approx(its_cold, abs=1e-3)
    wait_until(lambda: reader.metric("vllm:prompt_tokens_cached_by_source_total", source="disk") >= before + 12 * 256)


def test_a_frozen_node_costs_only_the_hit(fleet, pair):
    prompt, cold = check_sharing(*pair)
    with fleet.nodes[0].frozen():
        for served in pair:
            assert tokens_from_storage(served, prompt, cold) == 0
    works_again(pair)
    assert tokens_from_storage(pair[1], prompt, cold) == CACHED_TOKENS


def test_a_killed_node_costs_only_the_hit(fleet, pair):
    prompt, cold = check_sharing(*pair)
    fleet.nodes[0].kill()
    for served in pair:
        assert tokens_from_storage(served, prompt, cold) == 0
    fleet.await_nodes([fleet.nodes[0].start()])
    works_again(pair)


def test_a_frozen_service_costs_only_the_hit(fleet, pair):
    prompt, cold = check_sharing(*pair)
    with fleet.meta.frozen():
        assert tokens_from_storage(pair[1], prompt, cold) == 0
    works_again(pair)


@pytest.mark.parametrize("reader", [0, 1], ids=["shared memory", "tcp"])
def test_a_damaged_page_is_computed_again_and_those_before_it_are_used(fleet, pair, reader):
    (segment,) = memfds(fleet.nodes[0], "segment")
    prompt = random_prompt(CACHED_TOKENS)
    pair[0].prefill(prompt[:513])
    pair[0].flush()
    with_head = segment.read_bytes()
    cold = pair[0].generate(prompt)
    pair[0].flush()
    with segment.open("r+b") as memory:  # This takes back every byte of the prompt's second half.
        memory.write(with_head)
    failures = pair[reader].metric("vllm:kv_offload_tiering_promotion_job_failures_total")
    assert tokens_from_storage(pair[reader], prompt, cold) == 512
    assert pair[reader].metric("vllm:kv_offload_tiering_promotion_job_failures_total") == failures + 1
    fleet.await_stats(lambda stats: stats["misses"]["corrupt"])
    works_again(pair)


def test_writes_that_hang_leave_half_of_the_host_tier_and_the_rest_are_counted_as_failed(fleet, pair):
    def failed_puts():
        return sum(engine["failed_put_pages"] for engine in fleet.stats()["engines"])

    served, before = pair[1], failed_puts()
    with served.holding_writes():
        served.prefill(random_prompt(CACHED_TOKENS))
        time.sleep(1)  # The write is slow from now on.
        for _ in range(8):  # The host tier has rows for eight such prompts.
            served.prefill(prompt := random_prompt(CACHED_TOKENS))
        served.empty_device()
        assert served.generate(prompt).cached_tokens["host"] == CACHED_TOKENS
        wait_until(lambda: failed_puts() - before >= 5 * PAGES)
    check_sharing(served, pair[0])


def test_verify(pair):
    assert "--yes" in kvstore("verify", "--url", pair[0].url).stderr
    passing = verify(pair[0], "--json")
    assert passing.returncode == 0, passing.stdout + passing.stderr
    report = json.loads(passing.stdout)
    assert report["engine"] == "vllm" and [run["not_reached"] for run in report["runs"]] == [None] * 4
    with pair[0].damaging():
        failing = verify(pair[0])
    assert failing.returncode == 1 and "FAIL: the answer from L3 differs" in failing.stdout


def test_why_follows_chats_and_salts(fleet, pair):
    text = " ".join(map(str, random_prompt(40)))
    messages = [{"role": "user", "content": text}]
    pair[0].post("/v1/chat/completions", messages=messages, max_tokens=4, ignore_eos=True, cache_salt="tenant")
    pair[0].flush()
    question = "--prompt", text, "--chat", "--url", f"{pair[0].url}/v1"
    assert why(fleet, *question)["stored_pages"] == 0
    assert why(fleet, *question, "--cache-salt", "tenant")["stop"] is None


def test_vllm_and_sglang_share_a_cluster_and_the_commands_tell_them_apart(fleet, pair):
    needs(sglang_rig.is_installed(), sglang_rig.HOW_TO_RUN)
    text = " ".join(map(str, random_prompt(100)))
    with serving(sglang.server(fleet, "tiny-mha", *NAME)) as (other,):
        prompt, cold = check_sharing(other, other)
        assert not any(pair[0].generate(prompt).cached_tokens.values())
        check_sharing(*pair)
        other.flush()
        assert is_same(other.generate(prompt), cold)

        pair[0].post("/v1/completions", prompt=text, max_tokens=4, ignore_eos=True)
        pair[0].flush()
        assert why(fleet, "--prompt", text, "--url", pair[0].url)["stop"] is None
        assert why(fleet, "--prompt", text, "--url", other.url)["stored_pages"] == 0
        shown = fleet.command("stats", "--since", "1h").stdout
    for engine in ("SGLang 1.0.1", "vLLM 0.35.0"):
        assert re.search(rf"^tiny \(\w+\) +[1-9].* +{engine}$", shown, re.M), shown
    assert re.search(r"^tiny +[1-9][\d.]*% .* tokens +[1-9]", shown, re.M), shown
    assert len(re.findall(r"^vLLM on \S+ id \w+ +1 ", shown, re.M)) == 2
    assert "one is SGLang's and the other vLLM's" in shown and "do not share pages: one is" not in shown
