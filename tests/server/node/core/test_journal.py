"""The table that a node saves with its keeper, and the erasing of its free space."""

import struct

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_proto.native import crc32c
from kvstore_proto.net.wire import EXTENT, GRANULE_BYTES, SEGMENT_SHIFT, footprint
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core import maintenance, records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.core.records import EXTENTS, Partition
from kvstore_server.node.core.restore import restore
from tests.server.meta.model import MODEL, PAGE, chain
from tests.support.memory import TableFile

SEGMENTS = [4096, 2048 + 17]
PAGES = chain("page", 24)


def granules(extents):
    return {at for start, length in EXTENT.iter_unpack(extents) for at in range(start, start + length, GRANULE_BYTES)}


class Host:
    """`written` has each granule that holds bytes."""

    def __init__(self, segments=SEGMENTS):
        self.segments, self.file, self.written, self.now = segments, TableFile(), set(), 0.0
        self.start(is_used=False)

    def start(self, is_used=True):
        core, self.erasing = Core(self.segments), b""
        self.table, self.maintenance = core.table, Maintenance(core, self.now)
        return restore(self.table, self.segments, Journal(self.file), is_used)

    @property
    def partition(self):
        return Partition(MODEL, self.table.epochs.floor, PAGE)

    def write(self, digests, size_bytes):
        sizes, needed = [size_bytes] * len(digests), footprint(size_bytes) * len(digests)
        if space := self.table.reserve(sizes, needed):
            self.written |= granules(b"".join(space))
            self.table.store(self.partition, digests, records.make(sizes, digests, sizes, space, self.now), needed)

    def held(self):
        return {(name, *entry) for name, held in self.table.partitions.items() for entry in held.items()}

    def in_use(self):
        return granules(b"".join(record[EXTENTS] for _, _, record in self.held()))

    def step(self):
        """The extents of one erase are overwritten at the next step, so that other changes can come between."""
        assert not granules(self.erasing) & self.in_use()
        self.written -= granules(self.erasing)
        self.table.space.end_erase(self.erasing)
        is_busy = self.maintenance.step(self.now)
        self.erasing = self.table.space.begin_erase()
        return is_busy or self.erasing

    def settle(self):
        while self.step():
            pass


_some_pages = st.lists(st.sampled_from(PAGES), min_size=1, max_size=6, unique=True)
_changes = st.lists(
    st.one_of(
        st.tuples(st.just("write"), _some_pages, st.integers(1, 700)),
        st.tuples(st.sampled_from(["drop", "renew"]), _some_pages),
        st.tuples(st.sampled_from(["clear", "step", "step", "restart"])),
    ),
    max_size=40,
)


@settings(deadline=None, max_examples=150)
@given(_changes)
def test_a_restart_at_any_step_gives_the_same_table_and_all_else_is_erased(changes):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_SPARE_ITEMS", "_ITEMS_A_PARTITION"):  # The journal is then shortened often.
            patch.setattr(maintenance, name, 4)
        host = Host()
        host.table.set_rules(Epochs(), 1e9)
        for change in [*changes, ("step",)]:
            host.now += 1
            match change:
                case "write", digests, size_bytes:
                    host.write(digests, size_bytes)
                case "drop", digests:
                    host.table.drop(host.partition, digests)
                case "renew", digests:
                    host.table.renew(host.partition, digests, host.now)
                case ("clear",):
                    host.table.set_rules(Epochs(host.table.epochs.floor + 1), 1e9)
                case ("step",):
                    host.step()
                case ("restart",):
                    before = host.held(), host.table.epochs, 1e9
                    assert host.start() == "" and (host.held(), host.table.epochs, host.table.page_ttl_s) == before
            assert host.table.unerased_bytes >= GRANULE_BYTES * len(host.written - host.in_use())
        host.settle()
    used_bytes = GRANULE_BYTES * len(host.in_use())
    assert host.written == host.in_use() and host.table.unerased_bytes == 0
    assert host.table.space.free_bytes + used_bytes == host.table.space.capacity_bytes
    assert sum(held.size_bytes for held in host.table.partitions.values()) == used_bytes


