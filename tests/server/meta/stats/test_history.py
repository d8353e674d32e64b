"""Counts and events over a period, through restarts, within bounds."""

import gzip
import json

import pytest

from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.ha.history_store import HistoryFile
from kvstore_server.meta.stats.history import KEPT_S, MAX_EVENTS_OF_A_KIND, History
from kvstore_server.meta.stats.models import MAX_MODELS
from tests.server.meta.stats.traffic import CHAT, CODE, cluster, prompts, report, serve

HOUR_S, DAY_S = 3600, 86400
FORMAT_1 = b"""\
{"version": 1, "models": {"chat": {"row": 2, "used_at": 900.0}}, "gaps": [[200.0, 300.0]],\
 "events": [[900.0, "node_lost", {"node": "a", "used_bytes": 4096}]], "dropped_up_to": {"pull_failed": 100.0}}
{"at":100.0,"rows":{"0":{"pages":{},"tokens":{}},"1":{"pages":{},"tokens":{}}}}
{"at":1000.0,"rows":{"0":{"pages":{},"tokens":{}},"2":{"pages":{"found_pages":2,"fetched_pages":1},\
"tokens":{"found_pages":128,"fetched_pages":64}}}}
"""


def by_label(stats):
    return {model["label"]: model for model in stats["models"]}


def reopen(model, folder):
    """Restarts the service from the file."""
    file = HistoryFile(folder)
    model.history = file.history
    model.restart_service()
    return file


def test_each_model_has_one_rate_in_tokens_fetched_and_the_rest_adds_up():
    model = cluster(1000)
    serve(model, prompts(10) * 2), serve(model, prompts(10), fetches=False), serve(model, prompts(5) * 4, CODE)
    chat, code = model.stats()["models"]
    assert (chat["asked"], chat["fetched"], chat["found_not_fetched"]) == (300 * 64, 100 * 64, 100 * 64)
    assert chat["misses"]["never_written"] == sum(chat["misses"].values()) == 100 * 64
    assert (chat["fetched_rate"], code["fetched_rate"], code["saved_tokens"]) == (1 / 3, 0.75, 150 * 16)


def test_reading_a_page_twice_saves_it_once():
    model = cluster(1000)
    serve(model, prompts(1) * 2)
    report(model, CHAT, fetched_pages=50)
    assert model.stats()["models"][0]["saved_tokens"] == 10 * 64


def test_a_period_of_up_to_a_month_is_told_from_the_one_before():
    model = cluster(1000)
    serve(model, prompts(1), pause_s=5)
    for hour in range(40 * 24):
        serve(model, prompts(1), fetches=hour >= 33 * 24, pause_s=HOUR_S)
    week = model.stats(7 * DAY_S)
    (chat,), period = week["models"], week["period"]
    assert 7 * DAY_S <= period["length_s"] <= 7 * DAY_S * 17 / 16
    assert chat["fetched"] == 7 * 24 * 640 and chat["asked"] == round(period["length_s"] / HOUR_S) * 640
    assert chat["before"]["fetched"] == 0 and chat["before"]["asked"] == round(period["before_s"] / HOUR_S) * 640
    assert week["lately"]["lookup_pages"] + week["earlier"]["lookup_pages"] == week["lookup_pages"]
    assert KEPT_S <= model.stats(1000 * DAY_S)["period"]["length_s"] <= KEPT_S * 17 / 16


def test_the_samples_stay_few():
    history, now = History(), 0.0
    history.begin_term(now, now)
    for step_s, steps in ((HOUR_S, 40 * 24), (60, 600), (5, 600)):
        for _ in range(steps):
            history.sample(now := now + step_s)
    assert len(history.samples) < 370


def test_a_frequent_kind_of_event_does_not_push_out_a_rare_one():
    model = cluster(100, 100)
    model.kill(model.nodes[0])
    for number in range(3 * MAX_EVENTS_OF_A_KIND):
        model.lookup([bytes(16)], namespace=Namespace(str(number)).encoded)
    model.wait(5)
    stats = model.stats(DAY_S)
    kinds = [event["kind"] for event in stats["events"]]
    assert (kinds.count("node_lost"), kinds.count("namespace_new")) == (1, MAX_EVENTS_OF_A_KIND)
    assert stats["period"]["dropped_events"] == ["namespace_new"]


