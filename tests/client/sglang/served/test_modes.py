"""DP attention, context parallelism, speculative decoding and a PD pair, as real servers."""

import json
import os
import random
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from kvstore_cli.sglang.http import SGLangApi
from kvstore_client.engine.fingerprint import fingerprint
from tests.client.sglang.served.checks import check_verify, server
from tests.sglang_rig import MOONCAKE
from tests.sglang_rig.server import ADMIN_KEY, model_path
from tests.support import needs, network, wait_until
from tests.support.engines import (
    CACHED_TOKENS,
    check_damage_shows,
    check_sharing,
    is_same,
    random_prompt,
    read_from_storage,
    serving,
)
from tests.support.pages import KIB, put

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(1800)]
exhaustive = pytest.mark.exhaustive
PAGE_TOKENS = 64
PAGES = CACHED_TOKENS // PAGE_TOKENS


class Group(SGLangApi):
    """One data-parallel group of a server."""

    def __init__(self, whole, dp_rank):
        super().__init__(whole.url, admin_api_key=ADMIN_KEY)
        self.dp_rank, self.damaging = dp_rank, whole.damaging


class Pair(SGLangApi):
    """Does a PD router's job: each prompt goes to both servers, and the answer is the decode server's."""

    def __init__(self, prefill, decode, bootstrap_port):
        super().__init__(decode.url, admin_api_key=ADMIN_KEY)
        self._prefill, self._bootstrap_port = prefill, bootstrap_port

    @contextmanager
    def _open(self, route, body, method=None, admin=False):
        if route == "/generate":
            room = random.getrandbits(62)
            body = body | {
                "bootstrap_host": "127.0.0.1",
                "bootstrap_port": self._bootstrap_port,
                "bootstrap_room": room,
            }
        with ThreadPoolExecutor() as threads:
            prefilled = threads.submit(self._prefill.call, route, body, method=method, admin=admin)
            with super()._open(route, body, method, admin) as reply:
                yield reply
            prefilled.result()


def drafting(algorithm, draft):
    return "--speculative-algorithm", algorithm, "--speculative-draft-model-path", str(model_path(draft))


def continue_greedily(api, prompt, tokens):
    sampling = {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}
    return json.loads(api.call("/generate", {"input_ids": prompt, "sampling_params": sampling}))


def stored_pages(cluster, tokens):
    """As `kvstore why` finds them."""
    answer = cluster.command("why", "--tokens", json.dumps(tokens), "--json").stdout
    return json.loads(answer)["namespaces"][0]["stored_pages"]


