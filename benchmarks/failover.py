"""How long a standby that is short of CPU takes to list every page of a large cluster, once the leader is killed."""

import argparse
import contextlib
import json
import re
import time

from tests.support import wait_until
from tests.support.cluster import Cluster
from tests.support.fleet import start_fleet, starved


def listed_pages(service):
    with contextlib.suppress(OSError):
        return sum(map(float, re.findall(r"^kvstore_pages\b.* (\S+)$", service.http("/metrics")[1], re.M)))
    return 0


def measure(nodes, pages_each, share, limit_s):
    with Cluster() as cluster:
        leader, standby = cluster.start_with_standby()
        start_fleet(cluster, nodes, pages_each)
        wait_until(lambda: time.sleep(1) or listed_pages(leader) == nodes * pages_each, limit_s)
        with starved(standby, share):
            leader.kill()
            killed_at = time.monotonic()
            while (pages := listed_pages(standby)) < nodes * pages_each and time.monotonic() < killed_at + limit_s:
                time.sleep(0.5)
            seconds = time.monotonic() - killed_at
        return {
            "seconds": round(seconds, 1),
            "listed_share": round(pages / (nodes * pages_each), 3),
            "registrations": standby.log().count("joined with"),
            "terms": len(set(re.findall(r"leading, in term (\d+)", standby.log()))),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=256)
    parser.add_argument("--pages-each", type=int, default=1024)
    parser.add_argument("--share", type=float, default=0.1, help="The share of the time for which the standby runs.")
    parser.add_argument("--limit-s", type=float, default=120)
    print(json.dumps(measure(**vars(parser.parse_args()))))


if __name__ == "__main__":
    main()
