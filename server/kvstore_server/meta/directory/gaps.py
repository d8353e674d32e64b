"""A gap is a page that is missing or partial while pages after it are stored. No lookup can reach those.

A page that was lost or not yet written may still come, so the pages behind it get a grace, and are then the first to be
evicted. The grace is counted in bytes written, so a slow rank loses nothing in a quiet store. A page that was evicted
is not coming, so the pages that it cuts off get no grace, and only a small share of the store. A page that is
on disk is no gap.
"""

from collections import Counter, OrderedDict
from itertools import islice
from typing import NamedTuple

from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, find_digests, slice_digests
from kvstore_server.meta.directory.completeness import whole_pages
from kvstore_server.meta.directory.directory import (
    MAX_ANCESTORS,
    Directory,
    Victim,
    leaf_under,
    subtree,
    with_ancestors,
)
from kvstore_server.meta.directory.ghosts import Ghosts
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree
from kvstore_server.meta.events import EVICTIONS, Cohort, Reason

MAX_GAPS = 65536  # of each kind; the pages behind older ones are left to the policy
_MAX_CUT_SHORT = 1024
GRACE_SHARE = 0.1  # of the capacity, written since the gap was seen
CUT_OFF_SHARE = 0.02  # of the stored pages
_CHECKS_A_VICTIM, _CUT_OFF_CHECKS, _COUNTED_SPANS = 4, 16, 64

Gap = tuple[Tree, bytes]


class _Seen(NamedTuple):
    written_bytes: int
    cohort: Cohort  # of the span behind the gap, which changes if that is used


