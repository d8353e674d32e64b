"""Adds up the core's events, for `kvstore stats` and the metrics."""

from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.counters import BYTE_COUNTERS, PAGE_COUNTERS
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_proto.pages.digests import count_digests
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta import events
from kvstore_server.meta.stats.clients import Engines
from kvstore_server.meta.stats.counters import Counters, Histogram
from kvstore_server.meta.stats.hit_rate_curve import HitRateCurve

_MAX_LOG_ENTRIES = 1024
_MAX_COMPARED = 16  # namespaces, with one that is new
_MISSED = {reason: f"missed_{reason.value}" for reason in events.Reason}
_UNREAD = {reason.value: f"unread_{reason.value}" for reason in events.Reason if reason != "never_written"}


class LogEntry(NamedTuple):
    at: float
    kind: str
    details: dict[str, Any]


class Collector:
    def __init__(self, ranking: events.Ranking, now: float, world_size: int = 0) -> None:
        self.started_at = now
        self.world_size = world_size  # the ranks that the settings say to expect
        self.counters = Counters(now)
        self.engines = Engines()
        self.curve = HitRateCurve(ranking)
        self.log = deque([LogEntry(now, "service_started", {})], maxlen=_MAX_LOG_ENTRIES)
        self.log_counts: Counter[str] = Counter()
        self.eviction_age_s = Histogram()
        self.evicted_for_memory_pages = 0
        self.out_of_memory_at: float | None = None
        self.moved_bytes: Counter[str] = Counter()
        self.by_node: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by incarnation
        self.namespaces: dict[bytes, Namespace] = {}

    def record(self, event: events.Event, now: float) -> None:
        """The most frequent come first. Their fields are read by name, since unpacking in a pattern is slow."""
        recent = self.counters.recent
        match event:
            case events.LookedUp():
                self._add_lookup(event)
            case events.Written():
                recent[event.namespace.encoded]["written_pages"] += event.new_pages
                self.curve.written(event)
            case events.Removed() if event.reason in events.EVICTIONS:
                self.eviction_age_s.add(event.idle_s, pages := count_digests(event.digests))
                recent[event.namespace.encoded]["evicted_pages"] += pages
            case events.FirstHit():
                recent[event.namespace.encoded]["first_asked_pages"] += event.pages
            case events.UsageReported():
                self._add_usage(event.usage, event.version, now)
            case events.FoundLater(namespace, pages, reason):
                recent[namespace.encoded]["found_pages"] += pages
                recent[namespace.encoded][f"refound_{reason.value}"] += pages
            case events.Resized():
                self.curve.resize(*event)
            case events.OutOfMemory(pages):
                self.evicted_for_memory_pages += pages
                self.out_of_memory_at = now
            case events.PullFailed(node, source, why):
                self._note(now, "pull_failed", node=node, source=source, why=why[:MAX_LABEL_CHARS])
            case events.NodeChanged(change, info, used_bytes):
                if change == "node_joined":
                    self.by_node[info.incarnation] = Counter()
                elif change in ("node_lost", "node_left"):
                    del self.by_node[info.incarnation]
                self._note(now, change, node=info.name, used_bytes=used_bytes)
            case events.NamespaceCreated(namespace):
                self._add_namespace(namespace, now)
            case events.NamespaceDropped(namespace):
                self._drop_namespace(namespace)
            case events.Cleared():
                self._note(now, "cleared", **event._asdict())

    def _add_lookup(self, lookup: events.LookedUp) -> None:
        counts, pages = self.counters.recent[lookup.namespace.encoded], count_digests(lookup.digests)
        counts["lookup_pages"] += pages
        counts["found_pages"] += lookup.hit_pages
        counts[_MISSED[lookup.reason]] += pages - lookup.hit_pages
        if lookup.disk_pages:
            counts["found_on_disk_pages"] += lookup.disk_pages
        for incarnation, pages in lookup.hits_by_node:
            self.by_node[incarnation]["hit_pages"] += pages
        self.curve.looked_up(lookup)

    def _add_usage(self, usage: pb.Usage, version: int, now: float) -> None:
        if self.engines.hear(usage, version, now):
            self._note(now, "engine_returned", engine=next(reversed(self.engines.by_name)))
        for count in usage.counts:
            if count.name in PAGE_COUNTERS and count.namespace in self.namespaces:
                name = _UNREAD.get(count.reason, count.name) if count.name == "unread_pages" else count.name
                self.counters.recent[count.namespace][name] += count.value
            elif count.name in BYTE_COUNTERS:
                self.moved_bytes[count.name] += count.value
                if count.node in self.by_node:
                    self.by_node[count.node][count.name] += count.value

    def _add_namespace(self, new: Namespace, now: float) -> None:
        others = list(self.namespaces.values())
        others = [other for other in others if other.label == new.label] or others
        nearest = min(others[-_MAX_COMPARED:], key=lambda other: len(new.differences(other)), default=None)
        differs = new.differences(nearest) if nearest and (nearest.label == new.label or new.traits) else {}
        self.namespaces[new.encoded] = new
        self._note(now, "namespace_new", label=new.label, differs=differs)

    def _drop_namespace(self, old: Namespace) -> None:
        """A version's counts pass to the newest namespace of its model, so that the model's counters only rise."""
        del self.namespaces[old.encoded]
        for other in reversed(self.namespaces.values()) if old.is_version else ():
            if (other.label, other.page_tokens) == (old.label, old.page_tokens):
                self.counters.move(old.encoded, other.encoded)
                break
        self.counters.by_namespace.pop(old.encoded, None)

    def _note(self, now: float, kind: str, **details: Any) -> None:
        self.log.append(LogEntry(now, kind, details))
        self.log_counts[kind] += 1
