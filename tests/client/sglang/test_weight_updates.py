"""The rules alone. tests/client/sglang/served/test_changing_weights.py has real servers send these requests."""

from types import SimpleNamespace

import pytest

from kvstore_client.sglang.weight_updates import (
    AWAITS_FLUSH,
    DISCARDED,
    FAILED,
    UNNAMED,
    UPDATING,
    ServedWeights,
)

NOT_FLUSHED = "Weights were updated, but the cache was not flushed because requests are still running or queued."
ROLLED_BACK = "Failed to update weights: no such file. Rolled back to original weights."


class Engine:
    """Answers for a scheduler, and keeps what a backend would see after each step."""

    is_still_on_disk = others_fail_too = others_agree = has_drained = is_whole = True
    version = "at launch"

    def __init__(self):
        self.weights, self.seen = ServedWeights(self), []
        self.weights.listeners.append(lambda: self.seen.append(self.state))

    @property
    def state(self):
        weights = self.weights
        return weights.why_off or (
            f"version {weights.version}" if weights.in_memory else weights.checkpoint or "launched"
        )

    def weight_version(self):
        return self.version

    def read_checkpoint(self, path, previous, is_known):
        if not self.is_whole:
            return f"checkpoint {path} over {previous}" if is_known else None
        return f"checkpoint {path}"

    def is_on_disk(self, checkpoint):
        return self.is_still_on_disk

    def fails_everywhere(self, path):
        return self.others_fail_too

    def ranks_agree(self, outcome):
        return self.others_agree

    def discards_weights(self, request):
        return True

    def drain_writes(self):
        return self.has_drained

    def send(self, kind, failure=None, **fields):
        reply = SimpleNamespace(success=not failure, message=failure or "")
        self.request = type(kind, (), fields)()

        def handle():
            if not failure:
                self.version = fields.get("weight_version") or fields.get("new_version") or self.version
            if fields.get("flush_cache") and not failure:
                self.weights.flushed()
            return reply

        assert self.weights.serve(self.request, handle) is reply
        return self.state

    def flush(self, failure=None):
        return self.send("FlushCacheReqInput", failure)

    def from_disk(self, failure=None, flush_cache=True):
        return self.send("UpdateWeightFromDiskReqInput", failure, model_path="/new", flush_cache=flush_cache)

    def bucket(self, version=None, failure=None):
        return self.send("UpdateWeightsFromTensorReqInput", failure, weight_version=version, flush_cache=True)

    def update(self, *versions):
        self.send("BeginWeightUpdateReqInput")
        for version in versions:
            self.bucket(version)
        self.send("EndWeightUpdateReqInput")
        return self.flush()

    def name(self, version):
        return self.send("UpdateWeightVersionReqInput", new_version=version)


@pytest.fixture
def engine():
    return Engine()


def test_other_requests_change_nothing(engine):
    for kind in ("TokenizedGenerateReqInput", "FlushCacheReqInput", "InitWeightsUpdateGroupReqInput"):
        engine.send(kind)
    assert engine.seen == []


def test_each_update_from_disk_is_heard_since_a_path_can_hold_new_weights(engine):
    engine.from_disk(), engine.from_disk()
    assert engine.seen == ["checkpoint /new"] * 2


@pytest.mark.parametrize("update", [{"flush_cache": False}, {"failure": NOT_FLUSHED}])
def test_old_pages_left_in_sglang_keep_storage_off_until_a_flush_succeeds(engine, update):
    assert engine.from_disk(**update) == AWAITS_FLUSH
    assert engine.flush("busy") == AWAITS_FLUSH
    assert engine.flush() == "checkpoint /new"


def test_a_flush_counts_when_it_happens_after_its_request(engine):
    engine.from_disk(flush_cache=False)
    assert engine.weights.serve(type("FlushCacheReqInput", (), {})(), lambda: None) is None
    assert engine.state == AWAITS_FLUSH
    engine.weights.flushed()
    assert engine.seen[-1] == "checkpoint /new"


def test_storage_stays_off_while_writes_of_the_old_weights_are_queued(engine):
    engine.has_drained = False
    assert [engine.from_disk(), engine.flush(), engine.update("1")] == [AWAITS_FLUSH] * 3
    engine.has_drained = True
    assert engine.flush() == "version 1"


