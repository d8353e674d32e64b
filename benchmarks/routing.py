"""What a router gains by asking which host holds a prefix, and what asking costs the service.

python -m benchmarks.routing TRACE   replays the trace over eight simulated hosts, once for each way to route
python -m benchmarks.routing --cost  the core's CPU time for a match, over that for a lookup of the same chain
"""

import argparse
import hashlib
import time
from collections import deque
from pathlib import Path
from statistics import median

from kvstore_cli.replay.trace_file import read_trace
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import digest_keys, split_digests
from tests.server.meta.model import MODEL, PAGE, PAGE_BYTES, Model
from tests.simulator import routing
from tests.support.workloads import distinct_pages

POLICIES = {
    "At random": routing.at_random,
    "By load alone": routing.by_load_alone,
    "By match and load": routing.by_match_and_load,
    "The same, the match counting fourfold": routing.by_fourfold_match_and_load,
    "By match alone": routing.by_match_alone,
}
ROUNDS, CALLS_A_ROUND = 31, 100


def print_replays(trace, share, in_flight, seed):
    requests = [pages for pages in read_trace(trace, 512) if pages]
    capacity_pages = int(distinct_pages(requests) * share / 100)
    print("| Routing | Hit rate | Read from the same host | Busiest host / mean, in all | The same, at a moment |")
    print("|---" * 5 + "|")
    for name, cost in POLICIES.items():
        hit, local, in_all, at_a_moment = routing.route(cost, capacity_pages, requests, in_flight, seed)
        print(f"| {name} | {hit:.1f}% | {local:.1f}% | {in_all:.2f} | {at_a_moment:.2f} |", flush=True)


def holding(digests, hosts):
    """A cluster of eight hosts, of which that many each hold an equal range of the chain."""
    model, pages = Model("hit_density", []), split_digests(digests)
    for host in routing.HOSTS:
        model.add_node(4 * len(pages) * PAGE_BYTES, host)
    each = len(pages) // hosts
    for start, node in zip(range(0, len(pages), each), model.nodes):
        model.put(pages[start : start + each], pages[start - 1] if start else b"", local_nodes=[node.info.incarnation])
    return model


def cpu_us(call):
    started = time.process_time()
    for _ in range(CALLS_A_ROUND):
        call()
    return 1e6 * (time.process_time() - started) / CALLS_A_ROUND


def costs_us(pages, hosts):
    """Those of a lookup, a match, and digesting the keys, which a client does for a lookup and the core for a match."""
    keys = [hashlib.sha256(b"%d" % page).hexdigest() for page in range(pages)]  # They are as long as SGLang's.
    model = holding(digests := digest_keys(keys), hosts)
    lookup = pb.Request(lookup=pb.Lookup(namespace=MODEL, digests=digests, parts=[PAGE]))
    lookup.roster_version = model.store.nodes.map_version  # Otherwise each reply would carry the node map.
    match = pb.Request(match_prefix=pb.MatchPrefixRequest(label="model", keys=keys))
    (matched,) = model.call(match_prefix=match.match_prefix).matched.namespaces
    assert (matched.pages, len(matched.hosts)) == (model.lookup(split_digests(digests)), hosts) == (pages, hosts)
    calls = (
        lambda: deque(model.core.handle("client", lookup, model.now), 0),
        lambda: deque(model.core.handle("client", match, model.now), 0),
        lambda: digest_keys(match.match_prefix.keys[:]),
    )
    # The calls take turns, so that a change in the machine's speed affects them alike.
    return map(median, zip(*[list(map(cpu_us, calls)) for _ in range(ROUNDS)]))


def print_costs():
    print("| Pages | Hosts | Lookup | Match | Match / lookup | The same, if both digest the keys |")
    print("|---" * 6 + "|")
    for pages in (16, 128, 2048):
        for hosts in (1, 8):
            lookup, match, digesting = costs_us(pages, hosts)
            ratios = f"{match / lookup:.2f} | {match / (lookup + digesting):.2f}"
            print(f"| {pages} | {hosts} | {lookup:.0f} µs | {match:.0f} µs | {ratios} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("trace", nargs="?", type=Path, help="in Mooncake's format")
    what.add_argument("--cost", action="store_true")
    parser.add_argument("--share", type=float, default=25, help="the capacity, in percent of the distinct pages")
    parser.add_argument("--in-flight", type=int, default=32, help="requests under way, on all engines together")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.cost:
        print_costs()
    else:
        print_replays(options.trace, options.share, options.in_flight, options.seed)


if __name__ == "__main__":
    main()
