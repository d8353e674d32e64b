from collections import Counter, defaultdict
from itertools import product

import pytest

from kvstore_client.engine.sharding import Rank


def server(tp, pp, cp, dp_attention):
    """Each rank as SGLang numbers it. `tp` is the width of attention."""
    for tp_rank, pp_rank, cp_rank in product(range(tp), range(pp), range(cp)):
        if dp_attention:
            yield Rank(tp_rank, tp, pp_rank, pp, cp_rank, cp, cp_within_tp=False)
        else:
            yield Rank(cp_rank * tp + tp_rank, cp * tp, pp_rank, pp, cp_rank, cp)


@pytest.mark.parametrize(("replicated", "is_anchor", "dp_attention"), list(product([False, True], repeat=3)))
def test_every_shard_is_held_and_only_copies_share_one(replicated, is_anchor, dp_attention):
    for tp, pp, cp in product([1, 2, 4], [1, 3], [1, 2]):
        ranks = list(server(tp, pp, cp, dp_attention))
        holders = Counter(rank.parts("pool", "", is_anchor=is_anchor, replicated=replicated)[0] for rank in ranks)
        groups = defaultdict(set)
        for part in holders:
            groups[part.group, part.shards].add(part.shard)
        assert all(held == set(range(shards)) for (_, shards), held in groups.items())
        assert len(groups) == (1 if is_anchor else pp)
        assert set(holders.values()) == {ranks[0].copies if replicated else 1}
        assert ranks[0].copies == tp
        assert sum(rank.leads for rank in ranks) == 1


def test_tp_sizes_that_cut_their_heads_alike_name_the_same_parts():
    def parts(tp):
        ranks = server(tp, 2, 1, False)
        named = [rank.parts("kv", "", is_anchor=True, replicated=False, head_slices=4 // tp) for rank in ranks]
        return sorted(part for of_rank in named for part in of_rank)

    assert parts(1) == parts(2) == parts(4)
