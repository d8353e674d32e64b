"""Turns vLLM's chunks into pages and parts, and moves them. These calls block, so none runs on the scheduler's thread.

vLLM's key for a chunk is a block hash and then its cache group. The hash names our page, and the group its part. The
chain has a page for each chunk of full attention. A chunk that ends between two of those hangs from the one before.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kvstore_client.engine.fingerprint import short_digest
from kvstore_client.parts import Batch, Namespace, Part
from kvstore_client.session import Session
from kvstore_proto.pages.holders import leading

Range = tuple[int, int]  # The start and the end of some bytes of a row.

_GROUP_BYTES = 4


class Group(NamedTuple):
    """Layers that keep their KV alike."""

    suffix: bytes  # It ends each of the group's keys.
    chunk_tokens: int
    window_chunks: int | None  # How many chunks a hit needs at its end. It is None for full attention.
    part: Part
    offsets: list[int]
    sizes: list[int]

    @classmethod
    def of(cls, number: int, chunk_tokens: int, window_chunks: int | None, ranges: Iterable[Range]) -> "Group":
        pieces: list[Range] = []
        for start, stop in sorted(ranges):
            if pieces and start <= pieces[-1][1]:
                pieces[-1] = pieces[-1][0], max(stop, pieces[-1][1])
            else:
                pieces.append((start, stop))
        sizes = [stop - start for start, stop in pieces]
        shape = f"{chunk_tokens} tokens in {sum(sizes)} bytes, cut as {short_digest(repr(sizes).encode())}"
        part, offsets = Part(f"cache group {number}", shape=shape), [start for start, _ in pieces]
        return cls(number.to_bytes(_GROUP_BYTES, "big"), chunk_tokens, window_chunks, part, offsets, sizes)


class Chunk(NamedTuple):
    end_token: int
    key: bytes
    address: int = 0  # That of its row.


class Found(NamedTuple):
    stored: dict[bytes, bool]  # It has every key that was asked about.
    hits: set[bytes]  # The keys that stand for the pages which the statistics count as found.


class Pages:
    def __init__(self, session: Session, groups: Sequence[Group], hash_tokens: int) -> None:
        self._session, self._hash_tokens = session, hash_tokens
        self._groups = {group.suffix: group for group in groups}
        self._full = [group for group in groups if group.window_chunks is None]
        self._anchor = min(self._full or groups, key=lambda group: group.chunk_tokens)
        self.page_tokens = self._anchor.chunk_tokens
        self._dense = [group for group in self._full if group.chunk_tokens == self.page_tokens]
        self._sparse = [group for group in groups if group not in self._dense]

    def tokens_that_fit(self, rows: int) -> int | None:
        """The longest hit that a host tier can hold all at once. It is None if no length is too long."""
        # A hit that starts or ends inside a chunk takes one more.
        rows -= sum((group.window_chunks or 0) + 1 for group in self._groups.values())
        if rows < 0 or not self._full:
            return 0 if rows < 0 else None
        return int(rows / sum(self.page_tokens / group.chunk_tokens for group in self._full)) * self.page_tokens

    def size_bytes(self, keys: Iterable[bytes]) -> int:
        sizes = {suffix: sum(group.sizes) for suffix, group in self._groups.items()}
        return sum(sizes[key[-_GROUP_BYTES:]] for key in keys)

    def look_up(
        self, namespace: Namespace, hashes: Sequence[bytes], chunks: Collection[Chunk], is_counted: bool
    ) -> Found:
        """`hashes` are the request's. Its pages are asked about as one chain, with every group's part at once."""
        found = Found({chunk.key: False for chunk in chunks}, set())
        if ends := [chunk.end_token for chunk in chunks if chunk.end_token % self.page_tokens == 0]:
            step = self.page_tokens // self._hash_tokens
            chain = hashes[min(ends) // self._hash_tokens - 1 : max(ends) // self._hash_tokens : step]
            flags = self._session.lookup(
                namespace,
                [block_hash.hex() for block_hash in chain],
                [group.part for group in self._dense],
                [group.part for group in self._sparse],
                self._prefix(hashes, min(ends)),
                is_counted=is_counted,
            )
            for group, its_flags in zip(self._dense + self._sparse, flags):
                found.stored.update(zip([block_hash + group.suffix for block_hash in chain], map(bool, its_flags)))
            if is_counted:
                found.hits.update(block_hash + self._anchor.suffix for block_hash in chain[: self._usable(flags)])
        for group, between in self._by_group(chunk for chunk in chunks if chunk.end_token % self.page_tokens):
            (its_flags,) = self._session.lookup(namespace, _page_keys(between), [group.part], is_counted=False)
            found.stored.update(zip([chunk.key for chunk in between], map(bool, its_flags)))
        return found

    def read(self, namespace: Namespace, chunks: Collection[Chunk], hits: Collection[bytes]) -> list[bytes]:
        """Returns the keys whose rows were filled. Only `hits` count as fetched, since vLLM reads more than it uses."""
        moves = [
            (its_chunks, _batch(group, its_chunks, counts))
            for counts in (True, False)
            for group, its_chunks in self._by_group(chunk for chunk in chunks if (chunk.key in hits) == counts)
        ]
        return _done(moves, self._session.read(namespace, [batch for _, batch in moves]))

    def write(self, namespace: Namespace, hashes: Sequence[bytes], chunks: Collection[Chunk]) -> list[bytes]:
        """Returns the keys that are stored. Heads go first, so that eviction sees each page's parent."""
        done = []
        for runs in self._puts(chunks):
            moves = [(run, _batch(group, run, counts=False)) for group, run in runs]
            prefix = self._prefix(hashes, moves[0][0][0].end_token)
            done += _done(moves, self._session.write(namespace, [batch for _, batch in moves], prefix))
        return done

    def _puts(self, chunks: Collection[Chunk]) -> list[list[tuple[Group, list[Chunk]]]]:
        """Cuts a job into runs of consecutive pages. A put has one run, and the others that lie within it."""
        runs: list[tuple[Group, list[Chunk]]] = []
        between = []
        for group, its_chunks in self._by_group(chunks):
            next_end = None
            for chunk in its_chunks:
                if chunk.end_token % self.page_tokens:
                    between.append([(group, [chunk])])
                    continue
                if chunk.end_token != next_end:
                    runs.append((group, []))
                runs[-1][1].append(chunk)
                next_end = chunk.end_token + self.page_tokens
        puts: list[list[tuple[Group, list[Chunk]]]] = []
        covered_to = 0
        for group, run in sorted(runs, key=lambda each: (each[1][0].end_token, -len(each[1]))):
            if run[-1].end_token > covered_to:
                puts.append([])
                covered_to = run[-1].end_token
            puts[-1].append((group, run))
        return puts + between

    def _by_group(self, chunks: Iterable[Chunk]) -> list[tuple[Group, list[Chunk]]]:
        by_suffix = defaultdict(list)
        for chunk in sorted(chunks):
            by_suffix[chunk.key[-_GROUP_BYTES:]].append(chunk)
        return [(self._groups[suffix], its_chunks) for suffix, its_chunks in by_suffix.items()]

    def _prefix(self, hashes: Sequence[bytes], end_token: int) -> list[str]:
        """The page before. Without full attention that is seldom stored, and naming it would only mark a gap."""
        before = (end_token - 1) // self.page_tokens * self.page_tokens // self._hash_tokens
        return [hashes[before - 1].hex()] if self._full and 0 < before <= len(hashes) else []

    def _usable(self, flags: Sequence[bytes]) -> int:
        """The service's rule: every page has the dense parts, and the last one the sparse parts."""
        dense, sparse = flags[: len(self._dense)], flags[len(self._dense) :]
        pages = min(map(leading, dense), default=len(flags[0]))
        while pages and not all(its_flags[pages - 1] for its_flags in sparse):
            pages -= 1
        return pages


def _page_keys(chunks: Iterable[Chunk]) -> list[str]:
    return [chunk.key[:-_GROUP_BYTES].hex() for chunk in chunks]


def _batch(group: Group, chunks: Sequence[Chunk], counts: bool) -> Batch:
    addresses = [chunk.address + offset for chunk in chunks for offset in group.offsets]
    return Batch(group.part, _page_keys(chunks), addresses, group.sizes * len(chunks), counts_as_page=counts)


def _done(moves: Sequence[tuple[list[Chunk], Batch]], results: Sequence[bytes]) -> list[bytes]:
    return [chunk.key for (chunks, _), flags in zip(moves, results) for chunk, is_done in zip(chunks, flags) if is_done]
