"""Which versions of weights in training are retired: no client has said for a while that it serves them."""

from collections.abc import Mapping

from kvstore_proto.limits import MAX_RETIRED_VERSIONS
from kvstore_server.meta.directory.tree import Tree

RETIRED_AFTER_S = 5.0  # Clients name their version every second.


class Versions:
    def __init__(self, trees: Mapping[bytes, Tree]) -> None:
        self.retired: dict[bytes, None] = {}  # encoded namespaces, the first to retire first
        self._served_at: dict[bytes, float] = {}
        self._trees = trees

    def serve(self, encoded: bytes, now: float) -> None:
        if (tree := self._trees.get(encoded)) and tree.namespace.is_version:
            self.retired.pop(encoded, None)
            self._served_at[encoded] = now

    def tick(self, now: float) -> None:
        for encoded in [name for name, served_at in self._served_at.items() if now - served_at > RETIRED_AFTER_S]:
            del self._served_at[encoded]
            self.retired[encoded] = None

    def forget(self, encoded: bytes) -> None:
        self.retired.pop(encoded, None)
        self._served_at.pop(encoded, None)

    def are_too_many(self) -> bool:
        if len(self.retired) <= MAX_RETIRED_VERSIONS:  # This is asked after every request.
            return False
        return sum(bool(self._trees[name].spans) for name in self.retired) > MAX_RETIRED_VERSIONS

    def oldest_with_pages(self) -> Tree | None:
        """Of those that are retired."""
        return next((self._trees[name] for name in self.retired if self._trees[name].spans), None)
