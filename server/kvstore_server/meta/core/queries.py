"""Answers the command line's questions. Asking changes no statistic and no eviction order."""

import json
import math
from typing import Any

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_proto.pages.names import namespace_id
from kvstore_server.meta.admin.stats import stats
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.core.why import explain


def answer(store: Store, inspect: pb.Inspect, now: float) -> dict[str, Any]:
    try:
        arguments = json.loads(inspect.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = None
    match inspect.question, arguments:
        case "stats", {"since_s": int(since_s) | float(since_s)} if 0 < since_s < math.inf:
            return stats(store, since_s, now)
        case "stats", dict() if arguments.get("since_s") is None:
            return stats(store, None, now)
        case "namespaces", dict():
            return {
                "namespaces": [
                    {"id": namespace_id(name)[:8], "encoded": name.decode(), "pages": tree.pages}
                    for name, tree in store.trees.items()
                ]
            }
        case "why", {"namespace": str(encoded), "digests": str(digests)}:
            if tree := store.trees.get(encoded.encode(errors="replace")):
                return explain(store, tree, _digests(digests), now)
            raise RefusedError("this service knows no such namespace")
    raise RefusedError(
        f"this service cannot answer {inspect.question[:64]!r} as asked. If it is new, upgrade kvstore-meta."
    )


def _digests(text: str) -> bytes:
    try:
        digests = bytes.fromhex(text)
    except ValueError:
        digests = b""
    if not digests or len(digests) % DIGEST_BYTES or len(digests) > MAX_CALL_PAGES * DIGEST_BYTES:
        raise RefusedError(f"digests must be those of 1 to {MAX_CALL_PAGES} pages, in hex")
    return digests
