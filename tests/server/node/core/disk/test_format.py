"""The reader of the disk's files, fuzzed."""

import math
import struct

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_proto import native
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core.disk import format
from kvstore_server.node.core.records import Partition
from tests.server.node.core.disk.rig import MODEL, PAGE_BYTES, Rig, chains
from tests.simulator.disk import Disk
from tests.support.disk import MemoryFolder

MAGIC = b"kvstore\xd1"
U32, DIGESTS = st.integers(0, 2**32 - 1), st.binary(min_size=16, max_size=16)
OFFSETS = st.sampled_from([0, 1, PAGE_BYTES]) | U32
ROWS = st.builds(format.Row, DIGESTS, DIGESTS, st.floats(), OFFSETS, OFFSETS, U32)
NAMES = st.sampled_from([MODEL.encoded, b""]) | st.binary(max_size=20)
PARTITIONS = st.builds(Partition, NAMES, st.sampled_from([0, 1, 2**64 - 1]), NAMES)
CHUNKS = st.builds(format.Chunk, PARTITIONS, st.floats(-1e308, 1e308), st.lists(ROWS, max_size=4))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.binary() | st.text(),
    lambda inner: st.lists(inner, max_size=7) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def sealed(payload, its_format=format.FORMAT):
    """With a checksum that holds, so that the reader looks inside."""
    head = struct.pack("<II", its_format, len(payload))
    return MAGIC + head + struct.pack("<I", native.crc32c(head + payload)) + payload


def with_one_field_changed(fields):
    return st.builds(
        lambda at, value: sealed(msgpack.packb([*fields[:at], value, *fields[at + 1 :]])),
        st.integers(0, len(fields)),
        VALUES,
    )


RUBBISH = st.binary() | st.binary().map(MAGIC.__add__) | st.binary().map(sealed) | VALUES.map(msgpack.packb).map(sealed)
INDEXES = st.lists(
    RUBBISH | st.lists(CHUNKS).map(format.pack_index) | with_one_field_changed([b"n", 0, b"p", 1.0, bytes(52)]),
    max_size=3,
).map(b"".join)
RULES = RUBBISH | with_one_field_changed([0, {}, 0.0, ["the service"], 0.0, 1, 10**6])


@given(st.lists(CHUNKS, min_size=1, max_size=4), st.data())
def test_a_changed_byte_costs_its_chunk_and_no_other(chunks, data):
    packed = [format.pack_index([chunk]) for chunk in chunks]
    assert format.parse_index(b"".join(packed))[1]
    harmed = data.draw(st.integers(0, len(chunks) - 1))
    at, changed = data.draw(st.integers(0, len(packed[harmed]) - 1)), bytearray(packed[harmed])
    changed[at] ^= data.draw(st.integers(1, 255))
    found, is_sound = format.parse_index(b"".join([*packed[:harmed], changed, *packed[harmed + 1 :]]))
    assert not is_sound and repr(found) == repr(chunks[:harmed] + chunks[harmed + 1 :])


def check_node_works(index, rules):
    files = {format.index_name(5): index, format.pages_name(5): bytes(2 * PAGE_BYTES), format.RULES_NAME: rules}
    (disk := Disk(64 * PAGE_BYTES)).folders = [MemoryFolder(files)]
    rig = Rig(disk)
    rig.sleep(1)
    written = rig.fill(chains(9))  # These take the disk past the region, which is then reclaimed.
    assert rig.on_disk(written[-1]) == 8 and not rig.usage.failed_drives
    assert [event["kind"] for event in rig.stats()["events"]].count("node_joined") == 1


@settings(max_examples=15, deadline=None)
@given(INDEXES, RULES)
def test_a_node_works_whatever_its_files_hold(index, rules):
    check_node_works(index, rules)


@pytest.mark.slow
@settings(max_examples=400, deadline=None)
@given(INDEXES, RULES)
def test_a_node_works_whatever_its_files_hold_at_length(index, rules):
    check_node_works(index, rules)


def test_an_index_of_nothing_but_long_bad_chunks_is_given_up_on():
    bad = MAGIC + struct.pack("<III", format.FORMAT, 1 << 20, 0)
    assert format.parse_index(bad * 1_000_000) == ([], False)


def test_rules_come_back_as_they_were_and_later_fields_are_passed_over():
    rules = format.Rules(Epochs(3, {"ab": 7}), 60.0, ["host:1"], 1.8e9, 2**64 - 1, 10**12)
    assert format.parse_rules(format.pack_rules(rules)) == rules
    assert format.parse_rules(sealed(msgpack.packb([3, {"ab": 7}, *rules[1:], math.pi]))) == rules


def test_rules_of_a_later_format_are_refused():
    with pytest.raises(format.LaterFormatError, match="of format 2"):
        format.parse_rules(sealed(b"", 2))
