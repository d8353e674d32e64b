"""The types that `Client` and the engines' backends pass to a `Session`."""

from collections.abc import Sequence
from typing import NamedTuple

from kvstore_proto.pages.digests import Key
from kvstore_proto.pages.names import Namespace, Part

__all__ = ["Batch", "Key", "Namespace", "Part"]


class Batch(NamedTuple):
    """One part of several pages. Addresses and sizes run page after page."""

    part: Part
    keys: Sequence[Key]
    addresses: Sequence[int]
    sizes: Sequence[int]
    piece_counts: Sequence[int] | None = None  # for each page; None if all pages have the same number
    replicated: bool = False  # other ranks of this host read the same bytes, so a remote read is worth keeping here
    counts_as_page: bool = True  # one part of one rank stands for the page in the statistics
