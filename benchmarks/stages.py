"""Where the time of a lone request goes, in a store that has free space and in one that is full.

python -m benchmarks.stages
"""

import statistics
import time
from collections import defaultdict

from kvstore_client.core.telemetry import Telemetry
from tests.support.cluster import Cluster
from tests.support.pages import KIB, chain

STAGES = ("lookup", "get", "place", "put")  # A put's time includes its place.


def main():
    times = defaultdict(list)
    Telemetry.time = lambda _, stage, started_at: times[stage].append(time.monotonic() - started_at)
    pages = [bytearray(b"x") * 64 * KIB for _ in range(128)]
    print("| Median ms, 128 pages of 64 KiB |", " | ".join(STAGES), "|\n|---|---|---|---|---|")
    with Cluster() as cluster:
        client = cluster.start("2GB").client()
        for state, requests in {"With free space": range(240), "Full, evicting": range(240, 720)}.items():
            for number in requests:
                keys = chain(number, 128)
                for call, *buffers in [(client.put, pages), (client.lookup,), (client.get, pages)]:
                    time.sleep(0.005)
                    call(keys, *buffers)
            print(
                f"| {state} |",
                " | ".join(f"{statistics.median(times[stage][-200:]) * 1e3:.2f}" for stage in STAGES),
                "|",
            )


if __name__ == "__main__":
    main()
