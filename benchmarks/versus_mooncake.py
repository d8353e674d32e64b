"""kvstore beside Mooncake Store, in one run. docs/performance.md has the method.

python -m benchmarks.versus_mooncake [--passes 5] [--chart docs/speed.svg]
"""

import argparse
import math
import statistics
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import chart
from benchmarks.limits import Machine
from benchmarks.stores import MIB, KVStore, Mooncake, Remote, isolate_network, start_mooncake_master
from tests.support.cluster import Cluster

PAGE_SIZES = {"64 KiB": MIB // 16, "1 MiB": MIB, "4 MiB": 4 * MIB}
WORKING_BYTES, SEGMENT_BYTES = 1024 * MIB, 1536 * MIB
STORES = ("kvstore", "Mooncake")


def engines(cluster, path):
    """Each store's writer and reader. On one host Mooncake gets its best case: one client that owns the segment."""
    cluster.start(SEGMENT_BYTES)
    _, master = start_mooncake_master(cluster)
    owner = Remote(cluster, Mooncake, master, SEGMENT_BYTES)
    return {
        "kvstore": [Remote(cluster, KVStore, cluster.url, "shm" if path == "Same host" else "tcp") for _ in range(2)],
        "Mooncake": [owner if path == "Same host" else Remote(cluster, Mooncake, master, 0) for _ in range(2)],
    }


def one_pass(path, writer, reader, page_bytes):
    """Yields (row, figure)."""

    def clear():
        writer.clear()
        time.sleep(0.3)  # Either store may tidy up after a clear.

    busy_bytes = min(WORKING_BYTES, 4096 * page_bytes)
    clear()
    busy = writer.beside_a_busy_thread("put", page_bytes, busy_bytes)
    assert busy["succeeded"] == 1, busy
    yield f"{path}, put beside a busy thread", busy["speed"]
    clear()
    put = writer.put(page_bytes, WORKING_BYTES)
    assert put["succeeded"] == 1, put
    get = reader.get(page_bytes, WORKING_BYTES)
    assert get["succeeded"] == 1, get
    yield f"{path}, get", get["speed"]
    yield f"{path}, put", put["speed"]
    yield f"{path}, lookup and get", get["speed_with_lookup"]
    yield f"{path}, get: the engine's CPU s a GB", get["cpu_s_a_gb"]
    busy = reader.beside_a_busy_thread("get", page_bytes, busy_bytes)
    yield f"{path}, get beside a busy thread", busy["speed"]
    yield f"{path}, get: share of its speed that the busy thread keeps", busy["thread_speed"]
    writer.put(page_bytes, SEGMENT_BYTES - WORKING_BYTES, 1 << 20)
    full = writer.put(page_bytes, WORKING_BYTES // 2, 2 << 20)
    yield f"{path}, put into a full store", full["speed"]
    yield f"{path}, put into a full store: share that succeeds", full["succeeded"]


def measure(paths, sizes, passes):
    """Samples by row, column and store. The stores take turns, so that a slow moment of the machine hits both."""
    samples = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    machine = Machine(WORKING_BYTES)
    for path in paths:
        with Cluster() as cluster:
            stores = engines(cluster, path)
            for writer, reader in stores.values():
                list(one_pass(path, writer, reader, 4 * MIB))  # Untimed: it faults memory in.
            for size in sizes * passes:
                limit = machine.copy_speed(PAGE_SIZES[size]) if path == "Same host" else machine.tcp_speed()
                for store, (writer, reader) in stores.items():
                    for row, figure in one_pass(path, writer, reader, PAGE_SIZES[size]):
                        samples[row][size][store].append(figure)
                        if ":" not in row:  # It is a speed.
                            samples[row][size][f"{store}'s share"].append(figure / limit)
                samples[f"{path}, the machine's limit"][size]["limit"].append(limit)
            if path == paths[0]:
                for store, (writer, reader) in list(stores.items()) * passes:
                    writer.clear(), writer.put(64, 64 * 16384)
                    for count in (128, 1024):
                        samples["Lookup, ms"][f"{count} keys"][store].append(reader.lookups_ms(count, 16384))
    return samples


def cell(samples):
    """Medians of the passes. A speed also has the lowest ratio of any pass."""
    medians = {name: statistics.median(each) for name, each in samples.items()}
    if "limit" in medians:
        return f"{medians['limit']:.1f}"
    ours, theirs = (medians[store] for store in STORES)
    text = f"{ours:.2f} / {theirs:.2f} ({ours / theirs if theirs else math.inf:.2f}"
    if share := medians.get("kvstore's share"):
        lowest = min(
            ours / theirs if theirs else math.inf for ours, theirs in zip(*(samples[store] for store in STORES))
        )
        text += f", at least {lowest:.2f}; {share:.0%}"
    return text + ")"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--paths", nargs="+", choices=["Same host", "TCP"], default=["Same host", "TCP"])
    parser.add_argument("--sizes", nargs="+", choices=PAGE_SIZES, default=list(PAGE_SIZES))
    parser.add_argument("--chart", type=Path, help="Draw the gets and puts beside a busy thread in this SVG file.")
    options = parser.parse_args()
    isolate_network()
    samples = measure(options.paths, options.sizes, options.passes)
    print("| kvstore / Mooncake (ratio; share of the limit), in GB/s unless said |", " | ".join(options.sizes), "|")
    for row, columns in samples.items():
        cells = " | ".join(map(cell, columns.values()))
        print(f"| {row}{'' if list(columns) == options.sizes else f' {list(columns)}'} | {cells} |")
    if options.chart:
        panels = {
            row.partition(" beside")[0]: {
                column: [statistics.median(each[store]) for store in STORES] for column, each in columns.items()
            }
            for row, columns in samples.items()
            if row.endswith((", get beside a busy thread", ", put beside a busy thread"))
        }
        options.chart.write_text(chart.paired_bars(panels, STORES, "GB/s"))


if __name__ == "__main__":
    main()
