"""vLLM's own configuration objects, with no server."""

import subprocess
import sys
import typing
from dataclasses import fields, is_dataclass
from importlib.util import find_spec

import pytest

from kvstore_client.vllm import config
from kvstore_proto.errors import SettingsError
from tests.support import needs
from tests.vllm_rig import HOW_TO_RUN, SHIM
from tests.vllm_rig.server import model_path

FACTS = {"always": True} | dict.fromkeys(["with_draft", "with_lora", "with_media", "with_fp8_kv", "deterministic"])


@pytest.fixture
def configured(monkeypatch):
    needs(find_spec("vllm"), HOW_TO_RUN)
    monkeypatch.syspath_prepend(SHIM)
    for name, value in {"HF_HUB_OFFLINE": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_PLUGINS": "cpu_shim"}.items():
        monkeypatch.setenv(name, value)
    from vllm import EngineArgs

    return lambda **flags: EngineArgs(str(model_path("tiny-gqa")), enforce_eager=True, **flags).create_engine_config()


def test_the_tier_is_added_once_beside_the_users_own_and_sizes_take_units():
    extra_config = {"cpu_bytes_to_use": "2GB", "secondary_tiers": [{"type": "fs"}], "eviction_policy": "arc"}
    for _ in range(2):
        config.add_tier(extra_config)
    assert [tier["type"] for tier in extra_config["secondary_tiers"]] == ["KVStoreTier", "fs"]
    assert extra_config["cpu_bytes_to_use"] == 2**31
    assert config.settings_in(extra_config | {"weights_tag": "v2"}).weights_tag == "v2"


@pytest.mark.parametrize(
    ("extra_config", "words"),
    [
        ({"cpu_bytes_to_use": 8}, "add a unit"),
        ({"cpu_bytes_to_use": "lots"}, "cpu_bytes_to_use: 'lots' is not a size"),
        ({"spec_name": "CPUOffloadingSpec"}, "leave it out"),
        ({"secondary_tiers": {"type": "fs"}}, "must be a list"),
        ({"store_threshold": 2}, "allows no store_threshold"),
        ({"offload_prompt_only": "false"}, "with no quotes"),
        ({"cpu_bytes": "1GB"}, "did you mean cpu_bytes_to_use"),
        ({"cannonical_layout": True}, "did you mean canonical_layout"),
        ({"meta_servce_url": "tcp://127.0.0.1:5000"}, "meta_service_url"),
    ],
)
def test_a_wrong_extra_config_is_refused_with_the_cause(extra_config, words):
    with pytest.raises(SettingsError, match=words):
        config.add_tier(extra_config)
        config.settings_in(extra_config)


def test_the_flag_that_replaces_the_connector_is_named():
    with pytest.raises(ImportError, match="--kv-offloading-size"):
        from kvstore_client.vllm import OffloadingConnector  # noqa: F401


@pytest.mark.parametrize("where", ["anywhere", pytest.param("beside vLLM", marks=pytest.mark.vllm)])
def test_no_engine_is_imported_unless_it_loads_us(where):
    code = """
import sys, kvstore_cli.main, kvstore_client.sglang, kvstore_client.vllm
from kvstore_client import Client
assert not {"sglang", "torch", "vllm"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.vllm
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"tensor_parallel_size": 2, "nnodes": 2}, "whose workers span hosts"),
        ({"prefix_caching_hash_algo": "xxhash"}, "seeds its keys at random"),
    ],
)
def test_an_engine_that_cannot_work_is_refused(configured, monkeypatch, flags, words):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    config.check_engine(configured(tensor_parallel_size=2))
    with pytest.raises(SettingsError, match=words):
        config.check_engine(configured(**flags))


@pytest.mark.vllm
def test_every_switch_of_the_pinned_vllm_is_classified(configured):
    from vllm.config import VllmConfig
    from vllm.envs import environment_variables

    from kvstore_client.vllm.switches import rules_for

    names = list(environment_variables)
    for outer in fields(VllmConfig):
        kinds = [kind for kind in (outer.type, *typing.get_args(outer.type)) if is_dataclass(kind)]
        names += [f"{outer.name}.{field.name}" for field in fields(kinds[0])] if kinds else [outer.name]
    assert len(names) > 800
    assert rules_for(None).unlisted(names) == [], "add these to switches.yaml"


@pytest.mark.vllm
def test_only_switches_that_change_the_kv_keep_engines_apart(configured, monkeypatch):
    from kvstore_client.vllm.switches import traits

    assert traits(configured(max_num_seqs=7, tensor_parallel_size=2, seed=3, max_model_len=512), FACTS) == {}
    assert traits(configured(hf_overrides={"rms_norm_eps": 0.1}), FACTS) == {
        "model_config.hf_overrides": '{"rms_norm_eps": 0.1}'
    }
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "0")
    assert traits(plain := configured(), FACTS) == {}
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    assert traits(plain, FACTS) == {"VLLM_BATCH_INVARIANT": "true"}
