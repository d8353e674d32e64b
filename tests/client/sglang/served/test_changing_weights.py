"""Real servers whose adapters and weights change. Each answer must be that of a cold server with those weights."""

import json
import re
import shutil
from importlib.util import find_spec

import pytest

from kvstore_proto.errors import RefusedError
from tests.sglang_rig import HOW_TO_RUN
from tests.sglang_rig.server import Server, as_dynamic, by_name, model_path
from tests.support import needs, wait_until
from tests.support.cluster import Cluster
from tests.support.engines import (
    CACHED_TOKENS,
    check_sharing,
    is_same,
    random_prompt,
    read_from_storage,
    serving,
    write_new_prompt,
)

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(1800)]
NAME = ("--served-model-name", "tiny")
OLD, NEW = "tiny-mha", "tiny-mha-retrained"


class Adapted(Server):
    """Sends its requests to `adapter`, if that is set."""

    adapter = None

    def _open(self, route, body, *args, **kwargs):
        if route == "/generate" and self.adapter:
            body = body | {"lora_path": self.adapter}
        return super()._open(route, body, *args, **kwargs)


def post(server, route, **body):
    return server.call(route, body, admin=True)


def ask(server, prompt, adapter=None):
    """The tokens that came from storage, and the answer. What it computed is in kvstore on return."""
    server.adapter = adapter
    try:
        answer = read_from_storage(server, prompt)
    finally:
        server.adapter = None
    server.flush()
    return answer.cached_tokens["storage"], answer


def why_at(cluster, server, prompt):
    return cluster.command("why", "--tokens", json.dumps(prompt), "--url", server.url).stdout


@pytest.fixture(scope="module")
def training():
    needs(find_spec("torch"), HOW_TO_RUN)
    from tests.sglang_rig import training

    return training


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster.start("256MB")
        assert not cluster.tracebacks()


def attached(cluster, attach=by_name, **settings):
    return attach(meta_service_url=cluster.url, lookup_timeout_s=5, **settings)


@pytest.fixture(scope="module")
def servers(cluster, training):
    """Two with kvstore, and one without that gives the cold answers.

    The second starts after the adapter that both name has been retrained in place, and it has no kvstore plugin.
    """
    tuned = training.save_adapter(cluster.folder / "tuned", seed=1)
    old, new = (training.save_adapter(cluster.folder / name, seed) for name, seed in {"old": 1, "new": 2}.items())

    def server(*flags, **env):
        return Adapted(OLD, *NAME, *training.LORA_FLAGS, *flags, folder=cluster.folder, env=training.LORA_ENV | env)

    first = server("--lora-paths", f"tuned={tuned}", *attached(cluster, run_tag="run"))
    second = server(
        "--lora-paths", f"tuned={tuned}", *attached(cluster, as_dynamic, run_tag="run"), SGLANG_PLUGINS="cpu_shim"
    )
    with serving(first, server("--lora-paths", f"old={old}", f"new={new}")) as (_, cold):
        training.save_adapter(tuned, seed=2)
        with serving(second):
            yield first, second, cold


@pytest.fixture
def restored(servers):
    yield servers
    for server in servers:
        server.flush()
        post(server, "/update_weights_from_disk", model_path=str(model_path(OLD)))


def test_an_adapter_retrained_in_place_gets_none_of_the_old_ones_pages(servers):
    first, second, cold = servers
    prompt = random_prompt(CACHED_TOKENS)
    old, new = (ask(cold, prompt, name)[1] for name in ("old", "new"))
    assert not is_same(old, new)
    for expected_tokens in (0, CACHED_TOKENS):
        for server, right in {first: old, second: new}.items():
            tokens, answer = ask(server, prompt, "tuned")
            assert tokens == expected_tokens and is_same(answer, right)


def test_an_adapter_replaced_at_run_time_is_known_by_its_content_under_any_name(cluster, training, servers):
    first, second, cold = servers
    prompt, folder = random_prompt(CACHED_TOKENS), cluster.folder / "replaced"
    ask(second, prompt, "tuned")
    for seed, like, expected_tokens in [(1, "old", 0), (2, "new", CACHED_TOKENS), (1, "old", CACHED_TOKENS)]:
        post(first, "/load_lora_adapter", lora_name="mine", lora_path=str(training.save_adapter(folder, seed)))
        tokens, answer = ask(first, prompt, "mine")
        assert tokens == expected_tokens and is_same(answer, ask(cold, prompt, like)[1])
        post(first, "/unload_lora_adapter", lora_name="mine")


def test_servers_with_different_adapters_share_the_base_models_pages(servers):
    check_sharing(*servers[:2])


