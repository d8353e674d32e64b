import pytest

from tests.faults import chaos


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_short_run():
    report = chaos.run(seconds=40, seed=1)
    assert report["wrong_pages"] == 0
    assert report["hit_pages"] > 100 and len(report["faults"]) == 7
