"""The answer to `kvstore why`: how far a prefix is stored in a namespace, where, and why it stops there."""

from collections import Counter
from typing import Any

from kvstore_proto.pages.digests import slice_digests
from kvstore_proto.pages.holders import NOBODY, ranges, slice_holders
from kvstore_proto.pages.names import VERSION_TRAIT, short_id
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.completeness import usable_pages, wanted_parts
from kvstore_server.meta.directory.disk.tiers import TieredHolders
from kvstore_server.meta.directory.tree import Tree


def explain(store: Store, tree: Tree, digests: bytes, now: float) -> dict[str, Any]:
    listed = TieredHolders(tree, digests, unavailable=set())
    parts, sparse_parts = wanted_parts(listed)
    available = TieredHolders(tree, digests, store.nodes.unavailable)
    hit_pages = usable_pages(available, parts, sparse_parts) if tree.parts else 0
    pages, disk_pages = listed.pages, available.disk_pages(hit_pages)
    nodes: Counter[str] = Counter()
    for part in range(len(tree.parts)):
        by_node: Counter[str] = Counter()
        for number, start, end in ranges(slice_holders(available[part], 0, hit_pages)):
            if number != NOBODY:
                by_node[store.nodes.by_number[number].info.name] += end - start
        nodes |= by_node
    stop = _stop(store, tree, digests, hit_pages, parts, sparse_parts, now) if hit_pages < pages else None
    if stop and parts and hit_pages < (dense_pages := usable_pages(available, parts, [])):
        # The next pages lack only a window or a state, which a hit needs just at its end. So the cause lies there.
        stop["end"] = _stop(store, tree, digests, dense_pages - 1, parts, sparse_parts, now)
        if dense_pages < pages:
            stop["after_end"] = _stop(store, tree, digests, dense_pages, parts, sparse_parts, now)
    return {
        "id": short_id(tree.namespace.encoded),
        "label": tree.namespace.label,
        VERSION_TRAIT: tree.namespace.traits.get(VERSION_TRAIT),
        "page_tokens": tree.namespace.page_tokens,
        "pages": pages,
        "stored_pages": hit_pages,
        "disk_pages": disk_pages,
        "nodes": dict(nodes),
        "stop": stop,
    }


def _stop(
    store: Store, tree: Tree, digests: bytes, page: int, parts: list[int], sparse_parts: list[int], now: float
) -> dict[str, Any]:
    wanted = parts + sparse_parts
    reason, at = store.reasons.why_missing(tree, digests, page, wanted)
    digest = slice_digests(digests, page, page + 1)
    holders = tree.holders_of_page(digest, store.nodes.unavailable)
    stop: dict[str, Any] = {
        "page": page,
        "reason": reason.value,
        "ago_s": None if at is None else now - at,
        "remembers_s": now - store.reasons.ghosts.reaches_back_to,
        "other_namespaces": [
            {
                "id": short_id(other.namespace.encoded),
                "label": other.namespace.label,
                "differs": tree.namespace.differences(other.namespace),
            }
            for other in store.trees.values()
            if other is not tree and other.holders_of_page(digest)
        ],
    }
    if holders:
        groups = {(tree.parts[part].group, tree.parts[part].shards) for part in wanted}
        present = {tree.parts[part][:3] for part, number in holders.items() if number not in store.nodes.unavailable}
        sparse_groups = {tree.parts[part].group for part in sparse_parts}
        stop["missing_parts"] = [
            {"pool": group, "shard": shard, "shards": shards, "only_at_end": group in sparse_groups}
            for group, shards in sorted(groups)
            for shard in range(shards)
            if (group, shard, shards) not in present
        ]
    if unavailable := sorted(set(holders.values()) & store.nodes.unavailable):
        stop["node"] = store.nodes.by_number[unavailable[0]].info.name
    elif at is not None:
        stop |= store.reasons.details(reason, at, tree.namespace.label)
    return stop
