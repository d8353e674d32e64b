"""Evicts the pages that promise the fewest hits for the space and time that they take, tail first.

This is LHD (Beckmann, Chen and Cidon, "LHD: Improving Cache Hit Rate by Maximizing Hit Density", NSDI 2018), applied
to cohorts: the pages that one request used together. A cohort's kind is its conversation's turn and how many new pages
it brought. `reuse_model.py` learns, for each kind and age,

    hit density = expected hits of a page / expected time for which it is kept

Each kind's newest cohort is a candidate as well as its oldest. When conversations cycle through a store that is too
small, that keeps some of them whole.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import count
from operator import attrgetter

from sortedcontainers import SortedList

from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, slice_digests
from kvstore_server.meta.directory.directory import with_ancestors
from kvstore_server.meta.directory.policy import Access
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.eviction.history import History
from kvstore_server.meta.eviction.reuse_model import Cohort, ReuseModel
from kvstore_server.meta.eviction.young import Young

_TURN_KINDS, _SIZE_KINDS = 4, 3
_SHARED = _TURN_KINDS * _SIZE_KINDS  # a prefix that many requests branch from, such as a system prompt
_RECOVERED = _SHARED + 1  # reported by a node after a restart, and of unknown past
_KINDS = _RECOVERED + 1
_SHARED_ABOVE_BRANCHES = 2
_MAX_EXPECTED = 16384
_MIN_WATCHED_COHORTS = 16384
_PAGES_A_WATCHED_COHORT = 32
_MARKERS_A_COHORT = 3
_MOST_GRADUATING = 64  # cohorts at once
_UPKEEP_EVERY = 8  # requests
_REFIT_EVERY = 64  # requests, at first; less often once there is more to go on
_HALF_LIFE_TURNOVERS = 16  # of the store's capacity
_MIN_HALF_LIFE_COHORTS = 2048
_PAGES = attrgetter("pages")

_Entry = tuple[int, int, Span]  # (born_at, tie-break, leaf)
_Candidate = tuple[float, int, int, Span]  # (density, born_at, kind, leaf)


class HitDensity:
    def __init__(self) -> None:
        self.latest_cohort = self._recovered = Cohort(0, _RECOVERED, 0, 0)
        self._recovered.is_young = False
        self._reuse = ReuseModel(_KINDS)
        self._history = History()
        self._expected: OrderedDict[bytes, Cohort] = OrderedDict()  # by the first page that its lookup missed
        self._young = Young()
        # A leaf's `queued` is its young cohort, or else its entry among the leaves of its kind.
        self._young_leaves: dict[Cohort, dict[Span, None]] = {}
        self._leaves: list[SortedList[_Entry]] = [SortedList() for _ in range(_KINDS)]
        # Victims come in runs, and each changes only its own kind. So the others' cheapest leaves are kept.
        self._cheapest: dict[int, _Candidate] = {}
        self._changed_kinds: set[int] = set()
        self._serials = count()
        self._usual_new_pages = 2.0  # a mean of logarithms
        self._refit_at = self._new_pages = 0

    def asked(self, access: Access, path: Sequence[Span]) -> None:
        digests, hit_pages = access.digests, access.hit_pages
        pages = count_digests(digests)
        returning: dict[Cohort, int] = {}
        for span in path:
            returning[span.cohort] = returning.get(span.cohort, 0) + span.pages
        known_pages, tip = hit_pages, path[-1].digests[-DIGEST_BYTES:] if path else b""
        before: Cohort | None = path[-1].cohort if path else None
        for known_pages, marker in self._history.among(digests, hit_pages):
            before, tip = marker.cohort, slice_digests(digests, known_pages - 1, known_pages)
            returning[before] = max(returning.get(before, 0), marker.depth - before.pages + before.waiting)
        for cohort, count_returning in returning.items():
            self._reuse.returned(cohort, count_returning)

        turn = 0
        if before:
            marker = self._history.get(tip) or self._history.mark(tip, before, 0)
            marker.branches += known_pages < pages
            if marker.branches <= _SHARED_ABOVE_BRANCHES:
                turn = before.turn + 1
        cohort = self._begin(path, self._kind(turn, pages - known_pages), turn, unwritten=pages - hit_pages)
        self._history.mark_tail(digests, cohort)
        if hit_pages < pages:
            self._expected[slice_digests(digests, hit_pages, hit_pages + 1)] = cohort
            if len(self._expected) > _MAX_EXPECTED:
                self._expected.popitem(last=False)

    def used(self, path: Sequence[Span]) -> None:
        before: Cohort = path[-1].cohort
        if not before.is_young:
            renewed = self._begin(path, before.kind if before.kind < _SHARED else self._kind(0, 0), before.turn)
            self._history.mark_tail(path[-1].digests, renewed)
            if renewed.pages:
                before.waiting = 0  # No lookup told of this, so it says nothing of when pages come back.

    def written(self, path: Sequence[Span]) -> None:
        span = path[-1]
        cohort = self._expected.pop(span.digests[:DIGEST_BYTES], None)
        if (
            cohort is None
            and span.parent
            and len(span.parent.children or ()) == 1
            and span.parent.cohort.kind < _SHARED
        ):
            cohort = span.parent.cohort  # The next batch of a long write, or the answer after its prompt.
        self._new_pages += span.pages
        if cohort is None:
            cohort = self._begin(path[:-1], self._kind(0, span.pages), 0, unwritten=span.pages)
            self._history.mark_tail(span.digests, cohort)
        elif span.pages > cohort.unwritten:
            cohort.pages += span.pages - cohort.unwritten
            self._history.mark_tail(span.digests, cohort)
        cohort.unwritten = max(cohort.unwritten - span.pages, 0)
        self.latest_cohort = cohort
        self._move(span, cohort)
        self._young.write(cohort, span.pages)
        self._graduate_due()

    def adopted(self, span: Span) -> None:
        """It was taken for the start of a new conversation, and now turns out to go on from its parent."""
        stray: Cohort = span.cohort
        if (
            span.asked
            or not stray.is_young
            or stray.turn
            or stray.unwritten
            or stray.kind == _SHARED
            or (span.parent and span.parent.cohort is stray)
        ):
            return
        self._reuse.unwatch(stray)
        self._young.grow(stray, -stray.young_pages)
        self._new_pages -= stray.pages
        stray.pages = 0
        following: Span | None = span
        while following:
            self.written(with_ancestors([following]))
            following = next((child for child in following.children or () if child.cohort is stray), None)

    def recovered(self, span: Span) -> None:
        span.cohort = self._recovered

    def exposed(self, leaf: Span) -> None:
        cohort: Cohort = leaf.cohort
        if cohort.is_young:
            leaf.queued = cohort
            self._young_leaves[cohort][leaf] = None
        else:
            leaf.queued = cohort.born_at, next(self._serials), leaf
            self._leaves[cohort.kind].add(leaf.queued)
            self._changed_kinds.add(cohort.kind)

    def withdrawn(self, span: Span) -> None:
        if span.queued is span.cohort:
            del self._young_leaves[span.cohort][span]
        else:
            self._leaves[span.cohort.kind].remove(span.queued)
            self._changed_kinds.add(span.cohort.kind)
        span.queued = None

    def victim(self) -> Span | None:
        while True:
            while self._changed_kinds:
                self._rank(self._changed_kinds.pop())
            if self._cheapest:
                return min(self._cheapest.values())[-1]
            if (cohort := self._young.pop()) is None:
                return None
            self._graduate(cohort)

    def kind_of(self, cohort: Cohort) -> int:
        return cohort.kind

    def worth(self, cohort: Cohort) -> tuple[float, ...]:
        return math.inf if cohort.is_young else self._reuse.density(cohort), cohort.born_at

    def resize(self, capacity_pages: float) -> None:
        self._young.capacity_pages = capacity_pages

    def _rank(self, kind: int) -> None:
        if not (leaves := self._leaves[kind]):
            self._cheapest.pop(kind, None)
            return
        (born_at, _, leaf), (last_born_at, _, last) = leaves[0], leaves[-1]
        density = self._reuse.density(leaf.cohort)
        if (last_density := self._reuse.density(last.cohort)) < density:
            density, (born_at, _, leaf) = last_density, leaves[leaves.bisect_left((last_born_at,))]  # type: ignore[arg-type]
        self._cheapest[kind] = density, born_at, kind, leaf

    def _keep_up(self) -> None:
        """Requests pay for this as they come, so it cannot fall behind them."""
        clock, capacity_pages = self._reuse.clock, self._young.capacity_pages
        known_pages = capacity_pages if math.isfinite(capacity_pages) else 0  # An empty store has no page size yet.
        most_cohorts = int(max(_MIN_WATCHED_COHORTS, known_pages / _PAGES_A_WATCHED_COHORT))
        self._reuse.age_cohorts(most_cohorts)
        self._history.trim(_MARKERS_A_COHORT * most_cohorts)
        if (requests := clock - self._refit_at) >= min(_REFIT_EVERY + clock // 64, 16 * _REFIT_EVERY):
            half_lives = min(self._new_pages / capacity_pages / _HALF_LIFE_TURNOVERS, requests / _MIN_HALF_LIFE_COHORTS)
            self._reuse.refit(keep=0.5**half_lives)
            self._refit_at, self._new_pages = clock, 0

    def _kind(self, turn: int, new_pages: int) -> int:
        """Size is judged against the usual, since a page may hold one token or a thousand."""
        size = math.log(1 + new_pages)
        self._usual_new_pages += (size - self._usual_new_pages) / min(self._reuse.clock + 2, 1024)
        unusual = size - self._usual_new_pages
        return min(turn.bit_length(), _TURN_KINDS - 1) * _SIZE_KINDS + (unusual > -0.7) + (unusual > 0.9)

    def _begin(self, path: Sequence[Span], kind: int, turn: int, unwritten: int = 0) -> Cohort:
        """A new request takes over the path, but for a head that many share, which gets a cohort of its own."""
        if self._reuse.clock % _UPKEEP_EVERY == 0:
            self._keep_up()
        self._reuse.clock += 1
        self._changed_kinds.update(self._cheapest)
        shared = len(path)
        while shared and not self._is_fork(path[shared - 1]):
            shared -= 1
        if shared:
            self._new_cohort(path[:shared], _SHARED, 0, 0)
        self.latest_cohort = self._new_cohort(path[shared:], kind, turn, unwritten)
        self._graduate_due()
        return self.latest_cohort

    def _is_fork(self, span: Span) -> bool:
        marker = self._history.get(span.digests[-DIGEST_BYTES:])
        return max(marker.branches if marker else 0, len(span.children or ())) > _SHARED_ABOVE_BRANCHES

    def _new_cohort(self, spans: Sequence[Span], kind: int, turn: int, unwritten: int) -> Cohort:
        stored_pages = sum(map(_PAGES, spans))
        cohort = Cohort(self._reuse.clock, kind, turn, stored_pages + unwritten)
        cohort.unwritten = unwritten
        self._reuse.watch(cohort)
        self._young.add(cohort, 0 if kind == _SHARED else stored_pages)
        self._young_leaves[cohort] = {}
        for span in spans:
            self._move(span, cohort)
        return cohort

    def _move(self, span: Span, cohort: Cohort) -> None:
        if is_exposed := span.queued is not None:
            self.withdrawn(span)
        span.cohort = cohort
        if is_exposed:
            self.exposed(span)

    def _graduate_due(self) -> None:
        for _ in range(_MOST_GRADUATING):
            if (cohort := self._young.pop_due()) is None:
                return
            self._graduate(cohort)

    def _graduate(self, cohort: Cohort) -> None:
        for leaf in reversed(self._young_leaves.pop(cohort)):  # Of chains put without a prefix, the later goes first.
            self.exposed(leaf)
