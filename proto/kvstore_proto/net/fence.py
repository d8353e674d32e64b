"""Fencing by term: once a newer leader has been heard from, an older one is refused."""

from kvstore_proto.errors import UnavailableError

# A deposed leader's lease ends before this. Terms start low again in a new etcd, so a longer memory would only keep
# out the real leader.
_TERM_MEMORY_S = 4.0


class Fence:
    def __init__(self) -> None:
        self._term = 0
        self._heard_at = 0.0

    def check(self, term: int, now: float) -> None:
        """Raises UnavailableError for a deposed leader. Term 0 always passes: it has no standbys, or a new etcd."""
        if 0 < term < self._term and now - self._heard_at < _TERM_MEMORY_S:
            raise UnavailableError("it is no longer the leader")
        self.note(term, now)

    def note(self, term: int, now: float) -> None:
        self._term, self._heard_at = term, now
