from types import SimpleNamespace

import pytest

from kvstore_client.sglang.weight_updates import ServedWeights


def send(weights, kind, success=True, **fields):
    reply = SimpleNamespace(success=success)
    assert weights.serve(type(kind, (), fields)(), lambda: reply) is reply


def from_disk(weights, flush_cache=True, success=True):
    send(weights, "UpdateWeightFromDiskReqInput", success, model_path="/new", flush_cache=flush_cache)


@pytest.fixture
def weights():
    weights = ServedWeights()
    weights.heard = []
    weights.listeners.append(lambda: weights.heard.append((weights.path, weights.doubt is None)))
    return weights


def test_other_requests_change_nothing(weights):
    for kind in ("TokenizedGenerateReqInput", "FlushCacheReqInput", "InitWeightsUpdateGroupReqInput"):
        send(weights, kind)
    assert weights.heard == []


def test_each_update_from_disk_is_heard_since_a_path_can_hold_new_weights(weights):
    from_disk(weights)
    from_disk(weights)
    assert weights.heard == [("/new", True)] * 2


def test_old_pages_left_in_sglang_keep_storage_off_until_a_flush_succeeds(weights):
    from_disk(weights, flush_cache=False)
    send(weights, "FlushCacheReqInput", success=False)
    assert weights.heard == [("/new", False)]
    send(weights, "FlushCacheReqInput")
    assert weights.heard[-1] == ("/new", True)


@pytest.mark.parametrize("kind", ["UpdateWeightsFromTensorReqInput", "BeginWeightUpdateReqInput"])
def test_an_update_in_memory_is_said_once_and_no_flush_undoes_it(weights, kind):
    from_disk(weights, flush_cache=False)
    send(weights, kind)
    send(weights, kind)
    send(weights, "FlushCacheReqInput")
    assert weights.heard == [("/new", False)] * 2
    from_disk(weights)
    assert weights.doubt is None


def test_a_failed_update_leaves_the_weights_in_doubt(weights):
    from_disk(weights, success=False)
    send(weights, "FlushCacheReqInput")
    assert weights.heard == [(None, False)]
