"""Every path gives the same bytes and checksums."""

import random
import threading

import pytest

from kvstore_proto import native
from kvstore_proto.net.wire import Status
from tests.proto.native.support import (
    SEED,
    Memory,
    checksums_of,
    copy,
    entry,
    later,
    pack,
    random_bodies,
    read,
    reference_crc32c,
)

pytestmark = pytest.mark.usefixtures("each_path")

# Either side of a word, a line, a round of folding and a block of stripes.
EDGE_SIZES = [edge + step for edge in (1, 8, 64, 256, 320, 576, 4096, 4160, 8192) for step in (-1, 0, 1)]
EDGE_BODIES = random_bodies(*EDGE_SIZES, 70_001)
EDGE_CHECKSUMS = pack("I", checksums_of(EDGE_BODIES, reference_crc32c))


@pytest.mark.parametrize(
    ("data", "crc"),
    [
        (b"", 0),
        (b"123456789", 0xE3069283),
        # RFC 3720, appendix B.4
        (bytes(32), 0x8A9136AA),
        (b"\xff" * 32, 0x62A8AB43),
        (bytes(range(32)), 0x46DD794E),
        (bytes(reversed(range(32))), 0x113FDB5C),
    ],
)
def test_known_vectors(data, crc):
    assert native.crc32c(data) == reference_crc32c(data) == crc


def test_every_length_matches_the_reference_and_chains():
    (data,) = random_bodies(9000)
    whole, crc = reference_crc32c(data, SEED), SEED
    for size in range(len(data)):
        assert native.crc32c(data[:size], SEED) == crc
        assert native.crc32c(data[size:], seed=crc) == whole
        crc = reference_crc32c(data[size : size + 1], crc)


def test_copy_at_every_alignment():
    for gap in range(64):
        source = Memory(EDGE_BODIES, filled=True, pieces=1, gap=gap * 5 % 61)
        target = Memory(EDGE_BODIES, filled=False, pieces=1, gap=gap)
        assert copy(source, target) == EDGE_CHECKSUMS
        assert target.holds(EDGE_BODIES)
        assert native.checksums(SEED, target.digests, *target.pieces) == EDGE_CHECKSUMS


def test_how_a_part_is_split_changes_nothing():
    rng = random.Random(0)
    for _ in range(40):
        source = Memory(EDGE_BODIES, filled=True, pieces=rng.randint(1, 9), rng=rng)
        target = Memory(EDGE_BODIES, filled=False, pieces=rng.randint(1, 9), rng=rng)
        assert native.checksums(SEED, source.digests, *source.pieces) == EDGE_CHECKSUMS
        assert copy(source, target) == EDGE_CHECKSUMS
        assert target.holds(EDGE_BODIES)
        assert source.holds(EDGE_BODIES)


def test_parts_without_bytes_need_no_memory():
    no_piece_then_a_null_one = pack("Q", [0]), pack("Q", [0]), pack("I", [0, 1])
    digests = Memory([b"", b""], filled=False).digests
    expected = pack("I", checksums_of([b"", b""], reference_crc32c))
    assert native.checksums(SEED, digests, *no_piece_then_a_null_one) == expected
    entries = b"".join(entry(Status.OK, crc) for crc in checksums_of([b"", b""]))
    assert read([(-1, b"", SEED, digests, *no_piece_then_a_null_one, b"", entries)], later(), 2) == [(0, bytes(2), b"")]
    assert native.checksums(SEED, b"", b"", b"", b"") == b""


def test_checksum_covers_the_bytes_delivered_while_the_source_changes():
    bodies = random_bodies(*[100, 5000, 60_000] * 8)
    source, target = Memory(bodies, filled=True), Memory(bodies, filled=False)
    done = threading.Event()

    def scribble():
        with open("/dev/urandom", "rb", buffering=0) as noise:
            while not done.is_set():
                noise.readinto(source.map)

    scribbler = threading.Thread(target=scribble)
    scribbler.start()
    try:
        seen, deadline = set(), later()
        while len(seen) < 100 and later(0) < deadline:
            delivered = copy(source, target)
            assert delivered == native.checksums(SEED, target.digests, *target.pieces)
            seen.add(delivered)
    finally:
        done.set()
        scribbler.join()
    assert len(seen) > 1
