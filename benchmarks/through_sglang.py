"""What the SGLang backend adds to `Client`. Run it with the rig's Python.

python -m benchmarks.through_sglang
"""

import statistics
import sys
import time
from collections import defaultdict

from tests.sglang_rig import SHIM
from tests.support.cluster import Cluster
from tests.support.pages import chain

ROUNDS = 40


def backend(cluster):
    """Both move the same pages of a real MHA host pool, K and V apart, taking turns."""
    sys.path.append(str(SHIM))
    import sglang_cpu_shim

    sglang_cpu_shim.prepare_imports()
    from tests.sglang_rig import backends, pools

    client = cluster.start("2GB").client()
    print("| Backend's time / Client's | put | get |\n|---|---|---|")
    for name, layers, heads in [("64 KiB", 4, 4), ("1 MiB", 16, 16), ("4 MiB", 32, 32)]:
        built = pools.mha(page_size=64, layers=layers, heads=heads, pages=64)
        pools.fill_random(built["kv"])
        slots, times = pools.slots(built["kv"], *range(128)), defaultdict(list)
        pieces = built["kv"].get_page_buffer_meta(slots)
        with backends.attached(cluster.url, built, name) as attached:
            ways = {
                "backend": (attached.batch_set_v1, attached.batch_exists, attached.batch_get_v1, [slots]),
                "client": (client.put_from, client.lookup, client.get_into, pieces),
            }
            for number in range(ROUNDS * (10 if layers == 4 else 1)):
                for way in sorted(ways, reverse=bool(number % 2)):
                    (put, lookup, get, where), keys = ways[way], chain(f"{name} {number}", 128)
                    times[way, "put"].append(seconds_of(put, keys, *where))
                    lookup(keys)
                    times[way, "get"].append(seconds_of(get, keys, *where))
        medians = {key: statistics.median(samples) for key, samples in times.items()}
        ratios = (medians["backend", call] / medians["client", call] for call in ("put", "get"))
        print(f"| {name} |", " | ".join(f"{ratio:.2f}" for ratio in ratios), "|")


def seconds_of(call, *arguments):
    started = time.perf_counter()
    assert all(call(*arguments))
    return time.perf_counter() - started


if __name__ == "__main__":
    with Cluster() as cluster:
        backend(cluster)
