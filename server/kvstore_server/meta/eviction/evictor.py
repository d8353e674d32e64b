"""Frees space: anywhere, on some nodes, or in one namespace, and never more in one step than MAX_STEP_WORK allows.

Cleared pages go first, then those that no lookup can reach, then retired versions, and then the policy's victims.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from itertools import islice

from kvstore_server.meta.directory.directory import Directory, Victim, leaf_under, subtree
from kvstore_server.meta.directory.gaps import Gaps
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.policy import Policy
from kvstore_server.meta.directory.span import PAGE_MEMORY_BYTES, Span
from kvstore_server.meta.directory.tree import Tree
from kvstore_server.meta.directory.versions import Versions
from kvstore_server.meta.events import Reason

# A unit of work is one part of one leaf, or this many pages, or this many spans looked at.
MAX_STEP_WORK = 128
_AHEAD_WORK = 8
_PAGES_A_UNIT, _SPANS_A_UNIT = 64, 16
_SAMPLED_SPANS, _MOST_SAMPLES = 64, 4
# For a write that can go nowhere else, a span may take so many spans with it, and times the bytes that the write gains.
_SMALL_SUBTREE_SPANS, _SMALL_SUBTREE_FACTOR = 16, 4

# The bytes still to be freed. It is asked again after each victim, since a victim's bytes may lie anywhere.
Shortfall = Callable[[], int]


class Room(Enum):
    MADE = auto()
    UNFINISHED = auto()  # The step's work is used up.
    STUCK = auto()  # What is left is held for writes, or would cost too much elsewhere.


class Evictor:
    def __init__(
        self, directory: Directory, policy: Policy, versions: Versions, gaps: Gaps, low_watermark: float
    ) -> None:
        self.evicted_at: float | None = None
        self.evicted_pages = 0
        self.spare_share = 1 - low_watermark  # of the capacity, kept free ahead
        self.cleared: deque[Tree] = deque()
        self._directory = directory
        self._policy = policy
        self._versions = versions
        self._gaps = gaps
        self.begin_step()

    def begin_step(self) -> None:
        self._work, self._has_progressed = 0, False

    def free_on(self, nodes: Collection[Node], shortfall: Shortfall, now: float, is_for_write: bool) -> Room:
        # A page on a draining node will need room on the others, so it takes its turn with theirs.
        connected, draining = self._directory.nodes.connected, self._directory.nodes.draining
        is_everywhere = len(nodes) == len(connected) - len(draining) and draining.isdisjoint(nodes)
        write_bytes = shortfall() if is_for_write and not is_everywhere else 0
        choose = self._victim if is_everywhere else lambda: self._victim_on(nodes, write_bytes)
        return self._free(shortfall, lambda: self._cleared_victim() or choose(), now)

    def free_in(self, tree: Tree, shortfall: Shortfall, now: float) -> Room:
        return self._free(shortfall, lambda: self._victim_in(tree), now)

    def free_memory(self, limit_bytes: float, now: float) -> Room:
        """Evicts until the directory takes no more of the service's own memory than this."""
        directory = self._directory

        def choose() -> Victim | None:
            victim = self._cleared_victim() or self._victim()
            pages = 1 + int(directory.memory_bytes - limit_bytes) // PAGE_MEMORY_BYTES
            return victim and victim.at_most(victim.leaf.pages - pages)

        return self._free(lambda: directory.used_bytes + 1 if directory.memory_bytes > limit_bytes else 0, choose, now)

    def trim_cut_off(self, now: float) -> None:
        while self._work < MAX_STEP_WORK and (victim := self._gaps.excess()):
            self._evict(victim, now)

    def step_useless(self, now: float) -> bool:
        """Removes a leaf that must go however much space is free. False if there is none."""
        victim = self._cleared_victim() or self._gaps.excess()
        if victim is None and self._versions.are_too_many():
            victim = self._retired_victim()
        if victim:
            self._evict(victim, now)
        return victim is not None

    def step_ahead(self, size_bytes: int, now: float) -> bool:
        """Evicts from a few leaves before any writer needs the space. False if nothing should go."""
        directory, work_before = self._directory, self._work
        most_used_bytes = directory.used_bytes - size_bytes
        while self._work < work_before + _AHEAD_WORK and (size_bytes := directory.used_bytes - most_used_bytes) > 0:
            victim = self._victim()
            if victim is None or victim.leaf is directory.newest:
                break
            self._evict(victim.at_most(victim.leaf.pages_to_keep(size_bytes)), now)
        return self._work > work_before

    def _free(self, shortfall: Shortfall, choose: Callable[[], Victim | None], now: float) -> Room:
        while (size_bytes := shortfall()) > 0:
            if self._work >= MAX_STEP_WORK:
                return Room.UNFINISHED if self._has_progressed else Room.STUCK
            if (victim := choose()) is None:
                return Room.STUCK
            self._evict(victim.at_most(victim.leaf.pages_to_keep(size_bytes)), now)
        return Room.MADE

    def _evict(self, victim: Victim, now: float) -> None:
        leaf, self._has_progressed = victim.leaf, True
        self._work += max(len(leaf.columns), 1) + (leaf.pages - victim.keep_pages) // _PAGES_A_UNIT
        pages_before = self._directory.pages
        self._directory.cut_tail(victim, now)
        if not leaf.tree.is_cleared:
            self.evicted_at = now
            self.evicted_pages += pages_before - self._directory.pages

    def _victim(self) -> Victim | None:
        if victim := self._gaps.victim() or self._retired_victim():
            return victim
        leaf = self._policy.victim()
        return Victim(leaf) if leaf else None

    def _cleared_victim(self) -> Victim | None:
        while self.cleared and not self.cleared[0].spans:
            self.cleared.popleft()
        return Victim(leaf_under(next(reversed(self.cleared[0].spans)))) if self.cleared else None

    def _retired_victim(self) -> Victim | None:
        tree = self._versions.oldest_with_pages()
        leaf = tree and leaf_under(next(reversed(tree.spans)))
        return Victim(leaf) if leaf and not leaf.holds else None

    def _victim_in(self, tree: Tree) -> Victim | None:
        victim = self._gaps.victim()
        if victim and victim.leaf.tree is tree:
            return victim._replace(reason=Reason.OVER_QUOTA) if victim.reason is Reason.EVICTED else victim
        return next((Victim(leaf, reason=Reason.OVER_QUOTA) for _, leaf in self._sampled(tree.spans)), None)

    def _victim_on(self, nodes: Collection[Node], write_bytes: int) -> Victim | None:
        """Pages on other nodes go only within the space that would be kept free ahead in any case."""
        numbers, cluster = {node.number for node in nodes}, self._directory.nodes
        if victim := self._victim():
            leaf = victim.leaf
            if (keep_pages := leaf.pages_before_tail_on(numbers)) < leaf.pages:
                return victim.at_most(keep_pages)
            free_bytes = sum(node.free_bytes for node in cluster.connected.values() if not node.is_draining)
            spare_bytes = int(self.spare_share * cluster.capacity_bytes) - free_bytes
            self._work += len(cluster.connected) // (4 * _SPANS_A_UNIT)
            if spare_bytes > 0:
                return victim.at_most(leaf.pages_to_keep(spare_bytes))
        last_resort = None
        for span, leaf in self._sampled(max(nodes, key=lambda node: node.used_bytes).spans):
            if (keep_pages := leaf.pages_before_tail_on(numbers)) < leaf.pages:
                return Victim(leaf, keep_pages)
            if write_bytes and last_resort is None and _is_cheap_to_reach(span, numbers, write_bytes):
                last_resort = Victim(leaf, leaf.pages_through_last_on(numbers))
        return last_resort

    def _sampled(self, spans: "OrderedDict[Span, None]") -> Iterator[tuple[Span, Span]]:
        """Some of the coldest spans, each with a leaf under it that is not held."""
        retired, worth = self._versions.retired, self._policy.worth
        passed: set[Span] = set()
        for _ in range(min(_MOST_SAMPLES, -(-len(spans) // _SAMPLED_SPANS))):
            sample = list(islice(spans, _SAMPLED_SPANS))
            self._work += len(sample) // _SPANS_A_UNIT
            # A span that ties with its ancestor goes first.
            sample.sort(key=lambda s: (s.tree.namespace.encoded not in retired, worth(s.cohort), not s.is_leaf))
            # The colder half stays in front, to be compared with the next ones.
            for span in sample[_SAMPLED_SPANS // 2 :]:
                spans.move_to_end(span)
            for span in sample:
                leaf = span
                while leaf.children and leaf not in passed:
                    passed.add(leaf)
                    leaf = next(reversed(leaf.children))
                if not (leaf.children or leaf.holds):
                    yield span, leaf
                spans.move_to_end(span)


def _is_cheap_to_reach(span: Span, numbers: set[int], write_bytes: int) -> bool:
    members = list(islice(subtree(span), _SMALL_SUBTREE_SPANS + 1))
    if len(members) > _SMALL_SUBTREE_SPANS or any(member.holds for member in members):
        return False
    elsewhere_bytes = sum(member.size_bytes - member.bytes_on(numbers) for member in members)
    return elsewhere_bytes < _SMALL_SUBTREE_FACTOR * min(span.bytes_on(numbers), write_bytes)
