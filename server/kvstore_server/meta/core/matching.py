"""Tells a router how much of a prefix each host holds. Asking changes no statistic and no eviction order."""

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import DIGEST_BYTES, digest_keys
from kvstore_proto.pages.holders import HOLDER_BYTES, NOBODY, ranges
from kvstore_proto.pages.names import short_id
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.completeness import usable_pages, wanted_parts
from kvstore_server.meta.directory.disk.tiers import TieredHolders
from kvstore_server.meta.directory.nodes import Nodes
from kvstore_server.meta.directory.tree import Holders, Tree

_MAX_NAMESPACES = 8


def match_prefix(store: Store, request: pb.MatchPrefixRequest) -> pb.MatchPrefixReply:
    validation.check_match(request)
    digests, reply = digest_keys(request.keys[:]), pb.MatchPrefixReply()
    trees = [tree for tree in _named(store, request) if _may_hit(tree, digests)]
    for tree in reversed(trees[-_MAX_NAMESPACES:]):
        holders = (TieredHolders if tree.disk else Holders)(tree, digests, store.nodes.unavailable)
        parts, sparse_parts = wanted_parts(holders)
        if pages := usable_pages(holders, parts, sparse_parts):
            page_tokens = tree.namespace.page_tokens  # A client may name any number, and the field has 32 bits.
            match = reply.namespaces.add(id=short_id(tree.namespace.encoded), pages=pages)
            match.page_tokens = int(page_tokens) if page_tokens < 1 << 32 else 0
            _add_hosts(match, store.nodes, holders, (parts or sparse_parts)[0])
    if len(trees) > 1:
        reply.namespaces.sort(key=lambda match: -match.pages)
    return reply


def _named(store: Store, request: pb.MatchPrefixRequest) -> list[Tree]:
    """The oldest comes first. Retired weights often have the longest match, but no engine would read it."""
    label, retired = request.label, store.versions.retired
    trees = [tree for tree in store.trees.values() if tree.namespace.label == label]
    if its_id := request.namespace_id:
        return [tree for tree in trees if short_id(tree.namespace.encoded) == its_id]
    return [tree for tree in trees if tree.namespace.encoded not in retired] if retired else trees


def _may_hit(tree: Tree, digests: bytes) -> bool:
    """A hit begins with the first page, unless the namespace has only sparse parts."""
    if tree.last_wanted and not tree.last_wanted[0]:
        return tree.has_pages
    first = digests[:DIGEST_BYTES]
    return bool(first and (tree.span_of(first) or (tree.disk and tree.disk.span_of(first))))


def _add_hosts(match: pb.NamespaceMatch, nodes: Nodes, holders: Holders, part: int) -> None:
    """A page's shards may be on several hosts, so each counts by its share."""
    in_memory = _held(holders, part, match.pages)
    on_disk = _held(holders.disk, part, match.pages) if holders.disk is not None else {}
    by_host: dict[str, tuple[int, int, tuple[pb.NodeInfo, ...]]] = {}
    for number in in_memory | on_disk:
        if number not in nodes.unavailable:
            info = nodes.by_number[number].info
            memory, disk, infos = by_host.get(boot_id := info.boot_id, (0, 0, ()))
            by_host[boot_id] = memory | in_memory.get(number, 0), disk | on_disk.get(number, 0), (*infos, info)
    shards, add_host = holders.tree.parts[part].shards, match.hosts.add
    ranked = [
        (memory.bit_count() // shards, (memory | disk).bit_count() // shards, boot_id, infos)
        for boot_id, (memory, disk, infos) in by_host.items()
    ]
    for memory_pages, pages, boot_id, infos in sorted(ranked, reverse=True):
        host = add_host()  # Setting its fields afterwards is faster than passing them.
        host.boot_id, host.memory_pages, host.disk_pages = boot_id, memory_pages, pages - memory_pages
        addresses = host.addresses
        for info in infos:
            host.node_names.append(info.name)
            if info is infos[0] or info.host not in addresses:
                addresses.append(info.host)


def _held(holders: Holders, part: int, pages: int) -> dict[int, int]:
    """For each node, a bit for each shard of each of the first pages that it has in this tier."""
    tree = holders.tree
    bits: dict[int, int] = {}
    for sibling in tree.siblings(part):
        first_bit = tree.parts[sibling].shard * pages
        for span, offset, start, count in holders.matches:
            if start >= pages:
                break
            if span and (column := span.columns.get(sibling)):
                from_byte, to_byte = offset * HOLDER_BYTES, (offset + min(count, pages - start)) * HOLDER_BYTES
                for layer in (column.holders, *column.replicas):
                    for number, first, end in ranges(layer[from_byte:to_byte]):
                        bits[number] = bits.get(number, 0) | ((1 << (end - first)) - 1) << (first_bit + start + first)
    bits.pop(NOBODY, None)
    return bits