def test_models_past_the_bound_share_a_row_until_one_is_cleared_or_idle():
    def use(label):
        serve(model, prompts(1, pages=1), Namespace(label))
        return by_label(model.stats())

    model = cluster(1000)
    for number in range(MAX_MODELS):
        use(str(number))
    assert use("late")[None]["asked"] == 1
    model.clear(Namespace("7").encoded)
    assert use("late")["late"]["fetched"] == 1
    assert "later" not in use("later")
    model.wait(HOUR_S + 1)
    assert "later" in use("later") and len(model.history.models.by_label) == MAX_MODELS


async def test_the_history_is_whole_after_a_restart_and_says_what_it_lacks(tmp_path):
    odd = Namespace("\udcff\n模型", {}, 64)
    file = reopen(model := cluster(1000, 1000), tmp_path)
    serve(model, prompts(10) * 2, odd)
    model.kill(model.nodes[1])
    model.wait(5)
    await file.save()
    before = model.stats(DAY_S)
    model.now += HOUR_S
    reopen(model, tmp_path)
    serve(model, prompts(10, first=10), odd)
    after = model.stats(DAY_S)
    assert (after["models"][0]["asked"], after["models"][0]["fetched"]) == (300 * 64, 100 * 64)
    assert (after["lookup_pages"], after["lately"]["lookup_pages"]) == (100, 300)
    kinds, kinds_before = ([event["kind"] for event in stats["events"]] for stats in (after, before))
    assert "node_lost" in kinds_before and kinds == [*kinds_before, "service_started", "node_joined"]
    assert [gap["length_s"] for gap in after["period"]["gaps"]] == [pytest.approx(HOUR_S)]


async def test_a_clock_that_was_set_back_loses_nothing(tmp_path):
    model = cluster(1000)
    model.now = DAY_S
    file = reopen(model, tmp_path)
    serve(model, prompts(1), pause_s=5)
    await file.save()
    model.now = 0
    reopen(model, tmp_path)
    assert model.stats()["models"][0]["asked"] == 640


def test_a_file_of_format_1_opens(tmp_path):
    (tmp_path / "history.jsonl.gz").write_bytes(gzip.compress(FORMAT_1))
    model = cluster(1000)
    model.now = 2000
    reopen(model, tmp_path)
    stats = model.stats(DAY_S)
    assert (stats["models"][0]["label"], stats["models"][0]["fetched_rate"]) == ("chat", 0.5)
    assert stats["events"][0] == {"ago_s": 1100, "kind": "node_lost", "node": "a", "used_bytes": 4096}
    assert [gap["length_s"] for gap in stats["period"]["gaps"]] == [100, 1000]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"text",
        gzip.compress(FORMAT_1)[:-9],
        gzip.compress(b"[]"),
        gzip.compress(FORMAT_1.replace(b":2,", b':"x",')),
    ],
    ids=["empty", "text", "cut short", "other JSON", "a wrong count"],
)
def test_a_damaged_file_is_set_aside(tmp_path, caplog, content):
    (tmp_path / "history.jsonl.gz").write_bytes(content)
    assert HistoryFile(tmp_path).history.samples == []
    assert "is damaged" in caplog.text and (tmp_path / "history.damaged").read_bytes() == content


async def test_a_file_of_a_later_format_is_left_as_it_is(tmp_path):
    (path := tmp_path / "history.jsonl.gz").write_bytes(content := gzip.compress(json.dumps({"version": 2}).encode()))
    await reopen(model := cluster(1000), tmp_path).save()
    assert path.read_bytes() == content and "has format 2" in model.stats()["period"]["why_unsaved"]


async def test_a_folder_that_cannot_be_written_is_told_of_until_it_can(tmp_path):
    (folder := tmp_path / "state").touch()
    file = reopen(model := cluster(1000), folder)
    await file.save()
    assert "cannot write" in model.stats()["period"]["why_unsaved"]
    folder.unlink()
    await file.save()
    assert model.stats()["period"]["why_unsaved"] is None and HistoryFile(folder).history.samples
