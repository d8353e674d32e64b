"""What happened, for `kvstore stats` and `kvstore why`. The store tells it; nothing here changes the store."""

from collections import Counter, OrderedDict, deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, slice_digests
from kvstore_proto.pages.holders import NOBODY, ranges, slice_holders
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.directory.ghosts import Departure, Ghosts
from kvstore_server.meta.directory.nodes import Member, Members
from kvstore_server.meta.directory.policy import Visit
from kvstore_server.meta.directory.reasons import Reason
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree
from kvstore_server.meta.stats.clients import Engines
from kvstore_server.meta.stats.counters import Histogram, Tallies

_MAX_EVENTS = 1024
_MAX_COMPARED = 16  # namespaces, with one that is new
_MAX_REQUESTS = 16384
_REQUEST_LASTS_S = 120.0  # Callers may choose their own ids, and use them again.
_CLIENTS_PAGE_COUNTS = (
    "fetched_pages",
    "failed_read_pages",
    "corrupt_pages",
    "unreachable_pages",
    "hidden_pages",
    "unanswered_pages",
)
BYTE_COUNTS = ("local_read_bytes", "remote_read_bytes", "written_bytes")


class Event(NamedTuple):
    at: float
    kind: str
    details: dict[str, Any]


class _Counted(NamedTuple):
    at: float
    last_page: bytes
    missed_pages: int
    reason: Reason


