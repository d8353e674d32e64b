"""Tells when a rank writes a page too late: its siblings' parts have been evicted, so the page cannot become whole."""

from collections import OrderedDict

from kvstore_proto.pages.digests import slice_digests, split_digests
from kvstore_server.meta.directory.completeness import whole_pages
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree

MAX_PAGES = 65536


class LateRanks:
    def __init__(self) -> None:
        # For each page that was evicted while partial, by namespace salt: the shards that had come, a bit for each.
        self._came: OrderedDict[tuple[int, bytes], int] = OrderedDict()

    def note_eviction(self, span: Span, start: int, stop: int) -> None:
        tree = span.tree
        if all(tree.parts[part].shards == 1 for part in span.columns) or 0 not in (whole := whole_pages(span)):
            return
        for page, digest in enumerate(split_digests(slice_digests(span.digests, start, stop)), start):
            if not whole[page]:
                parts = (part for part, column in span.columns.items() if column.sizes[page])
                shards = sum({1 << tree.parts[part].shard for part in parts})
                self._came.setdefault((tree.namespace.salt, digest), shards)
        while len(self._came) > MAX_PAGES:
            self._came.popitem(last=False)

    def spoiled(self, tree: Tree, part: int, digests: bytes) -> list[bytes]:
        """Those of these newly written pages that came too late. A shard that comes again begins a new try."""
        late, bit = [], 1 << tree.parts[part].shard
        for digest in split_digests(digests) if self._came else ():
            came = self._came.pop((tree.namespace.salt, digest), bit)
            if not came & bit:
                self._came[tree.namespace.salt, digest] = came | bit
                late.append(digest)
        return late
