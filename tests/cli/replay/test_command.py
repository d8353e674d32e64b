import gzip
import json
from types import SimpleNamespace

import pytest

from kvstore_cli.replay.trace_file import read_trace
from kvstore_proto.errors import SettingsError
from kvstore_server.meta.admin.trace_recorder import TraceRecorder
from kvstore_server.meta.events import LookedUp
from tests.support import wait_until, workloads
from tests.support.cluster import kvstore
from tests.support.pages import chain

LINES = [{"input_length": 1100, "hash_ids": [7, 8, 9]}, {"input_length": 1536, "hash_ids": [7, 8, 10]}]
TEXT = "".join(json.dumps(line) + "\n" for line in LINES)
SAVED = {
    "plain": TEXT.encode(),
    "gzip": gzip.compress(TEXT.encode()),
    "bom and blank lines": TEXT.replace("\n", "\r\n \r\n").encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "ids with a point": TEXT.replace("7, 8, 9", "7.0, 8.0, 9.0").encode(),
    "no last newline": TEXT.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_trace_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    (tmp_path / "trace").write_bytes(SAVED[form])
    assert read_trace(tmp_path / "trace", 512) == [[0, 1], [0, 1, 2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode() + b"\n{oops\n", "line 4: not JSON"),
        (TEXT.encode() + b'{"hash_ids": 3}', 'line 3: a request needs "hash_ids"'),
        (b'{"hash_ids": [1e17]}', "a list of whole numbers"),
        (json.dumps(LINES).encode(), "line 1: this is a JSON array"),
        (json.dumps(LINES, indent=2).encode(), "line 1: this is a JSON array"),
        (SAVED["gzip"][:-12], "cut short"),
        (TEXT[:20].encode(), "line 1: not JSON"),
        (b"", "has no request"),
    ],
)
def test_a_bad_trace_is_named_with_its_line(tmp_path, content, cause):
    (tmp_path / "trace").write_bytes(content)
    with pytest.raises(SettingsError, match=cause):
        read_trace(tmp_path / "trace", 512)


def test_a_last_line_that_was_cut_at_any_byte_is_left_out_and_named(tmp_path, capsys):
    line = json.dumps(LINES[0])
    for length in range(1, len(line)):
        (tmp_path / "trace").write_text(TEXT + line[:length])
        assert read_trace(tmp_path / "trace", 512) == [[0, 1], [0, 1, 2]]
        assert "line 3: left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("before", "kept_lines"), [(TEXT + '{"timestamp": 1, "inp', 2), (TEXT + '{"ti', 2), (TEXT.rstrip(), 2), ("", 0)]
)
def test_a_recording_goes_on_from_a_line_of_its_own(tmp_path, before, kept_lines):
    (trace := tmp_path / "trace").write_text(before)
    lookup = SimpleNamespace(**LookedUp._field_defaults, digests=bytes(16), namespace=SimpleNamespace(salt=5))
    TraceRecorder(trace, 1 << 20).record(lookup)
    wait_until(lambda: trace.read_text().endswith("[5]}\n"))
    assert len([json.loads(line) for line in trace.read_text().splitlines()]) == kept_lines + 1


@pytest.mark.slow
def test_recorded_traffic_replays(cluster):
    trace = cluster.folder / "trace.jsonl"
    client = cluster.start(trace_file=trace).client()
    for _ in range(5):
        for name in "abcd":
            client.lookup(chain(name, 25))
    wait_until(lambda: trace.read_text().count("\n") == 20)
    report = json.loads(kvstore("replay", trace, "--capacities", "50,200", "--json").stdout)
    assert (report["requests"], report["lookup_pages"], report["distinct_pages"]) == (20, 500, 100)
    half, ample = (result["hit_rate"] for result in report["results"])
    assert half["lru"] == 0 and half["optimum"] == pytest.approx(0.4)  # a loop, which defeats LRU
    assert set(ample.values()) == {0.8}


def test_the_recording_stops_at_its_size(cluster):
    trace = cluster.folder / "trace.jsonl"
    client = cluster.start(trace_file=trace, trace_max_size="2KB").client()
    for number in range(20):
        client.lookup(chain(number, 10))
    wait_until(lambda: "reached trace_max_size" in cluster.meta.log())
    assert 1500 < trace.stat().st_size <= 2048 and read_trace(trace, 512)


def test_it_says_what_a_disk_would_gain(tmp_path):
    lines = (json.dumps({"hash_ids": pages}) for pages in workloads.chat(400))
    (trace := tmp_path / "trace").write_text("\n".join(lines))
    run = kvstore("replay", trace, "--capacities", "5,100", "--disk", "25,200", "--json")
    small, whole = json.loads(run.stdout)["results"]
    some, plenty = (each["hit_rate"] for each in small["with_disk"])
    assert small["hit_rate"]["hit_density"] + 0.05 < some < plenty == whole["hit_rate"]["optimum"]
    assert "--disk 'lots' is not" in kvstore("replay", trace, "--disk", "lots").stderr
