"""What a node finds on its disk after it was killed, lost power, or had its files harmed."""

import errno
import random

import pytest

from kvstore_server.node.core.disk import format
from tests.server.node.core.disk.rig import CHAIN_PAGES, OTHER_MODEL, PAGE_BYTES, Rig, chains
from tests.simulator.disk import Disk
from tests.support.disk import MemoryFolder
from tests.support.pages import chain


def test_recovery_reads_no_page_and_dram_serves_meanwhile():
    rig = Rig()
    written = rig.fill(chains(40))
    rig.disk.latency_s = 0.2
    rig.restart()
    rig.put(new := chain("new", 8))
    assert rig.get(new) == 8 and rig.stats()["nodes"][0]["disk"]["is_recovering"]
    rig.disk.latency_s = 0.0005
    assert not rig.stats()["nodes"][0]["disk"]["is_recovering"] and not rig.usage.read_bytes
    assert all(rig.lookup(keys) == rig.get(keys) == CHAIN_PAGES for keys in written) and not rig.node.warnings
    assert not rig.lookup(chain("unheard of", 1)) and rig.stats()["misses"]["never_written"] == 1


def test_a_new_service_hears_of_the_disk():
    rig = Rig()
    written = rig.fill(chains(40))
    rig.cluster.restart_service()
    rig.sleep(2)
    assert all(rig.lookup(keys) == CHAIN_PAGES for keys in written)


def test_a_smaller_disk_size_keeps_the_newest():
    rig = Rig()
    written = rig.fill(chains(50))
    rig.disk.geometry = rig.disk.geometry._replace(drive_bytes=128 * PAGE_BYTES)
    rig.restart()
    assert rig.disk.folders[0].size_bytes <= 128 * PAGE_BYTES
    assert [rig.get(keys) for keys in (written[0], *written[-10:])] == [0] + [CHAIN_PAGES] * 10


def test_another_clusters_pages_are_erased_and_its_clears_are_not_believed():
    rig = Rig()
    rig.clear()
    written = rig.fill(chains(20))
    rig.node.kill()
    other = Rig(Disk(512 * PAGE_BYTES))
    kept = other.fill(chains(2, 100))
    other.node, other.disk = other.cluster.add_node(64 * PAGE_BYTES, "far").attach(rig.disk, ["elsewhere"]), rig.disk
    other.sleep(2)
    assert list(rig.disk.folders[0].files) == [format.RULES_NAME] and "erased" in other.node.warnings[0]
    assert other.get(kept[0]) == CHAIN_PAGES and not other.lookup(written[0])


def _index(files):
    return sorted(name for name in files if name.endswith(".index"))[3]


def _pages(files):
    return _index(files).replace(".index", ".pages")


def _flip(data, at):
    data[at] ^= 0x10


