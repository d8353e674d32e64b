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


_Run = tuple[Group, list[Chunk]]


class Found(NamedTuple):
    stored: dict[bytes, bool]  # It has every key that was asked about.
    fork_token: int = 0  # Where full attention's pages end, if a window or a state is all that a hit there lacks.


class Pages:
    def __init__(self, session: Session, groups: Sequence[Group], hash_tokens: int) -> None:
        self._session, self._hash_tokens = session, hash_tokens
        self._groups = {group.suffix: group for group in groups}
        self._full = [group for group in groups if group.window_chunks is None]
        self.anchor = min(self._full or groups, key=lambda group: group.chunk_tokens)
        self.page_tokens = self.anchor.chunk_tokens
        self.dense = [group for group in self._full if group.chunk_tokens == self.page_tokens]
        self._sparse = [group for group in groups if group not in self.dense]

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

    def is_whole(self, key: bytes, end_token: int | None) -> bool:
        """vLLM also offers blocks that a prompt only begins. The rest of such a block does not belong to its key."""
        return end_token is not None and end_token % self._groups[key[-_GROUP_BYTES:]].chunk_tokens == 0

    def look_up(
        self, namespace: Namespace, hashes: Sequence[bytes], chunks: Collection[Chunk], is_counted: bool
    ) -> Found:
        """`hashes` are the request's."""
        on_chain = [chunk for chunk in chunks if chunk.end_token % self.page_tokens == 0]
        found = self._look_up_chain(namespace, hashes, on_chain, is_counted) if on_chain else Found({})
        for group, between in self._by_group(chunk for chunk in chunks if chunk.end_token % self.page_tokens):
            (flags,) = self._session.lookup(namespace, list(map(page_key, between)), [group.part], is_counted=False)
            found.stored.update(zip([chunk.key for chunk in between], map(bool, flags)))
        return found

    def read(self, namespace: Namespace, chunks: Collection[Chunk]) -> list[bytes]:
        """Returns the keys whose rows were filled."""
        moves = self._by_group(chunks)
        return _done(moves, self._session.read(namespace, [self._batch(*move) for move in moves]))

    def write(self, namespace: Namespace, hashes: Sequence[bytes], chunks: Collection[Chunk]) -> list[bytes]:
        """Returns the keys that are stored. Heads go first, so that eviction sees each page's parent."""
        done = []
        for runs in self._puts(chunks):
            prefix = self._prefix(hashes, runs[0][1][0].end_token)
            done += _done(runs, self._session.write(namespace, [self._batch(*run) for run in runs], prefix))
        return done

    def _look_up_chain(
        self, namespace: Namespace, hashes: Sequence[bytes], chunks: Collection[Chunk], is_counted: bool
    ) -> Found:
        """One lookup has every group's part. vLLM reads a hit at once, so what lies past a usable prefix is a miss."""
        ends, asked = [chunk.end_token for chunk in chunks], {chunk.key[-_GROUP_BYTES:] for chunk in chunks}
        first, last, step = (tokens // self._hash_tokens for tokens in (min(ends), max(ends), self.page_tokens))
        chain = hashes[first - 1 : last : step]
        sparse = [group for group in self._sparse if group.suffix in asked]  # The host tier has the others.
        flags = self._session.lookup(
            namespace,
            [block_hash.hex() for block_hash in chain],
            [group.part for group in self.dense],
            [group.part for group in sparse],
            self._prefix(hashes, min(ends)),
            is_counted=is_counted,
        )
        # This is the service's rule too: every page has the dense parts, and the last one the sparse parts.
        usable = dense_pages = min(map(leading, flags[: len(self.dense)]), default=len(chain))
        while usable and not all(its_flags[usable - 1] for its_flags in flags[len(self.dense) :]):
            usable -= 1
        stored = {chunk.key: False for chunk in chunks}
        for group, its_flags in zip(self.dense + sparse, flags):
            stored.update(zip([block_hash + group.suffix for block_hash in chain[:usable]], map(bool, its_flags)))
        is_fork = self.dense and usable < dense_pages
        return Found(stored, min(ends) + (dense_pages - 1) * self.page_tokens if is_fork else 0)

    def _puts(self, chunks: Collection[Chunk]) -> list[list[_Run]]:
        """Cuts a job into runs of consecutive pages. A put has one run, and the others that lie within it."""
        runs: list[_Run] = []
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
        puts: list[list[_Run]] = []
        covered_to = 0
        for group, run in sorted(runs, key=lambda each: (each[1][0].end_token, -len(each[1]))):
            if run[-1].end_token > covered_to:
                puts.append([])
                covered_to = run[-1].end_token
            puts[-1].append((group, run))
        return puts + between

    def _by_group(self, chunks: Iterable[Chunk]) -> list[_Run]:
        by_suffix = defaultdict(list)
        for chunk in sorted(chunks):
            by_suffix[chunk.key[-_GROUP_BYTES:]].append(chunk)
        return [(self._groups[suffix], its_chunks) for suffix, its_chunks in by_suffix.items()]

    def _prefix(self, hashes: Sequence[bytes], end_token: int) -> list[str]:
        """The page before. Without full attention that is seldom stored, and naming it would only mark a gap."""
        before = (end_token - 1) // self.page_tokens * self.page_tokens // self._hash_tokens
        return [hashes[before - 1].hex()] if self._full and 0 < before <= len(hashes) else []

    def _batch(self, group: Group, chunks: Sequence[Chunk]) -> Batch:
        addresses = [chunk.address + offset for chunk in chunks for offset in group.offsets]
        sizes = group.sizes * len(chunks)
        return Batch(group.part, list(map(page_key, chunks)), addresses, sizes, counts_as_page=group is self.anchor)


def page_key(chunk: Chunk) -> str:
    return chunk.key[:-_GROUP_BYTES].hex()


def _done(runs: Sequence[_Run], results: Sequence[bytes]) -> list[bytes]:
    return [chunk.key for (_, chunks), flags in zip(runs, results) for chunk, is_done in zip(chunks, flags) if is_done]
