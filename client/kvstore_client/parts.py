"""The words in which the SGLang backend and `Client` speak to a `Session`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Namespace:
    """What decides a page's bytes besides its key, and is the same on every rank.

    The label and the traits together are its identity. The CLI shows which trait sets two namespaces apart.
    """

    label: str
    traits: Mapping[str, str] = field(default_factory=dict)
    page_tokens: int = 0  # for hit rates in tokens; 0 when unknown


class Part(NamedTuple):
    """One pool's bytes of a page on one shard. All four fields are its identity.

    Its siblings are the parts with the same `group` and `shards`. A page has the group once it has every shard.
    """

    group: str = "page"
    shard: int = 0
    shards: int = 1
    shape: str = ""  # whatever else decides this shard's bytes: layer range, piece sizes


class Batch(NamedTuple):
    """One part of several pages. Addresses and sizes run page after page."""

    part: Part
    keys: Sequence[str]
    addresses: Sequence[int]
    sizes: Sequence[int]
    piece_counts: Sequence[int] | None = None  # by page; None when every page has as many
    replicated: bool = False  # other ranks of this host read the same bytes, so a remote read is worth keeping here
    counts_as_page: bool = True  # one part of one rank stands for the page in the statistics
