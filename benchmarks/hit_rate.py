"""Percent of pages hit, by capacity as a share of the distinct pages.

python -m benchmarks.hit_rate [TRACE ...]            kvstore's policy / LRU, simulated, on made-up traffic too
python -m benchmarks.hit_rate --in-flight TRACE ...  the same in a simulated cluster, with many requests at once
python -m benchmarks.hit_rate --live TRACE ...       the same through two real nodes, with 64 KiB pages
python -m benchmarks.hit_rate --disk TRACE ...       the same with DRAM for 2%, by the size of the disks
python -m benchmarks.hit_rate --curve [TRACE ...]    the capacity curve's estimate / a replay at that size
python -m benchmarks.hit_rate --disk-curve [TRACE ...]  the same for disks of 2, 5, 10 and 20 times the memory
python -m benchmarks.hit_rate --node-loss TRACE ...  on eight nodes: hit rate / hits that need the worst node / replicas
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from kvstore_cli.replay.trace_file import read_trace
from kvstore_client import Client
from kvstore_proto.pages.holders import leading
from tests.simulator.hit_rate import hit_percent
from tests.simulator.node_loss import node_loss
from tests.support import workloads
from tests.support.cluster import Cluster
from tests.support.workloads import behind_engines, distinct_pages, estimated_curve, simulate

PAGE_BYTES = 64 << 10
BATCH_PAGES = 128  # as SGLang writes them
MADE_UP = (workloads.agents, workloads.chat, workloads.documents, workloads.changing, workloads.changing_back)


def beside_lru(percent_of):
    return " / ".join(f"{percent_of(policy):.1f}" for policy in ("hit_density", "lru"))


def simulated(requests, share, front_share):
    distinct = distinct_pages(requests)
    starts = behind_engines(requests, int(distinct * front_share / 400)) if front_share else None
    return beside_lru(lambda policy: simulate(policy, int(distinct * share / 100), requests, starts))


def in_flight(requests, share, count):
    capacity_pages = int(distinct_pages(requests) * share / 100)
    return beside_lru(lambda policy: hit_percent(policy, capacity_pages, requests, count))


def one_node_lost(requests, share, setup):
    is_colocated, move_bytes_per_s = setup
    capacity_pages = int(distinct_pages(requests) * share / 100)
    outcome = node_loss(capacity_pages, requests, is_colocated, move_bytes_per_s=move_bytes_per_s)
    return " / ".join(f"{percent:.1f}" for percent in outcome)


def curve(requests, share, _):
    distinct = distinct_pages(requests)
    capacity_pages = int(distinct * share / 100)
    estimates = estimated_curve(capacity_pages, requests)
    return ", ".join(
        f"{100 * rate:.1f} / {simulate('hit_density', int(min(factor, 200 / share) * capacity_pages), requests):.1f}"
        for factor, rate in estimates
        if factor != 1
    )


def disk_curve(requests, share, _):
    estimates = workloads.estimated_disks(int(distinct_pages(requests) * share / 100), requests)
    return ", ".join(f"{estimate:.1f} / {replayed:.1f}" for _, estimate, replayed in estimates)


def served(cluster, requests, writers):
    """The percentage of pages hit, as text."""
    failed = []

    def hit_pages(url, waiting):
        buffers, hits = [bytearray(PAGE_BYTES) for _ in range(max(map(len, requests)))], 0
        with Client(url) as client:
            for pages in waiting:
                keys = list(map(str, pages))
                got = client.get(keys[: (found := client.lookup(keys))], buffers[:found])
                stored = leading(bytes(got))
                hits += stored
                for start in range(stored, len(keys), BATCH_PAGES):
                    batch = keys[start : start + BATCH_PAGES]
                    if not all(client.put(batch, buffers[: len(batch)], prefix=keys[:start])):
                        failed.append(keys[start])
                        break
        return hits

    with ThreadPoolExecutor(writers) as threads:
        hits = sum(threads.map(hit_pages, [cluster.url] * writers, [iter(requests)] * writers))
    return f"{100 * hits / sum(map(len, requests)):.1f}" + (f" (failed puts: {len(failed)})" if failed else "")


def bytes_a_node(requests, share):
    return int(distinct_pages(requests) * share / 200) * PAGE_BYTES


def live(requests, share, writers):
    def cell(policy):
        with Cluster() as cluster:
            return served(
                cluster.start(*[bytes_a_node(requests, share)] * 2, eviction_policy=policy), requests, writers
            )

    return " / ".join(map(cell, ("hit_density", "lru")))


def live_with_disks(requests, share, writers):
    with Cluster().start() as cluster:
        for name in "ab":
            disk = {"disk_dir": cluster.folder / name, "disk_size": bytes_a_node(requests, share)}
            cluster.add_node(bytes_a_node(requests, 2), **disk)
        cell, disk = served(cluster, requests, writers), cluster.stats()["disk"]
    skipped, admitted = disk["skipped_bytes"], disk["admitted_bytes"]
    return (
        f"{cell} ({skipped / (skipped + admitted):.0%} skipped, {disk['written_bytes'] / admitted:.2f} written a byte)"
    )


# For each way to measure, the rows that it gives for one kind of traffic: the last argument, and the end of the label.
ROWS = {
    simulated: {0: "", 2: ", behind L1 and L2"},
    in_flight: {count: f", {count} in flight" for count in (1, 8, 64, 256)},
    live: {1: ", one writer", 8: ", eight writers"},
    live_with_disks: {1: ", one writer", 8: ", eight writers"},
    one_node_lost: {
        (True, math.inf): ", engines on the nodes' hosts",
        (True, 0): ", the same with no replicas",
        (False, math.inf): ", engines on other hosts",
    },
    curve: {0: ""},
    disk_curve: {0: ""},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="*", type=Path, help="in Mooncake's format")
    parser.add_argument("--shares", nargs="+", type=float, default=[2, 5, 10, 25])
    parser.add_argument("--live", action="store_const", const=live, dest="measure", default=simulated)
    parser.add_argument("--disk", action="store_const", const=live_with_disks, dest="measure")
    parser.add_argument("--in-flight", action="store_const", const=in_flight, dest="measure")
    parser.add_argument("--curve", action="store_const", const=curve, dest="measure")
    parser.add_argument("--disk-curve", action="store_const", const=disk_curve, dest="measure")
    parser.add_argument("--node-loss", action="store_const", const=one_node_lost, dest="measure")
    options = parser.parse_args()
    traffic = {path.stem: [pages for pages in read_trace(path, 512) if pages] for path in options.traces}
    if options.measure in (simulated, curve, disk_curve):
        traffic |= {make.__name__: make(8000) for make in MADE_UP}
    print("| Traffic |", " | ".join(f"{share:g}%" for share in options.shares), "|")
    print("|---" * (1 + len(options.shares)) + "|")
    with ProcessPoolExecutor(1 if options.measure in (live, live_with_disks) else None) as processes:
        for name, requests in traffic.items():
            for argument, label in ROWS[options.measure].items():
                cells = [processes.submit(options.measure, requests, share, argument) for share in options.shares]
                print(f"| {name}{label} |", " | ".join(cell.result() for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
