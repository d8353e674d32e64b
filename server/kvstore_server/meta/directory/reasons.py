"""Works out why a page is missing."""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from kvstore_proto.pages.digests import slice_digests
from kvstore_server.meta.directory.ghosts import Ghosts, Removal
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.tree import Tree
from kvstore_server.meta.events import Reason

_MAX_CAUSES = 1024
_SLACK_S = 2.0  # Ghosts keep their times to the second.


class _Cause(NamedTuple):
    at: float
    reason: Reason
    label: str | None  # None if it hit every namespace
    details: dict[str, str]


class MissReasons:
    def __init__(self, nodes: Nodes, now: float) -> None:
        self.ghosts = Ghosts(now)
        self._started_at = now
        self._nodes = nodes
        self._being_cleared: list[tuple[Tree, float]] = []
        self._cleared_at: dict[int, float] = {}  # by the namespace's salt
        self._causes: deque[_Cause] = deque(maxlen=_MAX_CAUSES)

    def why_missing(self, tree: Tree, digests: bytes, page: int, parts: Sequence[int]) -> Removal:
        """Why that page of the ones asked is not usable, given that those before it are."""
        digest = slice_digests(digests, page, page + 1)
        if not digest:
            return Removal(Reason.NEVER_WRITTEN, None)
        removal = self.ghosts.find(digest, tree.namespace.salt)
        cleared_at = self._cleared_at.get(tree.namespace.salt, -math.inf)
        if removal and removal.reason is Reason.NODE_LOST and removal.at and cleared_at > removal.at + _SLACK_S:
            removal = Removal(Reason.CLEARED, cleared_at)  # Its node may be back, with all the other pages.
        for old, cleared_at in self._being_cleared:
            if old.namespace == tree.namespace and old.holders_of_page(digest):
                removal = Removal(Reason.CLEARED, cleared_at)
        if holders := tree.holders_of_page(digest, self._nodes.unavailable):
            needed = {sibling for part in parts for sibling in tree.siblings(part)}
            for number in (holders[part] for part in needed & holders.keys()):
                if number in self._nodes.unavailable:
                    node = self._nodes.by_number[number]
                    is_suspect = self._nodes.is_connected(node)
                    return Removal(Reason.UNREACHABLE if is_suspect else Reason.NODE_LOST, node.heard_at)
            if removal and removal.reason in (Reason.NODE_LOST, Reason.CORRUPT):
                return removal
            return Removal(Reason.INCOMPLETE, None)
        if removal:
            return removal
        # A page is written after its parent. If we saw the parent written, we would have seen this one removed.
        parent = tree.span_of(slice_digests(digests, page - 1, page)) if page else None
        is_sure = not self.ghosts.is_past_unknown or (parent and parent.written_at >= self._started_at)
        return Removal(Reason.NEVER_WRITTEN if is_sure else Reason.FORGOTTEN, None)

    def details(self, reason: Reason, at: float, label: str) -> dict[str, str]:
        """Which node was lost, or who cleared, when a page of that namespace was removed. Empty if unknown."""
        for cause in reversed(self._causes):
            if cause.reason is reason and cause.at <= at + _SLACK_S and cause.label in (None, label):
                return cause.details
        return {}

    def note_node_lost(self, node: Node, now: float) -> None:
        self._causes.append(_Cause(now, Reason.NODE_LOST, None, {"node": node.info.name}))

    def note_clear(self, trees: Sequence[Tree], label: str | None, who: str, now: float) -> None:
        if label is None:
            self._cleared_at.clear()
        self._cleared_at.update((tree.namespace.salt, now) for tree in trees)
        self._being_cleared += [(tree, now) for tree in trees if tree.has_pages]
        self._causes.append(_Cause(now, Reason.CLEARED, label, {"who": who}))

    def tick(self, stored_pages: int) -> None:
        self.ghosts.fit(stored_pages)
        self._being_cleared = [(tree, at) for tree, at in self._being_cleared if tree.has_pages]
