"""Which node holds a part, page by page: little-endian u16 node numbers, 0 for none.

No node's number has a low byte of zero, so one slice of the low bytes tells which pages are held.
"""

from collections.abc import Iterator

from kvstore_proto import native

HOLDER_BYTES = 2
NOBODY = 0
ALREADY_STORED = 0xFFFF
_NONZERO = bytes([0, *[1] * 255])

ranges = native.holder_ranges


def node_numbers() -> Iterator[int]:
    return (number for number in range(ALREADY_STORED) if number & 0xFF)


def held_by(number: int, pages: int) -> bytes:
    return number.to_bytes(HOLDER_BYTES, "little") * pages


def slice_holders(holders: bytes, start: int, stop: int) -> bytes:
    return holders[start * HOLDER_BYTES : stop * HOLDER_BYTES]


def presence(holders: bytes) -> bytes:
    """One byte a page: 1 if it is held."""
    return holders[::HOLDER_BYTES].translate(_NONZERO)


def leading(present: bytes) -> int:
    first_absent = present.find(0)
    return len(present) if first_absent < 0 else first_absent


def without(holders: bytes, numbers: set[int]) -> bytes:
    """The same, with these nodes holding nothing."""
    if not numbers:
        return holders
    return b"".join(
        held_by(NOBODY if number in numbers else number, stop - start) for number, start, stop in ranges(holders)
    )
