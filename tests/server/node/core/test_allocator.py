"""The allocator against a model that owns every granule by name."""

import random

import pytest

from kvstore_proto.net.wire import EXTENT, GRANULE_BYTES, SEGMENT_SHIFT, footprint
from kvstore_server.node.core.allocator import Allocator


def granules(extents):
    return [at for start, size in EXTENT.iter_unpack(extents) for at in range(start, start + size, GRANULE_BYTES)]


@pytest.mark.parametrize("seed", range(20))
def test_any_free_bytes_serve_any_size_and_none_is_given_twice(seed):
    rng = random.Random(seed)
    segments = [rng.randint(1, 20_000) for _ in range(rng.randint(1, 3))]
    free = {
        number << SEGMENT_SHIFT | at
        for number, size in enumerate(segments)
        for at in range(0, size - GRANULE_BYTES + 1, GRANULE_BYTES)
    }
    allocator, held = Allocator(segments), []
    for _ in range(400):
        if rng.random() < 0.6:
            sizes = [rng.choice([1, 64, 65, rng.randint(1, 3000)]) for _ in range(rng.randint(1, 5))]
            needed = sum(map(footprint, sizes))
            space = allocator.allocate(sizes, needed, rng.randrange(len(segments)))
            assert (space is not None) == (needed <= len(free) * GRANULE_BYTES)
            for size, extents in zip(sizes, space or ()):
                assert sum(length for _, length in EXTENT.iter_unpack(extents)) == size
                for granule in granules(extents):
                    free.remove(granule)
                held.append(extents)
        else:
            rng.shuffle(held)
            freed, held = held[: (count := rng.randint(0, 8))], held[count:]
            allocator.free(freed)
            free.update(granules(b"".join(freed)))
        assert allocator.free_bytes == len(free) * GRANULE_BYTES

    allocator.free(held)
    (everything,) = allocator.allocate([allocator.capacity_bytes], allocator.capacity_bytes)
    assert len(everything) == EXTENT.size * sum(size >= GRANULE_BYTES for size in segments)  # All has joined up again.


def test_the_nearest_segment_is_used_up_first():
    (extents,) = Allocator([4096, 1024]).allocate([2048], 2048, nearest=1)
    assert list(EXTENT.iter_unpack(extents)) == [(1 << SEGMENT_SHIFT, 1024), (0, 1024)]


def test_every_segment_on_the_nearest_numa_node_is_used_up_before_any_other():
    (extents,) = Allocator([1024] * 4, numa_nodes=[0, 0, 1, 1]).allocate([3072], 3072, nearest=2)
    assert [start >> SEGMENT_SHIFT for start, _ in EXTENT.iter_unpack(extents)] == [2, 3, 0]
