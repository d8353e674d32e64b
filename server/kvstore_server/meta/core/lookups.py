"""Answers lookups, and records each request's access once."""

from collections import OrderedDict
from collections.abc import Callable
from operator import attrgetter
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
_RANKS_ASK_WITHIN_S = 0.1
_REASONS = {reason.value: reason for reason in Reason}
_DIGESTS_AND_COHORT = attrgetter("digests", "cohort")

_Key = tuple[int, str, bytes]  # the namespace's salt, the request id, and the page before a later window


class Answer(NamedTuple):
    reply: pb.Reply
    holders: Holders
    parts: list[int]
    sparse_parts: list[int]
    request_id: str
    # These are worked out after the reply has left, unless the reply needs them.
    hit_pages: int | None
    why_missing: Reason | None


class _Outcome(NamedTuple):
    at: float
    last_page: bytes
    missed_pages: int
    reason: Reason


class Lookups:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._outcomes: OrderedDict[_Key, _Outcome] = OrderedDict()

    def find(self, request: pb.Lookup, make_choice: Callable[[], Choice], now: float) -> Answer:
        store, digests, request_id = self._store, request.digests, request.request_id
        names, sparse_names = request.parts[:], request.sparse_parts[:]
        validation.check_lookup(digests, len(names) + len(sparse_names), request.ancestor, request_id)
        tree = store.tree(request.namespace, now)
        holders = (TieredHolders if tree.disk else Holders)(tree, digests, store.nodes.unavailable, make_choice)
        parts, sparse_parts = list(map(tree.part_number, names)), list(map(tree.part_number, sparse_names))
        found, reply = list(map(holders.__getitem__, wanted := parts + sparse_parts)), pb.Reply()
        reply.found.epoch = tree.epoch
        reply.found.holders.extend(found)
        hit_pages = why_missing = None
        if request.locate_only:
            hit_pages = min(leading(presence(held)) for held in found)
        elif request.has_window_after and not request.missed_before:
            hit_pages = usable_pages(holders, parts, sparse_parts)
        if hit_pages is not None and hit_pages < holders.pages:
            why_missing = store.reasons.why_missing(tree, digests, hit_pages, wanted).reason
            reply.found.why_missing = why_missing.value
        return Answer(reply, holders, parts, sparse_parts, request_id, hit_pages, why_missing)

    def record(self, request: pb.Lookup, answer: Answer, now: float) -> None:
        """Call after `find`, before anything else changes the store."""
        _, holders, parts, sparse_parts, request_id, hit_pages, why_missing = answer
        store, tree, digests, ancestor = self._store, holders.tree, holders.digests, request.ancestor
        if request.locate_only:
            path = store.directory.path(holders.matches, holders.pages)
            self._use_on_disk(holders, holders.pages, ancestor, path, now)
            store.use(path, now)
            return
        tree.last_wanted, salt, is_later = (parts, sparse_parts), tree.namespace.salt, request.has_window_before
        before = self._outcomes.get(key := (salt, request_id, ancestor if is_later else b""))
        if before and _adds_nothing(answer, before, now):
            return
        cut_for = _REASONS.get(request.missed_before) if is_later else None
        if hit_pages is None:
            hit_pages = 0 if cut_for else usable_pages(holders, parts, sparse_parts)
        reason = None  # unless this is the request's first lookup
        if before and now <= before.at + _REQUEST_LASTS_S:
            self._count_gain(key, before, holders, hit_pages, now)
        else:
            reason = cut_for or why_missing
            reason = reason or store.reasons.why_missing(tree, digests, hit_pages, parts + sparse_parts).reason
            self._remember(key, _Outcome(now, digests[-DIGEST_BYTES:], holders.pages - hit_pages, reason))

        path = store.directory.path(holders.matches, hit_pages)
        if is_later and (first := tree.span_of(digests[:DIGEST_BYTES])) and first in path:
            del path[: path.index(first)]  # The windows before have just used the rest.
        first_hits = _mark_asked(path)
        if holders.disk is not None:  # Most pages of one tier are in the other too.
            first_hits = max(first_hits, _mark_asked(self._use_on_disk(holders, hit_pages, ancestor, path, now)))
        if first_hits:
            store.events.append(FirstHit(tree.namespace, first_hits))
        if reason is None or not digests:
            store.use(path, now)
            return
        if not cut_for:
            if not path and ancestor:
                path = store.directory.path(tree.matches(ancestor), 1)
            store.heads.note_use(path)
            store.policy.asked(Access(digests, hit_pages), path)
        hits_by_node = [
            (store.nodes.by_number[number].incarnation, stop - start)
            for number, start, stop in ranges(slice_holders(holders[(parts or sparse_parts)[0]], 0, hit_pages))
            if number != NOBODY
        ]
        store.events.append(
            LookedUp(
                tree.namespace,
                digests,
                hit_pages,
                reason,
                hits_by_node,
                store.policy.latest_cohort,
                list(map(_DIGESTS_AND_COHORT, path)),
                bool(ancestor) and not is_later,
                holders.disk_pages(hit_pages),
                request_id,
                is_later,
                request.has_window_after,
            )
        )
        store.directory.touch(path, now)

    def _use_on_disk(self, holders: Holders, pages: int, ancestor: bytes, path: list[Span], now: float) -> list[Span]:
        if (disk := holders.disk) is None:
            return []
        matches, pages = (disk.matches, pages) if pages else (disk.tree.matches(ancestor), 1)
        return self._store.use_on_disk(holders.tree, matches, pages, path, now)

    def _remember(self, key: _Key, outcome: _Outcome) -> None:
        if key[1]:
            self._outcomes[key] = outcome
            if len(self._outcomes) > _MAX_REQUESTS:
                self._outcomes.popitem(last=False)

    def _count_gain(self, key: _Key, before: _Outcome, holders: Holders, hit_pages: int, now: float) -> None:
        """Every rank asks, and an engine asks again after a miss. A request counts once, with the best that it got.

        A rank that found more than its siblings asks again for their shorter prefix, which gains nothing.
        """
        gained_pages = before.missed_pages - (holders.pages - hit_pages)
        if gained_pages > 0 and holders.digests[-DIGEST_BYTES:] == before.last_page:
            self._store.events.append(FoundLater(holders.tree.namespace, gained_pages, before.reason))
            self._outcomes[key] = before._replace(at=now, missed_pages=before.missed_pages - gained_pages)


def _adds_nothing(answer: Answer, before: _Outcome, now: float) -> bool:
    """Whether another rank has just asked about the same pages, and found at least as many as this one's part has."""
    holders = answer.holders
    if now > before.at + _RANKS_ASK_WITHIN_S or not answer.parts or holders.digests[-DIGEST_BYTES:] != before.last_page:
        return False
    return leading(presence(holders[answer.parts[0]])) <= holders.pages - before.missed_pages


def _mark_asked(path: list[Span]) -> int:
    """Returns how many pages had not been."""
    pages = 0
    for span in path:
        if not span.asked:
            span.asked, pages = True, pages + span.pages
    return pages
