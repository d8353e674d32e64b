"""What a node tells those who follow the pages that leave it."""

import pytest

from kvstore_client.parts import Batch, Part
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PARTS, MAX_NODE_REQUEST_PAGES
from kvstore_proto.pages.digests import DIGEST_BYTES, digest_keys, split_digests
from kvstore_server.node.core import removals
from kvstore_server.node.core.records import Partition
from kvstore_server.node.core.removals import MAX_PARTS, Removals
from kvstore_server.node.core.requests import follow_of
from tests.server.node.core.disk.rig import MODEL, OTHER_MODEL, PAGE_BYTES, Rig, chains
from tests.support.pages import chain

OURS, THEIRS = Partition(b"ours", 0, b"part"), Partition(b"theirs", 0, b"part")
ONE, TWO = split_digests(digest_keys(["one", "two"]))
REQUEST = {"namespace": MODEL.encoded, "parts": [Part().encoded], "cursor": 0, "digests": b""}


def follow(rig, cursor=0, keys=(), **fields):
    return rig.node.core.follow(follow_of(REQUEST | {"cursor": cursor, "digests": digest_keys(keys)} | fields))


def digests(keys):
    return set(split_digests(digest_keys(keys)))


@pytest.fixture
def feed():
    feed = Removals()
    assert feed.since(0, [OURS]) is None
    return feed


def test_each_reader_gets_its_own_partitions_from_its_own_cursor(feed):
    feed.note(OURS, [ONE])
    later = feed.cursor
    feed.note(THEIRS, [ONE]), feed.note(OURS, [TWO])
    assert set(feed.since(0, [OURS])) == {ONE, TWO} and feed.since(later, [OURS]) == [TWO]
    assert feed.since(0, [THEIRS]) == [ONE] and feed.since(feed.cursor, [OURS]) == []
    assert feed.since(feed.cursor + 1, [OURS]) is None


def test_a_reader_that_falls_behind_another_is_told_so(feed):
    feed.note(OURS, [ONE] * MAX_PARTS)
    assert len(feed.since(0, [OURS])) == MAX_PARTS
    later = feed.cursor
    feed.note(OURS, [TWO])
    assert feed.since(later, [OURS]) == [TWO] and feed.since(0, [OURS]) is None


def test_a_feed_that_nobody_reads_any_more_is_emptied_and_no_cursor_outlasts_that(feed):
    feed.note(OURS, [ONE] * (MAX_PARTS + 1))
    feed.note(OURS, [TWO])
    assert not feed._entries
    last = feed.cursor
    assert feed.since(last, [OURS]) is None
    assert [feed.since(cursor, [OURS]) for cursor in range(last)] == [None] * last
    feed.note(OURS, [TWO])
    assert feed.since(last, [OURS]) == [TWO]


def test_nothing_is_kept_until_someone_follows():
    rig = Rig()
    first, *_ = rig.fill(chains(100))
    assert not rig.in_dram(first) and not rig.on_disk(first)
    assert not rig.node.core.table.removals._entries and follow(rig)["gone"] is None


def test_a_page_is_gone_only_once_it_has_left_both_tiers():
    rig = Rig()
    cursor, (first, *_) = follow(rig)["cursor"], rig.fill(chains(20))
    assert not rig.in_dram(first) and rig.on_disk(first) == len(first)
    answer = follow(rig, cursor, [*first, "never written"])
    assert answer["gone"] == b"" and answer["held"] == b"\1" * len(first) + b"\0"
    rig.fill(chains(80, start=20))
    keys = [key for keys in chains(100) for key in keys]
    lost = [key for key in keys if not rig.in_dram([key]) and not rig.on_disk([key])]
    assert first[-1] in lost and set(split_digests(follow(rig, answer["cursor"])["gone"])) == digests(lost)


def test_pages_that_expire_leave_both_tiers():
    rig = Rig(ttl_s=10)
    keys = [key for keys in rig.fill(chains(20)) for key in keys]
    answer = follow(rig, keys=keys)
    assert all(answer["held"])
    rig.sleep(15)
    assert set(split_digests(follow(rig, answer["cursor"])["gone"])) == digests(keys)


def test_a_page_that_was_written_again_is_not_gone_and_one_that_lacks_a_part_is():
    rig, parts, keys = Rig(), [Part("kv", shard, 2) for shard in range(2)], chain("a", 3)
    names = [part.encoded for part in parts]
    rig.put(keys, part=parts[0]), rig.put(keys, part=parts[1])
    rig.sleep(1)
    cursor, table = follow(rig, parts=names)["cursor"], rig.node.core.table
    for tier in (table, table.disk):
        tier.drop(Partition(MODEL.encoded, 0, names[1]), list(digests(keys[1:])))
    rig.run(rig.client.get(MODEL, Batch(parts[1], keys, [0] * 3, [PAGE_BYTES] * 3)))  # The service learns of the loss.
    rig.put(keys[1:2], keys[:1], part=parts[1])
    answer = follow(rig, cursor, keys, parts=names)
    assert answer["held"] == b"\1\1\0" and answer["gone"] == digest_keys(keys[2:])


def test_clearing_a_full_disk_does_not_overflow_the_feed_of_other_namespaces(monkeypatch):
    monkeypatch.setattr(removals, "MAX_PARTS", 100)
    rig = Rig()
    rig.fill(chains(40), namespace=OTHER_MODEL)
    cursor = follow(rig)["cursor"]
    rig.clear(OTHER_MODEL)
    rig.sleep(21)
    assert not rig.node.tier.table.partitions and follow(rig, cursor)["gone"] == b""


@pytest.mark.parametrize(
    "fields",
    [
        {"parts": []},
        {"parts": [[]]},
        {"parts": b"part"},
        {"parts": [b""] * (MAX_CALL_PARTS + 1)},
        {"cursor": -1},
        {"namespace": None},
        {"digests": bytes(DIGEST_BYTES + 1)},
        {"parts": [b"one", b"two"], "digests": bytes(DIGEST_BYTES * (MAX_NODE_REQUEST_PAGES // 2 + 1))},
    ],
)
def test_a_malformed_request_is_refused(fields):
    with pytest.raises(RefusedError):
        follow_of(REQUEST | fields)
