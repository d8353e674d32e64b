import pytest

from kvstore_proto.net.slots import SLOT_S, into_slot


def test_senders_that_began_at_different_moments_come_to_send_together_at_their_own_rate():
    moments = [1_800_000_000 + 0.001 * sender for sender in range(20)]
    for _ in range(100):
        moments = [now + into_slot(0.4, now) + 0.003 for now in moments]  # Each wakes a little late.
    assert max(moments) - min(moments) < 1e-5
    assert moments[0] - 1_800_000_000 == pytest.approx(40, abs=SLOT_S)
