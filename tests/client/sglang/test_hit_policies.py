import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvstore_client.sglang.hit_policies import ALL_PAGES, BLOCK_GROUPS, TRAILING_PAGES, Hit, SidePool, longest_hit


def stored(pages):
    """Of six pages, numbered from 1."""
    return bytes(str(page) in pages for page in range(1, 7))


EVERY = "123456"
INDEXER = SidePool("indexer", stored("1234"))
MAMBA = SidePool("mamba", stored("25"), TRAILING_PAGES)
EXAMPLES = {
    "a gap in the KV": ("12356", [], Hit(3, {"kv": 3}, [1, 2, 3])),
    "a gap in the indexer": (
        EVERY,
        [SidePool("indexer", stored("12346"))],
        Hit(4, {"kv": 6, "indexer": 4}, [1, 2, 3, 4]),
    ),
    "two checkpoints": (EVERY, [MAMBA], Hit(5, {"kv": 6, "mamba": 5}, [2, 5])),
    "a checkpoint past the KV": ("1234", [MAMBA], Hit(2, {"kv": 4, "mamba": 2}, [2])),
    "no checkpoint": (EVERY, [MAMBA._replace(stored=stored(""))], Hit(0, {"kv": 6}, [])),
    "a window of two": (
        EVERY,
        [SidePool("swa", stored("1346"), TRAILING_PAGES, 2)],
        Hit(4, {"kv": 6, "swa": 4}, [1, 4]),
    ),
    "not the minimum of the pools": (EVERY, [INDEXER, MAMBA], Hit(2, {"kv": 6, "indexer": 4, "mamba": 5}, [2])),
    "blocks of two": (EVERY, [SidePool("c128", stored("26"), BLOCK_GROUPS, 2)], Hit(2, {"kv": 6, "c128": 2}, [2])),
    "a logical anchor": (
        EVERY,
        [SidePool("c4", stored("12345")), SidePool("swa", stored("36"), TRAILING_PAGES)],
        Hit(3, {"kv": 6, "c4": 5, "swa": 6}, [3]),
    ),
}


@pytest.mark.parametrize(("kv", "side_pools", "expected"), EXAMPLES.values(), ids=EXAMPLES)
def test_examples(kv, side_pools, expected):
    assert longest_hit(stored(kv), side_pools) == expected


def can_resume(pool, length):
    if pool.policy == BLOCK_GROUPS:
        return length % pool.pages == 0 and all(
            pool.stored[end - 1] for end in range(pool.pages, length + 1, pool.pages)
        )
    return all(pool.stored[0 if pool.policy == ALL_PAGES else max(0, length - pool.pages) : length])


FLAGS = st.lists(st.sampled_from([0, 1, 1, 1]), min_size=10, max_size=10).map(bytes)
POLICIES = st.sampled_from([ALL_PAGES, TRAILING_PAGES, BLOCK_GROUPS])


@given(FLAGS, st.lists(st.builds(SidePool, st.just("side"), FLAGS, POLICIES, st.integers(1, 4)), max_size=3))
def test_a_length_is_restorable_exactly_when_every_pool_can_resume_there(kv, pools):
    expected = [n for n in range(1, 11) if all(kv[:n]) and all(can_resume(pool, n) for pool in pools)]
    hit = longest_hit(kv, pools)
    assert (hit.pages, hit.restorable) == (max(expected, default=0), expected)


def test_an_unknown_policy_is_never_a_hit():
    with pytest.raises(ValueError, match="every_other_page"):
        longest_hit(stored(EVERY), [SidePool("new", stored(EVERY), "every_other_page")])
