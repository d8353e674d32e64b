"""Evicts the pages that promise the fewest hits for the space and time that they take, tail first.

This is LHD (Beckmann, Chen and Cidon, "LHD: Improving Cache Hit Rate by Maximizing Hit Density", NSDI 2018), applied
to cohorts: the pages that one request used together. A cohort's kind is its conversation's turn and how many new pages
it brought. `reuse_model.py` learns, for each kind and age,

    hit density = expected hits of a page / expected time for which it is kept

Each kind's newest cohort is a candidate as well as its oldest. When conversations cycle through a store that is too
small, that keeps some of them whole.
"""

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import count

from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, slice_digests
from kvstore_server.meta.directory.policy import Access
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import lineage
from kvstore_server.meta.eviction.history import History
from kvstore_server.meta.eviction.reuse_model import Cohort, ReuseModel

_TURN_KINDS, _SIZE_KINDS = 4, 3
_SHARED = _TURN_KINDS * _SIZE_KINDS  # a prefix that many requests branch from, such as a system prompt
_RECOVERED = _SHARED + 1  # reported by a node after a restart, and of unknown past
_KINDS = _RECOVERED + 1
_SHARED_ABOVE_BRANCHES = 2
_YOUNG_SHARE = 0.05  # of the capacity: pages just found or written go last
_MAX_YOUNG_COHORTS = 4096
_MAX_EXPECTED = 16384
_MIN_WATCHED_COHORTS = 16384
_PAGES_A_WATCHED_COHORT = 32
_MARKERS_A_COHORT = 3
_REFIT_EVERY = 64  # requests, at first; less often once there is more to go on
_HALF_LIFE_TURNOVERS = 16  # of the store's capacity
_MIN_HALF_LIFE_COHORTS = 2048

_Entry = tuple[int, int, Span]  # (born_at or its negative, tie-break, leaf)


