"""How long each fault lasts, with default settings, and what an idle daemon costs.

python -m benchmarks.recovery [--runs 3]
"""

import argparse
import time
from pathlib import Path

import psutil

from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.pages import chain, get, put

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
    for number in range(7813):
        assert all(client.put(chain(number, 128), [b"x"] * 128))
    cluster.meta.kill()
    started = time.perf_counter()
    cluster.meta.spawn()
    cluster.await_stats(lambda stats: stats["parts"] == 7814 * 128, 60)
    wait_until(lambda: client.lookup(chain(7812, 128)) == 128)
    yield "The same, until all of a million parts are back", time.perf_counter() - started


def service_frozen(cluster):
    _, hits = attached(cluster.start("64MB"))
    with cluster.meta.frozen():
        yield "Service frozen: the first lookup", timed(hits)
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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs, worst = parser.parse_args().runs, {}
    scenarios = [
        service_restarted,
        service_restarted_when_large,
        service_frozen,
        *map(leader_fails, ["kill", "freeze"]),
    ]
    for scenario in [*scenarios, node_killed, node_frozen, idle] * runs:
        with Cluster() as cluster:
            for name, seconds in scenario(cluster):
                worst[name] = max(seconds, worst.get(name, 0))
    print(f"| | Seconds, worst of {runs} |\n|---|---|")
    for name, seconds in worst.items():
        print(f"| {name} | {seconds:.3f} |")


if __name__ == "__main__":
    main()
