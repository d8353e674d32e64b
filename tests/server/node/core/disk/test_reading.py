"""Reads from a disk that works, is slow, hangs or fails."""

import errno
import math

import pytest

from kvstore_proto.pages.digests import digest_keys
from kvstore_server.node.core import records
from kvstore_server.node.core.disk.reads import Asking
from kvstore_server.node.core.disk.staging import Lease
from kvstore_server.node.core.requests import pages_of
from tests.server.node.core.disk.rig import CHAIN_PAGES, PAGE_BYTES, Rig, chains
from tests.simulator.disk import Disk
from tests.support.pages import chain


def filled(drives=1):
    """Its first 40 chains are only on disk, and its last is in DRAM."""
    rig = Rig(Disk(1024 * PAGE_BYTES, drives))
    return rig, rig.fill(chains(50))


def timed(rig, task):
    started_at = rig.loop.now
    return (yield from task), rig.loop.now - started_at


def assert_nobody_is_blamed(stats):
    assert not stats["silent_nodes"] and not stats["misses"]["corrupt"]
    assert not any(engine["timeouts"] or engine["checksum_failures"] for engine in stats["engines"])
    assert [event["kind"] for event in stats["events"] if event["kind"].startswith("node")] == ["node_joined"]


def test_a_get_several_times_the_size_of_the_staging_memory_reads_each_page_once_and_leaves_dram_alone():
    rig, written = filled()
    cold, in_dram = [key for keys in written[:40] for key in keys], list(map(rig.in_dram, written))
    assert len(cold) * PAGE_BYTES > 2 * rig.disk.geometry.staging_bytes
    assert rig.get(cold) == len(cold) == rig.usage.read_bytes // PAGE_BYTES
    assert list(map(rig.in_dram, written)) == in_dram


def test_neighbouring_pages_are_read_in_one_request_and_drives_are_read_at_once():
    rig, requests = Rig(Disk(1024 * PAGE_BYTES, drives=4)), []
    rig.fill([keys := chain("long", 32), *chains(10)])
    for folder in rig.disk.folders:
        folder.read_pages = lambda *request, read=folder.read_pages: (requests.append(read.__self__), read(*request))
    rig.disk.latency_s = 0.1
    got, elapsed_s = rig.run(timed(rig, rig.getting(keys)))
    assert got == 32 and elapsed_s < 0.2
    assert len(requests) == 32 * PAGE_BYTES // rig.disk.geometry.read_bytes and set(requests) == set(rig.disk.folders)


def test_many_readers_share_the_staging_memory():
    rig, written = filled()
    cold = [key for keys in written[:40] for key in keys]
    gets = [rig.getting(cold[start:] + cold[:start]) for start in range(0, len(cold), 60)]
    assert set(rig.run(rig.cluster.gather(gets))) == {len(cold)}
    assert_nobody_is_blamed(rig.stats())


def test_a_slow_disk_is_waited_for_while_pages_keep_coming():
    rig, written = filled()
    rig.disk.latency_s = 0.6
    assert rig.get([key for keys in written[:20] for key in keys]) == 20 * CHAIN_PAGES


@pytest.mark.parametrize("version", [1, 2])
def test_pages_of_a_hung_drive_fail_in_time_and_delay_no_hit_in_dram(version):
    rig, written = filled()
    rig.client.version = version
    rig.disk.hung[rig.disk.folders[0]] = rig.loop.now + 10
    assert rig.lookup(written[0]) == CHAIN_PAGES
    gets = [rig.getting(written[0]), rig.getting(written[-1], client=rig.other_client)]
    (cold, cold_s), (hot, hot_s) = rig.run(rig.cluster.gather([timed(rig, get) for get in gets]))
    assert (cold, hot) == (0, CHAIN_PAGES) and cold_s < {1: 0.6, 2: 2.1}[version] and hot_s < 0.01
    rig.sleep(2)
    got, elapsed_s = rig.run(timed(rig, rig.getting(written[1] + written[-1])))
    assert got == CHAIN_PAGES and elapsed_s < 0.01, "a drive that has stalled is not waited for"
    assert_nobody_is_blamed(stats := rig.stats())
    assert stats["misses"]["unreachable"]
    rig.sleep(10)
    assert rig.get(written[0]) == CHAIN_PAGES and not rig.usage.failed_drives


