"""Pages are named by 16-byte digests of their keys, packed end to end."""

from collections.abc import Sequence

from xxhash import xxh3_128_digest

from kvstore_proto import native

DIGEST_BYTES = 16
NO_DIGEST = bytes(DIGEST_BYTES)

Key = str | bytes  # A str is the same key as its UTF-8.

split_digests = native.split_digests


def digest_keys(keys: Sequence[Key]) -> bytes:
    try:
        return b"".join(map(xxh3_128_digest, map(str.encode, keys)))  # type: ignore[arg-type]
    except (TypeError, UnicodeEncodeError):
        return b"".join(xxh3_128_digest(_encoded(key, index)) for index, key in enumerate(keys))


def _encoded(key: object, index: int) -> bytes:
    if isinstance(key, bytes):
        return key
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    raise TypeError(f"keys[{index}] must be a str or bytes, not {type(key).__name__}: convert it") from None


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
