"""What a client saw, gathered until it is next sent to the metadata service."""

import threading
import time
from collections import Counter

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.counters import LATENCY_BUCKETS, ClientCounter, Stage


class Usage:
    def __init__(self, engine: str, rank: int, world_size: int | None) -> None:
        self._who = pb.Usage(engine=engine.encode(errors="replace").decode(), rank=rank, world_size=world_size)
        self.served_version = b""
        self._lock = threading.Lock()
        self._counts: Counter[tuple[str, bytes, int]] = Counter()
        self._latencies: dict[str, tuple[list[int], float]] = {}

    def count(self, name: ClientCounter, value: int = 1, namespace: bytes = b"", node: int = 0) -> None:
        if value:
            with self._lock:
                self._counts[name, namespace, node] += value

    def time(self, stage: Stage, started_at: float) -> None:
        elapsed_s = time.monotonic() - started_at
        with self._lock:
            buckets, total_s = self._latencies.get(stage) or ([0] * LATENCY_BUCKETS, 0.0)
            buckets[min(int(elapsed_s * 1e6).bit_length(), LATENCY_BUCKETS - 1)] += 1
            self._latencies[stage] = buckets, total_s + elapsed_s

    def take(self) -> pb.Usage:
        with self._lock:
            counts, self._counts = self._counts, Counter()
            latencies, self._latencies = self._latencies, {}
        usage = pb.Usage()
        usage.CopyFrom(self._who)
        usage.served_version = self.served_version
        for (name, namespace, node), value in counts.items():
            usage.counts.add(name=name, namespace=namespace, node=node, value=value)
        for stage, (buckets, total_s) in latencies.items():
            usage.latencies.add(stage=stage, buckets=buckets, total_s=total_s)
        return usage
