"""Whether pages have every shard of their parts, and the removal of those that never will."""

from collections import OrderedDict
from collections.abc import Sequence

from kvstore_proto.pages.digests import slice_digests
from kvstore_proto.pages.holders import leading, presence, ranges
from kvstore_server.meta.directory.directory import Directory
from kvstore_server.meta.directory.tree import Holders, Tree
from kvstore_server.meta.events import Reason

# Ranks write within moments of each other. This is past the deadline of any ordinary write.
GRACE_S = 5.0
_MAX_WATCHED = 65536


def complete(holders: Holders, part: int) -> bytes:
    """One byte a page: 1 where every shard of this part's group is held."""
    tree = holders.tree
    by_shard: dict[int, int] = {}
    for sibling in tree.siblings(part):
        shard = tree.parts[sibling].shard
        by_shard[shard] = by_shard.get(shard, 0) | int.from_bytes(presence(holders[sibling]), "little")
    everywhere = -1 if len(by_shard) == tree.parts[part].shards else 0
    for present_bits in by_shard.values():
        everywhere &= present_bits
    return everywhere.to_bytes(holders.pages, "little")


def usable_pages(holders: Holders, parts: Sequence[int], sparse_parts: Sequence[int]) -> int:
    """The longest prefix that has all of `parts` on every page, and all of `sparse_parts` on its last."""
    pages = min((leading(complete(holders, part)) for part in parts), default=holders.pages)
    ends = -1
    for part in sparse_parts:
        ends &= int.from_bytes(complete(holders, part)[:pages], "little")
    return (ends.bit_length() + 7) // 8 if sparse_parts else pages


class IncompletePages:
    """Removes parts that no one can use: rank 0 writes a page, it is evicted, and then the other ranks write theirs."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._watched: OrderedDict[tuple[Tree, int, bytes], float] = OrderedDict()

    def watch(self, tree: Tree, part: int, digests: bytes, now: float) -> None:
        if tree.parts[part].shards > 1:
            key = tree, tree.siblings(part)[0], digests
            self._watched.pop(key, None)
            self._watched[key] = now
            if len(self._watched) > _MAX_WATCHED:
                self._watched.popitem(last=False)

    def step(self, evicted_at: float | None, now: float) -> bool:
        """Looks at the oldest write if it is due. While nothing is being evicted, late ranks can still complete it."""
        if not self._watched or now < next(iter(self._watched.values())) + GRACE_S:
            return False
        (tree, part, digests), written_at = self._watched.popitem(last=False)
        if evicted_at is not None and evicted_at > written_at - GRACE_S:
            holders = Holders(tree, digests, unavailable=set())
            whole = complete(holders, part)
            started = 0
            for sibling in tree.siblings(part) if 0 in whole else ():
                started |= int.from_bytes(presence(holders[sibling]), "little")
            partial = (started & ~int.from_bytes(whole, "little")).to_bytes(len(whole), "little")
            for is_partial, start, stop in ranges(bytes(byte for flag in partial for byte in (flag, 0))):
                if is_partial:
                    pages = slice_digests(digests, start, stop)
                    self._directory.discard_group(tree, tree.siblings(part), pages, Reason.INCOMPLETE, now)
        return True
