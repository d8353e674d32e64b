"""What goes to disk, what leaves it, and how much is written."""

import pytest

from kvstore_client.parts import Part
from kvstore_proto.pages.digests import digest_keys
from kvstore_server.node.core.disk.wear import Wear
from tests.server.node.core.disk.rig import CHAIN_PAGES, DRAM_PAGES, MODEL, PAGE_BYTES, Rig, chains
from tests.simulator.disk import Disk
from tests.support.pages import chain

SHARDS = [Part("kv", shard, 2) for shard in range(2)]


def test_pages_are_written_before_dram_is_full_and_hit_after_it_has_evicted_them():
    rig = Rig()
    (first,) = rig.fill(chains(1))
    assert rig.on_disk(first) == rig.in_dram(first) == CHAIN_PAGES
    rig.fill(chains(30, 1))
    assert not rig.in_dram(first) and rig.lookup(first) == rig.get(first) == CHAIN_PAGES
    stats = rig.stats()
    assert (stats["disk_hit_pages"], stats["evicted_pages"], stats["never_asked_pages"]) == (8, 0, 240)


@pytest.mark.parametrize("latency_s", [0.05, 20])
def test_puts_take_no_longer_when_the_disk_is_behind_and_what_it_misses_is_counted(latency_s):
    def time_puts(rig):
        started_at = rig.loop.now
        for keys in chains(100):
            rig.put(keys)
        return rig.loop.now - started_at

    usual_s, rig = time_puts(Rig()), Rig()
    rig.disk.latency_s = latency_s
    assert time_puts(rig) < 1.1 * usual_s
    rig.disk.latency_s = 0.0005
    rig.sleep(31)
    assert rig.usage.skipped_bytes > 0
    assert rig.usage.skipped_bytes + rig.usage.admitted_bytes == 100 * CHAIN_PAGES * PAGE_BYTES


def test_idle_drives_take_turns():
    rig = Rig(Disk(1024 * PAGE_BYTES, drives=4))
    written = rig.fill([chain(number, 4) for number in range(12)])
    assert len({folder.size_bytes for folder in rig.disk.folders}) == 1 and sum(map(rig.on_disk, written)) == 48


def test_files_never_exceed_the_size_and_the_newest_pages_stay():
    rig = Rig()
    (folder,), most_bytes = rig.disk.folders, rig.disk.geometry.drive_bytes + 2 * PAGE_BYTES  # with the rules
    sizes = []
    folder.on_change = lambda: sizes.append(folder.size_bytes)
    written = rig.fill(chains(200))
    assert 0.9 * most_bytes < max(sizes) <= most_bytes
    assert not rig.lookup(written[0]) and all(rig.get(keys) == CHAIN_PAGES for keys in written[-45:])
    assert rig.stats()["misses"]["evicted"] == CHAIN_PAGES


def test_a_head_that_is_only_on_disk_is_written_again_while_pages_come_behind_it():
    rig, head = Rig(), chain("head", 6)
    rig.fill([head, *chains(10, 1000)])
    for keys in chains(200):
        rig.fill([keys], prefix=head)
    assert not rig.in_dram(head) and rig.get(head + keys) == len(head + keys)
    assert rig.usage.admitted_bytes == (len(head) + 210 * CHAIN_PAGES) * PAGE_BYTES


def test_rewriting_stays_within_a_fifth_of_what_is_admitted_when_every_page_is_needed():
    rig = Rig()
    for number, keys in enumerate(written := chains(150)):
        rig.put(keys)
        for earlier in written[max(number - 60, 0) : number : 2]:
            rig.lookup(earlier)
        rig.sleep(0.02)
    assert 1.1 < rig.disk.folders[0].written_bytes / rig.usage.admitted_bytes <= 1.2


def test_a_chain_leaves_whole_with_every_ranks_parts():
    rig, keys = Rig(), chain("spread", 12)
    for start in range(0, 12, 4):  # Its pieces, and their two parts, land in regions far apart.
        for number, part in enumerate(SHARDS):
            rig.put(keys[start : start + 4], keys[:start], part=part)
            rig.fill(chains(2, 10 * start + 2 * number))
    rig.fill(chains(10, 500))
    assert not rig.in_dram(keys) and rig.lookup(keys, parts=SHARDS) == 12
    counts = set()
    for others in chains(150, 1000):
        rig.fill([others])
        counts.add(rig.on_disk(keys))
    assert counts == {24, 0}


def limited(burst_pages):
    return Rig(Disk(2048 * PAGE_BYTES, write_limit_bytes=24 * burst_pages * PAGE_BYTES))


