"""The answer to `kvstore why`: how far a prefix is stored in a namespace, where, and why it stops there."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from kvstore_proto.pages.digests import count_digests, slice_digests
from kvstore_proto.pages.holders import NOBODY, presence, ranges, slice_holders
from kvstore_proto.pages.names import VERSION_TRAIT, namespace_id
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.completeness import usable_pages
from kvstore_server.meta.directory.reasons import Reason
from kvstore_server.meta.directory.tree import Match, Tree, holders_of
from kvstore_server.meta.stats.collector import differences

_EVENT_SLACK_S = 2.0  # Departures are timed to the second.


def explain(store: Store, tree: Tree, digests: bytes, now: float) -> dict[str, Any]:
    matches, pages = list(tree.matches(digests)), count_digests(digests)
    parts, sparse_parts = tree.last_wanted or _guess_wanted(tree, matches)
    hit_pages = usable_pages(tree, matches, parts, sparse_parts, store.members.absent) if tree.parts else 0
    nodes: Counter[str] = Counter()
    for part in range(len(tree.parts)):
        held = ranges(slice_holders(holders_of(matches, part), 0, hit_pages))
        by_node: Counter[str] = Counter()
        for number, start, stop in held:
            if number != NOBODY:
                by_node[store.members.by_number[number].info.name] += stop - start
        nodes |= by_node
    return {
        "id": namespace_id(tree.namespace.encoded)[:8],
        "label": tree.namespace.label,
        VERSION_TRAIT: tree.namespace.traits.get(VERSION_TRAIT),
        "page_tokens": tree.namespace.page_tokens,
        "pages": pages,
        "stored_pages": hit_pages,
        "nodes": dict(nodes),
        "stop": _stop(store, tree, digests, hit_pages, [*parts, *sparse_parts], now) if hit_pages < pages else None,
    }


def _guess_wanted(tree: Tree, matches: Sequence[Match]) -> tuple[list[int], list[int]]:
    """With no lookup to go by: the parts that the first page has, or else any one."""
    first = [part for part in range(len(tree.parts)) if presence(holders_of(matches[:1], part))[:1] == b"\1"]
    return first[:1] or [0][: len(tree.parts)], []


def _stop(store: Store, tree: Tree, digests: bytes, page: int, wanted: list[int], now: float) -> dict[str, Any]:
    reason, at = store.ledger.why_missing(tree, digests, page, wanted)
    digest = slice_digests(digests, page, page + 1)
    holders = tree.holders_of_page(digest)
    stop: dict[str, Any] = {
        "page": page,
        "reason": reason.value,
        "ago_s": None if at is None else now - at,
        "remembers_s": now - store.ledger.ghosts.reaches_back_to,
        "other_namespaces": [
            {
                "id": namespace_id(other.namespace.encoded)[:8],
                "label": other.namespace.label,
                "differs": differences(tree.namespace, other.namespace),
            }
            for other in store.trees.values()
            if other is not tree and other.holders_of_page(digest)
        ],
    }
    if holders:
        groups = {(tree.parts[part].group, tree.parts[part].shards) for part in wanted}
        present = {tree.parts[part][:3] for part, number in holders.items() if number not in store.members.absent}
        stop["missing_parts"] = [
            {"pool": group, "shard": shard, "shards": shards}
            for group, shards in sorted(groups)
            for shard in range(shards)
            if (group, shard, shards) not in present
        ]
    if absent := sorted(set(holders.values()) & store.members.absent):
        stop["node"] = store.members.by_number[absent[0]].info.name
    elif at is not None:
        kind, detail = {Reason.NODE_LOST: ("node_lost", "node"), Reason.CLEARED: ("cleared", "who")}.get(
            reason, ("", "")
        )
        near = [
            event
            for event in store.ledger.events
            if event.kind == kind
            and event.at <= at + _EVENT_SLACK_S
            and event.details.get("label") in (None, tree.namespace.label)
        ]
        if near:
            stop[detail] = near[-1].details[detail]
    return stop
