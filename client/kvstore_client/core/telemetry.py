"""A client's counters and latencies, gathered until they are next sent to the metadata service."""

from collections import Counter

from kvstore_client.core.effects import Clock
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.counters import LATENCY_BUCKETS, ClientCounter, Stage


class Telemetry:
    def __init__(self, engine: str, rank: int, world_size: int | None, clock: Clock) -> None:
        self.served_version, self.namespace_id = b"", ""
        self._engine = engine.encode(errors="replace").decode()
        self._rank, self._world_size, self._clock = rank, world_size, clock
        self._counts: Counter[tuple[str, bytes, int, str, str]] = Counter()
        self._latencies: dict[str, tuple[list[int], float]] = {}

    def count(
        self,
        name: ClientCounter,
        value: int = 1,
        namespace: bytes = b"",
        node: int = 0,
        reason: str = "",
        transport: str = "",
    ) -> None:
        if value:
            self._counts[name, namespace, node, reason, transport] += value

    def time(self, stage: Stage, started_at: float) -> None:
        elapsed_s = self._clock() - started_at
        buckets, total_s = self._latencies.get(stage) or ([0] * LATENCY_BUCKETS, 0.0)
        buckets[min(int(elapsed_s * 1e6).bit_length(), LATENCY_BUCKETS - 1)] += 1
        self._latencies[stage] = buckets, total_s + elapsed_s

    def take(self) -> pb.Usage:
        usage = pb.Usage(engine=self._engine, rank=self._rank, world_size=self._world_size)
        usage.served_version, usage.namespace_id = self.served_version, self.namespace_id
        for (name, namespace, node, reason, transport), value in self._counts.items():
            usage.counts.add(name=name, namespace=namespace, node=node, value=value, reason=reason, transport=transport)
        for stage, (buckets, total_s) in self._latencies.items():
            usage.latencies.add(stage=stage, buckets=buckets, total_s=total_s)
        self._counts, self._latencies = Counter(), {}
        return usage
