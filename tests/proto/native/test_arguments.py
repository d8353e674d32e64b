import ctypes
import math
import re

import numpy as np
import pytest

from kvstore_proto import native
from tests.proto.native.support import address_of, later, pack

DIGEST, ONE = bytes(16), pack("I", [1])


def u64(*numbers):
    return pack("Q", numbers)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((-1, DIGEST, u64(8), u64(0), ONE), "seed must be from 0 to 4294967295, not -1"),
        ((2**32, DIGEST, u64(8), u64(0), ONE), "seed must be"),
        ((2**70, DIGEST, u64(8), u64(0), ONE), "seed must be"),
        ((0, bytes(15), u64(8), u64(0), ONE), "digests must hold 1 items of 16 bytes, but has 15"),
        ((0, DIGEST, bytes(9), u64(0), ONE), "addresses must hold"),
        ((0, DIGEST, u64(8), u64(0, 0), ONE), "sizes must hold"),
        ((0, DIGEST, u64(8), u64(0), bytes(5)), "counts must hold"),
        ((0, DIGEST, u64(8), u64(0), pack("I", [0])), "counts must add up to 1, but add up to 0"),
        ((0, DIGEST * 2, u64(8), u64(0), pack("I", [2**32 - 1, 2])), "counts must add up to 1"),
        ((0, DIGEST, u64(0), u64(1), ONE), "piece 0 cannot be memory"),
        ((0, DIGEST, u64(8), u64(2**63), ONE), "piece 0 cannot be memory"),
        ((0, DIGEST, u64(2**64 - 1), u64(2), ONE), "piece 0 cannot be memory"),
        ((0, DIGEST, u64(8) * 4, u64(2**62) * 4, pack("I", [4])), "sizes add up to more"),
    ],
)
def test_bad_pieces_are_refused_by_every_call(arguments, complaint):
    for call in (
        lambda: native.checksums(*arguments),
        lambda: native.read([(-1, b"", *arguments, b"", b"")], later(), 1),
        lambda: native.read([(-1, b"", *arguments, None)], later(), 1),
        lambda: native.write([(-1, b"", *arguments, None)], later(), 1),
    ):
        with pytest.raises(ValueError, match=re.escape(complaint)):
            call()


@pytest.mark.parametrize(
    ("extents", "segments", "complaint"),
    [
        (bytes(17), u64(4096, 100), "extents must hold"),
        (u64(0, 101), u64(4096, 100), "extent 0 lies outside"),
        (u64(0, 1, 101, 0), u64(4096, 100), "extent 1 lies outside"),
        (u64(1, 2**64 - 1), u64(4096, 100), "extent 0 lies outside"),
        (u64(1 << 48, 1), u64(4096, 100), "of segment 1"),
        (u64(0, 1), bytes(17), "segments must hold"),
        (u64(0, 1), u64(0, 100), "segment 0 cannot be memory"),
    ],
)
def test_bad_extents_are_refused(extents, segments, complaint):
    with pytest.raises(ValueError, match=complaint):
        native.send(-1, b"", extents, segments, pack("i", [-1]), later())
    with pytest.raises(ValueError, match=complaint):
        native.receive(-1, 0, DIGEST, extents, pack("I", [len(extents) // 16]), segments, 0, later())
    with pytest.raises(ValueError, match=complaint):
        native.erase(extents, segments)


def test_erase_zeroes_its_extents_and_no_other_byte():
    first, second = bytearray(b"abcdef"), bytearray(b"uvwxyz")
    native.erase(u64(1, 2, 5, 1, 1 << 48, 3), u64(address_of(first), 6, address_of(second), 6))
    assert (first, second) == (b"a\0\0de\0", b"\0\0\0xyz")


@pytest.mark.parametrize(
    ("call", "arguments", "error", "complaint"),
    [
        (native.read, ([], 0.0, 0), ValueError, "threads must be from 1"),
        (native.read, ([[]], 0.0, 1), TypeError, "a node request must be a tuple"),
        (native.read, ([(1, 2)], 0.0, 1), TypeError, "8 arguments"),
        (native.exchange, (-1, b"", math.nan), ValueError, "not nan"),
        (native.exchange, (-1, bytearray(1), 0.0), TypeError, "expected bytes"),
        (native.send, (-1, b"", b"", u64(4096, 1), b"", 0.0), ValueError, "segment_fds must hold 1"),
        (native.receive, (-1, 0, b"", b"", b"", b"", -1, 0.0), ValueError, "trailer_size must be"),
        (native.use_path, ("abacus",), ValueError, "no path named 'abacus'"),
        (native.addresses_of, ([b"bytes"], False), TypeError, "buffer 0 must be a memoryview"),
        (native.addresses_of, ([memoryview(bytearray(1)), memoryview(b"x")], True), TypeError, "1 is read-only"),
        (native.addresses_of, ([memoryview(bytearray(8))[::2]], True), BufferError, "0 is not contiguous"),
        (native.addresses_of, ([memoryview(np.zeros((2, 3), order="F"))], False), BufferError, "not contiguous"),
    ],
)
def test_other_bad_arguments(call, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        call(*arguments)


def test_a_released_view_has_no_address():
    view = memoryview(bytearray(1))
    view.release()
    with pytest.raises(ValueError, match="released"):
        native.addresses_of([view], False)


def test_addresses_are_those_of_the_buffers():
    array = np.zeros((4, 8), np.float16)
    views = [memoryview(array), memoryview(array[1:])]
    assert native.addresses_of(views, writable=True) == u64(array.ctypes.data, array.ctypes.data + 16)
    views[0].release()  # Raises if the native module still held it.

    view = memoryview(b"read only")[5:]
    assert ctypes.string_at(int.from_bytes(native.addresses_of([view], False), "little"), 4) == b"only"
    assert native.addresses_of([], True) == b""


def test_the_last_path_is_portable():
    assert native.paths()[-1] == "portable"
