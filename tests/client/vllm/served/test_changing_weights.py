"""Real servers whose adapters and weights change. Each answer must be that of a cold server with those weights."""

import re
import shutil
from contextlib import contextmanager

import pytest

from kvstore_proto.errors import RefusedError
from tests.client.vllm.served.checks import tokens_from_storage, why
from tests.support import wait_until
from tests.support.engines import CACHED_TOKENS, check_sharing, is_same, random_prompt, write_new_prompt
from tests.vllm_rig.server import model_path

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]
OLD, NEW = "tiny-gqa", "tiny-gqa-retrained"


def reload(served, model):
    served.post("/collective_rpc", method="reload_weights", kwargs={"weights_path": str(model_path(model))})


def update_in_memory(served, model, version):
    served.post("/start_weight_update")
    served.post("/update_weights", update_info={"path": str(model_path(model) / "model.safetensors")})
    served.post("/finish_weight_update", weight_version=version)


def writes_nothing(fleet, served):
    before = fleet.stats()["written_pages"]
    served.generate(random_prompt(256))
    served.empty_device()
    wait_until(lambda: not served.metric("vllm:kv_offload_tiering_active_cascade_jobs"))
    return fleet.stats()["written_pages"] == before


@pytest.fixture
def servers(pair):
    yield pair
    for served in pair:
        reload(served, OLD)
        served.flush()


@contextmanager
def using(served, name):
    served.model = name
    try:
        yield
    finally:
        served.model = None


def load_adapter(served, name, folder, source=None):
    if source:
        shutil.copytree(model_path(source), folder, dirs_exist_ok=True)
    served.post("/v1/load_lora_adapter", lora_name=name, lora_path=str(folder), load_inplace=True)


def test_weights_from_disk_get_a_namespace_of_their_own_once_the_old_kv_is_gone(fleet, servers):
    first, second = servers
    prompt, old_answer = write_new_prompt(first)
    first.generate(prompt)
    reload(first, NEW)
    assert writes_nothing(fleet, first)  # Its host tier still has the old KV.
    assert "POST /reset_prefix_cache?reset_external=true" in first.log()
    question = "--tokens", str(prompt), "--url"
    wait_until(lambda: "has its storage off" in fleet.command("why", *question, first.url).stdout)
    first.flush()
    new_answer = first.generate(prompt)
    assert not any(new_answer.cached_tokens.values()) and not is_same(new_answer, old_answer)
    first.flush()

    assert tokens_from_storage(second, prompt, old_answer) == CACHED_TOKENS
    # Both namespaces have the prompt and the same label, so only the server can tell them apart.
    wait_until(lambda: "has its storage off" not in fleet.command("why", *question, first.url).stdout)
    assert why(fleet, *question, first.url)["id"] != why(fleet, *question, second.url)["id"]
    second.post("/pause")  # This empties the caches before the update, as trainers do.
    reload(second, NEW)
    second.post("/resume")
    warm = second.generate(prompt)
    assert warm.cached_tokens["storage"] == CACHED_TOKENS and is_same(warm, new_answer)


def test_weights_from_memory_are_shared_by_their_version(fleet, servers):
    first, second = servers
    prompt, old_answer = write_new_prompt(first)
    update_in_memory(first, NEW, None)
    first.flush()
    assert writes_nothing(fleet, first)
    first.post("/update_weight_version", new_version="step 1")
    first.flush()
    new_answer = first.generate(prompt)
    assert not any(new_answer.cached_tokens.values()) and not is_same(new_answer, old_answer)
    first.flush()

    update_in_memory(second, NEW, "step 1")
    assert tokens_from_storage(second, prompt, new_answer) == CACHED_TOKENS
    assert "tiny version step 1" in fleet.command("stats").stdout


def test_a_refused_update_leaves_storage_on_and_a_failed_one_turns_it_off(fleet, servers):
    first, second = servers
    with pytest.raises(RefusedError):
        first.post("/finish_weight_update")
    check_sharing(first, second)
    first.post("/start_weight_update")
    with pytest.raises(RefusedError):
        first.post("/update_weights", update_info={"path": "missing"})
    first.flush()
    assert writes_nothing(fleet, first)
    reload(first, OLD)
    first.flush()
    check_sharing(first, second)


def test_an_adapter_is_shared_by_its_content_and_a_retrained_one_gets_none_of_its_pages(fleet, pair, tmp_path):
    first, second = pair
    load_adapter(first, "mine", tmp_path / "here", "adapter-a")
    load_adapter(second, "theirs", tmp_path / "there", "adapter-a")
    with using(first, "mine"), using(second, "theirs"):
        prompt, answer_a = check_sharing(first, second)
        digest = re.findall(r"adapter 'mine' by its digest, (\w+)", first.log())[-1]
        assert why(fleet, "--tokens", str(prompt), "--extra-key", digest)["stop"] is None

        load_adapter(second, "theirs", tmp_path / "there", "adapter-b")
        answer_b = second.generate(prompt)  # Nothing was reset, so vLLM's own caches must miss too.
        assert not any(answer_b.cached_tokens.values()) and not is_same(answer_b, answer_a)
        second.flush()
        load_adapter(first, "mine", tmp_path / "here", "adapter-b")
        assert tokens_from_storage(first, prompt, answer_b) == CACHED_TOKENS
    assert not any(first.generate(prompt).cached_tokens.values())


def test_an_adapter_that_is_overwritten_behind_vllms_back_stores_nothing(fleet, pair, tmp_path):
    served = pair[0]
    load_adapter(served, "moving", tmp_path / "adapter", "adapter-a")
    with using(served, "moving"):
        shutil.copytree(model_path("adapter-b"), tmp_path / "adapter", dirs_exist_ok=True)
        assert writes_nothing(fleet, served)
        assert "kvstore is OFF for adapter 'moving'" in served.log()
        load_adapter(served, "moving", tmp_path / "adapter")
        check_sharing(served, served)
