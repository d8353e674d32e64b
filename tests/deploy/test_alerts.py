"""The alert rules, run by promtool over made-up series of several clusters."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.support import CHECKOUT, needs

pytestmark = pytest.mark.slow
LEADS, STANDS_BY, VANISHES = "1x120", "0x120", "1x60 stale"  # Each has a sample a minute for two hours.
STOPS = "0+90x80 7200x39"


@pytest.fixture
def expect(tmp_path):
    """Checks the labels of all the alerts that fire after two hours of these series."""
    needs(shutil.which("promtool"), "install Prometheus: apt-get install prometheus")

    def expect(series, *alerts):
        case = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'group without (severity, alertstate) (ALERTS{alertstate="firing"})',
                    "eval_time": "2h",
                    "exp_samples": [{"labels": f"{{{labels}}}", "value": 1} for labels in alerts],
                }
            ],
        }
        rules = str(CHECKOUT / "configs/monitoring/alerts.yaml")
        (path := tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": [rules], "tests": [case]}))
        run = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr

    return expect


@pytest.mark.parametrize("label", ["cluster", "namespace", "job"])
@pytest.mark.parametrize("other", [STANDS_BY, VANISHES], ids=["only a standby", "target gone"])
def test_a_healthy_cluster_does_not_hide_anothers_lost_leader(expect, label, other):
    series = {
        f'kvstore_leader{{{label}="a", instance="1"}}': LEADS,
        f'kvstore_leader{{{label}="a", instance="2"}}': STANDS_BY,
        f'kvstore_leader{{{label}="b", instance="3"}}': other,
    }
    expect(series, f'alertname="KVStoreNoLeader", {label}="b"')


def test_a_service_that_has_never_answered_has_no_leader(expect):
    down = {'up{job="kvstore", cluster="b"}': "0x120"}
    alert = 'alertname="KVStoreNoLeader", job="kvstore", cluster="b"'
    expect(down, alert)
    expect(down | {'kvstore_leader{job="kvstore", cluster="a"}': LEADS}, alert)


def test_with_no_target_at_all_there_is_no_leader(expect):
    expect({'up{job="other"}': "1x120"}, 'alertname="KVStoreNoLeader"')


def test_a_leader_that_was_replaced_raises_nothing(expect):
    expect({'kvstore_leader{instance="1"}': VANISHES, 'kvstore_leader{instance="2"}': "_x60 1x60"})


def traffic(labels, fetched, asked="0+100x120", page_tokens=64):
    """`fetched` and `asked` are series of pages. Lookups find every page, so only the headline rate can fall."""

    def in_tokens(pages):
        return re.sub(r"(?<![x\d])\d+", lambda number: str(int(number[0]) * page_tokens), pages)

    values = {"lookup_pages": asked, "found_pages": asked, "fetched_pages": fetched}
    values |= {"asked_tokens": in_tokens(asked), "fetched_tokens": in_tokens(fetched)}
    return {f"kvstore_{name}_total{{{labels}}}": series for name, series in values.items()}


def test_a_busy_cluster_or_model_does_not_hide_anothers_lost_hits(expect):
    series = {
        "kvstore_leader": LEADS,
        **traffic('cluster="a", model="chat"', "0+9000x120", "0+10000x120"),
        **traffic('cluster="b", model="busy"', "0+9000x120", "0+10000x120"),
        **traffic('cluster="b", model="chat"', STOPS),
        **traffic('cluster="b", model="of a Client"', STOPS, page_tokens=0),
    }
    expect(series, *(f'alertname="KVStoreHitRateHalved", cluster="b", model="{m}"' for m in ("chat", "of a Client")))


def test_a_model_that_is_idle_or_never_had_many_hits_raises_nothing(expect):
    series = {
        "kvstore_leader": LEADS,
        **traffic('model="idle"', STOPS, "0+100x80 8000x39"),
        **traffic('model="nearly idle"', STOPS, "0+100x80 8000+5x39"),
        **traffic('model="few hits"', "0+2x80 160x39"),
    }
    expect(series)


def test_each_fault_fires_only_once_it_has_lasted_and_only_for_its_own_cluster(expect):
    def faults(cluster, minutes):
        rises, is_on = f"0x{120 - minutes} 1+1x{minutes - 1}", f"0x{120 - minutes} 1x{minutes - 1}"
        return {
            f'kvstore_leader{{cluster="{cluster}"}}': LEADS,
            f'kvstore_ranks{{cluster="{cluster}"}}': "8x120",
            f'kvstore_nodes{{cluster="{cluster}"}}': f"1x{120 - minutes} 0x{minutes - 1}",
            f'kvstore_unpinned_nodes{{cluster="{cluster}"}}': is_on,
            f'kvstore_unmatched_quotas{{cluster="{cluster}"}}': is_on,
            f'kvstore_node_complaints{{cluster="{cluster}"}}': f"_x{121 - minutes} 1x{minutes - 1}",
            f'kvstore_client_troubles_total{{cluster="{cluster}", kind="timeouts"}}': rises,
        }

    names = "NoNodes", "UnpinnedNodes", "QuotaUnmatched", "NodeHalfWorks"
    expect(
        faults("brief", 2) | faults("long", 35),
        *(f'alertname="KVStore{name}", cluster="long"' for name in names),
        'alertname="KVStoreClientsFail", cluster="long", kind="timeouts"',
    )


def test_a_lost_node_and_damage_fire_at_once_and_are_later_forgotten(expect):
    series = {"kvstore_leader": LEADS}
    for cluster, values in {"now": "0x119 1", "earlier": "0x100 1x19"}.items():
        series[f'kvstore_events_total{{cluster="{cluster}", kind="node_lost"}}'] = values
        series[f'kvstore_missed_pages_total{{cluster="{cluster}", reason="corrupt"}}'] = values
    expect(
        series,
        'alertname="KVStoreNodeLost", cluster="now", kind="node_lost"',
        'alertname="KVStoreChecksumFailures", cluster="now"',
    )


def test_a_quota_is_not_called_unmatched_while_no_engine_is_attached(expect):
    expect({"kvstore_leader": LEADS, "kvstore_unmatched_quotas": "1x120", "kvstore_ranks": "0x120"})
