"""The handshake that opens every connection: agree on a protocol version, and prove the token without sending it.

    caller                                             daemon
    hello {oldest_version, newest_version, nonce} -->
                                                  <--  challenge {version, nonce, token_required}
    proof {mac}                                   -->
                                                  <--  welcome {mac}

The fields are the same in the service's protobuf and in a node's msgpack. Each MAC covers both nonces and the daemon's
name, so a proof that was made for one daemon opens no other.
"""

import hmac
import os
from collections.abc import Callable, Mapping
from typing import Any

from kvstore_proto.errors import RefusedError
from kvstore_proto.net.wire import OLDEST_VERSION, VERSION, field

NONCE_BYTES = 16
META = "the metadata service"
_HOW_TO_SET = "Set the same KVSTORE_TOKEN or token_file on every process of the cluster."

Fields = Mapping[str, Any]


def node_name(incarnation: int) -> str:
    return f"node {incarnation:016x}"


def authenticate(exchange: Callable[[Fields], Fields], token: bytes | None, daemon: str, **hello: object) -> Fields:
    """The caller's side. `exchange` sends one message and returns the next. Returns the welcome."""
    nonce = os.urandom(NONCE_BYTES)
    challenge = exchange({"oldest_version": OLDEST_VERSION, "newest_version": VERSION, **hello, "nonce": nonce})
    nonces = nonce + _nonce_in(challenge)
    if challenge.get("token_required") and not token:
        raise RefusedError(f"{daemon} requires a token, and none is set here. {_HOW_TO_SET}")
    if token and not challenge.get("token_required"):
        raise RefusedError(f"a token is set here, and {daemon} has none. {_HOW_TO_SET}")
    welcome = exchange({"mac": _mac(token, b"caller", nonces, daemon)})
    if not hmac.compare_digest(field(welcome, "mac", bytes), _mac(token, b"daemon", nonces, daemon)):
        raise RefusedError(f"{daemon} could not prove the token. {_HOW_TO_SET}")
    return welcome


class Handshake:
    """The daemon's side, from the hello on. Both steps raise RefusedError."""

    def __init__(self, hello: Fields, token: bytes | None, daemon: str) -> None:
        oldest, newest = field(hello, "oldest_version", int), field(hello, "newest_version", int)
        if newest < OLDEST_VERSION or oldest > VERSION:
            raise RefusedError(
                f"the caller speaks protocol versions {oldest} to {newest}, "
                f"and this daemon {OLDEST_VERSION} to {VERSION}. Upgrade the older of the two."
            )
        nonce = os.urandom(NONCE_BYTES)
        self.challenge: Fields = {"version": min(newest, VERSION), "nonce": nonce, "token_required": bool(token)}
        self._token, self._daemon, self._nonces = token, daemon, _nonce_in(hello) + nonce

    def welcome(self, proof: Fields) -> Fields:
        token, daemon, mac = self._token, self._daemon, field(proof, "mac", bytes)
        if token and not hmac.compare_digest(mac, _mac(token, b"caller", self._nonces, daemon)):
            raise RefusedError(f"the token is not that of {daemon}. {_HOW_TO_SET}")
        return {"mac": _mac(token, b"daemon", self._nonces, daemon)}


def _nonce_in(fields: Fields) -> bytes:
    if len(nonce := field(fields, "nonce", bytes)) != NONCE_BYTES:
        raise RefusedError(f"a nonce must have {NONCE_BYTES} bytes")
    return nonce


def _mac(token: bytes | None, side: bytes, nonces: bytes, daemon: str) -> bytes:
    return hmac.digest(token, b"kvstore" + side + nonces + daemon.encode(), "sha256") if token else b""
