"""Writers and readers on both paths, while every role is killed, frozen and restarted, and links half work.

Every byte is checked, no call may wait for a fault to end, and after each fault every worker must make progress again.

python -m tests.faults.chaos --seconds 1200 --seed 1
"""

import argparse
import contextlib
import faulthandler
import itertools
import json
import random
import re
import threading
import time
from collections import Counter

from kvstore_client import Client, KVStoreError
from kvstore_proto import native
from kvstore_proto.net import wire
from kvstore_proto.pages.names import Namespace
from kvstore_proto.settings.address import Address
from tests.support import raw, relay, wait_until
from tests.support.cluster import Cluster
from tests.support.pages import KIB, MIB, chain, get, mixed_size, put

CHAINS = [chain(number, 32) for number in range(64)]  # about three times the quota
KEPT = chain("kept", 64)
FAULTS = [
    *itertools.product(["kill", "freeze"], ["service", "node", "client"]),
    *itertools.product(["stall", "one-way"], ["service's link", "node's link"]),
    *itertools.product(["slow", "damage"], ["node's link"]),
]
# Both are several times what the product needs, so that a busy machine fails neither.
LONGEST_CALL_S = 15
RECOVERY_S = 60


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
        stored = list(itertools.compress(keys[found:], timed(put, client, keys[found:], size_of, keys[:found])))
        # A put's own word is no proof of progress.
        read_back = sum(timed(get, client, stored[-1:], size_of)) if stored else 0
        print("counts", len(times), hits, len(stored), read_back, times[0][1], *max(times))
        time.sleep(0.002 if hits or stored else 0.05)


class Worker:
    """Follows the log of a process that runs `work`."""

    def __init__(self, cluster, url, protocol):
        self.process = cluster.script(f"from tests.faults.chaos import work; work({url!r}, {protocol!r})")
        self.name = f"{self.process.log_path.stem} ({protocol})"
        self.totals, self.longest_call_s, self.frozen_at = Counter(), 0, []
        self._began_at = Counter()  # of the latest request, and of the latest with each kind of progress
        self._log, self._rest = cluster.enter_context(self.process.log_path.open()), ""

    def has_done(self, kind, since):
        """Whether a request that began after that moment has ended, and counted some of this kind."""
        self.read_log()
        _check_alive(self.process)
        return self._began_at[kind] > since

    def read_log(self):
        lines, _, self._rest = (self._rest + self._log.read()).rpartition("\n")
        # A line that a kill cut short is left out.
        for row in re.findall(r"^counts (\d+) (\d+) (\d+) (\d+) ([\d.]+) ([\d.e-]+) ([\d.]+)$", lines, re.M):
            *counts, began_at, took_s, called_at = map(float, row)
            for kind, count in zip(["calls", "hit_pages", "stored_pages", "puts_read_back"], counts):
                if count:
                    self.totals[kind] += int(count)
                    self._began_at[kind] = began_at
            # A worker's own freeze is no wait of ours.
            if not any(called_at < moment < called_at + took_s for moment in self.frozen_at):
                assert took_s < LONGEST_CALL_S, f"a call of {self.name} took {took_s:.1f} s"
                self.longest_call_s = max(self.longest_call_s, took_s)


