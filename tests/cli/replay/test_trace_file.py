import json
from types import SimpleNamespace

import pytest

from kvstore_cli.replay.trace_file import read_trace
from kvstore_proto.pages.digests import digest_keys
from kvstore_server.meta.admin.trace_recorder import TraceRecorder
from kvstore_server.meta.events import LookedUp
from tests.support import wait_until


def read(tmp_path, requests, last_block_tokens=16):
    lines = ({"input_length": 16 * (len(ids) - 1) + last_block_tokens, "hash_ids": ids} for ids in requests)
    (tmp_path / "trace").write_text("\n".join(map(json.dumps, lines)))
    return read_trace(tmp_path / "trace", 16)


@pytest.mark.parametrize(
    ("requests", "pages", "line"),
    [
        ([[1, 7, 8], [1, 7, 9], [2, 7, 8], [1, 7, 8]], [[0, 1, 2], [0, 1, 3], [4, 5, 6], [0, 1, 2]], 3),
        ([[7, 7], [7, 7, 7]], [[0, 1], [0, 1, 2]], 1),
        ([["a", "b"], ["b"], ["c", "b"]], [[0, 1], [2], [3, 4]], 3),
    ],
    ids=["a document after two openings", "a repeated block", "ids of text"],
)
def test_a_block_is_another_page_after_another_prefix(tmp_path, capsys, requests, pages, line):
    assert read(tmp_path, requests) == pages
    assert f"blocks rather than prefixes, as line {line} shows" in capsys.readouterr().err


def test_chained_ids_are_kept_when_a_request_starts_in_mid_chain(tmp_path, capsys):
    assert read(tmp_path, [[2, 3], [1, 2, 3], [3, 4]]) == [[0, 1], [2, 0, 1], [1, 3]]
    assert not capsys.readouterr().err


def test_a_partial_block_says_nothing_about_the_ids(tmp_path, capsys):
    assert read(tmp_path, [[1, 2, 0], [2, 3, 0]], last_block_tokens=5) == [[0, 1], [1, 2]]
    assert not capsys.readouterr().err


def test_a_recorded_key_is_one_page_wherever_it_comes(tmp_path, capsys):
    recorder = TraceRecorder(trace := tmp_path / "trace", 1 << 20)
    for keys in ("abc", "cb", "dbb"):
        fields = {"digests": digest_keys(list(keys)), "namespace": SimpleNamespace(salt=5)}
        recorder.record(SimpleNamespace(**LookedUp._field_defaults, **fields))
    wait_until(lambda: trace.read_text().count("\n") == 3)
    assert read_trace(trace, 512) == [[0, 1, 2], [2, 1], [3, 1]]
    assert not capsys.readouterr().err
