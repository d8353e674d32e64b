"""How long each clean fault lasts, what each partial one costs in hits, and what an idle daemon costs.

python -m benchmarks.recovery [SCENARIO ...] [--runs 3] [--past-releases]
"""

import argparse
import time
from pathlib import Path

import psutil

from benchmarks import partial_faults
from kvstore_proto.settings.sizes import GIB
from tests.compatibility import releases
from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, MIB, chain, get, put

KEYS = chain("a", 128)


def timed(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def attached(cluster):
    client = cluster.client(lookup_timeout_s=0.5)
    assert all(put(client, KEYS))
    return client, lambda: client.lookup(KEYS) == len(KEYS)


def service_restarted(cluster):
    _, hits = attached(cluster.start("64MB", "64MB"))
    cluster.meta.kill()
    yield (
        "Service killed: hits are back after its restart command",
        timed(lambda: (cluster.meta.spawn(), wait_until(hits))),
    )


def service_restarted_when_large(cluster):
    client, _ = attached(cluster.start("40MB", "40MB"))
    yield "The same, until all of a million parts are back", restart_when_large(cluster, client, cluster.meta)


def kept_node_killed(cluster):
    node = cluster.start().add_kept_node("80MB")
    client, hits = attached(cluster)
    node.kill()
    cluster.await_stats(lambda stats: not stats["nodes"])
    yield "Kept node killed: hits are back after its restart command", timed(lambda: (node.spawn(), wait_until(hits)))
    yield "Kept node killed: all of a million parts are back", restart_when_large(cluster, client, node)


def restart_when_large(cluster, client, daemon):
    for number in range(7813):
        assert all(client.put(chain(number, 128), [b"x"] * 128))
    daemon.kill()
    started = time.perf_counter()
    daemon.spawn()
    cluster.await_nodes(cluster.nodes)
    cluster.await_stats(lambda stats: stats["parts"] == 7814 * 128, 60)
    wait_until(lambda: client.lookup(chain(7812, 128)) == 128)
    return time.perf_counter() - started


def cleared(cluster):
    client, size_bytes = cluster.start("4GB").client(), 3 * GIB
    for page_bytes in (MIB, 64 * KIB, 4 * KIB):
        for number in range(size_bytes // page_bytes // 128):
            assert all(client.put(chain(number, 128), [bytes(page_bytes)] * 128))
        seconds = timed(lambda: (client.clear(), cluster.await_stats(lambda stats: not stats["unerased_bytes"])))
        yield f"3 GiB in pages of {page_bytes // KIB} KiB cleared: all is erased", seconds


def service_frozen(cluster):
    _, hits = attached(cluster.start("64MB"))
    with cluster.meta.frozen():
        yield "Service frozen: the first lookup", timed(hits)
        yield "Service frozen: the second lookup", timed(hits)
        yield "Service frozen: the slowest of the next 100", max(timed(hits) for _ in range(100))
    yield "Service thawed: hits are back", timed(wait_until, hits)


def leader_fails(fault):
    def scenario(cluster):
        leader, _ = cluster.start_with_standby("64MB")
        _, hits = attached(cluster)
        getattr(leader, fault)()
        yield f"Leader {'killed' if fault == 'kill' else 'frozen'}: the standby serves hits", timed(wait_until, hits)

    return scenario


def node_killed(cluster):
    attached(cluster.start("64MB"))
    cluster.nodes[0].popen.kill()
    started = time.perf_counter()
    cluster.await_stats(lambda stats: not stats["nodes"])
    yield "Node killed: its pages are unlisted", time.perf_counter() - started
    wait_until(lambda: "memfd:" not in Path("/proc/self/maps").read_text())
    yield "Node killed: an idle client has let go of its memory", time.perf_counter() - started


def node_frozen(cluster):
    client, hits = attached(cluster.start("64MB"))
    with cluster.nodes[0].frozen():
        yield "Node frozen: the first get", timed(get, client, KEYS)
        yield "Node frozen: the slowest of the next 100", max(timed(get, client, KEYS[:1]) for _ in range(100))
    yield "Node thawed: hits are back", timed(wait_until, hits)


def idle(cluster):
    attached(cluster.start("64MB"))
    daemons = {"service": psutil.Process(cluster.meta.pid), "node": psutil.Process(cluster.nodes[0].pid)}
    before = {name: sum(daemon.cpu_times()[:2]) for name, daemon in daemons.items()}
    time.sleep(10)
    for name, daemon in daemons.items():
        yield f"Idle {name}: CPU seconds in 100 s", (sum(daemon.cpu_times()[:2]) - before[name]) * 10


TIMED = {
    "service-restarted": service_restarted,
    "service-restarted-when-large": service_restarted_when_large,
    "service-frozen": service_frozen,
    "leader-killed": leader_fails("kill"),
    "leader-frozen": leader_fails("freeze"),
    "node-killed": node_killed,
    "kept-node-killed": kept_node_killed,
    "node-frozen": node_frozen,
    "cleared": cleared,
    "idle": idle,
}


def print_times(scenarios, runs):
    worst = {}
    for scenario in scenarios * runs:
        with Cluster() as cluster:
            for name, seconds in scenario(cluster):
                worst[name] = max(seconds, worst.get(name, 0))
    print(f"| | Seconds, worst of {runs} |\n|---|---|")
    for name, seconds in worst.items():
        print(f"| {name} | {seconds:.3f} |")
    print()


def main():
    known = [*TIMED, *partial_faults.SCENARIOS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="All by default:\n" + "\n".join(known))
    parser.add_argument("--runs", type=int, default=3, help="Of each clean fault. A partial one runs once.")
    parser.add_argument("--past-releases", action="store_true", help="Run the partial faults on those too.")
    arguments = parser.parse_args()
    names = arguments.names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no scenario {unknown[0]!r}. Choose from: {', '.join(known)}")
    compared = [releases.TODAY, *(releases.PAST if arguments.past_releases else [])]
    if missing := [release for release in compared if not (release.bin_dir / "kvstore").exists()]:
        parser.error(f"release {missing[0]} is not installed. Run scripts/install-releases")

    if timed_ones := [TIMED[name] for name in names if name in TIMED]:
        print_times(timed_ones, arguments.runs)
    if partial := [name for name in names if name not in TIMED]:
        print(partial_faults.HEADER)
        for name in partial:
            for release in compared:
                print(partial_faults.measure(name, release), flush=True)


if __name__ == "__main__":
    main()
