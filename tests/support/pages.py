"""Pages whose bytes follow from their keys, so that any process can check them."""

import hashlib
import random

KIB, MIB = 1 << 10, 1 << 20
_PERIOD = 4099  # A prime, so that bytes that slipped by any usual amount differ.


def chain(name, count, start=0):
    return [f"{name}/{page}" for page in range(start, start + count)]


def page_of(key, size):
    pattern = hashlib.shake_128(key.encode(errors="surrogatepass")).digest(min(size, _PERIOD))
    return (pattern * (size // len(pattern) + 1))[:size]


def mixed_size(key, largest):
    rng = random.Random(key)
    return max(1, int(largest ** rng.random()) if rng.random() < 0.5 else rng.randint(1, largest))


def put(client, keys, size=4 * KIB, prefix=()):
    """`size` is a number, or a function of the key."""
    return client.put(keys, [page_of(key, size_of(key, size)) for key in keys], prefix=prefix)


def get(client, keys, size=4 * KIB):
    """Reads into dirty buffers, and fails on any wrong byte of a page that was reported as read."""
    buffers = [bytearray(b"\xa5") * size_of(key, size) for key in keys]
    got = client.get(keys, buffers)
    assert len(got) == len(keys)
    wrong = [key for key, is_got, buffer in zip(keys, got, buffers) if is_got and buffer != page_of(key, len(buffer))]
    assert not wrong, f"wrong bytes in {wrong}"
    return got


def size_of(key, size):
    return size(key) if callable(size) else size