class Chaos:
    def __init__(self, cluster, rng):
        self.cluster, self.rng = cluster, rng
        self.faults, self.cleared, self.longest_recovery_s = Counter(), [], 0
        self.services = cluster.start_with_standby(namespace_quotas="churn=24MB")
        # The workers and the nodes reach the services through relays, and the checks do not.
        ports = {service: Address.parse(service.settings["listen_url"]).port for service in self.services}
        self.links = {at: cluster.enter_context(relay.Relay(port, records=False)) for at, port in ports.items()}
        url = ",".join(link.url for link in self.links.values())
        # The quota does the evicting, so the first node, which is never killed, has no cause to lose KEPT.
        self.links.update([relay.relayed_node(cluster, "40MB", records=False, meta_service_url=url)])
        self.keeper, self.clearer, self.witness = (
            cluster.client(namespace, lookup_timeout_s=0.5) for namespace in ("kept", "cleared", "cleared")
        )
        _await("the first put", lambda: all(put(self.keeper, KEPT, size_of)))
        self.links.update(relay.relayed_node(cluster, "32MB", records=False, meta_service_url=url) for _ in range(2))
        self.workers = [Worker(cluster, url, protocol) for protocol in ("shm", "tcp") * 2]
        wait_until(lambda: all(worker.has_done("calls", since=0) for worker in self.workers), 120)

    def steps(self):
        """Rounds take turns: each fault alone until it has been felt, then two at a time for a random while."""
        while True:
            yield from (([fault], None) for fault in self.rng.sample(FAULTS, len(FAULTS)))
            for _ in FAULTS:
                first = self.rng.choice(FAULTS)
                second = self.rng.choice([fault for fault in FAULTS if fault[1] != first[1]])
                yield [first, second], self.rng.choice([0.1, 1, 3])

    def step(self, faults, down_s):
        names = [" ".join(fault) for fault in faults]
        what = " and ".join(names)
        self.faults.update(names)
        doomed = chain(f"doomed {len(self.cleared)}", 4)
        _await("a put to clear", lambda: all(put(self.clearer, doomed)) and all(get(self.witness, doomed)))
        # A node may miss a clear, and a service may forget one.
        if not (clears_meanwhile := all(role.startswith("node") for _, role in faults)):
            self._clear(doomed)
        victims = [self._victim(*fault) for fault in faults]
        with contextlib.ExitStack() as stack:
            felt = [self._strike(stack, fault, victim) for (fault, _), victim in zip(faults, victims)]
            if clears_meanwhile:
                self._clear(doomed)
            if down_s:
                time.sleep(down_s)
            else:
                self._outlast_calls(what, victims[0], felt[0])
        self._check_progress(what)
        self._check_pages(what)

    def _victim(self, fault, role):
        if role == "client":
            return self.rng.choice(self.workers).process
        if role.startswith("service"):
            victim = _await("a leader", lambda: next(filter(_leads, self.services), None))
        else:
            victim = self.rng.choice(self.cluster.nodes[1:] if fault == "kill" else self.cluster.nodes)
        return self.links[victim] if role.endswith("link") else victim

    def _strike(self, stack, fault, victim):
        """The fault lasts until the stack closes. For a link, returns an event that traffic has met it."""
        if fault == "kill":
            _check_alive(victim)
            victim.kill()
            stack.callback(victim.spawn)
        elif fault == "freeze":
            stack.enter_context(victim.frozen())
            for worker in self.workers:
                if worker.process is victim:
                    worker.frozen_at.append(time.monotonic())
        elif fault == "damage":
            victim.tamper = _damage_pages(felt := threading.Event())
            stack.callback(setattr, victim, "tamper", None)
            return felt
        else:
            one_way = relay.one_way(self.rng.choice(["in", "out"]))
            link = {"stall": relay.stalled(), "one-way": one_way, "slow": relay.slow(MIB)}[fault]
            return stack.enter_context(victim.impaired(link))

    def _outlast_calls(self, what, victim, felt):
        """If the fault ended on a timer, a call with no deadline would end with it, and look like any other."""
        if felt:
            _await(f"traffic that meets {what}", felt.is_set)
        time.sleep(0.5)
        since = time.monotonic()
        for worker in self.workers:
            if worker.process is not victim:
                _await(f"{worker.name} to go on during {what}", worker.has_done, "calls", since)

    def _check_progress(self, what):
        ended_at = time.monotonic()
        for worker, kind in itertools.product(self.workers, ["hit_pages", "puts_read_back"]):
            _await(f"{kind} of {worker.name} after {what}", worker.has_done, kind, ended_at)
        self.longest_recovery_s = max(self.longest_recovery_s, time.monotonic() - ended_at)
        # One node is enough for progress, so the others could be lost for good unnoticed.
        _await(f"every node to be in use after {what}", self._uses_every_node)
        for daemon in [*self.services, *self.cluster.nodes]:
            _check_alive(daemon)

    def _uses_every_node(self):
        nodes = self.cluster.stats()["nodes"]
        return len(nodes) == len(self.cluster.nodes) and not any(node["unreachable_from"] for node in nodes)

    def _clear(self, keys):
        _await("a clear", lambda: self.clearer.clear() is None)
        self.cleared += keys

    def _check_pages(self, what):
        _await(f"the kept pages after {what}", lambda: all(get(self.keeper, KEPT, size_of)))
        # A client that is cut off misses everything, so only a get that finds a newer page counts.
        newer = [f"after {len(self.cleared)}"]

        def finds_the_newer_page():
            put(self.clearer, newer)
            *old, is_found = get(self.witness, self.cleared + newer)
            assert not any(old), f"cleared pages were read after {what}"
            return is_found

        _await(f"a page put after a clear and {what}", finds_the_newer_page)


