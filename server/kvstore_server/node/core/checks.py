"""Checks pages that a reader could not get."""

from functools import partial

from kvstore_server.node.core.core import Core
from kvstore_server.node.core.effects import Io, Steps
from kvstore_server.node.core.memory import Memory
from kvstore_server.node.core.records import Stored
from kvstore_server.node.core.requests import Pages


def check(core: Core, memory: Memory, pages: Pages) -> Steps[tuple[bytes, int]]:
    """Drops the bad ones. Returns a byte for each page, which is 1 if it was here, and how many were bad."""
    found = core.table.find(pages.partition, pages.digests)
    held = Stored(pages.partition, pages.digests, found).where(list(map(bool, found)))
    bad_on_disk = set((yield from core.table.disk.check(pages)) if core.table.disk else ())
    now = yield (checking := Io(partial(memory.are_intact, held)))
    bad = held.where([not is_intact for is_intact in checking.result()])
    were_here = yield from core.report_unreadable(pages, list(zip(bad.digests, bad.records)), now)
    # A page that is sound on disk counts as not here. Its reader was late, and no byte changed on the way.
    were_here = bytes(was_here or digest in bad_on_disk for was_here, digest in zip(were_here, pages.digests))
    return were_here, len(bad_on_disk.union(bad.digests))