def test_any_torn_or_flipped_byte_leaves_a_table_that_once_was():
    host, past = Host(), [set()]
    for change in (lambda: host.write(PAGES[:2], 100), lambda: host.table.drop(host.partition, PAGES[:1])) * 2:
        change()
        past.append(host.held())
    whole = bytes(host.file.data)
    for at in range(len(whole)):
        host.file.data = bytearray(whole[:at])
        host.start()
        assert host.held() in past
        host.file.data = bytearray(whole)
        host.file.data[at] ^= 0x40
        assert host.start() and host.held() in past


@pytest.mark.parametrize(
    "extents",
    [(0, 64), (4096, 64), (1 << SEGMENT_SHIFT | 2048, 64), (2 << SEGMENT_SHIFT, 64), (130, 64), (128, 65), (2**63, 64)],
    ids=["another's", "past the end", "in the odd bytes", "no such segment", "unaligned", "too long", "huge"],
)
def test_space_that_a_part_cannot_have_is_not_believed(extents):
    host = Host()
    host.write(PAGES[:1], 64)
    host.table.journal.stored(host.partition, PAGES[1:2], records.make([64], PAGES, [0], [EXTENT.pack(*extents)], 0))
    assert "space that they cannot have" in host.start() and not host.held()


def test_a_table_of_format_1_opens():
    """It is built as docs/protocol.md says. A keeper may hand such a table to any later release."""

    def entry(*fields):
        payload = msgpack.packb(fields)
        return struct.pack("<II", len(payload), crc32c(payload)) + payload

    def record(offset):
        return struct.pack("<dI16sIIIQQ", 12.5, 100, bytes(16), 0, 0xC0FFEE, 1, 1 << 48 | offset, 100)

    host, header = Host(), struct.pack("<16sIQ", b"kvstore-table\n", 1, 32)
    host.file.data[:] = header + struct.pack("<I", crc32c(header)) + entry(0, 77, False, 60.0, 5, {}, ["meta:5000"])
    host.file.data += entry(1, MODEL, 5, PAGE, PAGES[:2], [record(0), record(128)]) + entry(
        2, MODEL, 5, PAGE, PAGES[:1]
    )
    assert host.start() == "" and (host.table.incarnation, host.table.page_ttl_s) == (77, 60)
    made = records.make([100], [bytes(16)], [0xC0FFEE], [EXTENT.pack(1 << SEGMENT_SHIFT | 128, 100)], 12.5)
    assert host.held() == {(Partition(MODEL, 5, PAGE), PAGES[1], *made)}


def test_the_journal_stays_in_proportion_to_the_table():
    host, pages = Host([1 << 20]), chain("many", 4000)
    for _ in range(30):
        host.table.drop(host.partition, pages)
        host.write(pages, 64)
        host.settle()
    assert len(host.file.data) - host.file.data.rfind(bytes(4096)) < 400 * len(pages) < len(host.file.data) / 4


def test_a_journal_that_could_not_be_written_is_not_read_and_is_made_again():
    host = Host()
    host.write(PAGES[:4], 100)
    host.file.is_full = True
    host.table.drop(host.partition, PAGES[:2])
    assert not host.file.data
    host.file.is_full = False
    host.settle()
    before = host.held()
    assert host.start() == "" and host.held() == before and len(before) == 2


def test_a_clear_erases_what_was_dropped_before():
    host = Host()
    host.write(PAGES[:4], 100)
    host.table.drop(host.partition, PAGES[:2])
    host.table.set_rules(Epochs(1), 0)
    host.settle()
    assert not host.written


@pytest.mark.parametrize("steps", range(4))
def test_a_table_that_joins_another_cluster_during_a_rewrite_starts_afresh(steps):
    host = Host()
    assert host.table.join(["a:1", "b:1"]) and host.table.join(["b:1", "c:1"])
    host.table.set_rules(Epochs(7), 0)
    host.write(PAGES[:4], 100)
    host.table.journal.items = 10**6
    for _ in range(steps):
        host.step()
    assert not host.table.join(["a:1"]) and host.table.epochs == Epochs()
    host.write(PAGES[4:], 100)
    host.settle()
    held = host.held()
    assert host.start() == "" and host.held() == held and len(held) == 20 and host.written == host.in_use()


def test_setting_a_ttl_erases_what_was_evicted_before():
    host = Host()
    host.write(PAGES[:4], 100)
    host.table.drop(host.partition, PAGES[:2])
    host.settle()
    assert host.written > host.in_use()
    host.table.set_rules(Epochs(), 60)
    host.settle()
    assert host.written == host.in_use()