def test_a_write_limit_admits_whole_runs_with_all_their_parts_and_a_restart_does_not_renew_it():
    rig = limited(100)
    for keys in chains(20):
        for part in SHARDS:
            rig.fill([keys], part=part)
    assert [rig.on_disk(keys) for keys in chains(20)] == [16] * 6 + [0] * 14
    rig.restart()
    assert not any(map(rig.on_disk, rig.fill(chains(10, 100))))


def test_the_smallest_write_limit_writes_no_page_and_does_not_keep_saving_itself():
    rig = Rig(Disk(512 * PAGE_BYTES, drives=2, write_limit_bytes=1))
    rig.fill(chains(3))
    rig.sleep(10)
    assert rig.disk.folders[0].written_bytes < 300


def test_a_run_brings_the_pages_before_it_that_were_skipped():
    rig, keys = limited(20), chain("late", 16)
    rig.fill([*chains(2), keys[:8]])
    assert not rig.on_disk(keys)
    rig.node.tier._shared.wear._full_at = 0  # An hour would take long to simulate.
    rig.fill([keys[8:]], prefix=keys[:8])
    assert rig.on_disk(keys) == 16


def test_no_day_sees_more_than_the_write_limit_and_most_of_it_is_used():
    now, limit_bytes, spent = 1.8e9, 10**9, []
    wear = Wear(limit_bytes, 0, 10**9, lambda: now, Rig().usage)
    for minute in range(3 * 1440):
        now += 60
        spent.append(0)
        while wear.allows(10**5, left_share=-1 if minute > 2000 else 0):
            wear.spend(10**5)
            spent[-1] += 10**5
    days = [sum(spent[start : start + 1440]) for start in range(0, 2 * 1440, 10)]
    assert 0.9 * limit_bytes < min(days) <= max(days) <= limit_bytes


def test_a_part_too_large_for_the_staging_memory_stays_in_dram():
    rig = Rig(Disk(512 * PAGE_BYTES))
    rig.node.tier._admission._geometry = rig.disk.geometry._replace(staging_bytes=2 * PAGE_BYTES)
    (keys,) = rig.fill(chains(1))
    assert rig.get(keys) == CHAIN_PAGES and rig.usage.skipped_bytes == CHAIN_PAGES * PAGE_BYTES


def test_pages_that_a_keeper_held_are_written_when_a_disk_is_added():
    rig = Rig()
    rig.node.kill()
    rig.node = plain = rig.cluster.add_node(DRAM_PAGES * PAGE_BYTES, "host").borrow()
    rig.sleep(2)
    written = rig.fill(chains(4))
    plain.kill()
    rig.node = rig.cluster.add_node(DRAM_PAGES * PAGE_BYTES, "host").borrow(plain).attach(rig.disk)
    rig.sleep(2)
    assert all(rig.on_disk(keys) == CHAIN_PAGES for keys in written)


def test_the_services_memory_limit_costs_pages_on_disk_before_those_in_dram():
    rig = Rig(memory_limit_bytes=100_000)
    written = rig.fill(chains(50))
    stats, tree = rig.stats(), rig.cluster.service.store.trees[MODEL.encoded]
    assert stats["directory"]["memory_bytes"] <= 100_000 and stats["pages"] >= DRAM_PAGES - CHAIN_PAGES
    assert stats["disk"]["pages"] == sum(map(rig.on_disk, written)) < 400 and tree.is_on_disk(
        digest_keys(written[-1][:1])
    )


def test_a_run_that_was_skipped_is_written_when_it_is_put_again():
    rig = Rig()
    rig.disk.latency_s = 1
    for keys in chains(40):
        rig.put(keys)
    rig.disk.latency_s = 0.0005
    rig.sleep(3)
    skipped = [keys for keys in chains(20) if not rig.on_disk(keys)]
    assert len(skipped) > 10 and all(rig.on_disk(keys) == CHAIN_PAGES for keys in rig.fill(skipped))


def test_saving_the_uses_of_pages_stays_within_the_allowance():
    rig = Rig(Disk(512 * PAGE_BYTES), ttl_s=4)
    keys = [key for keys in rig.fill(chains(10)) for key in keys]
    for _ in range(300):
        assert rig.lookup(keys) == len(keys)
        rig.sleep(0.6)
    assert 1.15 < rig.usage.written_bytes / rig.usage.admitted_bytes < 1.22


def test_a_lookup_for_a_part_that_nobody_writes_costs_no_page_on_disk():
    rig = Rig()
    written = rig.fill(chains(5))
    rig.lookup(written[0], parts=[Part(), Part("unwritten")])
    written += rig.fill(chains(20, 5))
    assert all(rig.on_disk(keys) == CHAIN_PAGES for keys in written)
