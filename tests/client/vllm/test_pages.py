"""Chunks through a real cluster, in shapes that the rig's models do not have. This needs no vLLM."""

import hashlib
import os

import numpy
import pytest

from kvstore_client.parts import Namespace
from kvstore_client.session import Session
from kvstore_client.vllm.pages import Chunk, Group, Pages
from kvstore_proto.settings import ClientSettings

ROW_BYTES, HASH_TOKENS = 4096, 4
FULL = Group.of(0, 16, None, [(0, ROW_BYTES)])
STATE = Group.of(1, 16, 1, [(2048, 2148), (0, 50), (50, 100)])
FINE_WINDOW = Group.of(2, 4, 2, [(0, 1024)])


class Engine:
    def __init__(self, cluster, label, *groups):
        session = Session(ClientSettings(meta_service_url=cluster.url, lookup_timeout_s=10), label, 0)
        cluster.callback(session.close)
        self.pages = Pages(session, groups, HASH_TOKENS)
        self.namespace = Namespace(label, page_tokens=self.pages.page_tokens)
        self._rows = []

    def chunks(self, hashes, group, ends):
        """Each has a new row, full of noise."""
        self._rows += [numpy.frombuffer(bytearray(os.urandom(ROW_BYTES)), numpy.uint8) for _ in ends]
        rows = self._rows[-len(ends) :]
        return [
            Chunk(end, hashes[end // HASH_TOKENS - 1] + group.suffix, row.ctypes.data) for end, row in zip(ends, rows)
        ]

    def row(self, chunk):
        return next(row for row in self._rows if row.ctypes.data == chunk.address)

    def write(self, hashes, chunks):
        assert sorted(self.pages.write(self.namespace, hashes, chunks)) == sorted(chunk.key for chunk in chunks)

    def stored(self, hashes, chunks, is_counted=False):
        found = self.pages.look_up(self.namespace, hashes, chunks, is_counted)
        return [found.stored[chunk.key] for chunk in chunks]


def hashes_of(name, tokens):
    return [hashlib.sha256(f"{name} {block}".encode()).digest() for block in range(tokens // HASH_TOKENS)]


def its_stats(cluster, engine):
    return next(entry for entry in cluster.stats()["namespaces"] if entry["label"] == engine.namespace.label)


def test_only_a_groups_own_bytes_leave_a_row_or_land_in_one(shared_cluster):
    engine, hashes = Engine(shared_cluster, "own bytes", FULL, STATE), hashes_of("a", 16)
    (written,), (read,) = engine.chunks(hashes, STATE, [16]), engine.chunks(hashes, STATE, [16])
    expected = engine.row(read).copy()
    for own in (slice(0, 100), slice(2048, 2148)):
        expected[own] = engine.row(written)[own]
    engine.write(hashes, [written])
    assert engine.pages.read(engine.namespace, [read]) == [read.key]
    assert (engine.row(read) == expected).all()
    assert its_stats(shared_cluster, engine)["used_bytes"] < 1024


def test_windows_that_are_finer_than_the_pages_are_found_wherever_they_end(shared_cluster):
    engine, hashes = Engine(shared_cluster, "answers", FULL, FINE_WINDOW), hashes_of("a", 96)
    full, window = engine.chunks(hashes, FULL, range(16, 97, 16)), engine.chunks(hashes, FINE_WINDOW, range(96, 0, -4))
    written = full + [chunk for chunk in window if chunk.end_token in (4, 44, 48, 92, 96)]
    engine.write(hashes, written)
    assert engine.stored(hashes, full + window) == [chunk in written for chunk in full + window]
    assert set(engine.pages.read(engine.namespace, full + window)) == {chunk.key for chunk in written}


def test_a_hit_goes_only_as_far_as_every_group_can_resume(shared_cluster):
    engine, hashes = Engine(shared_cluster, "counts", FULL, STATE), hashes_of("a", 96)
    full, states = (engine.chunks(hashes, group, range(16, 97, 16)) for group in (FULL, STATE))
    engine.write(hashes, [*full[:5], states[2], states[5]])
    found = engine.pages.look_up(engine.namespace, hashes, full[1:] + states[1:], is_counted=True)
    assert {key for key, is_stored in found.stored.items() if is_stored} == {full[1].key, full[2].key, states[2].key}
    assert found.fork_token == 80
    # Where the host tier has the state, vLLM does not ask for it.
    assert engine.stored(hashes, full) == [True] * 5 + [False]
    assert len(engine.pages.read(engine.namespace, [full[1], full[2], states[2]])) == 3
    shared_cluster.await_stats(lambda _: its_stats(shared_cluster, engine)["fetched_pages"])
    stats = its_stats(shared_cluster, engine)
    assert (stats["lookup_pages"], stats["hit_pages"], stats["fetched_pages"]) == (5, 2, 2)


def test_a_chain_that_is_written_in_pieces_loses_its_tail_before_its_head(cluster):
    engine = Engine(cluster.start("1MB", eviction_policy="lru"), "heads", FULL, STATE)
    hashes = hashes_of("first", 16 * 128)
    chain = engine.chunks(hashes, FULL, range(16, 16 * 128 + 1, 16))
    for start in range(0, 128, 8):
        engine.write(hashes, chain[start : start + 8][::-1])
    for prompt in range(20):
        others = hashes_of(prompt, 16 * 8)
        engine.write(others, engine.chunks(others, FULL, range(16, 129, 16)))
    stored = engine.stored(hashes, chain)
    assert stored[0] and not stored[-1] and stored == sorted(stored, reverse=True)


@pytest.mark.parametrize(
    ("groups", "rows", "tokens"),
    [
        ([FULL], 10, 144),
        ([FULL, STATE, FINE_WINDOW], 10, 64),
        ([FULL, STATE], 3, 0),
        ([STATE], 2, None),
        ([STATE], 1, 0),
    ],
)
def test_the_longest_hit_leaves_rows_for_every_window(groups, rows, tokens):
    assert Pages(None, groups, HASH_TOKENS).tokens_that_fit(rows) == tokens