def test_engines_of_a_run_share_pages_under_the_version_that_the_trainer_names(cluster, training, restored):
    first, second, cold = restored
    prompt = random_prompt(CACHED_TOKENS)

    def update(server, model, version):
        post(server, "/begin_weight_update")
        for bucket in training.buckets(model):
            post(server, "/update_weights_from_tensor", weight_version=version, **bucket)
            assert ask(server, prompt)[0] == 0  # SGLang has recorded the version, and flushed.
        post(server, "/end_weight_update")
        server.flush()

    ask(first, prompt)
    for model, version in [(NEW, "1"), (OLD, "2")]:
        post(cold, "/update_weights_from_disk", model_path=str(model_path(model)))
        right = ask(cold, prompt)[1]
        for server, expected_tokens in [(first, 0), (second, CACHED_TOKENS)]:
            update(server, model, version)
            tokens, answer = ask(server, prompt)
            assert tokens == expected_tokens and is_same(answer, right)
    why = cluster.command("why", "--tokens", json.dumps(prompt)).stdout
    assert why.count("All of it would hit") == 3 and "tiny version 1 (" in why
    assert "tiny version 2 (" in cluster.command("stats").stdout
    wait_until(lambda: re.match(r".* uses tiny version 2 \(.*\n\ntiny version 2 ", why_at(cluster, first, prompt)))
    assert "shows no kvstore attached" in why_at(cluster, cold, prompt)

    update(first, NEW, "2")
    post(cold, "/update_weights_from_disk", model_path=str(model_path(NEW)))
    for _ in range(2):
        tokens, answer = ask(first, prompt)
        assert tokens == 0 and is_same(answer, ask(cold, prompt)[1])
    assert "got no new weight_version" in first.log()
    wait_until(lambda: "has its storage off" in why_at(cluster, first, prompt))
    assert " uses tiny version 2 (" in why_at(cluster, second, prompt)
    post(first, "/hicache/storage-backend/clear")  # That of its last version, and not the checkpoint's.
    assert cluster.command("why", "--tokens", json.dumps(prompt)).stdout.count("All of it would hit") == 2
    assert ask(second, prompt)[0] == 0
    post(first, "/update_weight_version", new_version="3")
    with pytest.raises(RefusedError):
        post(first, "/update_weights_from_disk", model_path="/no/such/checkpoint")
    check_sharing(first, first)


def test_storage_stays_on_through_updates_that_sglang_refuses(training, restored):
    first, second, _ = restored
    refused = {
        "/update_weights_from_disk": {"model_path": "/no/such\0checkpoint"},
        "/update_weights_from_tensor": training.buckets(NEW)[0],  # with no /begin_weight_update
        "/end_weight_update": {},
    }
    for route, body in refused.items():
        with pytest.raises(RefusedError):
            post(first, route, **body)
        check_sharing(first, second)


def test_new_weights_under_the_old_configuration_are_not_that_checkpoint(cluster, restored):
    """SGLang keeps the RoPE that it was launched with, so a server launched on this checkpoint has other KV."""
    first, second, _ = restored
    folder = shutil.copytree(model_path(NEW), cluster.folder / "other-rope")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"]["rope_theta"] *= 2
    (folder / "config.json").write_text(json.dumps(config))
    for server in (first, second):
        post(server, "/update_weights_from_disk", model_path=str(folder))
    check_sharing(first, second)
    assert " under config " in cluster.stats()["namespaces"][-1]["traits"]["weights"]


def test_part_of_a_checkpoint_is_known_with_the_weights_under_it(cluster, training, restored):
    first, second, _ = restored
    part = training.save_part(cluster.folder / "part", NEW, lambda name, tensor: tensor if ".1.mlp." in name else None)
    post(second, "/update_weights_from_disk", model_path=str(model_path(NEW)))
    for server in (first, second):
        post(server, "/update_weights_from_disk", model_path=str(part))
    prompt, _ = check_sharing(first, first)
    assert ask(second, prompt)[0] == 0
    for path in (model_path(OLD), part):
        post(second, "/update_weights_from_disk", model_path=str(path))
    check_sharing(first, second)


def test_under_pp_storage_comes_back_with_the_flush_after_an_update_that_every_stage_took(cluster, training):
    with serving(Server(OLD, "--pp-size", "2", *attached(cluster), folder=cluster.folder)) as (server,):
        prompt, old = check_sharing(server, server)
        post(server, "/update_weights_from_disk", model_path=str(model_path(NEW)), flush_cache=False)
        assert "POST /flush_cache" in server.log()
        new = read_from_storage(server, prompt)
        assert new.cached_tokens["storage"] == 0 and not is_same(new, old)
        warm = read_from_storage(server, prompt)
        assert warm.cached_tokens["storage"] == CACHED_TOKENS and is_same(warm, new)
        with pytest.raises(RefusedError):
            post(server, "/update_weights_from_disk", model_path="/no/such/checkpoint")
        assert read_from_storage(server, write_new_prompt(server)[0]).cached_tokens["storage"] == CACHED_TOKENS

        # Only the first stage has layer 0, so only the second can load this.
        bad = training.save_part(cluster.folder / "bad", OLD, lambda name, t: t[:1] if ".0.mlp." in name else t)
        with pytest.raises(RefusedError):
            post(server, "/update_weights_from_disk", model_path=str(bad))
        parts = cluster.stats()["parts"]
        write_new_prompt(server), write_new_prompt(server)
        assert cluster.stats()["parts"] == parts
        post(server, "/update_weights_from_disk", model_path=str(model_path(OLD)))
        assert server.generate(prompt).cached_tokens["storage"] == CACHED_TOKENS


@pytest.mark.exhaustive
def test_ranks_agree_on_an_update_in_memory_and_without_run_tag_it_turns_storage_off(cluster, training):
    pair = [
        Server(OLD, "--tp-size", "2", *attached(cluster, **settings), folder=cluster.folder)
        for settings in ({"run_tag": "two ranks"}, {})
    ]
    with serving(*pair):
        for server, expected_tokens in zip(pair, (CACHED_TOKENS, 0)):
            post(server, "/begin_weight_update")
            for bucket in training.buckets(NEW, ranks=2):
                post(server, "/update_weights_from_tensor", weight_version="1", **bucket)
            post(server, "/end_weight_update")
            server.flush()
            prompt, cold = write_new_prompt(server)
            warm = read_from_storage(server, prompt)
            assert warm.cached_tokens["storage"] == expected_tokens and is_same(warm, cold)
        assert pair[1].log().count("set run_tag") == 2  # once a rank
