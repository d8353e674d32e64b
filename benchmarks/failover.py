"""What standbys achieve: `python -m benchmarks.failover takeover`, `etcd-election` or `starved`."""

import argparse
import json
import random
import re
import time

from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.etcd import EtcdCluster, start_services
from tests.support.fleet import full_reports, listed_pages, start_fleet, starved
from tests.support.pages import chain, put

KEYS = chain("a", 64)


def takeover(fault):
    """The seconds from the leader's end until the standby leads, and until a client hits."""
    with Cluster() as cluster:
        leader, standby = cluster.start_with_standby("8MB")
        client = cluster.client(lookup_timeout_s=0.5)
        wait_until(lambda: all(put(client, KEYS)))
        time.sleep(random.uniform(0.5, 1.5))  # The fault falls anywhere between two renewals.
        started_at = time.monotonic()
        getattr(leader, fault)()
        wait_until(lambda: "leading" in standby.log())
        leads_s = time.monotonic() - started_at
        wait_until(lambda: client.lookup(KEYS) == len(KEYS))
        return {"fault": fault, "leads_s": round(leads_s, 1), "hits_s": round(time.monotonic() - started_at, 1)}


def etcd_election(fault):
    """What is lost when the member that leads an etcd of three is killed, or frozen for 5 s."""
    with Cluster() as cluster:
        etcd = EtcdCluster(cluster, members=3)
        services = start_services(cluster, etcd, "8MB")
        client, member, missed_s = cluster.client(lookup_timeout_s=0.5), etcd.leader(), 0
        wait_until(lambda: all(put(client, KEYS)))
        getattr(member, fault)()
        started_at = time.monotonic()
        while (now := time.monotonic()) < started_at + 7:
            if now > started_at + 5:
                member.thaw()
            time.sleep(0.05)
            if client.lookup(KEYS) < len(KEYS):
                missed_s += time.monotonic() - now
        logs = "".join(service.log() for service in services)
        return {"fault": fault, "kept_directory": logs.count("joined with") == 1, "missed_s": round(missed_s, 1)}


def starved_takeover(nodes, pages_each, share, limit_s):
    """How long a standby that is short of CPU takes to list every page, once the leader is killed."""
    with Cluster() as cluster:
        leader, standby = cluster.start_with_standby()
        fleet = start_fleet(cluster, nodes, pages_each)
        wait_until(lambda: time.sleep(1) or listed_pages(leader) == nodes * pages_each, limit_s)
        with starved(standby, share):
            leader.kill()
            killed_at = time.monotonic()
            while full_reports(fleet, standby) < nodes and time.monotonic() < killed_at + limit_s:
                time.sleep(0.5)
            seconds = time.monotonic() - killed_at
        return {
            "seconds": round(seconds, 1),
            "listed_share": round(listed_pages(standby) / (nodes * pages_each), 3),
            "registrations": standby.log().count("joined with"),
            "terms": len(set(re.findall(r"leading, in term (\d+)", standby.log()))),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["takeover", "etcd-election", "starved"])
    parser.add_argument("--trials", type=int, default=4, help="Of each fault, in the first two scenarios.")
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--pages-each", type=int, default=1024)
    parser.add_argument("--share", type=float, default=0.05, help="The share of one core that the standby gets.")
    parser.add_argument("--limit-s", type=float, default=90)
    flags = parser.parse_args()
    if flags.scenario == "starved":
        print(json.dumps(starved_takeover(flags.nodes, flags.pages_each, flags.share, flags.limit_s)))
        return
    for fault in ["kill", "freeze"] * flags.trials:
        print(json.dumps((takeover if flags.scenario == "takeover" else etcd_election)(fault)), flush=True)


if __name__ == "__main__":
    main()
