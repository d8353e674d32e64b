"""Whether pages have every shard of their parts."""

from collections.abc import Iterable, Sequence

from kvstore_proto.pages.holders import leading, presence
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Holders, Tree


def complete(holders: Holders, part: int) -> bytes:
    """One byte a page: 1 where every shard of this part's group is held."""
    tree = holders.tree
    if tree.parts[part].shards == 1:
        return presence(holders[part])
    whole = _with_every_shard(tree, part, ((sibling, holders[sibling]) for sibling in tree.siblings(part)))
    return whole.to_bytes(holders.pages, "little")


def whole_pages(span: Span) -> bytes:
    """One byte a page: 1 where some group has every shard."""
    tree, columns, whole = span.tree, span.columns, 0
    for part in {tree.siblings(part)[0] for part in columns if tree.parts[part].shards <= len(columns)}:
        held = ((sibling, columns[sibling].holders) for sibling in tree.siblings(part) if sibling in columns)
        whole |= _with_every_shard(tree, part, held)
    return whole.to_bytes(span.pages, "little")


def usable_pages(holders: Holders, parts: Sequence[int], sparse_parts: Sequence[int]) -> int:
    """The longest prefix that has all of `parts` on every page, and all of `sparse_parts` on its last."""
    pages, ends = holders.pages, -1
    for part in parts:
        pages = min(pages, leading(complete(holders, part)))
    for part in sparse_parts:
        ends &= int.from_bytes(complete(holders, part)[:pages], "little")
    return (ends.bit_length() + 7) // 8 if sparse_parts else pages


def wanted_parts(holders: Holders) -> tuple[list[int], list[int]]:
    """The parts and sparse parts of the last lookup. With none to go by, one that the first page has, or else any."""
    if holders.tree.last_wanted:
        return holders.tree.last_wanted
    parts = list(range(len(holders.tree.parts)))
    return ([part for part in parts if any(presence(holders[part])[:1])] or parts)[:1], []


def _with_every_shard(tree: Tree, part: int, holders_by_sibling: Iterable[tuple[int, bytes]]) -> int:
    by_shard: dict[int, int] = {}
    for sibling, holders in holders_by_sibling:
        shard = tree.parts[sibling].shard
        by_shard[shard] = by_shard.get(shard, 0) | int.from_bytes(presence(holders), "little")
    everywhere = -1 if len(by_shard) == tree.parts[part].shards else 0
    for present_bits in by_shard.values():
        everywhere &= present_bits
    return everywhere
