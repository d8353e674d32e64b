"""The few calls of etcd's JSON gateway that an election needs."""

import base64
import http.client
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from kvstore_proto.errors import UnavailableError, cause
from kvstore_proto.settings import Address

_TIMEOUT_S = 0.6  # Leaves time to try another member within a lease.


class Lease(NamedTuple):
    id: str
    ttl_s: float


class Etcd:
    """Each call raises UnavailableError if no member serves it."""

    def __init__(self, members: Sequence[Address]) -> None:
        self._members = list(members)

    def get(self, key: str) -> bytes | None:
        found = self._call("kv/range", {"key": _text(key.encode())}).get("kvs")
        return base64.b64decode(found[0].get("value", "")) if found else None

    def grant(self, ttl_s: int) -> Lease:
        granted = self._call("lease/grant", {"TTL": ttl_s})
        return Lease(granted["ID"], float(granted["TTL"]))

    def renew(self, lease: Lease) -> bool:
        """False if it has run out."""
        return int(self._call("lease/keepalive", {"ID": lease.id})["result"].get("TTL", 0)) > 0

    def revoke(self, lease: Lease) -> None:
        self._call("lease/revoke", {"ID": lease.id})

    def put_if(self, guard: str, created_at: int, key: str, value: bytes, lease: Lease | None = None) -> int | None:
        """Writes only if `guard` was created at that revision, 0 meaning that it is absent. Returns the revision."""
        compare = {"key": _text(guard.encode()), "target": "CREATE", "result": "EQUAL", "create_revision": created_at}
        put = {"key": _text(key.encode()), "value": _text(value), "lease": lease.id if lease else 0}
        outcome = self._call("kv/txn", {"compare": [compare], "success": [{"request_put": put}]})
        return int(outcome["header"]["revision"]) if outcome.get("succeeded") else None

    def _call(self, route: str, request: dict[str, Any]) -> dict[str, Any]:
        failures = []
        for member in list(self._members):
            connection = http.client.HTTPConnection(*member, timeout=_TIMEOUT_S)
            try:
                connection.request("POST", f"/v3/{route}", json.dumps(request))
                response = connection.getresponse()
                reply = json.loads(response.read())
                if response.status == 200 and isinstance(reply, dict) and "error" not in reply:
                    self._members = [member, *(other for other in self._members if other != member)]
                    return reply
                failures.append(f"{member}: {str(reply)[:200]}")
            except (OSError, ValueError, http.client.HTTPException) as error:
                failures.append(f"{member}: {cause(error)}")
            finally:
                connection.close()
        raise UnavailableError(f"etcd does not answer ({'; '.join(failures)}). Check etcd_url.")


def _text(value: bytes) -> str:
    return base64.b64encode(value).decode()
