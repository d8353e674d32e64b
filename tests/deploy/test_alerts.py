"""The alert rules, run by promtool over made-up series of several clusters."""

import shutil
import subprocess

import pytest
import yaml

from tests.support import CHECKOUT, needs

pytestmark = pytest.mark.slow
LEADS, STANDS_BY, VANISHES = "1x120", "0x120", "1x60 stale"  # Each has a sample a minute for two hours.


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


def test_a_busy_cluster_hides_neither_anothers_lost_hits_nor_which_has_failing_clients(expect):
    series = {
        'kvstore_leader{cluster="a"}': LEADS,
        'kvstore_lookup_pages_total{cluster="a"}': "0+10000x120",
        'kvstore_found_pages_total{cluster="a"}': "0+9000x120",
        'kvstore_lookup_pages_total{cluster="b"}': "0+100x120",
        'kvstore_found_pages_total{cluster="b"}': "0+90x80 7200x39",
        'kvstore_client_troubles_total{cluster="b", kind="timeouts"}': "0+1x120",
    }
    expect(
        series,
        'alertname="KVStoreHitRateHalved", cluster="b"',
        'alertname="KVStoreClientsFail", cluster="b", kind="timeouts"',
    )
