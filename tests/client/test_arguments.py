"""What `Client` takes as keys, pages and addresses, and what it says of wrong ones. test_tensors.py has torch."""

import ctypes
import mmap

import numpy
import pytest
from xxhash import xxh3_128_digest

from kvstore_proto.limits import MAX_PART_BYTES
from kvstore_proto.pages.digests import digest_keys

KEYS = ["a", "b"]
GOOD = bytearray(4)
ADDRESS = ctypes.addressof(ctypes.c_char.from_buffer(GOOD))


@pytest.fixture
def client(shared_cluster, request):
    with shared_cluster.client(request.node.name) as client:
        yield client


def test_a_str_is_the_same_key_as_its_utf8(client):
    assert client.put(["键", b"\xff\0", b""], [b"1", b"2", b"3"], prefix=[b"\xfe"]) == [True] * 3
    pages = [bytearray(1) for _ in range(3)]
    assert client.get(["键".encode(), b"\xff\0", ""], pages) == [True] * 3 and pages == [b"1", b"2", b"3"]
    assert client.contains([b"\xff", "\xff\0", "\udcff\0", b"\xff\0".hex()]) == [False] * 4
    assert client.lookup((key for key in ["键", b"\xff\0", "absent"]), prefix=[b"\xfe"]) == 2


def test_a_keys_digest_does_not_depend_on_its_neighbours():
    expected = [xxh3_128_digest(key) for key in (b"a", b"\xed\xa0\x80", b"\xff")]
    for count in (1, 2, 3):
        assert digest_keys(["a", "\ud800", b"\xff"][:count]) == b"".join(expected[:count])


def test_keys_prefixes_and_addresses_need_not_be_lists(client):
    assert client.put(numpy.array(KEYS), numpy.ones((2, 2), "u1"), prefix=None) == [True] * 2
    assert client.lookup(dict.fromkeys(KEYS), prefix=numpy.array(["x", "y"])) == 2
    assert client.lookup(iter(KEYS), prefix=[None, "y"]) == client.lookup(KEYS, prefix="") == 2
    assert client.get_into(tuple(KEYS), numpy.array([ADDRESS, ADDRESS + 2]), numpy.full(2, 2)) == [True] * 2
    assert client.put_from(["c"], [0, ADDRESS], [0, 4]) == [True]


def test_arrays_of_any_plain_dtype_and_shape_are_filled_in_place(client):
    dtypes = ["?", "f2", ">i4", "c16", ">g", "M8[s]", "m8[ns]", "S3", "U2", "V5", [("Oh", "i4")], [("at", "M8[s]")]]
    for dtype in map(numpy.dtype, dtypes):
        for shape in [(), (2, 3)]:
            source, target = numpy.zeros(shape, dtype), numpy.zeros(shape, dtype)
            source.reshape(-1).view("u1")[:] = 1
            keys = [f"{dtype} {shape}"]
            assert client.put(keys, [[source, numpy.zeros((0, 2), dtype)]]) == client.get(keys, [target]) == [True]
            assert target.tobytes() == source.tobytes()


def released_view():
    with memoryview(bytearray(4)) as view:
        return view


@pytest.mark.parametrize(
    ("page", "error", "words"),
    [
        ("text", TypeError, "is of type str.*encode it"),
        (None, TypeError, "is of type NoneType.*pass bytes"),
        (numpy.zeros(8)[::2], BufferError, "is not contiguous.*ascontiguousarray"),
        (numpy.zeros((2, 3), order="F"), BufferError, "is not contiguous"),
        (numpy.zeros(8, "M8[s]")[::2], BufferError, "is not contiguous"),
        (numpy.zeros(2, object), ValueError, "holds references"),
        (memoryview(numpy.zeros(2, object)), ValueError, "holds references"),
        (numpy.zeros(2, [("a", "i4"), ("b", "O")]), ValueError, "holds references"),
        (numpy.zeros(2, [("a", "M8[s]"), ("b", "O")]), ValueError, "holds references"),
        (released_view(), ValueError, "cannot be used.*released"),
    ],
)
def test_a_wrong_page_is_named_and_nothing_is_stored(client, page, error, words):
    for call in (client.put, client.get):
        with pytest.raises(error, match=rf"^pages\[1\] {words}"):
            call(KEYS, [[GOOD, GOOD], page])
        with pytest.raises(error, match=rf"^pages\[1\]\[2\] {words}"):
            call(KEYS, [GOOD, [GOOD, GOOD, page]])
    assert client.contains(KEYS) == [False] * 2


