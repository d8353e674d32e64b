"""Finds the pages on disk that an eviction from either tier has left out of any lookup's reach."""

from collections import deque
from itertools import islice

from kvstore_proto.pages.digests import slice_digests, split_digests
from kvstore_proto.pages.holders import leading
from kvstore_server.meta.directory.completeness import complete
from kvstore_server.meta.directory.directory import Victim, leaf_under, subtree
from kvstore_server.meta.directory.disk.tiers import TieredHolders
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree

_MAX_EVICTIONS = 65536  # that wait to be looked at
# More spans than this hang from a head that is widely shared. The next prompt writes it again, and they all hit.
_MOST_SPANS = 32


class CutOff:
    def __init__(self) -> None:
        self._evictions: deque[tuple[Tree, bytes]] = deque(maxlen=_MAX_EVICTIONS)

    def __bool__(self) -> bool:
        return bool(self._evictions)

    def note_eviction(self, tree: Tree, digests: bytes) -> None:
        """These pages, each the parent of the next, have lost parts. `tree` is that of DRAM."""
        self._evictions.append((tree, digests))

    def victim(self) -> Victim | None:
        """A leaf of a disk's tree that must go. If there is none, one eviction has been dealt with."""
        tree, digests = self._evictions[0]
        if tree.disk and not tree.is_cleared:
            for span, keep_pages in _behind(tree.disk, _from_first_gap(tree, digests)):
                if not list(islice(subtree(span), _MOST_SPANS, _MOST_SPANS + 1)):
                    return Victim(leaf := leaf_under(span), keep_pages if leaf is span else 0)
        self._evictions.popleft()
        return None


def _from_first_gap(tree: Tree, digests: bytes) -> bytes:
    """A page is a gap if no group has every shard. Which groups a reader needs, only its lookup says."""
    holders, whole = TieredHolders(tree, digests, unavailable=set()), 0
    for part in {tree.siblings(part)[0] for part in range(len(tree.parts))}:
        whole |= int.from_bytes(complete(holders, part), "little")
    return slice_digests(digests, leading(whole.to_bytes(holders.pages, "little")), holders.pages)


def _behind(disk: Tree, digests: bytes) -> list[tuple[Span, int]]:
    """The spans that have these pages or wait for them, each with how many of its pages come before."""
    found = [(span, offset) for span, offset, _, _ in disk.matches(digests) if span]
    return found + [(orphan, 0) for orphan in map(disk.orphan_of, split_digests(digests)) if orphan]
