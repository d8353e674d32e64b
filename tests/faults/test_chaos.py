import pytest

from tests.faults import chaos


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_short_run():
    """The run makes its own checks, after each fault."""
    chaos.run(seconds=35, seed=1)