@pytest.mark.parametrize("page", [b"1234", numpy.frombuffer(bytes(8), "u1"), numpy.frombuffer(bytes(8), "M8[s]")])
def test_a_read_only_page_can_be_put_and_is_named_by_get(client, page):
    assert client.put(KEYS, [GOOD, page]) == [True] * 2
    with pytest.raises(TypeError, match=r"^pages\[1\] is read-only"):
        client.get(KEYS, [GOOD, page])


@pytest.mark.parametrize(
    ("method", "arguments", "error", "words"),
    [
        ("lookup", [["a", 7]], TypeError, r"keys\[1\] must be a str or bytes, not int"),
        ("lookup", [iter(["a", b"b", None])], TypeError, r"keys\[2\] must be"),
        ("contains", [None], TypeError, "keys must be a list"),
        ("contains", [b"key"], TypeError, "keys must be .* not one string"),
        ("put", [["\ud800", 1.5], [GOOD, GOOD]], TypeError, r"keys\[1\] must be"),
        ("get_into", [[GOOD], [ADDRESS], [4]], TypeError, r"keys\[0\] must be"),
        ("lookup", [KEYS, "key"], TypeError, "prefix must be .* not one string"),
        ("lookup", [KEYS, 7], TypeError, "prefix must be a list"),
        ("lookup", [KEYS, {"a"}], TypeError, "prefix must be a list"),
        ("put", [KEYS, [GOOD, GOOD], ["a", 7]], TypeError, r"prefix\[1\] must be"),
        ("put", [KEYS, None], TypeError, "pages must be a list"),
        ("put", [[b"a"], {b"a": GOOD}], TypeError, "pages must be a list of pages, not dict"),
        ("put", [["a"], GOOD], ValueError, "1 keys came with 4 pages: pass a list"),
        ("put", [KEYS, [GOOD, b""]], ValueError, r"pages\[1\] has 0 bytes"),
        ("get", [KEYS, [[GOOD, GOOD], []]], ValueError, r"pages\[1\] has 0 bytes"),
        ("put_from", [KEYS, ADDRESS, [2, 2]], TypeError, "addresses must be a list"),
        ("put_from", [KEYS, bytes(16), [2, 2]], ValueError, "addresses must be a list"),
        ("put_from", [KEYS, [ADDRESS, GOOD], [2, 2]], TypeError, r"addresses\[1\] must be an int"),
        ("put_from", [KEYS, [ADDRESS, 1 << 64], [2, 2]], ValueError, r"addresses\[1\] is too large"),
        ("put_from", [KEYS, [ADDRESS, (1 << 64) - 1], [2, 2]], ValueError, r"addresses\[1\] is 0xf+, where"),
        ("get_into", [KEYS, [ADDRESS, 0], [2, 2]], ValueError, r"addresses\[1\] is 0x0, where"),
        ("get_into", [KEYS, [ADDRESS] * 2, [2, 2.0]], TypeError, r"sizes\[1\] must be an int, not float"),
        ("get_into", [KEYS, [ADDRESS] * 2, [2, -2]], ValueError, r"sizes\[1\] is negative"),
        ("get_into", [KEYS, [ADDRESS] * 2, [2, 0]], ValueError, r"the page of sizes\[1\] has 0 bytes"),
        ("get_into", [KEYS, [ADDRESS] * 4, [1, 1, 0, 0]], ValueError, r"the page of sizes\[2:4\] has 0 bytes"),
        ("get_into", [KEYS, [ADDRESS], [2, 2]], ValueError, "1 addresses came with 2 sizes"),
        ("get_into", [[], [ADDRESS], [2]], ValueError, "1 addresses came with 0 keys"),
    ],
)
def test_a_wrong_argument_is_named(client, method, arguments, error, words):
    with pytest.raises(error, match=f"^{words}"):
        getattr(client, method)(*arguments)


def test_a_page_over_the_limit_is_named(client):
    with pytest.raises(ValueError, match=r"^pages\[1\] has 1074790400 bytes.*split it"):
        client.put(KEYS, [GOOD, [mmap.mmap(-1, 1 << 20)] * ((MAX_PART_BYTES >> 20) + 1)])
