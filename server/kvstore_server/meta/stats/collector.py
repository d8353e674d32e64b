"""Adds up the core's events, for `kvstore stats` and the metrics."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import Any

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.counters import BYTE_COUNTERS, PAGE_COUNTERS
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_proto.pages.digests import count_digests
from kvstore_proto.pages.names import Namespace, short_id
from kvstore_server.meta import events
from kvstore_server.meta.stats.clients import Engines
from kvstore_server.meta.stats.counters import Counters, Histogram
from kvstore_server.meta.stats.curves import Curves
from kvstore_server.meta.stats.history import History
from kvstore_server.meta.stats.survival import Loss

_MAX_COMPARED = 16  # namespaces, with one that is new
_MAX_LOST_NODES = 64
_MISSED = {reason: f"missed_{reason.value}" for reason in events.Reason}
_UNREAD = {reason.value: f"unread_{reason.value}" for reason in events.Reason if reason != "never_written"}
_OF_A_NAMESPACE = {*PAGE_COUNTERS, "get_bytes", "put_bytes"}


class Collector:
    def __init__(
        self,
        ranking: events.Ranking,
        now: float,
        history: History | None = None,
        unix_time_s: float | None = None,
        world_size: int = 0,
        page_ttl_s: float = math.inf,
    ) -> None:
        """It lasts for one term, and adds to a `history` that outlasts it."""
        self.started_at = self._now = now
        self.world_size = world_size  # the ranks that the settings say to expect
        self.history = history or History()
        self.first_sample = self.history.begin_term(now, now if unix_time_s is None else unix_time_s)
        self.counters = Counters(now, self._add_to_model)
        self.engines = Engines()
        self.curves = Curves(ranking, page_ttl_s)
        self.log_counts: Counter[str] = Counter()
        self.eviction_age_s = Histogram()
        self.evicted_for_memory_pages = 0
        self.out_of_memory_at: float | None = None
        self.moved_bytes: Counter[str] = Counter()
        self.by_node: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by incarnation
        self._names: dict[int, str] = {}  # of the connected nodes, by incarnation
        self.lost_nodes: deque[Loss] = deque(maxlen=_MAX_LOST_NODES)  # that have not come back
        self.namespaces: dict[bytes, Namespace] = {}
        self._ids_of_past_terms = {entry.details.get("id") for entry in self.history.events}
        self._note(now, "service_started")

    def tick(self, now: float) -> None:
        self._now = now
        self.counters.tick(now)
        if self.history.is_sample_due(now):
            self.sample(now)

    def sample(self, now: float) -> None:
        self.counters.fold()
        self.history.sample(now)

    def record(self, event: events.Event, now: float) -> None:
        """The most frequent come first. Their fields are read by name, since unpacking in a pattern is slow."""
        recent = self.counters.recent
        match event:
            case events.LookedUp():
                self._add_lookup(event, now)
            case events.Written():
                recent[event.namespace.encoded]["written_pages"] += event.new_pages
                self.curves.written(event, now)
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
                self.curves.resize(event)
            case events.EvictedFromMemory():
                self.curves.evicted(event)
            case events.QuotasSized(quotas):
                self.curves.set_quotas(quotas, now)
            case events.OutOfMemory(pages):
                self.evicted_for_memory_pages += pages
                self.out_of_memory_at = now
            case events.PullFailed(node, source, why):
                self._note(now, "pull_failed", node=node, source=source, why=why[:MAX_LABEL_CHARS])
            case events.NodeChanged():
                self._change_node(event, now)
            case events.NamespaceCreated(namespace):
                self._add_namespace(namespace, now)
            case events.NamespaceDropped(namespace):
                self._drop_namespace(namespace)
            case events.Cleared(label):
                self.counters.fold()
                self.history.models.note_clear(label)
                self.curves.survival.cleared(label, now)
                self._note(now, "cleared", **event._asdict())

    def _add_lookup(self, lookup: events.LookedUp, now: float) -> None:
        counts, pages = self.counters.recent[lookup.namespace.encoded], count_digests(lookup.digests)
        counts["lookup_pages"] += pages
        counts["found_pages"] += lookup.hit_pages
        counts[_MISSED[lookup.reason]] += pages - lookup.hit_pages
        if lookup.disk_pages:
            counts["found_on_disk_pages"] += lookup.disk_pages
        for incarnation, pages in lookup.hits_by_node:
            self.by_node[incarnation]["hit_pages"] += pages
        self.curves.looked_up(lookup, now)

    def _add_usage(self, usage: pb.Usage, version: int, now: float) -> None:
        is_back = self.engines.hear(usage, version, now)
        name, engine = next(reversed(self.engines.by_name.items()))
        if is_back:
            self._note(now, "engine_returned", engine=name)
        if usage.unreachable_nodes or engine.failed_at:
            for kind, incarnation in engine.hear_of_links(self._names.keys() & usage.unreachable_nodes, now):
                if node := self._names.get(incarnation):
                    self._note(now, kind, engine=name, node=node)
        for count in usage.counts:
            if count.name in _OF_A_NAMESPACE and count.namespace in self.namespaces:
                name = _UNREAD.get(count.reason, count.name) if count.name == "unread_pages" else count.name
                self.counters.recent[count.namespace][name] += count.value
            elif count.name in BYTE_COUNTERS:
                self.moved_bytes[count.name] += count.value
                if count.node in self.by_node:
                    self.by_node[count.node][count.name] += count.value

    def _change_node(self, event: events.NodeChanged, now: float) -> None:
        change, info = event.change, event.info
        self.curves.survival.node_changed(event, now)
        if change == "node_joined":
            self.by_node[info.incarnation], self._names[info.incarnation] = Counter(), info.name
            # A node that is given no name or port has other ones after a restart.
            before = [loss for loss in self.lost_nodes if loss.event.info.name == info.name]
            if before := before or [loss for loss in self.lost_nodes if loss.event.info.host == info.host]:
                self.lost_nodes.remove(before[-1])
        elif change in ("node_lost", "node_left"):
            del self.by_node[info.incarnation], self._names[info.incarnation]
        if change == "node_lost":
            self.lost_nodes.append(Loss(now, event))
        self._note(now, change, node=info.name, used_bytes=event.used_bytes)

    def _add_namespace(self, new: Namespace, now: float) -> None:
        others = list(self.namespaces.values())
        others = [other for other in others if other.label == new.label] or others
        nearest = min(others[-_MAX_COMPARED:], key=lambda other: len(new.differences(other)), default=None)
        differs = new.differences(nearest) if nearest and (nearest.label == new.label or new.traits) else {}
        self.namespaces[new.encoded] = new
        self._add_to_model(new.encoded, {})
        if (its_id := short_id(new.encoded)) not in self._ids_of_past_terms:
            self._note(now, "namespace_new", label=new.label, id=its_id, differs=differs)

    def _drop_namespace(self, old: Namespace) -> None:
        """A version's counts pass to the newest namespace of its model, so that the totals in tokens only rise."""
        self.counters.fold()
        del self.namespaces[old.encoded]
        for other in reversed(self.namespaces.values()) if old.is_version else ():
            if (other.label, other.page_tokens) == (old.label, old.page_tokens):
                self.counters.move(old.encoded, other.encoded)
                break
        self.counters.by_namespace.pop(old.encoded, None)

    def _add_to_model(self, encoded: bytes, counts: Mapping[str, int]) -> None:
        if namespace := self.namespaces.get(encoded):
            self.history.models.add(namespace.label, namespace.page_tokens, counts, self.history.at(self._now))

    def _note(self, now: float, kind: str, **details: Any) -> None:
        self.history.note(now, kind, details)
        self.log_counts[kind] += 1
