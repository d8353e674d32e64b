"""SGLang's rules for how much of a prompt can be restored, given which pages of each pool are stored."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kvstore_proto.pages.holders import leading

ALL_PAGES = "all_pages"
TRAILING_PAGES = "trailing_pages"
BLOCK_GROUPS = "block_groups"


class SidePool(NamedTuple):
    name: str
    stored: bytes  # It has 1 or 0 for each page of the prompt.
    policy: str = ALL_PAGES
    pages: int = 1  # The length of a trailing window or of a block.


class Hit(NamedTuple):
    """The fields are in the order of SGLang's `PoolTransferResult`."""

    pages: int
    pages_by_pool: dict[str, int]
    restorable: list[int]  # Every length at which all pools can resume.


def longest_hit(kv_stored: bytes, side_pools: Sequence[SidePool]) -> Hit:
    kv_pages = leading(kv_stored)
    pages_by_pool = {"kv": kv_pages}
    restorable = list(range(1, kv_pages + 1))
    for pool in side_pools:
        lengths = _lengths(pool.stored[:kv_pages], pool.policy, max(1, pool.pages))
        pages_by_pool[pool.name] = lengths[-1] if lengths else 0
        restorable = list(filter(set(lengths).__contains__, restorable))
    return Hit(restorable[-1] if restorable else 0, {name: n for name, n in pages_by_pool.items() if n}, restorable)


def _lengths(stored: bytes, policy: str, pages: int) -> Sequence[int]:
    """The prefix lengths that one pool allows, shortest first."""
    if policy == ALL_PAGES:
        return range(1, leading(stored) + 1)
    if policy == BLOCK_GROUPS:
        return range(pages, leading(stored[pages - 1 :: pages]) * pages + 1, pages)
    if policy == TRAILING_PAGES:
        # A window is shorter only where it reaches back to the first page.
        ranges = (match.span() for match in re.finditer(b"\1+", stored))
        return [length for start, end in ranges for length in range(start + pages if start else 1, end + 1)]
    raise ValueError(f"this SGLang has a hit policy, {policy!r}, that kvstore does not know. Upgrade kvstore.")