class Ledger:
    def __init__(self, members: Members, trees: Mapping[bytes, Tree], now: float) -> None:
        self.started_at = now
        self.tallies = Tallies(now)
        self.engines = Engines()
        self.ghosts = Ghosts(now)
        self.events = deque([Event(now, "service_started", {})], maxlen=_MAX_EVENTS)
        self.event_counts: Counter[str] = Counter()
        self.eviction_age_s = Histogram()
        self.traffic: Counter[str] = Counter()  # BYTE_COUNTS
        self._members = members
        self._trees = trees
        self._requests: OrderedDict[tuple[int, str], _Counted] = OrderedDict()
        self._being_cleared: list[tuple[Tree, float]] = []

    def asked(self, visit: Visit, holders: bytes, parts: Sequence[int], now: float) -> bool:
        """Every rank asks, and SGLang asks again after a miss. A request counts once, with the best that it got.

        Returns whether this is its first lookup.
        """
        tree, pages, last_page = visit.tree, count_digests(visit.digests), visit.digests[-DIGEST_BYTES:]
        missed_pages, before = pages - visit.hit_pages, self._requests.get((tree.salt, visit.request_id))
        if before and now > before.at + _REQUEST_LASTS_S:
            before = None
        # A rank that found more than its siblings asks again for their shorter prefix, which gains nothing.
        if before and (missed_pages >= before.missed_pages or last_page != before.last_page):
            return False
        reason = self.why_missing(tree, visit.digests, visit.hit_pages, parts).reason
        if before:
            reason, gained_pages = before.reason, before.missed_pages - missed_pages
            counts = {"found_pages": gained_pages, f"refound_{reason.value}": gained_pages}
        else:
            counts = {"lookup_pages": pages, "found_pages": visit.hit_pages, f"missed_{reason.value}": missed_pages}
            for number, start, stop in ranges(slice_holders(holders, 0, visit.hit_pages)):
                if number != NOBODY:
                    self._members.by_number[number].counts["hit_pages"] += stop - start
        self.tallies.add(tree.namespace.encoded, counts)
        if visit.request_id:
            self._requests[tree.salt, visit.request_id] = _Counted(now, last_page, missed_pages, reason)
            if len(self._requests) > _MAX_REQUESTS:
                self._requests.popitem(last=False)
        return before is None

    def why_missing(self, tree: Tree, digests: bytes, page: int, parts: Sequence[int]) -> Departure:
        """Why that page of the ones asked is not usable, given that those before it are."""
        digest = slice_digests(digests, page, page + 1)
        if not digest:
            return Departure(Reason.NEVER_WRITTEN, None)
        departure = self.ghosts.find(digest, tree.salt)
        if holders := tree.holders_of_page(digest):
            needed = {sibling for part in parts for sibling in tree.siblings(part)}
            for number in (holders[part] for part in needed & holders.keys()):
                if number in self._members.absent:
                    member = self._members.by_number[number]
                    is_silent = self._members.is_connected(member)
                    return Departure(Reason.UNREACHABLE if is_silent else Reason.NODE_LOST, member.heard_at)
            lost_a_part = departure and departure.reason in (Reason.NODE_LOST, Reason.CORRUPT)
            return departure if departure and lost_a_part else Departure(Reason.INCOMPLETE, None)
        for old, cleared_at in self._being_cleared:
            if old.namespace == tree.namespace and old.span_of(digest):
                return Departure(Reason.CLEARED, cleared_at)
        if departure:
            return departure
        # A page is written after its parent. If we saw that written, we would have seen this one go.
        parent = tree.span_of(slice_digests(digests, page - 1, page)) if page else None
        is_sure = not self.ghosts.doubts_the_past or (parent and parent.written_at >= self.started_at)
        return Departure(Reason.NEVER_WRITTEN if is_sure else Reason.FORGOTTEN, None)

    def first_asked(self, tree: Tree, pages: int) -> None:
        self.tallies.add(tree.namespace.encoded, {"first_asked_pages": pages})

    def written(self, tree: Tree, new_pages: int) -> None:
        self.tallies.add(tree.namespace.encoded, {"written_pages": new_pages})

    def lost(self, span: Span, start: int, stop: int, reason: Reason, now: float) -> None:
        self.ghosts.add(slice_digests(span.digests, start, stop), span.tree.salt, reason, now)
        if reason is Reason.EVICTED:
            self.eviction_age_s.add(now - span.touched_at, stop - start)
            self.tallies.add(span.tree.namespace.encoded, {"evicted_pages": stop - start})

    def usage(self, usage: pb.Usage, now: float) -> None:
        if self.engines.hear(usage, now):
            self._note(now, "engine_returned", engine=next(reversed(self.engines.by_name)))
        for count in usage.counts:
            if count.name in _CLIENTS_PAGE_COUNTS and count.namespace in self._trees:
                self.tallies.add(count.namespace, {count.name: count.value})
            elif count.name in BYTE_COUNTS:
                self.traffic[count.name] += count.value
                if member := self._members.connected.get(count.node):
                    member.counts[count.name] += count.value

    def namespace_seen(self, tree: Tree, now: float) -> None:
        others = [other.namespace for other in self._trees.values() if other is not tree]
        others = [other for other in others if other.label == tree.namespace.label] or others
        nearest = min(others[-_MAX_COMPARED:], key=lambda other: len(differences(tree.namespace, other)), default=None)
        is_related = nearest and (nearest.label == tree.namespace.label or tree.namespace.traits)
        differs = differences(tree.namespace, nearest) if nearest and is_related else {}
        self._note(now, "namespace_new", label=tree.namespace.label, differs=differs)

    def namespace_dropped(self, namespace: Namespace) -> None:
        """A version leaves its figures to the newest namespace of its model, so that the model's counters only rise."""
        trees = list(self._trees.values()) if namespace.is_version else []
        model = namespace.label, namespace.page_tokens
        heirs = [tree.namespace for tree in trees if (tree.namespace.label, tree.namespace.page_tokens) == model]
        if heirs:
            self.tallies.move(namespace.encoded, heirs[-1].encoded)
        self.tallies.by_namespace.pop(namespace.encoded, None)

    def cleared(self, namespace: bytes | None, who: str, now: float) -> None:
        trees = [tree for name, tree in self._trees.items() if namespace in (name, None)]
        self._being_cleared += [(tree, now) for tree in trees if tree.spans]
        label = namespace and Namespace.decode(namespace).label
        self._note(now, "cleared", label=label, who=who, pages=sum(tree.pages for tree in trees))

    def node_event(self, kind: str, member: Member, now: float) -> None:
        self._note(now, kind, node=member.info.name, used_bytes=member.used_bytes)

    def tick(self, stored_pages: int, now: float) -> None:
        self.tallies.tick(now)
        self.ghosts.fit(stored_pages)
        self._being_cleared = [(tree, at) for tree, at in self._being_cleared if tree.spans]

    def _note(self, now: float, kind: str, **details: Any) -> None:
        self.events.append(Event(now, kind, details))
        self.event_counts[kind] += 1


def differences(this: Namespace, other: Namespace) -> dict[str, dict[str, str | None]]:
    """The settings that set two namespaces apart."""
    ours, theirs = ({"label": namespace.label, **namespace.traits} for namespace in (this, other))
    names = sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
    return {name: {"this": ours.get(name), "other": theirs.get(name)} for name in names}
