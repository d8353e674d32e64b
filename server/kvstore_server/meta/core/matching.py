"""Tells a router how much of a prefix each host holds. Asking changes no statistic and no eviction order."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import DIGEST_BYTES, digest_keys
from kvstore_proto.pages.names import namespace_id
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.completeness import usable_pages, wanted_parts
from kvstore_server.meta.directory.disk.tiers import TieredHolders
from kvstore_server.meta.directory.nodes import Nodes
from kvstore_server.meta.directory.tree import Holders, Tree

_MAX_NAMESPACES = 8


def match_prefix(store: Store, request: pb.MatchPrefixRequest) -> pb.MatchPrefixReply:
    validation.check_match(request)
    digests, label, reply = digest_keys(request.keys[:]), request.label, pb.MatchPrefixReply()
    trees = (tree for tree in reversed(store.trees.values()) if tree.namespace.label == label and tree.parts)
    if request.namespace_id:
        trees = (tree for tree in trees if _short_id(tree) == request.namespace_id)
    for tree in islice((tree for tree in trees if _has_any(tree, digests)), _MAX_NAMESPACES):
        holders = TieredHolders(tree, digests, store.nodes.unavailable)
        parts, sparse_parts = wanted_parts(holders)
        if pages := usable_pages(holders, parts, sparse_parts):
            match = reply.namespaces.add(id=_short_id(tree), page_tokens=tree.namespace.page_tokens, pages=pages)
            hosts = _hosts(store.nodes, holders, (parts or sparse_parts)[0], pages)
            match.hosts.extend(sorted(hosts, key=lambda host: (-host.memory_pages, -host.disk_pages)))
    reply.namespaces.sort(key=lambda match: -match.pages)
    return reply


def _has_any(tree: Tree, digests: bytes) -> bool:
    """A hit begins with the first page, unless the namespace has only sparse parts."""
    if tree.last_wanted and not tree.last_wanted[0]:
        return True
    return any(tier.span_of(digests[:DIGEST_BYTES]) for tier in tree.tiers)


def _hosts(nodes: Nodes, holders: Holders, part: int, pages: int) -> Iterator[pb.HostMatch]:
    """A page's shards may be on several hosts, so each counts by its share."""
    tree = holders.tree
    in_memory = _held(nodes, holders, part, pages)
    on_disk = _held(nodes, holders.disk, part, pages) if holders.disk is not None else {}
    by_host: defaultdict[str, list[int]] = defaultdict(list)
    for number in in_memory.keys() | on_disk.keys():
        by_host[nodes.by_number[number].info.boot_id].append(number)
    shards = tree.parts[part].shards
    for boot_id, numbers in by_host.items():
        memory_bits = disk_bits = 0
        for number in numbers:
            memory_bits |= in_memory.get(number, 0)
            disk_bits |= on_disk.get(number, 0)
        infos = [nodes.by_number[number].info for number in numbers]
        yield pb.HostMatch(
            node_names=[info.name for info in infos],
            addresses=sorted({info.host for info in infos}),
            boot_id=boot_id,
            memory_pages=memory_bits.bit_count() // shards,
            disk_pages=(disk_bits & ~memory_bits).bit_count() // shards,
        )


def _held(nodes: Nodes, holders: Holders, part: int, pages: int) -> dict[int, int]:
    """For each available node, a bit for each shard of each of the first pages that it has in this tier."""
    tree, bits = holders.tree, defaultdict[int, int](int)
    first_bits = [(sibling, tree.parts[sibling].shard * pages) for sibling in tree.siblings(part)]
    for span, offset, start, count in holders.matches:
        if start >= pages:
            break
        for sibling, first_bit in first_bits:
            if span and (column := span.columns.get(sibling)):
                for numbers, first, end in column.runs(offset, offset + min(count, pages - start)):
                    for number in numbers:
                        bits[number] |= (1 << end - first) - 1 << first_bit + start + first - offset
    return {number: its_bits for number, its_bits in bits.items() if number not in nodes.unavailable}


def _short_id(tree: Tree) -> str:
    return namespace_id(tree.namespace.encoded)[:8]
