from typing import get_args

from kvstore_proto.settings.values import EvictionPolicy
from kvstore_server.meta.eviction.registry import POLICIES


def test_the_setting_offers_exactly_the_policies_that_exist():
    assert set(get_args(get_args(EvictionPolicy)[0])) == set(POLICIES)
