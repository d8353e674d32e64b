"""The few calls of etcd that an election needs."""

import base64
from typing import NamedTuple

from kvstore_proto.settings import MetaSettings
from kvstore_server.meta.ha.gateway import Gateway

# The keys of a cluster, under /kvstore/CLUSTER_NAME/.
LEADER = "leader"  # the leader's address, under its lease
EPOCHS = "epochs"
DRAINS = "drains"
RESIGNED = "resigned"  # the lease of the last leader that stopped of its own accord


class Lease(NamedTuple):
    id: str
    ttl_s: float


class Entry(NamedTuple):
    value: bytes
    created_at: int  # a revision
    lease_id: str
    changed_at: int


class Etcd:
    """Each call raises UnavailableError or RefusedError if no member serves it."""

    def __init__(self, settings: MetaSettings) -> None:
        self.prefix = f"/kvstore/{settings.cluster_name}/"
        self._call = Gateway(settings).call

    def get(self, key: str) -> Entry | None:
        """The read is linearizable, so a member that is cut off from the others cannot answer it."""
        for found in self._call("kv/range", {"key": self._path(key)}).get("kvs", ()):
            value = base64.b64decode(found.get("value", ""))
            return Entry(value, int(found["create_revision"]), found.get("lease", "0"), int(found["mod_revision"]))
        return None

    def grant(self, ttl_s: int) -> Lease:
        granted = self._call("lease/grant", {"TTL": ttl_s})
        return Lease(granted["ID"], float(granted["TTL"]))

    def renew(self, lease: Lease) -> bool:
        """False if it has run out."""
        return int(self._call("lease/keepalive", {"ID": lease.id}).get("TTL", 0)) > 0

    def whole_seconds_left(self, lease_id: str) -> int:
        return int(self._call("lease/timetolive", {"ID": lease_id}).get("TTL", 0))

    def revoke(self, lease: Lease) -> None:
        self._call("lease/revoke", {"ID": lease.id})

    def put_in_term(
        self, term: int, key: str, value: bytes, lease: Lease | None = None, changed_at: int | None = None
    ) -> bool:
        """Writes only if the leader's key was created at `term`, and this key last changed then. 0 means absent."""
        compare = [{"key": self._path(LEADER), "target": "CREATE", "result": "EQUAL", "create_revision": term}]
        if changed_at is not None:
            compare.append({"key": self._path(key), "target": "MOD", "result": "EQUAL", "mod_revision": changed_at})
        put = {"key": self._path(key), "value": _text(value), "lease": lease.id if lease else 0}
        return bool(self._call("kv/txn", {"compare": compare, "success": [{"request_put": put}]}).get("succeeded"))

    def _path(self, key: str) -> str:
        return _text((self.prefix + key).encode())


def _text(value: bytes) -> str:
    return base64.b64encode(value).decode()
