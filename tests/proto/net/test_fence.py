import pytest

from kvstore_proto.errors import UnavailableError
from kvstore_proto.net.fence import Fence


def test_peers_refuse_a_lower_term():
    fence = Fence()
    fence.check(7, now=0)
    with pytest.raises(UnavailableError, match="no longer the leader"):
        fence.check(6, now=1)


def test_a_lower_term_passes_once_a_deposed_leader_must_have_stopped():
    fence = Fence()
    fence.check(7, now=0)
    fence.check(2, now=5)


def test_term_zero_makes_a_peer_forget():
    fence = Fence()
    for term in (7, 0, 2):
        fence.check(term, now=0)
