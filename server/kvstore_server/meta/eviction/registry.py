"""The eviction policies, by the names that settings use."""

from collections.abc import Callable

from kvstore_server.meta.directory.policy import Policy
from kvstore_server.meta.eviction.hit_density import HitDensity
from kvstore_server.meta.eviction.lru import Lru

POLICIES: dict[str, Callable[[], Policy]] = {"lru": Lru, "hit_density": HitDensity}
