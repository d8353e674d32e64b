import math

import pytest

from kvstore_cli.common.engine_api import Answer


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
