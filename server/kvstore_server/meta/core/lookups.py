"""Answers lookups, and records each request's access once."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_proto.pages.holders import NOBODY, leading, presence, ranges, slice_holders
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.completeness import usable_pages
from kvstore_server.meta.directory.disk.tiers import TieredHolders
from kvstore_server.meta.directory.policy import Access
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Choice, Holders
from kvstore_server.meta.events import FirstHit, FoundLater, LookedUp, Reason

_MAX_REQUESTS = 16384
_REQUEST_LASTS_S = 120.0  # Callers may choose their own ids, and use them again.


class _Outcome(NamedTuple):
    at: float
    last_page: bytes
    missed_pages: int
    reason: Reason


class Lookups:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._outcomes: OrderedDict[tuple[int, str], _Outcome] = OrderedDict()  # by namespace salt and request id

    def find(self, request: pb.Lookup, make_choice: Callable[[], Choice], now: float) -> tuple[pb.Found, TieredHolders]:
        validation.check_lookup(request)
        tree = self._store.tree(request.namespace, now)
        holders = TieredHolders(tree, request.digests, self._store.nodes.unavailable, make_choice)
        parts = [tree.part_number(part) for part in (*request.parts, *request.sparse_parts)]
        found = [holders[part] for part in parts]
        reply = pb.Found(epoch=tree.epoch, holders=found)
        if request.locate_only and (page := min(leading(presence(held)) for held in found)) < holders.pages:
            reply.why_missing = self._store.reasons.why_missing(tree, request.digests, page, parts).reason.value
        return reply, holders

    def record(self, request: pb.Lookup, holders: TieredHolders, now: float) -> None:
        """Call after `find`, before anything else changes the store."""
        store, tree, digests = self._store, holders.tree, holders.digests
        if request.locate_only:
            path = store.directory.path(holders.matches, holders.pages)
            self._use_on_disk(holders, holders.pages, request.ancestor, path, now)
            store.use(path, now)
            return
        parts, sparse_parts = tree.last_wanted = (
            list(map(tree.part_number, request.parts)),
            list(map(tree.part_number, request.sparse_parts)),
        )
        hit_pages, wanted = usable_pages(holders, parts, sparse_parts), parts + sparse_parts
        reason = self._count_once(request.request_id, holders, hit_pages, wanted, now)
        path = store.directory.path(holders.matches, hit_pages)
        on_disk = self._use_on_disk(holders, hit_pages, request.ancestor, path, now)
        if first_hits := max(_mark_asked(path), _mark_asked(on_disk)):  # Most pages of one tier are in the other too.
            store.events.append(FirstHit(tree.namespace, first_hits))
        if reason is None or not digests:
            store.use(path, now)
            return
        if not path and request.ancestor:
            path = store.directory.path(list(tree.matches(request.ancestor)), 1)
        store.heads.note_use(path)
        store.policy.asked(Access(digests, hit_pages), path)
        hits_by_node = [
            (store.nodes.by_number[number].incarnation, stop - start)
            for number, start, stop in ranges(slice_holders(holders[wanted[0]], 0, hit_pages))
            if number != NOBODY
        ]
        cohort, spans = store.policy.latest_cohort, [(span.digests, span.cohort) for span in path]
        store.events.append(
            LookedUp(
                tree.namespace,
                digests,
                hit_pages,
                reason,
                hits_by_node,
                cohort,
                spans,
                bool(request.ancestor),
                holders.disk_pages(hit_pages),
            )
        )
        store.directory.touch(path, now)

    def _use_on_disk(
        self, holders: TieredHolders, pages: int, ancestor: bytes, path: list[Span], now: float
    ) -> list[Span]:
        if (disk := holders.disk) is None:
            return []
        matches, pages = (disk.matches, pages) if pages else (list(disk.tree.matches(ancestor)), 1)
        return self._store.use_on_disk(holders.tree, matches, pages, path, now)

    def _count_once(
        self, request_id: str, holders: Holders, hit_pages: int, wanted: list[int], now: float
    ) -> Reason | None:
        """The reason for the miss, or None if this is not the request's first lookup.

        Every rank asks, and an engine asks again after a miss. A request counts once, with the best that it got.
        """
        tree, missed_pages, last_page = holders.tree, holders.pages - hit_pages, holders.digests[-DIGEST_BYTES:]
        key = tree.namespace.salt, request_id
        before = self._outcomes.get(key)
        if before and now <= before.at + _REQUEST_LASTS_S:
            # A rank that found more than its siblings asks again for their shorter prefix, which gains nothing.
            if missed_pages < before.missed_pages and last_page == before.last_page:
                self._store.events.append(FoundLater(tree.namespace, before.missed_pages - missed_pages, before.reason))
                self._outcomes[key] = before._replace(at=now, missed_pages=missed_pages)
            return None
        reason = self._store.reasons.why_missing(tree, holders.digests, hit_pages, wanted).reason
        if request_id:
            self._outcomes[key] = _Outcome(now, last_page, missed_pages, reason)
            if len(self._outcomes) > _MAX_REQUESTS:
                self._outcomes.popitem(last=False)
        return reason


def _mark_asked(path: list[Span]) -> int:
    """Returns how many pages had not been."""
    pages = 0
    for span in path:
        if not span.asked:
            span.asked, pages = True, pages + span.pages
    return pages
