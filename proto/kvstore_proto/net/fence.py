"""Fencing by term: once a newer leader has been heard from, an older one is refused."""

from kvstore_proto.errors import UnavailableError

# A deposed leader steps down long before this. Forgetting lets a cluster move to a new etcd, or do without one.
_TERM_MEMORY_S = 60.0


class Fence:
    def __init__(self) -> None:
        self._term = 0
        self._heard_at = 0.0

    def check(self, term: int, now: float) -> None:
        """Raises UnavailableError for a deposed leader. A service without standbys has term 0, and always passes."""
        if 0 < term < self._term and now - self._heard_at < _TERM_MEMORY_S:
            raise UnavailableError("it is no longer the leader")
        self.note(term, now)

    def note(self, term: int, now: float) -> None:
        self._term, self._heard_at = term, now