def run(seconds, seed):
    """Raises AssertionError at the first broken promise. However short the time, every fault happens once."""
    with Cluster() as cluster:
        chaos, ends_at = Chaos(cluster, random.Random(seed)), time.monotonic() + seconds
        for number, step in enumerate(chaos.steps()):
            if number >= len(FAULTS) and time.monotonic() > ends_at:
                break
            chaos.step(*step)
        for worker in chaos.workers:
            _check_alive(worker.process)
            worker.process.kill()
            worker.read_log()
        held_pages = _check_directory(cluster)
        logs = [worker.process.log_path.read_text() for worker in chaos.workers] + cluster.tracebacks()
        tracebacks = [log[log.index("Traceback") :][:2000] for log in logs if "Traceback" in log]
        assert not tracebacks, "\n".join(tracebacks)
    return {
        **sum((worker.totals for worker in chaos.workers), Counter()),
        "faults": dict(chaos.faults),
        "clears": number,
        "longest_call_s": max(worker.longest_call_s for worker in chaos.workers),
        "longest_recovery_s": chaos.longest_recovery_s,
        "pages_read_back_after": held_pages,
    }


def _await(what, condition, *arguments):
    """Returns the condition's first true value. A service that does not answer counts as false."""
    deadline = time.monotonic() + RECOVERY_S
    while True:
        with contextlib.suppress(KVStoreError):
            if value := condition(*arguments):
                return value
        assert time.monotonic() < deadline, f"waited {RECOVERY_S} s for {what}"
        time.sleep(0.02)


def _damage_pages(felt):
    """Only a checksum can tell. Without this, a wrong byte would need a rare race between a read and an eviction."""

    def tamper(direction, _offset, data):
        if direction == "out" and len(data) > 16 * KIB:
            felt.set()
            data = bytearray(data)
            data[len(data) // 2] ^= 1
        return data

    return tamper


def _leads(service):
    with contextlib.suppress(OSError):
        return service.http("/ready")[0] == 200


def _check_alive(process):
    if process.popen.poll() is not None:
        said = [line for line in process.log().splitlines() if not line.startswith("counts")]
        raise AssertionError(f"it ended with status {process.popen.returncode}:\n" + "\n".join(said[-40:]))


def _check_directory(cluster):
    """Returns how many pages the nodes themselves hold, every one of which must read back."""
    keys, reader = [key for keys in CHAINS for key in keys], cluster.client("churn")
    request = raw.request("read", keys, size_of, namespace=Namespace("churn").encoded)

    def held_and_readable():
        held = set()
        for node in raw.admin.nodes(cluster.settings):
            with contextlib.closing(raw.Transports(raw.only("tcp"), None).connect(node, raw.deadline())) as connection:
                table = native.exchange(connection.socket.fileno(), wire.message(request), raw.deadline())[2]
            held |= {key for key, entry in zip(keys, wire.ENTRY.iter_unpack(table)) if entry[0] == wire.Status.OK}
        return held == {key for key, is_got in zip(keys, get(reader, keys, size_of)) if is_got} and len(held)

    return _await("every page that a node holds to be readable", held_and_readable)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1, help="Chooses the faults. Timing still varies.")
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
