"""Which of SGLang's switches keep engines apart, and which must not."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.pages import chain

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(300)]
KEYS = chain("page", 3)
DRAFT = {"speculative_algorithm": "EAGLE", "speculative_draft_model_path": "some/draft"}
DETERMINISTIC = {"enable_deterministic_inference": True}
FP8 = {"kv_cache_dtype": "fp8_e4m3"}
# SGLang reads some variables past its registry, by a literal name or by a constant that holds one.
READS_A_VARIABLE = re.compile(
    r"""(?:get_\w+_env_var|getenv|environ\.get|environ\[|environ\.setdefault)\(?\s*["'](\w+)["']"""
    r"""|["'](SGL(?:ANG)?_[A-Z0-9_]*[A-Z0-9])["']"""
)


@pytest.fixture
def switches(rig):
    from kvstore_client.sglang.launch_files import SWITCHES

    return SWITCHES


@pytest.fixture
def engine(rig, attach, monkeypatch):
    """Attaches with some flags (lower case) and variables (upper case)."""

    def engine(switches):
        with monkeypatch.context() as patch:
            for name in filter(str.isupper, switches):
                patch.setenv(name, switches[name])
            return attach(rig.mha(), flags={name: switches[name] for name in switches if not name.isupper()})

    return engine


@pytest.fixture
def share(calls, engine):
    def share(writer, reader):
        assert all(calls.write(engine(writer), KEYS))
        return engine(reader).batch_exists(KEYS) == len(KEYS)

    return share


@pytest.fixture
def with_indexer(rig, monkeypatch):
    from kvstore_client.sglang import scheduler

    model_config = SimpleNamespace(hf_text_config=SimpleNamespace(index_topk=512))
    monkeypatch.setattr(scheduler.current, "instance", SimpleNamespace(model_config=model_config))


def test_every_switch_of_the_pinned_sglang_is_classified(switches):
    import sglang

    from kvstore_client.sglang.compat import defaults

    root = Path(sglang.__file__).parent
    files = [file for folder in ("srt", "kernels") for file in (root / folder).rglob("*.py")]
    read = {
        "".join(match)
        for file in files
        if file.name != "environ.py"
        for match in READS_A_VARIABLE.findall(file.read_text())
    }
    assert {"SGLANG_USE_FIA_NZ", "SGLANG_DSV4_KV_LAYOUT", "enable_lora"} < read | defaults().keys()
    assert sorted((read | defaults().keys()) - switches.classified) == [], "add these to switches.yaml"


def test_a_switch_that_nobody_has_classified_is_named_when_it_is_used(switches, engine, monkeypatch, caplog):
    newer = {"stream_interval", "SGLANG_LOG_MS", "max_running_requests"}
    monkeypatch.setattr(switches, "classified", switches.classified - newer)
    engine({"stream_interval": 2, "SGLANG_LOG_MS": "1"})
    assert "change the KV: SGLANG_LOG_MS, stream_interval." in caplog.text


def test_flags_of_every_group_can_be_read(rig):
    from kvstore_client.sglang.compat import defaults, flag

    given = {"mamba_ssm_dtype": "float16", "hicache_ratio": 3.0, "max_lora_rank": 8, "tp_size": 2, "page_size": 16}
    with rig.get_context().override_server_args(**given) as arguments:
        resolved = arguments.resolved_dict()
        read = {name: flag(name) for name in defaults() if not name.isupper()}
        assert read.items() >= given.items()
        assert [name for name, value in read.items() if value is None and resolved.get(name) is not None] == []
        assert flag("no_such_flag") is None


@pytest.mark.parametrize(
    ("common", "name", "value"),
    [
        ({}, "SGLANG_USE_FIA_NZ", "1"),
        ({}, "SGLANG_DISABLE_DSA_INDEXER_FUSION", "1"),
        ({}, "SGLANG_DSV4_KV_LAYOUT", "v41"),
        ({}, "SGLANG_DSA_HIP_DISABLE_PRESHUFFLE", "true"),
        ({}, "SGLANG_DISABLE_AITER_FUSED_FP8_DSA_INDEXER", "1"),
        ({}, "SGLANG_HIP_DSV41_INDEX_K_PAGE8", "1"),
        ({}, "SGLANG_AITER_KV_CACHE_LAYOUT", "vectorized_5d"),
        ({}, "SGLANG_AITER_FP8_PREFILL_ATTN", "0"),
        ({"SGLANG_PP_LAYER_PARTITION": "20,20,20"}, "SGLANG_PP_LAYER_PARTITION", "10,20,30"),
        ({}, "mamba_ssm_dtype", "float16"),
        ({}, "enable_fp4_indexer", True),
        ({}, "enable_deterministic_inference", True),
        (DETERMINISTIC | {"attention_backend": "fa3"}, "attention_backend", "flashinfer"),
        (FP8 | {"attention_backend": "fa3"}, "attention_backend", "torch_native"),
        (DRAFT, "speculative_draft_model_quantization", "fp8"),
    ],
)
def test_a_switch_that_changes_bytes_keeps_engines_apart_and_why_names_it(share, shared_cluster, common, name, value):
    assert not share(common, common | {name: value})
    reader = shared_cluster.stats()["namespaces"][-1]["id"]
    assert f" {name} is " in shared_cluster.command("why", *KEYS, "--namespace", reader).stdout
    assert share(common | {name: value}, common | {name: value})


@pytest.mark.parametrize(
    "switch",
    [
        {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 8},
        {"attention_backend": "triton", "moe_runner_backend": "deep_gemm", "moe_a2a_backend": "deepep"},
        {"chunked_prefill_size": 512, "hicache_ratio": 8.0, "port": 1234, "api_key": "secret", "enable_lora": True},
        {"speculative_draft_model_quantization": "fp8"},
        {"load_format": "safetensors", "model_loader_extra_config": '{"num_threads": 4}'},
        {"SGLANG_USE_FIA_NZ": "0", "SGLANG_DSV4_KV_LAYOUT": "v4", "SGLANG_DISABLE_DSA_INDEXER_FUSION": "false"},
        {"SGLANG_USE_AITER": "1", "SGLANG_LOG_MS": "1"},
    ],
    ids=lambda switch: next(iter(switch)),
)
def test_a_switch_that_changes_no_byte_splits_nothing(share, switch):
    assert share({}, switch)


@pytest.mark.parametrize(
    ("name", "value"), [("moe_runner_backend", "marlin"), ("load_format", "mistral"), ("load_format", "safetensors")]
)
def test_some_values_count_only_if_sglang_did_not_choose_them(share, monkeypatch, tmp_path, name, value):
    from sglang.srt import runtime_context

    (tmp_path / "params.json").write_text("{}")
    model = {"model_path": str(tmp_path)}
    assert share(model, model | {name: value})  # The rig's flags stand as SGLang's own choices.
    monkeypatch.setattr(runtime_context, "get_server_args", lambda: SimpleNamespace(**{name: value}))
    assert not share(model, model | {name: value})


def test_two_spellings_of_one_value_share(share):
    assert share(
        {"SGLANG_USE_FIA_NZ": "1", "SGLANG_USE_HND_KVCACHE": "1"},
        {"SGLANG_USE_FIA_NZ": "True", "SGLANG_USE_HND_KVCACHE": "yes"},
    )


def test_some_switches_count_only_for_a_model_with_an_indexer(share, with_indexer):
    as_resolved = {"attention_backend": "dsa", "SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD": "512"}
    assert share({}, as_resolved)
    for switch in [{"attention_backend": "fa3"}, {"SGLANG_USE_AITER": "1"}]:
        assert not share({}, as_resolved | switch)


def test_rocm_keeps_an_indexers_keys_apart_from_cudas(rig, calls, attach, with_indexer, monkeypatch):
    """No GPU is here, so torch is made to describe one."""

    def engine(hip, architecture):
        monkeypatch.setattr(rig.torch.version, "hip", hip)
        monkeypatch.setattr(rig.torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(
            rig.torch.cuda, "get_device_properties", lambda _: SimpleNamespace(gcnArchName=architecture)
        )
        return attach(pools, flags={"device": "cuda"})

    pools = rig.dsa()
    assert all(calls.write(engine("7.0", "gfx942:xnack-"), KEYS))
    readers = [engine("7.0", "gfx942:xnack+"), engine("7.0", "gfx950"), engine(None, None)]
    assert [reader.batch_exists(KEYS) for reader in readers] == [3, 0, 0]


@pytest.mark.parametrize(
    "switch",
    [
        lambda path: {"quantization_param_path": path},
        lambda path: {"decrypted_config_file": path},
        lambda path: {"model_loader_extra_config": f'{{"qlora_adapter_name_or_path": "{Path(path).parent}"}}'},
        lambda path: {"SGLANG_HUMMING_ONLINE_QUANT_CONFIG": path},
        # With no scheduler in the process, adapters cannot be followed one by one.
        lambda path: {"lora_paths": [SimpleNamespace(lora_id="id", lora_path=str(Path(path).parent))]},
    ],
    ids=["KV scales", "config", "QLoRA", "a variable", "LoRA"],
)
def test_a_file_is_known_by_all_of_its_content_and_not_by_its_path(calls, engine, tmp_path, switch):
    def reading(folder, digit):
        (tmp_path / folder).mkdir(exist_ok=True)
        (path := tmp_path / folder / "file.json").write_text(f'{{"scales": "{"1" * 3_000_000}{digit}{"1" * 9999}"}}')
        return engine(switch(str(path)))

    assert all(calls.write(reading("here", 1), KEYS))
    assert reading("elsewhere", 1).batch_exists(KEYS) == 3
    assert reading("here", 2).batch_exists(KEYS) == 0


def test_a_draft_in_the_models_own_checkpoint_is_read_once(rig, monkeypatch, tmp_path):
    from kvstore_client.engine import checkpoints
    from kvstore_client.sglang.launch_files import LaunchFiles

    monkeypatch.setattr(checkpoints, "fingerprint", read := rig.mock.Mock(return_value="sampled"))
    paths = {"model_path": str(tmp_path), "speculative_draft_model_path": str(tmp_path)}
    with rig.get_context().override_server_args(**DRAFT | paths):
        assert LaunchFiles().traits == {"weights": "sampled", "draft_weights": "sampled"}
    read.assert_called_once()