def test_storage_is_off_from_the_start_of_an_update_in_memory_until_a_flush_after_its_end(engine):
    assert engine.send("BeginWeightUpdateReqInput") == UPDATING
    assert [engine.bucket("1"), engine.flush(), engine.bucket("1", NOT_FLUSHED)] == [UPDATING] * 3
    assert engine.send("EndWeightUpdateReqInput") == AWAITS_FLUSH
    assert engine.flush() == "version 1"
    assert set(engine.seen[:-1]) == {UPDATING, AWAITS_FLUSH}


def test_the_last_name_in_an_update_is_its_version(engine):
    assert engine.update("1", "2", None) == "version 2"


@pytest.mark.parametrize("version", [None, "at launch", "1", "2"])
def test_storage_stays_off_until_the_weights_have_a_name_that_no_others_had(engine, version):
    engine.update("1"), engine.update("2")
    assert engine.update(version) == UNNAMED
    assert engine.name("2") == UNNAMED
    assert engine.name("3") == "version 3"


def test_a_name_given_ahead_of_an_update_moves_nothing(engine):
    assert engine.name("0") == "launched"
    engine.update("1")
    assert engine.name("2") == "version 1"
    assert engine.update("2") == UNNAMED


def test_an_update_through_ipc_is_whole_in_one_request(engine):
    assert engine.send("UpdateWeightsFromIPCReqInput", weight_version="1", flush_cache=True) == "version 1"


def test_buckets_with_no_begin_and_no_end_never_turn_storage_on(engine):
    assert [engine.bucket("1"), engine.flush(), engine.name("2")] == [FAILED] * 3
    assert engine.from_disk() == "checkpoint /new"


def test_a_failed_bucket_spoils_its_update_but_not_the_next(engine):
    engine.send("BeginWeightUpdateReqInput")
    engine.bucket("1", "shapes differ"), engine.bucket("1")
    assert [engine.send("EndWeightUpdateReqInput"), engine.flush()] == [FAILED] * 2
    assert engine.update("1") == "version 1"


def test_a_refused_update_changes_nothing(engine):
    assert engine.from_disk(ROLLED_BACK) == "launched"
    assert engine.from_disk("Online weight updates are not supported while") == "launched"
    engine.update("1")
    assert engine.bucket("2", "update_weights_from_tensor must run between begin") == "version 1"
    assert engine.from_disk("Failed to get weights iterator: no such folder.") == "version 1"


def test_a_load_that_may_have_worked_elsewhere_is_a_failure_and_later_stages_do_not_flush(engine):
    engine.others_fail_too = False
    assert engine.from_disk(ROLLED_BACK) == FAILED and not engine.request.flush_cache


def test_an_error_of_ours_turns_storage_off_and_spares_the_engine(engine):
    engine.read_checkpoint = lambda *_: 1 / 0
    assert engine.from_disk() == FAILED and engine.request.flush_cache


def test_part_of_a_checkpoint_over_weights_that_no_file_has_needs_a_version(engine):
    engine.update("1")
    engine.is_whole = False
    assert [engine.from_disk(), engine.name("2")] == [UNNAMED, "version 2"]


@pytest.mark.parametrize("failure", ["Failed to update weights: x. Rollback failed: y.", "new words"])
def test_a_failure_that_may_have_stopped_half_way_turns_storage_off_until_the_next_update(engine, failure):
    assert [engine.from_disk(failure), engine.flush(), engine.name("1")] == [FAILED] * 3
    assert engine.from_disk() == "checkpoint /new"


def test_a_rollback_to_other_weights_than_were_served_is_a_failure(engine):
    engine.update("1")
    assert engine.from_disk(ROLLED_BACK) == FAILED
    engine.from_disk()
    engine.is_still_on_disk = False
    assert engine.from_disk(ROLLED_BACK) == FAILED


def test_an_update_that_another_rank_saw_differently_is_a_failure(engine):
    engine.others_agree = False
    assert [engine.from_disk(), engine.from_disk(ROLLED_BACK), engine.update("1")] == [FAILED] * 3


def test_weights_that_were_released_are_unknown_until_the_next_update(engine):
    assert [engine.send("ReleaseMemoryOccupationReqInput"), engine.name("1"), engine.flush()] == [DISCARDED] * 3
    assert engine.update("1") == "version 1"


def test_ranks_that_differed_on_one_update_are_alike_after_the_next(engine):
    other = Engine()
    engine.from_disk(), other.from_disk("out of memory")
    assert engine.weights.state != other.weights.state
    engine.update("1"), other.update("1")
    assert engine.weights.state == other.weights.state
