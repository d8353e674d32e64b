"""Writers and readers on both paths, while every role is killed, frozen and restarted. Every byte is checked.

python -m tests.faults.chaos --seconds 1200 --seed 1
"""

import argparse
import contextlib
import faulthandler
import json
import random
import re
import time
from collections import Counter, defaultdict

from kvstore_client import Client, KVStoreError
from kvstore_proto import native
from kvstore_proto.net import wire
from kvstore_proto.pages.names import Namespace
from tests.support import raw, wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, chain, get, mixed_size, put

CHAINS = [chain(number, 32) for number in range(64)]  # about three times the quota
KEPT = chain("kept", 64)


def size_of(key):
    return mixed_size(key, 128 * KIB)


def work(url, protocol):
    """Prints a line of counts after each request, since it may be killed at any moment. A wrong byte ends it."""
    client, rng = Client(url, "churn", protocol, attach="background"), random.Random()
    faulthandler.enable()

    def timed(call, *arguments):
        started = time.monotonic()
        result = call(*arguments)
        times.append((time.monotonic() - started, started))
        return result

    while True:
        keys, times = rng.choice(CHAINS)[: rng.randint(1, 32)], []
        found = timed(client.lookup, keys)
        hits = sum(timed(get, client, keys if rng.random() < 0.2 else keys[:found], size_of))
        written = sum(timed(put, client, keys[found:], size_of, keys[:found]))
        print("counts", len(times), hits, written, *max(times))
        time.sleep(0.002 if hits or written else 0.05)


def run(seconds, seed):
    rng, faults, cleared, frozen_at = random.Random(seed), Counter(), [], defaultdict(list)
    with Cluster() as cluster:
        # The quota does the evicting, so the first node, which is never killed, has no cause to lose KEPT.
        services = cluster.start_with_standby("40MB", namespace_quotas="churn=24MB")
        keeper, clearer = cluster.client("kept", lookup_timeout_s=0.5), cluster.client("cleared", lookup_timeout_s=0.5)
        assert all(put(keeper, KEPT, size_of))
        nodes = [cluster.add_node("32MB") for _ in range(2)]
        code = "from tests.faults.chaos import work; work(url, {!r})"
        workers = [cluster.script(code.format(protocol)) for protocol in ("shm", "tcp") * 2]
        wait_until(lambda: all("counts" in worker.log() for worker in workers), 120)

        victims = {"service": services, "node": nodes, "client": workers}
        plan = [(fault, role) for fault in ("kill", "freeze") for role in victims] + [("clear", "namespace")]
        ends_at = time.monotonic() + seconds
        while time.monotonic() < ends_at:
            for fault, role in rng.sample(plan, len(plan)):
                faults[f"{fault} {role}"] += 1
                for process in [*services, *cluster.nodes, *workers]:
                    _check_alive(process)
                if fault == "clear":
                    cleared += _write_then_clear(clearer, chain(len(cleared), 4))
                    continue
                candidates = cluster.nodes if (fault, role) == ("freeze", "node") else victims[role]
                leaders = [service for service in services if _leads(service)] if role == "service" else []
                victim = rng.choice(leaders or candidates)
                frozen_at[victim].append(_strike(victim, fault, rng.choice([0.1, 1, 3])))
                time.sleep(rng.uniform(0, 2))

        for worker in workers:
            _check_alive(worker)
            worker.kill()
        held_pages = _check_recovery(cluster, keeper, clearer, cleared)
        logs = "".join(worker.log_path.read_text() for worker in workers)
        assert not cluster.tracebacks() and "Traceback" not in logs
        rows = [(worker, *row) for worker in workers for row in _counts(worker)]
    operations, hits, written = (sum(row[column] for row in rows) for column in (1, 2, 3))
    # A worker's own freeze is no wait of ours.
    waits_s = [
        took_s
        for worker, *_, took_s, started in rows
        if not any(started < moment < started + took_s for moment in frozen_at[worker])
    ]
    return {
        "operations": int(operations),
        "hit_pages": int(hits),
        "written_pages": int(written),
        "faults": dict(faults),
        "wrong_pages": logs.count("wrong bytes in ["),
        "longest_call_s": max(waits_s),
        "pages_read_back_after": held_pages,
    }


def _counts(worker):
    """A line that a kill cut short is left out."""
    lines = re.findall(r"^counts (\d+) (\d+) (\d+) ([\d.e-]+) ([\d.]+)$", worker.log_path.read_text(), re.M)
    return [list(map(float, line)) for line in lines]


def _leads(service):
    with contextlib.suppress(OSError):
        return service.http("/ready")[0] == 200


def _check_alive(process):
    said = [line for line in process.log().splitlines() if not line.startswith("counts")]
    assert process.popen.poll() is None, f"it ended with status {process.popen.returncode}:\n" + "\n".join(said[-40:])


def _strike(victim, fault, down_s):
    """Returns a moment at which the victim was down."""
    getattr(victim, fault)()
    moment = time.monotonic()
    time.sleep(down_s)
    victim.spawn() if fault == "kill" else victim.thaw()
    return moment


def _write_then_clear(client, keys):
    put(client, keys)
    try:
        client.clear()
    except KVStoreError:
        return []
    return keys


def _check_recovery(cluster, keeper, clearer, cleared):
    """Returns how many pages the nodes themselves hold, every one of which must read back."""
    cluster.await_stats(lambda stats: len(stats["nodes"]) == 3, 60)
    wait_until(lambda: all(get(keeper, KEPT, size_of)), 60)
    wait_until(lambda: all(put(clearer, ["after"])), 60)
    assert not any(get(clearer, cleared))

    keys, reader = [key for keys in CHAINS for key in keys], cluster.client("churn")
    request = raw.request("read", keys, size_of, namespace=Namespace("churn").encoded)

    def held_and_readable():
        held = set()
        for node in raw.admin.nodes(cluster.settings):
            with contextlib.closing(raw.Transports(raw.only("tcp"), None).connect(node, raw.deadline())) as connection:
                table = native.exchange(connection.socket.fileno(), wire.message(request), raw.deadline())[2]
            held |= {key for key, entry in zip(keys, wire.ENTRY.iter_unpack(table)) if entry[0] == wire.Status.OK}
        return held == {key for key, is_got in zip(keys, get(reader, keys, size_of)) if is_got} and len(held)

    return wait_until(held_and_readable)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1, help="Chooses the faults. Timing still varies.")
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