def test_staged_pages_stay_until_their_readers_deadline_however_much_else_is_read():
    rig, written = filled()
    tier, (partition,) = rig.node.tier, rig.node.tier.table.partitions
    sizes = PAGE_BYTES.to_bytes(4, "little") * CHAIN_PAGES
    pages = pages_of({**partition._asdict(), "digests": digest_keys(written[0]), "sizes": sizes})
    found = rig.run(rig.node._run(tier.reads.find(pages, (lease := Lease()), Asking.ONCE)))
    tier.reads.extend(lease, len(found))
    offered, offered_at = records.Stored(partition, pages.digests, found), rig.loop.now
    while rig.loop.now < offered_at + 1.6:
        rig.sleep(0.35)
        assert rig.get([key for keys in written[1:40] for key in keys]) == 39 * CHAIN_PAGES
        assert all(rig.node._memory.are_intact(offered))
    rig.sleep(1)
    assert not lease.is_open


@pytest.mark.parametrize(
    ("fault", "why"), [(errno.ENOSPC, "it is full"), (errno.EIO, "Input/output error"), ("hang", "has not answered")]
)
def test_a_bad_drive_is_taken_out_and_the_other_carries_on(fault, why):
    rig, written = filled(drives=2)
    if fault == "hang":
        rig.disk.hung[rig.disk.folders[0]] = rig.loop.now + 40
    else:
        rig.disk.folders[0].error = fault
    rig.fill(chains(30, 100))
    rig.sleep(31)
    stats = rig.stats()
    assert why in stats["nodes"][0]["disk"]["failed_drives"]["drive 0"] and why in rig.node.warnings[-1]
    assert stats["disk"]["capacity_bytes"] == rig.disk.geometry.fill_bytes and stats["disk"]["errors"]
    assert sum(rig.get(keys) for keys in written) == sum(map(rig.on_disk, written)) > 20 * CHAIN_PAGES
    assert all(rig.get(keys) == CHAIN_PAGES for keys in rig.fill(chains(20, 200)))
    rig.sleep(10)  # The write that hung has ended by now.
    assert rig.stats()["disk"]["parts"] == sum(map(len, rig.node.tier.table.partitions.values()))
    assert_nobody_is_blamed(rig.stats())


def test_one_bad_sector_costs_its_pages_and_not_the_drive():
    rig, written = filled()
    rig.disk.folders[0].error = errno.EIO
    assert rig.get(written[0][:4]) == 0
    rig.disk.mend()
    assert rig.lookup(written[0]) == 0 and rig.get(written[0] + written[1]) == 12
    assert not rig.usage.failed_drives and rig.stats()["misses"]["corrupt"] == CHAIN_PAGES


def test_a_node_that_is_short_of_descriptors_blames_no_drive():
    rig, written = filled()
    rig.disk.folders[0].error = errno.EMFILE
    assert not any(rig.get(keys) for keys in written[:3])
    rig.disk.mend()
    assert rig.get(written[0]) == CHAIN_PAGES and not rig.usage.failed_drives


def test_a_pause_of_the_node_is_not_taken_for_a_hung_drive():
    rig, _ = filled()
    rig.disk.latency_s = 0.3
    rig.put(chain("under way", 8))
    rig.sleep(0.01)
    rig.node.frozen_until = rig.loop.now + 100
    rig.sleep(105)
    assert not rig.usage.failed_drives


def test_a_reader_that_is_done_keeps_no_staging_memory():
    rig, written = filled()
    assert rig.get(written[0][:1]) == 1 and not rig.node.tier.staging.leases


def test_a_drive_that_hangs_in_mid_read_leaves_the_other_enough_staging_memory():
    disk = Disk(1024 * PAGE_BYTES, drives=2)
    disk.geometry = disk.geometry._replace(staging_bytes=32 * PAGE_BYTES)
    rig = Rig(disk)
    written = rig.fill(chains(50))
    disk.hung[disk.folders[0]] = math.inf
    rig.run(rig.cluster.gather([rig.getting(keys[:4]) for keys in written[:20]]))
    rig.sleep(35)
    assert all(rig.get(keys) == CHAIN_PAGES for keys in rig.fill(chains(20, 100)))


def test_a_slow_disk_is_not_blamed_for_the_time_that_another_node_took():
    rig, written = filled()
    frozen = rig.cluster.add_node(256 * PAGE_BYTES, "host")
    rig.sleep(2)
    theirs = next(keys for keys in rig.fill(chains(4, 100)) if not rig.in_dram(keys))
    rig.disk.latency_s, frozen.frozen_until = 0.5, rig.loop.now + 5
    assert rig.get(written[0] + theirs) == CHAIN_PAGES
