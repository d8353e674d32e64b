"""Frees space: anywhere, on some nodes, or in one namespace. Retired versions go before the policy's victims."""

from collections import OrderedDict
from collections.abc import Callable, Collection
from itertools import islice

from kvstore_server.meta.directory.directory import Directory, leaf_under
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.policy import Policy
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree
from kvstore_server.meta.directory.versions import Versions
from kvstore_server.meta.events import Reason

_SAMPLED_SPANS = 64

# The bytes still to be freed. It is asked again after each step, since a victim's bytes may lie anywhere.
Shortfall = Callable[[], int]


class Evictor:
    def __init__(self, directory: Directory, policy: Policy, versions: Versions) -> None:
        self.evicted_at: float | None = None
        self._directory = directory
        self._policy = policy
        self._versions = versions

    def step_ahead(self, size_bytes: int, now: float) -> bool:
        """Evicts from one leaf before any writer needs the space. False if nothing should go."""
        leaf = self._victim()
        if leaf is None or leaf is self._directory.newest:
            return False
        self._evict(leaf, size_bytes, now)
        return True

    def free_on(self, nodes: Collection[Node], shortfall: Shortfall, now: float) -> None:
        everywhere = len(nodes) == len(self._directory.nodes.by_number)
        numbers = set() if everywhere else {node.number for node in nodes}
        size_bytes = shortfall()
        while size_bytes > 0 and (span := self._victim()):
            if not everywhere and numbers.isdisjoint(span.node_numbers):
                fullest = max(nodes, key=lambda node: node.used_bytes)
                if not fullest.used_bytes:
                    return
                span = self._coldest_sampled(fullest.spans)
            size_bytes = self._evict_with_descendants(span, size_bytes, shortfall, now)

    def free_in(self, tree: Tree, shortfall: Shortfall, now: float) -> None:
        while (size_bytes := shortfall()) > 0 and tree.spans:
            self._evict_with_descendants(self._coldest_sampled(tree.spans), size_bytes, shortfall, now)

    def step_retired(self, now: float) -> bool:
        """Evicts a leaf of the oldest retired version if too many hold pages. False if nothing should go."""
        leaf = self._retired_leaf() if self._versions.are_too_many() else None
        if leaf:
            self._directory.cut_tail(leaf, 0, Reason.EVICTED, now)
        return leaf is not None

    def _victim(self) -> Span | None:
        return self._retired_leaf() or self._policy.victim()

    def _retired_leaf(self) -> Span | None:
        tree = self._versions.oldest_with_pages()
        return leaf_under(next(reversed(tree.spans))) if tree else None

    def _coldest_sampled(self, spans: "OrderedDict[Span, None]") -> Span:
        sample = list(islice(spans, _SAMPLED_SPANS))
        # A span that ties with its ancestor goes first.
        retired, worth = self._versions.retired, self._policy.worth
        sample.sort(key=lambda span: (span.tree.namespace.encoded not in retired, worth(span.cohort), not span.is_leaf))
        # The colder half stays in front, to be compared with the next ones.
        for span in sample[_SAMPLED_SPANS // 2 :]:
            spans.move_to_end(span)
        return sample[0]

    def _evict_with_descendants(self, span: Span, size_bytes: int, shortfall: Shortfall, now: float) -> int:
        """Returns the bytes still to be freed."""
        while span.digests and size_bytes > 0:
            self._evict(leaf_under(span), size_bytes, now)
            size_bytes = shortfall()
        return size_bytes

    def _evict(self, leaf: Span, size_bytes: int, now: float) -> None:
        self.evicted_at = now
        self._directory.cut_tail(leaf, leaf.pages_to_keep(size_bytes), Reason.EVICTED, now)
