"""What engines say of a node, from its entry in the stats."""

from typing import Any

from kvstore_cli.common.text import plain, some_of

_KINDS = {"unreachable_from": "cannot be reached from", "slow_from": "is slow from"}


def complaints(stats: dict[str, Any]) -> list[str]:
    """A sentence for each live node and kind of trouble. An older service reports none."""
    sentences = []
    for node in stats["nodes"]:
        for kind, words in _KINDS.items():
            if engines := node.get(kind):
                shunned = ", so all other hosts avoid it" if node["is_shunned"] else ""
                who = some_of(engines)
                sentences.append(plain(f"node {node['name']!r} at {node['address']} {words} {who}{shunned}"))
    return sentences


def failed_drives(stats: dict[str, Any]) -> list[str]:
    return [
        plain(f"node {node['name']} took the drive of {folder} out, because {why}")
        for node in stats["nodes"]
        for folder, why in sorted((node.get("disk") or {}).get("failed_drives", {}).items())
    ]
