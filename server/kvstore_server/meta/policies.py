"""The eviction policies, by the names that settings use."""

from collections.abc import Callable

from kvstore_server.meta.lru import Lru
from kvstore_server.meta.policy import Policy

# Until the learning policy lands, both names give LRU.
_POLICIES: dict[str, Callable[[], Policy]] = {"lru": Lru, "hit_density": Lru}


def make_policy(name: str) -> Policy:
    return _POLICIES[name]()
