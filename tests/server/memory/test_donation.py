import contextlib

import pytest

from kvstore_proto.errors import KVStoreError
from kvstore_proto.settings.sizes import GIB
from kvstore_server.memory import Segment, claims, donation
from kvstore_server.memory.budget import Request, make_budget
from kvstore_server.memory.host import UNKNOWN_NODE
from kvstore_server.memory.prefault import Prefault
from tests.server.memory.snapshots import HUGETLB_ACCOUNTING, Node, cgroup_v2, snapshot


@pytest.mark.parametrize("mount", [HUGETLB_ACCOUNTING, {}], ids=["hugetlb accounting", "none"])
def test_huge_pages_are_given_up_if_they_count_against_a_limit_that_others_fill_meanwhile(tmp_path, monkeypatch, mount):
    def pod(used_bytes):
        return snapshot(tmp_path, [Node(huge_pages={GIB: 20})], files=cgroup_v2("", 8 * GIB, used_bytes) | mount)

    budget, publisher = make_budget(pod(0), Request(4 * GIB)), claims.Publisher()
    monkeypatch.setattr(donation, "read_host", lambda: pod(6 * GIB))
    monkeypatch.setattr(Prefault, "run", lambda _, watch: watch())
    monkeypatch.setattr(publisher, "publish", lambda _: None)
    with pytest.raises(KVStoreError, match="gave up donating 4 GiB") if mount else contextlib.nullcontext():
        donation._fill([Segment(-1, 0, 4 * GIB, UNKNOWN_NODE, True)], budget, publisher)
