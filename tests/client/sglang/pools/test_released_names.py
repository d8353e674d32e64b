"""An engine that uses no special switch names its pages as the first release did, so an upgrade empties no cluster."""

import json
from unittest import mock

import pytest

from kvstore_client.session import Session
from tests.client.sglang.pools.test_round_trip import LAYOUTS
from tests.support import CHECKOUT

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(300)]

# What `names` gave at 70896e6. It is never recorded again.
RECORDING = CHECKOUT / "tests/compatibility/v1/sglang_names.json"
DRAFT = {"speculative_algorithm": "EAGLE", "speculative_draft_model_path": "some/draft"}
ENGINES = {
    **{kind: (kind, {}) for kind in LAYOUTS},
    "mha on the last of four ranks": ("mha", {"tp_rank": 1, "tp_size": 2, "pp_rank": 1, "pp_size": 2}),
    "kda on two ranks": ("kda", {"tp_rank": 1, "tp_size": 2, "is_mla_model": True}),
    "quantized": ("mha", {"flags": {"quantization": "fp8", "kv_cache_dtype": "fp8_e4m3", "dtype": "bfloat16"}}),
    "with a draft": ("mla", {"flags": DRAFT | {"quantization": "fp8", "speculative_draft_model_quantization": "fp8"}}),
    "with the usual kernels": ("mla", {"flags": {"attention_backend": "fa3", "moe_runner_backend": "deep_gemm"}}),
}


def names(rig, calls, attach, engine):
    kind, options = ENGINES[engine]
    backend = attach(rig.BUILDERS[kind](LAYOUTS[kind][-1]), "model", **options)
    with mock.patch.object(Session, "write", autospec=True, side_effect=Session.write) as write:
        for pool in backend.pools:
            assert all(calls.write(backend, [engine], pool))
    (namespace,) = {call.args[1].encoded.decode() for call in write.call_args_list}
    return [namespace, *(batch.part.encoded.decode() for call in write.call_args_list for batch in call.args[2])]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_namespace_and_parts_are_the_released_ones(rig, calls, attach, engine):
    assert names(rig, calls, attach, engine) == json.loads(RECORDING.read_text())[engine]
