"""The loops over a call's pages, held to the Python that they stand for."""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvstore_proto import native
from tests.proto.native.support import digest, pack

FEW = st.lists(st.integers(0, 3), max_size=20)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=20))
def test_a_chain_ends_where_a_page_is_not_the_parent_of_the_next(pages):
    digests, parents = (b"".join(digest(pair[column]) for pair in pages) for column in range(2))
    starts = [at for at in range(len(pages)) if at == 0 or pages[at][1] != pages[at - 1][0]]
    assert native.chains(digests, parents) == list(zip(starts, [*starts[1:], len(pages)]))
    assert native.split_digests(digests) == [digest(page) for page, _ in pages]


@given(FEW)
def test_ranges_cover_the_holders(numbers):
    numbers = [number * 0x5555 for number in numbers]
    found = native.holder_ranges(pack("H", numbers))
    assert [number for number, _, _ in found] == [number for number, _ in groupby(numbers)]
    assert [number for number, start, stop in found for _ in range(start, stop)] == numbers


@given(st.lists(st.integers(0, 2**32 - 1), min_size=1), st.integers(0, 2**64 - 1))
def test_sizes_are_measured_and_digests_sampled(numbers, salt):
    assert native.measure_sizes(pack("I", numbers)) == (sum(numbers), min(numbers), max(numbers))
    keys = [number << 32 ^ salt for number in numbers]
    digests = b"".join(pack("Q", [0, number << 32]) for number in numbers)
    assert native.sample_digests(digests, salt, 1 << 63) == [key for key in keys if key < 1 << 63]


@given(st.lists(st.binary(max_size=9), max_size=9), st.integers(0, 9), st.integers(0, 9))
def test_records_turn_into_columns_and_back(records, start, length):
    assert native.join_slices(records, start, start + length) == b"".join(one[start:][:length] for one in records)
    assert native.join_slices(records, start) == b"".join(one[start:] for one in records)
    numbered = native.interleave(len(records), (pack("H", range(len(records))), records))
    assert numbered == [pack("H", [at]) + record for at, record in enumerate(records)]


@given(FEW)
def test_each_piece_lies_a_stride_after_that_of_the_page_before(pages):
    addresses = native.piece_addresses(pack("Q", pages), pack("Q", [1 << 40, 7]), pack("Q", [100, 5]))
    assert addresses == pack("Q", [at for page in pages for at in ((1 << 40) + 100 * page, 7 + 5 * page)])


def test_a_bucket_keeps_its_latest_ghosts_and_a_filter_all_of_them():
    table, bits = bytearray(64), bytearray(4096)
    pages = [pack("Q", [page * 977, page << 32 | page * 331]) for page in range(1, 12)]
    for note, page in enumerate(pages[:10]):
        native.add_ghosts(table, bits, page, 5, note)
    native.add_ghosts(table, bits, pages[5], 5, 99)
    for copies in (1, 2):
        assert [native.find_ghost(table * copies, page, 5) for page in pages] == [
            *[None] * 3,
            3,
            4,
            99,
            6,
            7,
            8,
            9,
            None,
        ]
        assert [native.is_in_filter(bits * copies, page, 5) for page in pages] == [True] * 10 + [False]
    assert native.find_ghost(table, pages[9], 1 << 60) is None


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("split_digests", [bytes(17)]),
        ("chains", [bytes(32), bytes(16)]),
        ("join_slices", [[b"a", None], 0]),
        ("join_slices", [[b"a"], -1]),
        ("interleave", [2, (b"abc",)]),
        ("interleave", [2, ([b"a"],)]),
        ("interleave", [1, (b"a",) * 9]),
        ("piece_addresses", [bytes(8), bytes(16), bytes(8)]),
        ("add_ghosts", [bytearray(8), bytearray(64), bytes(16), 0, 0]),
        ("find_ghost", [bytearray(64), b"", 0]),
        ("is_in_filter", [bytes(64), bytes(16), 0]),
    ],
)
def test_arguments_that_do_not_fit_are_refused(name, arguments):
    with pytest.raises((TypeError, ValueError, IndexError)):
        getattr(native, name)(*arguments)
