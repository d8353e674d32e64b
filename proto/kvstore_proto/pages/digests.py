"""Pages are named by 16-byte digests of their keys, packed end to end."""

import struct
from collections.abc import Sequence

from xxhash import xxh3_128_digest

DIGEST_BYTES = 16
NO_DIGEST = bytes(DIGEST_BYTES)
# Unpacking many digests in one call is three times as fast as iterating.
SPLIT_BYTES = 64 * DIGEST_BYTES
_UNPACK = [struct.Struct(f"{DIGEST_BYTES}s" * count).unpack for count in range(SPLIT_BYTES // DIGEST_BYTES + 1)]


def digest_keys(keys: Sequence[str]) -> bytes:
    try:
        return b"".join(map(xxh3_128_digest, map(str.encode, keys)))
    except UnicodeEncodeError:
        return b"".join(xxh3_128_digest(key.encode(errors="surrogatepass")) for key in keys)


def split_digests(digests: bytes) -> list[bytes]:
    split: list[bytes] = []
    for start in range(0, len(digests), SPLIT_BYTES):
        some = digests[start : start + SPLIT_BYTES]
        split += _UNPACK[len(some) // DIGEST_BYTES](some)
    return split


def count_digests(digests: bytes) -> int:
    return len(digests) // DIGEST_BYTES


def slice_digests(digests: bytes, start: int, stop: int) -> bytes:
    return digests[start * DIGEST_BYTES : stop * DIGEST_BYTES]


def find_digests(digests: bytes, wanted: bytes) -> int:
    """The index of the page at which all of `wanted` occurs in `digests`, or -1."""
    first = wanted[:DIGEST_BYTES]
    at = digests.find(first)
    while at >= 0 and (at % DIGEST_BYTES or not digests.startswith(wanted, at)):
        at = digests.find(first, at + 1)
    return at // DIGEST_BYTES


def shared_digests(one: bytes, other: bytes) -> int:
    """How many leading pages the two have in common."""
    size = min(len(one), len(other))
    one, other = one[:size], other[:size]
    if one != other:
        difference = int.from_bytes(one, "big") ^ int.from_bytes(other, "big")
        size -= (difference.bit_length() + 7) // 8
    return size // DIGEST_BYTES
