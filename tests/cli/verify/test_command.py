"""What `kvstore verify` decides without a server. tests/client/sglang/served runs it against real ones."""

import math
import socket

import pytest

from kvstore_cli.sglang.http import Answer
from kvstore_cli.verify.command import verify
from kvstore_proto.errors import SettingsError, UnavailableError


def answer(*steps):
    return Answer([max(step, key=step.get) for step in steps], list(steps), {}, 0.0)


COLD = answer({1: -1.0, 2: -1.01}, {3: -0.5, 4: -2.0})


@pytest.mark.parametrize(
    ("other", "drift"),
    [
        pytest.param(COLD, 0, id="the same"),
        pytest.param(answer({1: -1.0, 2: -1.01}, {3: -0.5, 4: -2.5}), 0.5, id="the same tokens, less sure"),
        pytest.param(answer({1: -1.01, 2: -1.0}, {7: -0.1, 8: -5.0}), 0.01, id="a near tie fell the other way"),
        pytest.param(answer({5: -1.0, 6: -1.01}, {3: -0.5, 4: -2.0}), math.inf, id="other tokens, as sure"),
        pytest.param(answer({1: math.nan, 2: math.nan}), math.inf, id="not a number"),
    ],
)
def test_drift(other, drift):
    assert other.drift_from(COLD) == pytest.approx(drift)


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