def converse(cluster, pair):
    """The next turn's prompt, once it is stored. Half of its pages are of tokens that prefill has never seen."""
    question = random_prompt(CACHED_TOKENS // 2)
    next_turn = question + continue_greedily(pair, question, CACHED_TOKENS // 2)["output_ids"]
    wait_until(lambda: stored_pages(cluster, next_turn) == PAGES, 60)
    return next_turn


def check_offloaded_pages_are_evicted_from_the_tail(cluster, pair):
    pair.flush()
    cluster.command("clear", "--all", "--yes")
    next_turn, flood = converse(cluster, pair), cluster.client("flood")

    def pages():
        return cluster.stats()["namespaces"][0]["pages"]

    for page in range(1024):
        put(flood, [str(page)], 64 * KIB)
        if pages() < PAGES:
            break
    assert 0 < stored_pages(cluster, next_turn) == pages() < PAGES
    flood.clear()


def check_queued_offloads_keep_to_their_weights(cluster, pair, decode):
    pair.flush()
    with decode.holding_writes():
        continue_greedily(pair, random_prompt(PAGE_TOKENS), 4 * PAGE_TOKENS)
        decode.flush()
        decode.call("/update_weights_from_disk", {"model_path": str(model_path("tiny-mha-retrained"))}, admin=True)
    decode.flush()
    assert decode.log().count("kvstore namespace") > decode.log().count("kvstore stores the kv pool")  # It is on again.
    weights = fingerprint(model_path("tiny-mha-retrained"))
    assert not [entry for entry in cluster.stats()["namespaces"] if entry["traits"].get("weights") == weights]


def check_counted_once(cluster, tokens):
    stats = cluster.await_stats(lambda stats: stats["fetched_tokens"] >= tokens)
    assert (stats["hit_tokens"], stats["fetched_tokens"]) == (tokens, tokens)


@exhaustive
@pytest.mark.parametrize("model", ["tiny-mla", "tiny-qwen3"])
def test_dp_attention_groups_share_with_each_other_and_with_a_plain_server(cluster, model):
    split = server(cluster.start("256MB"), model, "--tp-size", "2", "--attn-dp-size", "2")
    with serving(split, server(cluster, model)) as (_, plain):
        first, second = Group(split, 0), Group(split, 1)
        routes = [(first, second), (second, first), (second, plain), (plain, second)]
        for reads, (writer, reader) in enumerate(routes, 1):
            prompt, cold = check_sharing(writer, reader)
            check_counted_once(cluster, reads * CACHED_TOKENS)
        assert all(re.search(rf"DP{rank} .*#cached-token: {CACHED_TOKENS}", split.log()) for rank in (0, 1))
        check_damage_shows(second, prompt, cold, "kv")
        check_verify(split, "kv")


@exhaustive
def test_verify_reaches_every_tier_of_one_data_parallel_rank(cluster):
    with serving(server(cluster.start("256MB"), "tiny-qwen3", "--dp-size", "2")) as (split,):
        check_verify(split, "kv")


@exhaustive
@pytest.mark.parametrize("model", ["tiny-mla", "tiny-qwen3"])
def test_context_parallel_ranks_store_one_copy_and_share_it_with_a_plain_server(cluster, model):
    flags = ("--tp-size", "2", "--attn-cp-size", "2", "--enable-prefill-cp", "--cp-strategy", "zigzag")
    with serving(server(cluster.start("256MB"), model, *flags), server(cluster, model)) as (split, plain):
        check_sharing(split, plain)
        prompt, cold = check_sharing(plain, split)
        check_counted_once(cluster, 2 * CACHED_TOKENS)
        stats = cluster.stats()
        assert stats["parts"] == stats["pages"]
        check_damage_shows(split, prompt, cold, "kv")


@exhaustive
def test_ngram_speculation_shares_with_a_plain_server(cluster):
    ngram = server(cluster.start("256MB"), "tiny-mha", "--speculative-algorithm", "NGRAM")
    with serving(ngram, server(cluster, "tiny-mha")) as (_, plain):
        prompt, cold = check_sharing(ngram, ngram)
        check_counted_once(cluster, CACHED_TOKENS)
        check_damage_shows(ngram, prompt, cold, "kv")
        assert continue_greedily(ngram, prompt, 8)["meta_info"]["spec_verify_ct"]
        check_sharing(ngram, plain)
        check_sharing(plain, ngram)


@pytest.mark.parametrize("algorithm", ["EAGLE", pytest.param("STANDALONE", marks=exhaustive)])
def test_a_draft_models_pages_come_back_with_the_targets(cluster, algorithm):
    """The model drafts for itself, so its drafts are accepted for as long as their pages are right."""
    with serving(server(cluster.start("256MB"), "tiny-mha", *drafting(algorithm, "tiny-mha"))) as (alone,):
        prompt, cold = check_sharing(alone, alone)
        check_counted_once(cluster, CACHED_TOKENS)
        assert stored_pages(cluster, prompt) == PAGES
        check_damage_shows(alone, prompt, cold, "kv")

        def verifying_steps(prompt, storage_tokens):
            alone.flush()
            alone.prefill(random_prompt(CACHED_TOKENS))  # A flush alone would leave the right bytes in place.
            alone.flush()
            reply = continue_greedily(alone, prompt, 64)["meta_info"]
            assert reply["cached_tokens"] == storage_tokens
            return reply["spec_verify_ct"]

        prompt = random_prompt(CACHED_TOKENS)
        steps = verifying_steps(prompt, 0)
        assert verifying_steps(prompt, CACHED_TOKENS) == steps
        with alone.damaging("draft"):
            assert verifying_steps(prompt, CACHED_TOKENS) > steps


@exhaustive
def test_a_sharded_draft_of_a_replicated_target_is_stored_by_every_rank(cluster):
    flags = ("--tp-size", "2", *drafting("EAGLE", "tiny-mha"))
    with serving(server(cluster.start("256MB"), "tiny-mla", *flags)) as (alone,):
        prompt, _ = check_sharing(alone, alone)
        check_counted_once(cluster, CACHED_TOKENS)
        assert alone.log().count("kvstore stores the draft pool") == 2
        assert stored_pages(cluster, prompt) == PAGES


@pytest.mark.parametrize("decode_has_tree", [False, pytest.param(True, marks=exhaustive)], ids=["no_tree", "tree"])
def test_pages_that_decode_offloads_are_hits_for_prefill(request, cluster, decode_has_tree):
    """With a tree, the decode server attaches kvstore twice, and reads the prefix by itself.

    That run also takes the RDMA transport, over Mooncake's TCP, beside the pair's own transfer engines.
    """
    needs(MOONCAKE.exists(), "run tests/sglang_rig/install.sh; apt-get install libibverbs1")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        # Mooncake listens on every interface, so this test runs itself again where there is only loopback.
        with network.host("pd") as host:
            command = [*network.inside(host), sys.executable, "-m", "pytest", "-m", "sglang", request.node.nodeid]
            run = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
        assert run.returncode == 0 and "1 passed" in run.stdout, run.stdout[-8000:]
        return

    port = 8998  # The namespace has no other user.
    flags = ("--disaggregation-transfer-backend", "mooncake_tcp", "--disaggregation-bootstrap-port", str(port))
    decode_flags = ["--disaggregation-mode", "decode", "--disaggregation-decode-enable-offload-kvcache"]
    decode_flags += ["--disaggregation-decode-enable-radix-cache"] * decode_has_tree
    of_all = {"protocol": "mooncake_tcp", "rdma_open_port": True} if decode_has_tree else {}
    cluster.start(eviction_policy="lru").add_node("32MB", env=os.environ | {"PYTHONPATH": str(MOONCAKE)}, **of_all)
    settings = of_all and of_all | {"socket_dir": str(cluster.folder / "hidden")}
    prefill = server(cluster, "tiny-mha", *flags, "--disaggregation-mode", "prefill", **settings)
    with serving(prefill, server(cluster, "tiny-mha", *flags, *decode_flags, **settings)) as (_, decode):
        pair, readers = Pair(prefill, decode, port), [prefill, decode] if decode_has_tree else [prefill]
        next_turn = converse(cluster, pair)
        warm = read_from_storage(pair, next_turn)
        assert warm.cached_tokens == {"device": 0, "host": 0, "storage": CACHED_TOKENS}
        check_counted_once(cluster, len(readers) * CACHED_TOKENS)
        carried = cluster.stats()["transports"]["mooncake_tcp" if decode_has_tree else "shm"]
        assert carried["get_bytes"] and carried["put_bytes"] and not carried["fallbacks"]
        for reader in readers:
            with reader.damaging("kv"):
                assert not is_same(read_from_storage(pair, next_turn), warm)

        pair.flush()
        prefill.call("/hicache/storage-backend/clear", {}, admin=True)
        cold = pair.generate(next_turn)
        assert not any(cold.cached_tokens.values()) and is_same(warm, cold)

        check_offloaded_pages_are_evicted_from_the_tail(cluster, pair)
        if not decode_has_tree:  # A tree's own held writes would keep SGLang from flushing.
            check_queued_offloads_keep_to_their_weights(cluster, pair, decode)
