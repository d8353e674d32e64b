"""Transfer sizes and speeds for an engine's own metrics."""

import time
from collections import deque
from collections.abc import Sequence

from kvstore_client.parts import Batch
from kvstore_proto.settings.sizes import GIB

MAX_SAMPLES = 1024  # Nobody takes them unless the engine's metrics are on.


class Samples(deque[tuple[int, float]]):
    """The pages and GiB/s of each call. Workers add and the scheduler takes, and a deque needs no lock for that."""

    def __init__(self) -> None:
        super().__init__(maxlen=MAX_SAMPLES)

    def add(self, batches: Sequence[Batch], results: Sequence[bytes], started_s: float) -> None:
        elapsed_s = time.perf_counter() - started_s
        pages = [result.count(True) for result in results]
        moved_bytes = sum(
            count * sum(batch.sizes[: len(batch.sizes) // len(batch.keys)]) for count, batch in zip(pages, batches)
        )
        if moved_bytes:
            self.append((max(pages), moved_bytes / GIB / elapsed_s))

    def take(self) -> tuple[list[int], list[float]]:
        taken = [self.popleft() for _ in range(len(self))]
        return [pages for pages, _ in taken], [speed for _, speed in taken]
