"""One simulated node with a disk, its service and a client, for tests that set the time or the drive's faults."""

import math

from kvstore_client.parts import Batch, Namespace, Part
from kvstore_proto.pages.holders import leading
from kvstore_server.meta.core import Config
from tests.simulator.cluster import Cluster
from tests.simulator.disk import Disk
from tests.simulator.engine import Model
from tests.simulator.ledger import digests_of
from tests.simulator.node import mark_of
from tests.support.pages import chain

PAGE_BYTES = 4096
DRAM_PAGES, CHAIN_PAGES = 64, 8
MODEL, OTHER_MODEL = Namespace("model"), Namespace("other")


def chains(count, start=0):
    return [chain(number, CHAIN_PAGES) for number in range(start, start + count)]


class Rig:
    def __init__(self, disk=None, ttl_s=math.inf, **config):
        self.cluster = Cluster(0, Config("lru", page_ttl_s=ttl_s, **config), delay_s=0.0001)
        self.disk, self.loop = disk or Disk(512 * PAGE_BYTES), self.cluster.loop
        self.node = self.cluster.add_node(DRAM_PAGES * PAGE_BYTES, "host").attach(self.disk)
        self.client, self.other_client = (
            self.cluster.add_engine(Model(MODEL, PAGE_BYTES), "host").clients[0] for _ in range(2)
        )
        self.run(self.cluster.start())
        self.sleep(0.2)

    @property
    def usage(self):
        return self.node.tier.usage()

    def run(self, task):
        return self.loop.run(task)

    def sleep(self, seconds):
        self.run(_yielding(self.loop.sleep(seconds)))

    def stats(self):
        self.sleep(1.5)  # Clients and nodes report by then.
        return self.cluster.service.stats()

    def put(self, keys, prefix=(), namespace=MODEL, part=None):
        (done,) = self.run(self.client.put(namespace, _batch(keys, part), prefix))
        assert all(done), "a put failed"

    def fill(self, all_keys, **options):
        """At a pace that the disk keeps up with."""
        for keys in all_keys:
            self.put(keys, **options)
            self.sleep(0.02)
        self.sleep(0.2)
        return all_keys

    def getting(self, keys, namespace=MODEL, client=None):
        (done,) = yield from (client or self.client).get(namespace, _batch(keys))
        return done.count(1)

    def get(self, keys, **options):
        return self.run(self.getting(keys, **options))

    def lookup(self, keys, namespace=MODEL, parts=None):
        return min(map(leading, self.run(self.client.lookup(namespace, keys, parts or [Part()], (), ""))))

    def clear(self, namespace=MODEL):
        self.run(self.client.clear(namespace))

    def restart(self, after_s=0.0, **options):
        self.node.kill()
        self.sleep(after_s)
        self.node = self.cluster.add_node(DRAM_PAGES * PAGE_BYTES, "host").attach(self.disk, **options)
        self.sleep(2)

    def in_dram(self, keys):
        return _count_in(self.node.core.table, keys)

    def on_disk(self, keys):
        return _count_in(self.node.tier.table, keys)

    def has_bytes_of(self, keys, epoch=0):
        return any(self.disk.holds(mark_of(digest, epoch)) for digest in digests_of(keys))


def _count_in(table, keys):
    return sum(digest in table.held(partition) for partition in table.partitions for digest in digests_of(keys))


def _batch(keys, part=None):
    return Batch(part or Part(), keys, [0] * len(keys), [PAGE_BYTES] * len(keys))


def _yielding(wait):
    yield wait
