"""The order in which a node's spans leave it: the worthiest first, and each after the spans before it."""

import heapq
from collections.abc import Iterator

from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Node
from kvstore_server.meta.directory.span import Span


def worthiest_first(store: Store, node: Node) -> Iterator[Span | None]:
    """Each step is short, and gives None if it only prepared. The tree may change between steps.

    A span that comes or changes meanwhile may be left out, and one that is given may no longer be on the node.
    """
    ranked: list[tuple[bool, tuple[float, ...], int, Span]] = []
    # The list is turned once round, since a copy of it would be one long step.
    for serial in range(len(node.spans)):
        if span := next(iter(node.spans), None):
            node.spans.move_to_end(span)
            store.directory.dissociate_if_empty(node, span)
            if span in node.spans:
                is_retired = span.tree.namespace.encoded in store.versions.retired
                worth = tuple(-term for term in store.policy.worth(span.cohort))
                heapq.heappush(ranked, (is_retired, worth, serial, span))
        yield None
    given: set[Span] = set()
    while ranked:
        chain, span = [], heapq.heappop(ranked)[-1]
        while span and span not in given:
            given.add(span)
            chain.append(span)
            yield None
            span = span.parent
        yield from reversed(chain) if chain else [None]
