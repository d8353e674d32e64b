"""Answers the command line's questions. Asking changes no statistic and no eviction order."""

import json
import math

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_proto.pages.names import short_id
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.core.why import explain
from kvstore_server.meta.events import DiskState, DrainState, NamespaceState, NodeState, Snapshot
from kvstore_server.meta.messages import Peer, Send, SendStats


def answer(store: Store, peer: Peer, inspect: pb.Inspect, now: float) -> Send | SendStats:
    try:
        arguments = json.loads(inspect.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = None
    match inspect.question, arguments:
        case "stats", {"since_s": int(since_s) | float(since_s)} if 0 < since_s < math.inf:
            return SendStats(peer, since_s, snapshot(store))
        case "stats", dict() if arguments.get("since_s") is None:
            return SendStats(peer, None, snapshot(store))
        case "namespaces", dict():
            namespaces = [
                {
                    "id": short_id(name),
                    "encoded": name.decode(),
                    "pages": tree.pages,
                    "disk_pages": tree.disk.pages if tree.disk else 0,
                }
                for name, tree in store.trees.items()
            ]
            return _as_json(peer, {"namespaces": namespaces})
        case "why", {"namespace": str(encoded), "digests": str(digests)}:
            if tree := store.trees.get(encoded.encode(errors="replace")):
                return _as_json(peer, explain(store, tree, _digests(digests), now))
            raise RefusedError("this service knows no such namespace")
    raise RefusedError(
        f"this service cannot answer {inspect.question[:64]!r} as asked. If it is new, upgrade kvstore-meta."
    )


def snapshot(store: Store) -> Snapshot:
    directory, complaints = store.directory, store.health.complaints()
    state = Snapshot(
        [],
        [],
        [],
        directory.pages,
        directory.memory_bytes + store.disks.directory.memory_bytes,
        store.memory_limit_bytes,
        directory.replica_bytes,
        directory.expiry.ttl_s,
        store.quota_bytes,
        1 - store.evictor.spare_share,
    )
    for node in store.nodes.connected.values():
        group = state.suspect_nodes if node.number in store.nodes.unavailable else state.live_nodes
        health = complaints[node.incarnation], node.is_shunned
        drain: DrainState | None = "drained" if node.is_drained else "draining" if node.is_draining else None
        twin = store.disks.twins.by_number.get(node.number)
        listed = (twin.parts, twin.used_bytes) if twin else (0, 0)
        group.append(
            NodeState(
                node.info,
                node.parts,
                node.used_bytes,
                node.copy_bytes,
                node.unerased_bytes,
                node.version,
                *health,
                drain,
                DiskState(node.disk, *listed) if node.disk is not None else None,
            )
        )
    state.namespaces.extend(
        NamespaceState(tree.namespace, tree.pages, tree.used_bytes, *on_disk)
        for tree in store.trees.values()
        for on_disk in [(tree.disk.pages, tree.disk.used_bytes) if tree.disk else (0, 0)]
    )
    return state


def _as_json(peer: Peer, answer: object) -> Send:
    return Send(peer, pb.Reply(inspection=pb.Inspection(answer=json.dumps(answer))))


def _digests(text: str) -> bytes:
    try:
        digests = bytes.fromhex(text)
    except ValueError:
        digests = b""
    if not digests or len(digests) % DIGEST_BYTES or len(digests) > MAX_CALL_PAGES * DIGEST_BYTES:
        raise RefusedError(f"digests must be those of 1 to {MAX_CALL_PAGES} pages, in hex")
    return digests