# Each harms the fourth region, which holds one chain in two writes. With it, the pages of that chain that are left.
HARMS = {
    "a torn index": (lambda files: files[_index(files)].pop(), 4),
    "a damaged chunk before a sound one": (lambda files: _flip(files[_index(files)], 40), 4),
    "an empty index": (lambda files: files[_index(files)].clear(), 0),
    "no index": (lambda files: files.pop(_index(files)), 0),
    "a foreign index": (lambda files: files.update({_index(files): bytearray(b"<html>" * 999)}), 0),
    "rubbish after the index": (lambda files: files[_index(files)].extend(bytes(5000)), 8),
    "truncated pages": (lambda files: files.update({_pages(files): files[_pages(files)][: 3 * PAGE_BYTES - 1]}), 2),
    "a damaged page": (lambda files: _flip(files[_pages(files)], PAGE_BYTES), 7),
    "foreign pages": (lambda files: files.update({_pages(files): bytearray(random.randbytes(10 * PAGE_BYTES))}), 0),
    "no pages": (lambda files: files.pop(_pages(files)), 0),
    "damaged rules": (lambda files: _flip(files[format.RULES_NAME], 25), 8),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_harmed_file_costs_only_what_was_harmed_and_that_can_be_written_again(harm):
    rig, (do_harm, pages_left) = Rig(), HARMS[harm]
    written = rig.fill(chains(20))
    rig.node.kill()
    do_harm(rig.disk.folders[0].files)
    rig.restart()
    assert [rig.get(keys) for keys in written] == [CHAIN_PAGES] * 3 + [pages_left] + [CHAIN_PAGES] * 16
    assert rig.on_disk(written[3]) == pages_left == rig.stats()["disk"]["pages"] - 19 * CHAIN_PAGES
    rig.fill([written[3], *chains(10, 100)])
    assert not rig.in_dram(written[3]) and rig.get(written[3]) == CHAIN_PAGES and not rig.usage.failed_drives


def test_a_file_that_is_removed_under_the_node_costs_only_its_pages():
    rig = Rig()
    written = rig.fill(chains(20))
    del rig.disk.folders[0].files[_pages(rig.disk.folders[0].files)]
    assert [rig.get(keys) for keys in written[2:5]] == [CHAIN_PAGES, 0, CHAIN_PAGES]
    assert not rig.on_disk(written[3]) and not rig.usage.failed_drives


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_a_loss_of_power_at_every_point_of_writing_reclaiming_and_erasing(seed):
    """The simulated node checks the bytes of each page that it serves against the writer's checksum."""
    rig, head, crashes = Rig(Disk(80 * PAGE_BYTES)), chain("head", 2), []
    (folder,), written, cleared = rig.disk.folders, chains(9), chain("cleared", 3)
    rig.fill([head, *written[:5]])
    rig.sleep(2)
    synced, is_cleared = list(head), False

    def crash():
        crashes.append((folder.after_power_loss(f"{seed} {len(crashes)}"), list(synced), is_cleared))

    folder.on_change = crash
    for number, keys in enumerate(written[5:]):
        rig.put(cleared[number : number + 1] or cleared, cleared[:number], OTHER_MODEL)
        rig.lookup(head)
        rig.fill([keys])
    rig.sleep(2)
    synced += written[-1]
    rig.clear(OTHER_MODEL)
    rig.sleep(0.01)
    is_cleared = True
    rig.sleep(2)
    crash()
    assert rig.usage.read_bytes or rig.usage.written_bytes > rig.usage.admitted_bytes + len(head) * PAGE_BYTES
    assert not rig.on_disk(written[0]) and len(crashes) > 30
    for left, must_have, was_cleared in crashes:
        (disk := Disk(80 * PAGE_BYTES)).folders = [left]
        after = Rig(disk)  # Its service has lost its state too.
        assert after.get(must_have) == len(must_have)
        for keys in written:
            got = after.get(keys)
            assert got == after.on_disk(keys), "a torn page stayed listed"
        assert not was_cleared or not (after.get(cleared, namespace=OTHER_MODEL) or after.has_bytes_of(cleared))
        assert left.size_bytes <= 82 * PAGE_BYTES and not after.usage.failed_drives
        assert after.on_disk(after.fill(chains(1, 100))[0]) == CHAIN_PAGES


def test_a_loss_of_power_can_tear_what_was_not_synced():
    folder = MemoryFolder({"synced": b"1" * 2048})
    folder.append("synced", b"2" * 2048)
    folder.append("new", b"3" * 2048)
    outcomes = [folder.after_power_loss(seed).files for seed in range(50)]
    assert all(files["synced"].startswith(b"1" * 2048) for files in outcomes)
    assert any("new" not in files for files in outcomes) and any(
        b"\0" * 512 + b"2" in files["synced"] for files in outcomes
    )


def test_recovery_waits_out_a_shortage_of_descriptors():
    rig = Rig()
    written = rig.fill(chains(20))
    rig.disk.folders[0].error = errno.EMFILE
    rig.restart()
    rig.disk.mend()
    rig.sleep(1)
    assert all(rig.get(keys) == CHAIN_PAGES for keys in written) and not rig.node.warnings


def test_what_a_drive_could_not_read_as_it_recovered_is_erased_once_it_can_be():
    rig = Rig()
    (keys, *_) = rig.fill(chains(10))
    rig.disk.folders[0].error = errno.EIO
    rig.restart()
    assert rig.usage.failed_drives and rig.stats()["unerased_bytes"]
    rig.disk.mend()
    rig.sleep(45)
    assert not rig.has_bytes_of(keys) and not rig.stats()["unerased_bytes"]


def test_a_head_in_the_first_region_reclaimed_after_a_restart_is_kept():
    rig, head = Rig(), chain("head", 4)
    rig.fill([head])
    while rig.usage.file_bytes < rig.usage.capacity_bytes - 10 * PAGE_BYTES:
        rig.fill([chain(rig.loop.now, 4)])
    rig.restart()
    assert rig.lookup(head) == 4
    rig.fill(chains(5))
    assert rig.get(head) == 4
