"""Percent of pages hit, by capacity as a share of the distinct pages.

python -m benchmarks.hit_rate [TRACE ...]          kvstore's policy / LRU, simulated, on made-up traffic too
python -m benchmarks.hit_rate --live TRACE ...     through two real nodes, with 64 KiB pages and default settings
python -m benchmarks.hit_rate --curve [TRACE ...]  the capacity curve's estimate / a replay at that size
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from kvstore_cli.replay.trace_file import read_trace
from kvstore_client import Client
from tests.support import workloads
from tests.support.cluster import Cluster
from tests.support.workloads import behind_engines, distinct_pages, estimated_curve, simulate

PAGE_BYTES = 64 << 10
MADE_UP = (workloads.agents, workloads.chat, workloads.documents, workloads.changing, workloads.changing_back)


def beside_lru(requests, share, front_share):
    distinct = distinct_pages(requests)
    starts = behind_engines(requests, int(distinct * front_share / 400)) if front_share else None
    rates = [simulate(policy, int(distinct * share / 100), requests, starts) for policy in ("hit_density", "lru")]
    return "{:.1f} / {:.1f}".format(*rates)


def curve(requests, share, _front_share):
    distinct = distinct_pages(requests)
    capacity_pages = int(distinct * share / 100)
    estimates = estimated_curve(capacity_pages, requests)
    return ", ".join(
        f"{100 * rate:.1f} / {simulate('hit_density', int(min(factor, 200 / share) * capacity_pages), requests):.1f}"
        for factor, rate in estimates
        if factor != 1
    )


def live(requests, share, _front_share):
    node_bytes = int(distinct_pages(requests) * share / 200) * PAGE_BYTES
    buffers, hits = [bytearray(PAGE_BYTES) for _ in range(max(map(len, requests)))], 0
    with Cluster() as cluster, Client(cluster.start(node_bytes, node_bytes).url) as client:
        for pages in requests:
            keys = list(map(str, pages))
            found = client.lookup(keys)
            hits += sum(client.get(keys[:found], buffers[:found]))
            assert all(client.put(keys[found:], buffers[found : len(keys)], prefix=keys[:found]))
    return f"{100 * hits / sum(map(len, requests)):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="*", type=Path, help="in Mooncake's format")
    parser.add_argument("--shares", nargs="+", type=float, default=[2, 5, 10, 25])
    parser.add_argument("--live", action="store_const", const=live, dest="measure", default=beside_lru)
    parser.add_argument("--curve", action="store_const", const=curve, dest="measure")
    options = parser.parse_args()
    traffic = {path.stem: [pages for pages in read_trace(path, 512) if pages] for path in options.traces}
    if options.measure is not live:
        traffic |= {make.__name__: make(8000) for make in MADE_UP}
    print("| Traffic |", " | ".join(f"{share:g}%" for share in options.shares), "|")
    print("|---" * (1 + len(options.shares)) + "|")
    with ProcessPoolExecutor(1 if options.measure is live else None) as processes:
        for front_share in (0, 2) if options.measure is beside_lru else (0,):
            for name, requests in traffic.items():
                cells = [processes.submit(options.measure, requests, share, front_share) for share in options.shares]
                label = f"{name}, behind L1 and L2" if front_share else name
                print(f"| {label} |", " | ".join(cell.result() for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