class HitDensity:
    def __init__(self) -> None:
        self.latest_cohort = self._recovered = Cohort(0, _RECOVERED, 0, 0)
        self._recovered.is_young = False
        self._reuse = ReuseModel(_KINDS)
        self._history = History()
        self._expected: OrderedDict[bytes, Cohort] = OrderedDict()  # by the first page that its lookup missed
        self._young: deque[Cohort] = deque()
        self._young_leaves: dict[Cohort, list[Span]] = {}
        self._young_pages = 0
        # For each kind, heaps of its leaves from the oldest and from the newest. Stale entries are skipped later.
        self._ends: list[tuple[list[_Entry], list[_Entry]]] = [([], []) for _ in range(_KINDS)]
        self._compact_above = [1024] * _KINDS
        self._serials = count()
        self._usual_new_pages = 2.0  # a mean of logarithms
        self._capacity_pages = math.inf
        self._refit_at = self._new_pages = self._maintained_at = 0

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
        cohort = self._begin(path, self._kind(turn, pages - known_pages), turn, pages - hit_pages)
        self._history.mark_tail(digests, cohort)
        if hit_pages < pages:
            self._expected[slice_digests(digests, hit_pages, hit_pages + 1)] = cohort
            if len(self._expected) > _MAX_EXPECTED:
                self._expected.popitem(last=False)

    def used(self, path: Sequence[Span]) -> None:
        before: Cohort = path[-1].cohort
        if not before.is_young:
            renewed = self._begin(path, before.kind if before.kind < _SHARED else self._kind(0, 0), before.turn, 0)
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
            cohort = self._begin(path[:-1], self._kind(0, span.pages), 0, span.pages)
        elif (beyond := sum(other.pages for other in path if other.cohort is cohort) + span.pages - cohort.pages) > 0:
            self._young_pages += beyond if cohort.is_young else 0
            cohort.pages += beyond
        else:
            span.cohort = self.latest_cohort = cohort
            return
        span.cohort = self.latest_cohort = cohort
        self._history.mark_tail(span.digests, cohort)

    def adopted(self, span: Span) -> None:
        """It was taken for the start of a new conversation, and now turns out to go on from its parent."""
        stray: Cohort = span.cohort
        if (
            span.asked
            or not stray.is_young
            or stray.turn
            or stray.kind == _SHARED
            or (span.parent and span.parent.cohort is stray)
        ):
            return
        self._reuse.unwatch(stray)
        self._young_pages -= stray.pages
        self._new_pages -= stray.pages
        stray.pages = 0
        following: Span | None = span
        while following:
            self.written([*lineage(following)][::-1])
            if following.is_leaf:
                self.exposed(following)
            following = next((child for child in following.children or () if child.cohort is stray), None)

    def recovered(self, span: Span) -> None:
        span.cohort = self._recovered

    def exposed(self, leaf: Span) -> None:
        cohort: Cohort = leaf.cohort
        if leaf.queued is cohort:
            return
        leaf.queued = cohort
        if cohort.is_young:
            self._young_leaves[cohort].append(leaf)
        else:
            self._offer(leaf)

    def victim(self) -> Span | None:
        while True:
            best, lowest = None, (math.inf, 0)
            for ends in self._ends:
                for heap in ends:
                    while heap and not _is_current(heap[0]):
                        _retire(heapq.heappop(heap)[2])
                    if heap and (worth := (self._reuse.density(cohort := heap[0][2].cohort), cohort.born_at)) < lowest:
                        best, lowest = heap[0][2], worth
            if best or not self._young:
                return best
            self._graduate()

    def kind_of(self, cohort: Cohort) -> int:
        return cohort.kind

    def worth(self, cohort: Cohort) -> tuple[float, ...]:
        return math.inf if cohort.is_young else self._reuse.density(cohort), cohort.born_at

    def maintain(self, capacity_pages: float) -> None:
        self._capacity_pages, clock = capacity_pages, self._reuse.clock
        if clock == self._maintained_at:
            return
        self._maintained_at = clock
        most_cohorts = int(max(_MIN_WATCHED_COHORTS, min(capacity_pages, 1e9) / _PAGES_A_WATCHED_COHORT))
        self._reuse.age_cohorts(most_cohorts)
        self._history.trim(_MARKERS_A_COHORT * most_cohorts)
        if (requests := clock - self._refit_at) >= min(_REFIT_EVERY + clock // 64, 16 * _REFIT_EVERY):
            half_lives = min(self._new_pages / capacity_pages / _HALF_LIFE_TURNOVERS, requests / _MIN_HALF_LIFE_COHORTS)
            self._reuse.refit(keep=0.5**half_lives)
            self._refit_at, self._new_pages = clock, 0
        self._compact(clock % _KINDS)

    def _kind(self, turn: int, new_pages: int) -> int:
        """Size is judged against the usual, since a page may hold one token or a thousand."""
        size = math.log(1 + new_pages)
        self._usual_new_pages += (size - self._usual_new_pages) / min(self._reuse.clock + 2, 1024)
        unusual = size - self._usual_new_pages
        return min(turn.bit_length(), _TURN_KINDS - 1) * _SIZE_KINDS + (unusual > -0.7) + (unusual > 0.9)

    def _begin(self, path: Sequence[Span], kind: int, turn: int, unstored_pages: int) -> Cohort:
        """A new request takes over the path, but for a head that many share, which gets a cohort of its own."""
        self._reuse.clock += 1
        shared = next((at + 1 for at in reversed(range(len(path))) if self._is_fork(path[at])), 0)
        if shared:
            self._new_cohort(path[:shared], _SHARED, 0, 0)
        self.latest_cohort = self._new_cohort(path[shared:], kind, turn, unstored_pages)
        while len(self._young) > 2 and (
            len(self._young) > _MAX_YOUNG_COHORTS or self._young_pages > _YOUNG_SHARE * self._capacity_pages
        ):
            self._graduate()
        return self.latest_cohort

    def _is_fork(self, span: Span) -> bool:
        marker = self._history.get(span.digests[-DIGEST_BYTES:])
        return max(marker.branches if marker else 0, len(span.children or ())) > _SHARED_ABOVE_BRANCHES

    def _new_cohort(self, spans: Sequence[Span], kind: int, turn: int, unstored_pages: int) -> Cohort:
        cohort = Cohort(self._reuse.clock, kind, turn, sum(span.pages for span in spans) + unstored_pages)
        self._reuse.watch(cohort)
        self._young.append(cohort)
        self._young_leaves[cohort] = []
        self._young_pages += 0 if kind == _SHARED else cohort.pages
        for span in spans:
            span.cohort = cohort
            if span.is_leaf:
                self.exposed(span)
        return cohort

    def _graduate(self) -> None:
        cohort = self._young.popleft()
        cohort.is_young = False
        self._young_pages -= 0 if cohort.kind == _SHARED else cohort.pages
        for leaf in reversed(self._young_leaves.pop(cohort)):  # Of chains put without a prefix, the later goes first.
            if leaf.cohort is cohort:
                self._offer(leaf)

    def _offer(self, leaf: Span) -> None:
        oldest, newest = self._ends[leaf.cohort.kind]
        serial = next(self._serials)
        heapq.heappush(oldest, (leaf.cohort.born_at, serial, leaf))
        heapq.heappush(newest, (-leaf.cohort.born_at, serial, leaf))

    def _compact(self, kind: int) -> None:
        heaps = self._ends[kind]
        if max(map(len, heaps)) > self._compact_above[kind]:
            for heap in heaps:
                heap[:] = [entry for entry in heap if entry[2].digests and abs(entry[0]) == entry[2].cohort.born_at]
                heapq.heapify(heap)
            self._compact_above[kind] = 2 * max(map(len, heaps)) + 1024


def _is_current(entry: _Entry) -> bool:
    born_at, _, span = entry
    return (
        span.is_leaf and abs(born_at) == span.cohort.born_at and span.queued is span.cohort and not span.cohort.is_young
    )


def _retire(span: Span) -> None:
    if not span.is_leaf:
        span.queued = None  # It is offered again when its last child goes.
