"""What tests and benchmarks share: real daemons, pages that can be checked, and waiting."""

import os
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def wait_until(condition, timeout_s=30):
    """Returns the condition's first true value. The timeout is generous: tests assert outcomes, not times."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def needs(available, how_to_get):
    """Skips the test if something is missing, except in CI, where that is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(how_to_get)
