"""What clients say of themselves, by engine."""

from collections import Counter, OrderedDict

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.counters import ERROR_COUNTERS, LATENCY_BUCKETS, STAGES, TRANSPORT_COUNTERS, TRANSPORTS
from kvstore_proto.limits import MAX_LABEL_CHARS
from kvstore_server.meta.stats.counters import Histogram

_MAX_ENGINES = 1024
_MAX_RANKS, _MAX_NAMESPACES = 4096, 64  # of one engine
_MAX_ID_CHARS = 32
_GONE_AFTER_S = 5.0  # Clients report every 1 to 3 s.


class Engine:
    def __init__(self) -> None:
        self.errors: Counter[str] = Counter()
        self.by_transport: Counter[tuple[str, str]] = Counter()  # by transport and name
        self.world_size = self.version = 0
        # When each was last named, the latest last. The Clients of one process have one name, and may use several.
        self._named_at: dict[str, float] = {}
        self.failed_at: dict[int, float] = {}  # by incarnation, when a rank last said that it cannot reach the node
        self.heard_at: dict[int, float] = {}  # by rank

    def note_namespace(self, namespace_id: str, now: float) -> None:
        self._named_at.pop(namespace_id, None)
        self._named_at[namespace_id] = now
        if len(self._named_at) > _MAX_NAMESPACES:
            del self._named_at[next(iter(self._named_at))]

    @property
    def namespace_id(self) -> str | None:
        """The latest. It is None if the engine uses none, or is of release 70896e6, which does not say."""
        return next(reversed(self._named_at), None) or None

    def live_namespace_ids(self, now: float) -> list[str]:
        return [name for name, named_at in self._named_at.items() if name and now - named_at < _GONE_AFTER_S]

    def hear_of_links(self, unreachable: set[int], now: float) -> list[tuple[str, int]]:
        """The kind of each event, and its node. A link is restored once no rank has complained of it for a while."""
        failed = unreachable - self.failed_at.keys()
        self.failed_at |= dict.fromkeys(unreachable, now)
        restored = [node for node, failed_at in self.failed_at.items() if now - failed_at >= _GONE_AFTER_S]
        for node in restored:
            del self.failed_at[node]
        return [*(("link_failed", node) for node in failed), *(("link_restored", node) for node in restored)]

    def live_ranks(self, now: float) -> int:
        return sum(now - heard_at < _GONE_AFTER_S for heard_at in self.heard_at.values())


class Engines:
    def __init__(self) -> None:
        self.by_name: OrderedDict[str, Engine] = OrderedDict()  # least recently heard first
        self.errors: Counter[str] = Counter()
        self.by_transport: Counter[tuple[str, str]] = Counter()
        self.latency_us: dict[str, Histogram] = {stage: Histogram() for stage in STAGES}

    def hear(self, usage: pb.Usage, version: int, now: float) -> bool:
        """True if the engine is back after a silence, as after a restart."""
        name = usage.engine[:MAX_LABEL_CHARS]
        engine = self.by_name.pop(name, None) or Engine()
        self.by_name[name] = engine
        if len(self.by_name) > _MAX_ENGINES:
            self.by_name.popitem(last=False)
        rank = usage.rank % _MAX_RANKS
        is_back = now - engine.heard_at.get(rank, now) >= _GONE_AFTER_S and not engine.live_ranks(now)
        engine.heard_at[rank], engine.world_size, engine.version = now, usage.world_size, version
        engine.note_namespace(usage.namespace_id[:_MAX_ID_CHARS], now)
        for count in usage.counts:
            if count.name in ERROR_COUNTERS:
                engine.errors[count.name] += count.value
                self.errors[count.name] += count.value
            if count.transport in TRANSPORTS and count.name in TRANSPORT_COUNTERS:
                engine.by_transport[count.transport, count.name] += count.value
                self.by_transport[count.transport, count.name] += count.value
        for latency in usage.latencies:
            if (histogram := self.latency_us.get(latency.stage)) and 0 <= latency.total_s < 1e9:
                histogram.total += latency.total_s * 1e6
                for bucket, calls in enumerate(latency.buckets[:LATENCY_BUCKETS]):
                    histogram.counts[bucket] += calls
        return is_back
