"""Cleared and expired pages leave the disk and the staging memory, and never come back."""

import errno

import pytest

from kvstore_proto.pages.epochs import Epochs
from tests.server.node.core.disk.rig import CHAIN_PAGES, OTHER_MODEL, Rig, chains
from tests.simulator.ledger import digests_of
from tests.simulator.node import mark_of
from tests.support.pages import chain

TTL_S = 100


def mixed(rig):
    """Two models' pages, in the same regions. The first ones are only on disk."""
    ours, theirs = [chain(f"ours {n}", 3) for n in range(30)], [chain(f"theirs {n}", 3) for n in range(30)]
    for one, other in zip(ours, theirs):
        rig.put(one), rig.put(other, namespace=OTHER_MODEL)
        rig.sleep(0.02)
    rig.sleep(2)
    return ([key for keys in each for key in keys] for each in (ours, theirs))


def test_a_clear_erases_its_pages_from_regions_that_others_share_and_from_the_staging_memory():
    rig = Rig()
    ours, theirs = mixed(rig)
    assert rig.get(ours) == 90
    rig.disk.latency_s = 0.2
    rig.clear()
    assert rig.has_bytes_of(ours) and rig.stats()["unerased_bytes"] and not rig.get(ours)
    rig.disk.latency_s = 0.0005
    rig.sleep(21)
    assert not rig.has_bytes_of(ours) and not rig.stats()["unerased_bytes"]
    assert not any(rig.disk.holds(digest) or mark_of(digest, 0) in rig.node._segments[1] for digest in digests_of(ours))
    rig.restart()
    assert rig.get(theirs, namespace=OTHER_MODEL) == 90 and not rig.node.warnings


def test_a_clear_while_the_node_is_down_is_erased_when_it_returns():
    rig = Rig()
    ours, theirs = mixed(rig)
    rig.node.kill()
    rig.clear()
    rig.restart()
    assert not rig.lookup(ours) and not rig.has_bytes_of(ours) and rig.get(theirs, namespace=OTHER_MODEL) == 90


def test_a_clear_that_was_not_yet_erased_holds_even_if_the_service_forgets_it():
    rig = Rig()
    ours, _ = mixed(rig)
    rig.disk.latency_s = 0.05
    rig.clear()
    rig.sleep(0.1)
    rig.node.kill()
    assert rig.has_bytes_of(ours)
    rig.cluster.service.saved_epochs, rig.disk.latency_s = Epochs(), 0.0005
    rig.cluster.restart_service()
    rig.restart()
    assert not rig.get(ours) and not rig.has_bytes_of(ours)


def test_pages_that_are_cleared_while_they_are_being_written_are_erased():
    rig = Rig()
    rig.disk.latency_s = 0.5
    rig.put(keys := chain("late", 4))
    rig.sleep(0.01)
    rig.clear()
    rig.sleep(30)
    assert rig.usage.admitted_bytes and not rig.has_bytes_of(keys)


def test_a_drive_that_was_taken_out_is_still_erased_if_it_can_be():
    rig = Rig()
    ours, _ = mixed(rig)
    rig.disk.folders[0].error = errno.ENOSPC
    rig.fill(chains(1))
    assert rig.usage.failed_drives and rig.has_bytes_of(ours)
    rig.clear()
    rig.sleep(30)
    assert not rig.has_bytes_of(ours)


@pytest.mark.parametrize("has_service", [True, False])
def test_expired_pages_are_erased_within_a_minute_and_those_in_use_stay(has_service):
    rig = Rig(ttl_s=TTL_S)
    ours, theirs = mixed(rig)
    rig.sleep(0.8 * TTL_S)
    assert rig.get(theirs, namespace=OTHER_MODEL) == 90
    rig.sleep(1)
    if not has_service:
        rig.cluster.service.kill()
    rig.sleep(0.2 * TTL_S + 30)
    assert not rig.has_bytes_of(ours) and rig.on_disk(theirs) == 90
    assert not has_service or (not rig.lookup(ours) and rig.stats()["misses"]["expired"] == 90)


def test_a_restart_keeps_each_pages_age():
    rig = Rig(ttl_s=TTL_S)
    used, unused, *_ = rig.fill(chains(20))
    rig.sleep(0.5 * TTL_S)
    rig.lookup(used)
    rig.sleep(25)
    rig.cluster.service.kill()
    rig.restart(after_s=0.3 * TTL_S)
    assert (rig.on_disk(used), rig.on_disk(unused), rig.has_bytes_of(unused)) == (CHAIN_PAGES, 0, False)
    rig.cluster.restart_service()
    rig.sleep(0.5 * TTL_S + 20)
    assert not rig.has_bytes_of(used)


def test_cleared_bytes_beside_pages_that_are_read_all_the_time_leave_the_staging_memory():
    rig, kept = Rig(), chain("kept", 2)
    rig.fill([kept[:1]]), rig.fill([cleared := chain("cleared", 1)], namespace=OTHER_MODEL), rig.fill([kept[1:]])
    rig.fill(chains(10))
    rig.client.version, mark = 1, mark_of(*digests_of(cleared), 0)
    assert rig.get(kept) == 2 and mark in rig.node._segments[1]
    rig.clear(OTHER_MODEL)
    for _ in range(55):
        assert rig.get(kept) == 2
        rig.sleep(1)
    assert mark not in rig.node._segments[1]
