"""What `kvstore verify` decides without a server. tests/client/sglang/served runs it against real ones."""

import json
import math
import socket

import pytest
import typer

from kvstore_cli.common.engine_api import TIERS, Answer
from kvstore_cli.sglang.http import SGLangApi
from kvstore_cli.verify.command import verify
from kvstore_proto.errors import SettingsError, UnavailableError


class ScriptedServer(SGLangApi):
    """Always gives the same answer. After the cold run, it comes from each of `sources` in turn."""

    def __init__(self, sources, dp_size):
        super().__init__("http://engine.invalid")
        self.sources, self.dp_size, self.ranks = iter([None, *sources]), dp_size, set()

    def call(self, route, body=None, **_):
        if route == "/generate":
            self.ranks.add(body.get("routed_dp_rank"))
        return json.dumps({"max_total_num_tokens": 4096, "max_req_input_len": 4096, "dp_size": self.dp_size})

    def generate(self, prompt):
        source = next(self.sources)
        return Answer([1], [{1: -1.0}], {tier: 1024 * (tier == source) for tier in TIERS}, 0.0)


@pytest.fixture
def run(monkeypatch, capsys):
    """Returns the exit status, the output and the server."""

    def run(sources, dp_size=1, as_json=False):
        server, status = ScriptedServer(sources, dp_size), 0
        monkeypatch.setattr("kvstore_cli.verify.command.engine_at", lambda url: server)
        try:
            verify(yes=True, as_json=as_json)
        except typer.Exit as exit:
            status = exit.exit_code
        return status, capsys.readouterr().out, server

    return run


@pytest.mark.parametrize(
    ("sources", "verdict", "missed"),
    [
        (TIERS, "PASS", []),
        ((None, None, "storage"), "INCOMPLETE: L3 gave the right answer, but L1 and L2 could not be", ["L1", "L2"]),
        (("device", "storage", "storage"), "INCOMPLETE: L3 gave the right answer, but L2 could not be", ["L2"]),
        (("device", "host", None), "FAIL: nothing came from L3.", ["L3"]),
    ],
)
def test_it_says_pass_only_if_every_tier_was_reached(run, sources, verdict, missed):
    status, text, _ = run(sources)
    assert text.splitlines()[-1].startswith(verdict) and ("PASS" in text) == (not missed)
    assert [line.split()[0] for line in text.splitlines() if line.endswith("  not checked")] == missed
    assert status == ("L3" in missed)
    report = json.loads(run(sources, as_json=True)[1])
    assert (report["passed"], report["not_checked"], report["dp_rank"]) == ("L3" not in missed, missed, None)


def test_with_data_parallelism_it_keeps_to_one_rank_and_says_so(run):
    _, text, server = run(TIERS, dp_size=2)
    assert server.ranks == {0} and "rank 0. The other ranks were not checked." in text
    assert json.loads(run(TIERS, dp_size=2, as_json=True)[1])["dp_rank"] == 0


def test_a_url_where_nothing_listens_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=url):
            verify(url)


def test_bad_flags_are_refused_before_any_request():
    with pytest.raises(SettingsError, match="Write it as http://"):
        verify("localhost:30000")
    with pytest.raises(SettingsError, match="--tolerance"):
        verify("localhost:30000", tolerance=math.nan)
