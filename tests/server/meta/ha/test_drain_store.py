"""The stored list of the nodes that drain."""

import pytest

from kvstore_proto.errors import KVStoreError
from kvstore_server.meta.ha.drain_store import DrainFile


def test_format_1_opens(tmp_path):
    (tmp_path / "drains.json").write_text('{"version": 1, "incarnations": ["ffffffffffffffff", "000000000000002a"]}')
    assert DrainFile(tmp_path).open() == (2**64 - 1, 42)


@pytest.mark.parametrize("content", ["{", '{"version": 2, "incarnations": []}', '{"version": 1, "incarnations": [7]}'])
def test_a_list_that_cannot_be_read_is_named_and_drains_no_node(tmp_path, caplog, content):
    (tmp_path / "drains.json").write_text(content)
    assert DrainFile(tmp_path).open() == () and str(tmp_path / "drains.json") in caplog.text


def test_a_save_that_fails_says_so_and_leaves_the_last_list(tmp_path):
    DrainFile(tmp_path).save([42])
    (tmp_path / "drains.new").mkdir()
    with pytest.raises(KVStoreError, match=r"cannot write .*drains\.json"):
        DrainFile(tmp_path).save([])
    assert DrainFile(tmp_path).open() == (42,)
