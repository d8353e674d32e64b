"""The report's text and advice, from the stats of the service's real core."""

import json
import re
from dataclasses import replace

import pytest

from kvstore_cli.stats.report import completed, parse_speeds
from kvstore_cli.stats.view import describe
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import SettingsError
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.messages import Reconfigured
from tests.server.meta.stats.traffic import CHAT, CODE, cluster, prompts, report, serve


def answer(model, since_s=None, speeds=()):
    return completed(json.loads(json.dumps(model.stats(since_s))), parse_speeds(speeds))


def text(model, since_s=None, speeds=()):
    return describe(answer(model, since_s, speeds), with_changes=since_s is not None)


def advice(model, since_s=None):
    return "\n".join(answer(model, since_s)["all_advice"])


def wait(model, seconds, step_s=5):
    for _ in range(seconds // step_s):
        model.wait(step_s)


@pytest.mark.parametrize("requests", [[], prompts(120), prompts(20) * 5], ids=["idle", "warming up", "hitting"])
def test_a_healthy_cluster_gets_no_advice(requests):
    serve(model := cluster(2000, quotas={"chat": 1500}), requests)
    assert answer(model)["advice"] is None and "Advice" not in text(model)


def test_a_screen_has_one_hit_rate_for_a_model_and_its_other_shares_add_up_to_the_whole():
    model = cluster(300)
    serve(model, prompts(40) * 3), serve(model, prompts(10), fetches=False)
    shown, rate = text(model), f"{answer(model)['models'][0]['fetched_rate']:.1%}"
    assert re.search(rf"^chat +{rate} +83,200 tokens", shown, re.M)
    shares = re.findall(r"^  (?:fetched|found|missed).* ([\d.]+)%", shown, re.M)
    assert len(shares) == 4 and f"{shares[0]}%" == rate and sum(map(float, shares)) == pytest.approx(100, abs=0.2)
    assert re.search(r"^twice the memory +600 KiB +\+\d+\.\d points$", shown, re.M)
    assert set(re.findall(r"[\d.]+%", shown)) - {f"{share}%" for share in shares} <= {
        f"{answer(model)['used_bytes'] / 307200:.1%}"
    }


def test_gpu_time_is_the_tokens_saved_over_each_models_speed():
    model = cluster(1000)
    serve(model, prompts(10) * 2), serve(model, prompts(10) * 2, CODE), serve(model, prompts(10) * 2, Namespace("raw"))
    speeds = ["100", "code=0.1", "cod=5"]
    saved = [(each["saved_tokens"], each["saved_gpu_s"]) for each in answer(model, speeds=speeds)["models"]]
    assert saved == [(6400, 64), (1600, 16000), (None, None)]
    shown = text(model, speeds=speeds)
    assert re.search(r"6,400 +64.0 s\n.* 1,600 +4.4 h\nraw +50.0% +200 pages +- +-", shown) and "names cod," in shown
    assert "GPU time" not in text(model)


@pytest.mark.parametrize("flag", ["fast", "0", "-1", "nan", "inf", "chat=", "8,000"])
def test_a_prefill_speed_that_is_none_is_named(flag):
    with pytest.raises(SettingsError, match=f"--prefill-speed '{flag}' is not a speed"):
        parse_speeds([flag])


def test_a_store_with_room_is_told_that_more_would_not_help_even_after_a_node_was_lost():
    serve(model := cluster(4000), prompts(48))
    model.kill(node := model.nodes[0])
    assert advice(model).startswith("No node is serving")
    model.maintain(), model.add_node(node.info.capacity_bytes), serve(model, prompts(48))
    assert "More memory would not help now: it is only 12.0% full" in text(model)
    assert advice(model) == (
        "50.0% of what chat has just asked for was lost with a node: run node3 with a keeper, so that a restart loses"
        " nothing."
    )


def test_the_owner_of_a_keeper_is_not_told_to_use_one():
    serve(model := cluster(1000), prompts(48))
    model.kill(node := model.nodes[0])
    model.maintain()
    node.held, node.info.has_keeper, node.info.incarnation = {}, True, 99
    model.nodes.append(node), model.register(node), serve(model, prompts(48))
    assert answer(model)["models"][0]["misses"]["node_lost"] and advice(model) == ""


def test_a_node_that_is_silent_or_lost_is_named_until_it_is_back():
    model = cluster(100, 100)
    model.nodes[0].is_paused = True
    model.wait(2)
    assert advice(model).startswith("Node node1 has stopped answering")
    model.kill(model.nodes[0])
    assert advice(model).startswith("Node node1 was lost 0 s ago, and is not back")
    wait(model, 600)
    assert advice(model) == "" and "1 node (and 1 lost)" in text(model)
    model.add_node(100_000)
    assert "lost" not in text(model)


def test_too_little_memory_is_advice_only_while_it_costs_hits():
    serve(model := cluster(300), prompts(50) * 4)
    assert re.match(r"With twice the memory \(600 KiB\), the hit rate would be about \d\d points higher", advice(model))
    wait(model, 330)
    serve(model, prompts(20, first=100))
    assert advice(model, since_s=86400) == ""


def test_a_quota_is_shown_with_its_use_and_with_what_a_larger_one_would_gain():
    serve(model := cluster(1000, quotas={"chat": 270}), prompts(40) * 4)
    shown = text(model)
    assert re.search(r"^chat +270 KiB +27.0% +270 KiB +100.0%$", shown, re.M) and "missed: over quota" in shown
    assert (
        "More memory would not help now: it is only 27.0% full" in shown
        and "chat is held to its quota of 270 KiB" in shown
    )
    assert re.fullmatch(r"With a quota for chat of 540 KiB, the hit rate would be about \d\d points .*", advice(model))


def set_quota(model, pages):
    model.handle(None, Reconfigured(replace(model.config, quota_bytes={"chat": pages * 1024})))
    model.wait(1), model.maintain()


def test_the_answers_follow_a_quota_that_is_set_and_raised():
    serve(model := cluster(1000), prompts(150) * 3)
    set_quota(model, 150), serve(model, prompts(20, first=200) * 6)
    assert "the memory" not in advice(model) and "twice the memory" not in text(model)
    assert text(model).count("held to its quota") == 1
    set_quota(model, 220), serve(model, prompts(20, first=200) * 6)
    assert "held to its quota" not in text(model) and advice(model) == ""


def test_a_quota_of_over_half_the_memory_is_pointed_to_the_rest():
    serve(model := cluster(1000, quotas={"chat": 600}), prompts(90) * 3)
    assert advice(model).endswith("evicted for its quota, while memory is free: raise it in namespace_quotas.")
    assert "The memory has 385 KiB free for a larger one" in text(model)


def test_a_store_that_evicts_early_by_its_settings_counts_as_full():
    serve(model := cluster(500, high_watermark=0.6, low_watermark=0.55), prompts(50) * 4)
    assert "twice the memory" in text(model) and "would not help" not in text(model)


def test_a_period_that_begins_while_the_service_was_down_is_as_long_as_asked():
    serve(model := cluster(1000), prompts(10), pause_s=1)
    wait(model, 5)
    model.now += 20 * 3600
    model.restart_service(), serve(model, prompts(10), pause_s=1)
    assert re.search(r"In the last 60 min .*\n.*\nThis lacks 60 min, ending 10 s ago", text(model))
    assert '"Before" is the 60 min before that, of which it lacks 60 min.' in text(model, since_s=3600)


def test_a_quota_that_matches_no_model_is_pointed_out():
    serve(model := cluster(1000, quotas={"caht": 100, "chat": 100}), prompts(1))
    assert advice(model) == "The quota for caht matches no model: did you mean chat?"
    assert answer(model)["unmatched_quotas"] == ["caht"]


def test_engines_are_said_not_to_share_only_while_both_run():
    model, old = cluster(2000), Namespace("chat", {**CHAT.traits, "page_size": "1"}, 1)
    serve(model, prompts(20), old), serve(model, prompts(30))
    assert advice(model) == "Engines serving chat do not share pages: page_size is unset here and 1 there."
    wait(model, 10), report(model, CHAT)
    assert advice(model) == "" and re.search(r"^chat \(\w+\) +200 +200 KiB +none", text(model), re.M)


def test_an_engine_that_passes_up_its_hits_or_writes_nothing_is_told_what_to_change():
    model = cluster(2000)
    serve(model, prompts(10) * 3, fetches=False), serve(model, prompts(10), CODE, writes=False)
    serve(model, prompts(10) * 3, Namespace("not an engine"), fetches=False)
    assert advice(model) == ""  # Their reads and writes may be on the way.
    wait(model, 20)
    first, second = answer(model)["all_advice"]
    assert first.startswith("Most of what chat found was not fetched: lower prefetch_threshold")
    assert second.startswith("Engines serving code ask, and write nothing: give SGLang --hicache-write-policy")


def test_a_change_since_yesterday_is_shown_beside_the_day_before():
    model = cluster(1000, 1000)
    wait(model, 3 * 3600, 600), serve(model, prompts(10) * 2)
    wait(model, 86400, 600), model.kill(model.nodes[1])
    serve(model, prompts(10, first=10) * 4)
    wait(model, 85800, 600)
    shown = text(model, since_s=86400)
    assert re.search(r"^In the last 2[45] h +Hit rate +Before .*\nchat +75.0% +50.0% ", shown, re.M), shown
    assert re.search(r"24 h ago  node node\d was lost", shown) and "started" not in shown


def test_a_restart_with_a_keeper_and_a_bad_link_are_each_told_once():
    model = cluster(1000)
    model.kill(node := model.nodes[0]), wait(model, 10)
    node.info.incarnation, node.peer = 99, "restarted"
    model.nodes.append(node)
    model.handle(node.peer, pb.Request(register=pb.Register(node=node.info, former_incarnation=2**40)))
    for second in range(12):
        for rank in range(2):
            usage = pb.Usage(engine="near", rank=rank, unreachable_nodes=[99, 7] * (second < 3 and rank))
            model.handle("client", pb.Request(usage=usage))
        model.wait(1)
    assert re.findall(r" ago  (.*)", text(model, since_s=3600))[2:] == [
        "node node1 restarted after 10 s away, with the pages that its keeper or its disk held",
        "engine near could not reach node node1",
        "engine near no longer reported trouble reaching node node1",
    ]


def test_the_report_fits_any_width_with_long_names():
    model = cluster(300, quotas={"x": 1})
    serve(model, prompts(40) * 3, Namespace("组织/" + "long-" * 20 + "name", CHAT.traits, 64))
    lines = describe(answer(model, 3600, ["100"]), with_changes=True, width=80).splitlines()
    assert max(map(len, lines)) <= 80 and any(re.match(r"组织/\S+…\S+-name ", line) for line in lines)
