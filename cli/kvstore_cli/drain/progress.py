"""How far one node's drain has come, added up over the services that have led meanwhile."""

from collections.abc import Iterable
from typing import Any

from kvstore_cli.common.text import counted, percent, plain
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings.sizes import format_size

# Longer than a failover, and than the service waits for a node that has stopped answering.
PATIENCE_S = 60.0
_STILL_DRAINING = "It still takes no writes. Fix the cause and run this again, or pass --undo."
_MAYBE_STOPPED = "Its drain goes on when it is back, unless it has restarted. Run this again once stats shows it."


class Progress:
    def __init__(self, node: pb.NodeInfo) -> None:
        self.node = node
        self.moved_bytes = self.evicted_pages = 0
        self.trouble = ""
        self.is_connected = True
        self._has_restarted = False
        self._last = pb.DrainProgress()
        self._troubled_since: float | None = None  # with nothing moved since

    @property
    def is_drained(self) -> bool:
        return self._last.is_drained

    def update(self, new: pb.DrainProgress, now: float) -> None:
        if not new.is_draining:
            raise KVStoreError(f"the drain of node {self.node.name!r} was undone, so do not stop it")
        last, self._last, self.is_connected = self._last, new, True
        if new.moved_bytes < last.moved_bytes or new.evicted_pages < last.evicted_pages:
            last = pb.DrainProgress()  # The service has begun to count again.
        self.moved_bytes += new.moved_bytes - last.moved_bytes
        self.evicted_pages += new.evicted_pages - last.evicted_pages
        if new.moved_bytes > last.moved_bytes:
            self._troubled_since = None
        self._note_trouble(new.trouble, now)

    def note_absence(self, why: str, newcomers: Iterable[pb.NodeInfo], now: float) -> None:
        """`newcomers` have joined since the command began. One of this node's name may hold pages, and takes writes."""
        self._has_restarted |= any(node.name == self.node.name for node in newcomers)
        if not self.is_drained:  # Otherwise this can wait, and the other nodes may need our errands meanwhile.
            self.check_not_restarted()
        self.is_connected = False
        self._note_trouble(why, now)

    def check_not_restarted(self) -> None:
        if self._has_restarted:
            raise KVStoreError(
                f"node {self.node.name!r} has restarted, which ended its drain. It takes writes and may hold pages,"
                " so drain it again if you still mean to stop it."
            )

    def _note_trouble(self, trouble: str, now: float) -> None:
        """Raises once it has lasted. A node that is drained may be stopped while the others go on."""
        self.trouble = "" if self.is_drained else trouble
        if self.trouble and self._troubled_since is None:
            self._troubled_since = now
        if self.trouble and self._troubled_since is not None and now > self._troubled_since + PATIENCE_S:
            advice = _STILL_DRAINING if self.is_connected else _MAYBE_STOPPED
            raise KVStoreError(f"cannot drain node {self.node.name!r}: {trouble}.\n{advice}")

    def line(self) -> str:
        left_bytes = self._last.left_bytes
        share = percent(self.moved_bytes, self.moved_bytes + left_bytes)
        line = f"{self.node.name}: {format_size(self.moved_bytes)} moved ({share}), {format_size(left_bytes)} left"
        line += f", {counted(self.evicted_pages, 'page')} evicted" if self.evicted_pages else ""
        return plain(f"{line}; waiting: {self.trouble}" if self.trouble else line)

    def as_json(self) -> dict[str, Any]:
        return {"name": self.node.name, "drain": "drained", "moved_bytes": self.moved_bytes}
