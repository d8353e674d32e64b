"""Answers the command line's questions. Asking changes no statistic and no eviction order."""

from typing import Any

from kvstore_proto.errors import RefusedError
from kvstore_server.meta.reasons import Reason
from kvstore_server.meta.store import Store


def answer(store: Store, question: str, arguments: dict[str, Any], now: float) -> dict[str, Any]:
    if question != "stats":
        raise RefusedError(f"this service does not know the question {question[:64]!r}. Upgrade kvstore-meta.")
    live = list(store.members.live())
    missed = store.ledger.lookup_pages - store.ledger.hit_pages
    return {
        "pages": sum(tree.pages for tree in store.trees.values()),
        "used_bytes": sum(member.used_bytes for member in live),
        "capacity_bytes": sum(member.capacity_bytes for member in live),
        "nodes": [
            {"name": member.info.name, "used_bytes": member.used_bytes, "capacity_bytes": member.capacity_bytes}
            for member in live
        ],
        "lookup_pages": store.ledger.lookup_pages,
        "hit_pages": store.ledger.hit_pages,
        "misses": {reason.value: missed if reason is Reason.FORGOTTEN else 0 for reason in Reason},
    }