class Gaps:
    def __init__(self, directory: Directory, ghosts: Ghosts) -> None:
        self._directory = directory
        self._ghosts = ghosts
        self._in_grace: OrderedDict[Gap, _Seen] = OrderedDict()
        self._cut_off: OrderedDict[Gap, int] = OrderedDict()  # and the pages written behind each
        self._cut_off_pages = 0
        self._coming: Counter[Gap] = Counter()  # the last pages of writes under way, and of their late pieces
        self._descents: dict[Span, Span | None] = {}  # the span last evicted under, and how far down that was
        # The last page of each recent put that was cut short, and the bytes that its prompt had to fit in.
        self._cut_short: OrderedDict[tuple[int, int, bytes], int] = OrderedDict()

    def pages_allowed_after(self, tree: Tree, parent: bytes) -> int | None:
        """How many pages may follow this one, if an eviction has taken their head. None if it has not."""
        span = tree.span_of(parent)
        if not tree.has_evicted or not self._was_evicted(tree, _missing_head(span) if span else parent):
            return None
        before_pages = 0
        if span:
            before_pages = (
                sum(above.pages for above in with_ancestors([span])[:-1]) + find_digests(span.digests, parent) + 1
            )
        # A chain gets half of the share, so that it pushes out older ones and never itself.
        return max(int(CUT_OFF_SHARE / 2 * self._directory.pages) - before_pages, 0)

    def is_evicted(self, tree: Tree, digest: bytes) -> bool:
        """Whether pages that hang from this one are cut off."""
        return not tree.span_of(digest) and self._was_evicted(tree, digest)

    def note_placed(self, tree: Tree, last_page: bytes, is_cut_short: bool, limit_bytes: int) -> None:
        key = tree.namespace.salt, tree.epoch, last_page
        self._cut_short.pop(key, None)
        if is_cut_short:
            self._cut_short[key] = limit_bytes
            if len(self._cut_short) > _MAX_CUT_SHORT:
                self._cut_short.popitem(last=False)

    def was_cut_short(self, tree: Tree, parent: bytes, limit_bytes: int) -> bool:
        """The rest of such a prompt would have no head, and would push out the part that has one."""
        return self._cut_short.get((tree.namespace.salt, tree.epoch, parent)) == limit_bytes and not tree.span_of(
            parent
        )

    def expect(self, page: Gap) -> None:
        """A put that follows this page has a head, even if the page was once evicted."""
        self._coming[page] += 1

    def stop_expecting(self, page: Gap) -> None:
        self._coming[page] -= 1
        if not self._coming[page]:
            del self._coming[page]
            if orphan := page[0].orphan_of(page[1]):  # The write failed, and others had followed it.
                self.note_written(orphan, orphan.pages)

    def note_written(self, span: Span, pages: int) -> None:
        """The span has these new pages, and no more of their put is on its way."""
        if span.digests and (head := _missing_head(span)) != NO_DIGEST:
            gap = span.tree, head
            if not self._was_evicted(*gap):
                self._note(gap)
                return
            if span.children:  # Pages that waited for this span are now cut off with it.
                pages += sum(member.pages for member in islice(subtree(span), 1, _COUNTED_SPANS))
            self._cut_off[gap] = self._cut_off.get(gap, 0) + pages
            self._cut_off_pages += pages
            if len(self._cut_off) > MAX_GAPS:
                self._cut_off_pages -= self._cut_off.popitem(last=False)[1]

    def note_shards(self, span: Span) -> None:
        """Some rank's parts have just been listed."""
        page = whole_pages(span).find(0)
        if page != 0:
            self._in_grace.pop((span.tree, span.digests[:DIGEST_BYTES]), None)
        if page >= 0:
            self.note_loss(span, page)

    def renew(self, spans: list[Span]) -> None:
        """A rank is told that its parts are stored already, so its siblings are about to write theirs."""
        for span in spans if self._in_grace else ():
            page = whole_pages(span).find(0)
            if page >= 0 and (gap := (span.tree, slice_digests(span.digests, page, page + 1))) in self._in_grace:
                del self._in_grace[gap]
                self._note(gap)

    def note_loss(self, span: Span, page: int) -> None:
        self._note((span.tree, slice_digests(span.digests, page, page + 1)))

    def excess(self) -> Victim | None:
        """What to evict while too many pages are cut off."""
        is_over = self._cut_off_pages > CUT_OFF_SHARE * self._directory.pages
        return self._cut_off_victim() if is_over else None

    def victim(self) -> Victim | None:
        for _ in range(_CHECKS_A_VICTIM if self._in_grace else 0):
            if not self._is_due():
                break
            if victim := self._check_oldest():
                return victim
        return self._cut_off_victim() if self._cut_off else None

    def step(self) -> bool:
        """Forgets a gap that has closed, so that it does not delay the others. False if there was none."""
        if self._is_due() and _behind(*(gap := next(iter(self._in_grace)))) is None:
            del self._in_grace[gap]
            return True
        return False

    def _note(self, gap: Gap) -> None:
        if gap not in self._in_grace:
            tree, digest = gap
            span = tree.span_of(digest) or tree.orphan_of(digest)
            self._in_grace[gap] = _Seen(self._directory.written_bytes, span and span.cohort)
            if len(self._in_grace) > MAX_GAPS:
                self._in_grace.popitem(last=False)

    def _was_evicted(self, tree: Tree, digest: bytes) -> bool:
        if not tree.has_evicted or digest == NO_DIGEST or (tree, digest) in self._coming or tree.is_on_disk(digest):
            return False
        removal = self._ghosts.find(digest, tree.namespace.salt)
        return removal is not None and removal.reason in (*EVICTIONS, Reason.INCOMPLETE)

    def _is_due(self) -> bool:
        oldest, directory = next(iter(self._in_grace.values()), None), self._directory
        grace_bytes = GRACE_SHARE * min(directory.nodes.capacity_bytes, directory.used_bytes)
        return oldest is not None and directory.written_bytes - oldest.written_bytes > grace_bytes

    def _check_oldest(self) -> Victim | None:
        gap, seen = next(iter(self._in_grace.items()))
        behind = _behind(*gap)
        # An engine that has the head in its own memory can use the pages behind it, which renews their grace.
        is_used = behind and behind[0].asked and behind[0].parent is None and behind[0].cohort != seen.cohort
        if behind and not is_used and (victim := self._victim_behind(gap, *behind)):
            return victim
        del self._in_grace[gap]
        if behind:
            self._note(gap)
        return None

    def _cut_off_victim(self) -> Victim | None:
        """The pages of a gap count until they have all gone."""
        for gap in list(islice(self._cut_off, _CUT_OFF_CHECKS)):
            # A head that some rank has written again is no longer an evicted one.
            if gap[0].span_of(gap[1]) or (behind := _behind(*gap)) is None:
                self._cut_off_pages -= self._cut_off.pop(gap)
            elif victim := self._victim_behind(gap, *behind):
                return victim
            else:
                self._cut_off.move_to_end(gap)
        return None

    def _victim_behind(self, gap: Gap, span: Span, page: int) -> Victim | None:
        # A deep chain would otherwise be walked from its top for each victim.
        below = self._descents.get(span)
        leaf = leaf_under(below if below and below.digests else span)
        self._descents = {} if leaf is span else {span: leaf.parent}
        if leaf.holds:
            return None
        removal = self._ghosts.find(gap[1], span.tree.namespace.salt)
        if leaf is not span or page + 1 < span.pages:
            reason = removal.reason if removal and removal.reason in EVICTIONS else Reason.EVICTED
            return Victim(leaf, page + 1 if leaf is span else 0, reason)
        # Lookups stop at the partial page itself, so it keeps the reason for which they did.
        is_lost = removal and removal.reason in (Reason.NODE_LOST, Reason.CORRUPT)
        return Victim(leaf, page, removal.reason if removal and is_lost else Reason.INCOMPLETE)


def _missing_head(span: Span) -> bytes:
    """The digest of the missing page that the span's chain hangs from, or NO_DIGEST."""
    for _ in range(MAX_ANCESTORS):
        if span.parent is None:
            return span.parent_digest
        span = span.parent
    return NO_DIGEST


def _behind(tree: Tree, digest: bytes) -> tuple[Span, int] | None:
    """The span that a gap is in or just before, and the gap's place in it. None if the gap has closed."""
    if tree.is_on_disk(digest):
        return None
    if span := tree.span_of(digest):
        page = find_digests(span.digests, digest)
        return None if whole_pages(span)[page] else (span, page)
    orphan = tree.orphan_of(digest)
    return (orphan, -1) if orphan else None
