"""Finds the heads that many chains depend on. A head is a span at which chains fork, with all the spans before it.

A head's worth is the hits that its loss would have cost lately, for each byte back to the fork before it. Counts are
halved every so many requests, as in TinyLFU (Einziger, Friedman and Manes, 2017), so a quiet store forgets nothing.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from kvstore_server.meta.directory.directory import MAX_ANCESTORS
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import lineage

MAX_FORKS = 4096
_HALVED_EVERY_REQUESTS = 4096
_LEAST_REQUESTS = 4
_MOST_RANKED = 512
_REPLICATED_BONUS = 2  # Heads of about equal worth would otherwise keep taking each other's place.


@dataclass(slots=True)
class _Use:
    requests: int = 0
    pages: int = 0  # that those requests used, from this span on


class Heads:
    def __init__(self) -> None:
        self.requests = 0  # ever, of those that passed a fork
        self._forks: dict[Span, _Use] = {}  # A split or a merge leaves a fork's children with the same span.

    def note_use(self, path: Sequence[Span]) -> None:
        pages, has_fork = 0, False
        for span in reversed(path):
            pages += span.pages
            if _is_fork(span):
                use, has_fork = self._forks.get(span) or self._forks.setdefault(span, _Use()), True
                use.requests, use.pages = use.requests + 1, use.pages + pages
        self.requests += has_fork
        if has_fork and (self.requests % _HALVED_EVERY_REQUESTS == 0 or len(self._forks) > MAX_FORKS):
            self._forks = {
                span: _Use(use.requests // 2, use.pages // 2) for span, use in self._forks.items() if use.requests > 1
            }

    def worths(self) -> Iterator[tuple[float, Span]]:
        """Those of the most used forks. The tree may change between two of them."""
        self._forks = {span: use for span, use in self._forks.items() if span.digests}
        often = [(span, use.pages) for span, use in self._forks.items() if use.requests >= _LEAST_REQUESTS]
        for fork, pages in heapq.nlargest(_MOST_RANKED, often, key=lambda entry: entry[1]):
            own = [fork, *takewhile(lambda span: not _is_fork(span), islice(lineage(fork.parent), MAX_ANCESTORS))]
            worth = pages / max(sum(span.single_bytes for span in own), 1)
            yield worth * (_REPLICATED_BONUS if fork.layers > len(fork.columns) else 1), fork


def _is_fork(span: Span) -> bool:
    return span.children is not None and len(span.children) > 1
