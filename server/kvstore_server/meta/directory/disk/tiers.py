"""Pages as a reader finds them: in DRAM where they can be, and otherwise on disk."""

from collections.abc import Callable

from kvstore_proto.pages.holders import NOBODY, presence, ranges, slice_holders
from kvstore_server.meta.directory.tree import Choice, Holders, Tree


class TieredHolders(Holders):
    """`matches` are those in DRAM."""

    def __init__(
        self, tree: Tree, digests: bytes, unavailable: set[int], make_choice: Callable[[], Choice] | None = None
    ) -> None:
        super().__init__(tree, digests, unavailable, make_choice)
        self.disk = Holders(tree.disk, digests, unavailable, make_choice) if tree.disk else None
        self._only_on_disk = 0  # one byte a page

    def disk_pages(self, pages: int) -> int:
        return self._only_on_disk.to_bytes(self.pages, "little").count(1, 0, pages)

    def __missing__(self, part: int) -> bytes:
        holders = super().__missing__(part)
        if self.disk is not None and 0 in (in_dram := presence(holders)):
            holders = self[part] = b"".join(
                slice_holders(self.disk[part] if number == NOBODY else holders, start, stop)
                for number, start, stop in ranges(holders)
            )
            self._only_on_disk |= int.from_bytes(presence(holders), "little") - int.from_bytes(in_dram, "little")
        return holders
