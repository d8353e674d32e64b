import pytest

from kvstore_proto.errors import UnavailableError
from kvstore_proto.net.fence import Fence


def test_peers_refuse_a_lower_term():
    fence = Fence()
    fence.check(7, now=0)
    with pytest.raises(UnavailableError, match="no longer the leader"):
        fence.check(6, now=1)
