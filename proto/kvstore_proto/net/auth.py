"""The handshake that opens every connection: agree on a protocol version, and prove the token without sending it.

    caller                                             daemon
    hello {oldest_version, newest_version, nonce} -->
                                                  <--  challenge {version, nonce, token_required}
    proof {mac}                                   -->
                                                  <--  welcome {mac}

The fields are the same in the service's protobuf and in a node's msgpack. Each MAC covers both nonces and the daemon's
name, so a proof that was made for one daemon opens no other.

A connection is served only while its token is accepted. A caller that has switched to another token keeps its
connection by adding to each request the `mac` that it would have sent under that token.
"""

import hmac
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kvstore_proto.errors import RefusedError
from kvstore_proto.net.wire import OLDEST_VERSION, VERSION, field

NONCE_BYTES = 16
META = "the metadata service"
_HOW_TO_SET = "Set the same KVSTORE_TOKEN or token_file on every process of the cluster."

Fields = Mapping[str, Any]


def node_name(incarnation: int) -> str:
    return f"node {incarnation:016x}"


@dataclass(frozen=True, repr=False)
class Admission:
    """What a caller keeps of a handshake."""

    welcome: Fields
    _token: bytes | None
    _nonces: bytes
    _daemon: str

    def renewal(self, token: bytes | None) -> bytes:
        """The `mac` for a request of a caller that now presents this token. It is empty if none is needed."""
        return b"" if token == self._token else _mac(token, b"caller", self._nonces, self._daemon)


def authenticate(exchange: Callable[[Fields], Fields], token: bytes | None, daemon: str, **hello: object) -> Admission:
    """The caller's side. `exchange` sends one message and returns the next."""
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
    return Admission(welcome, token, nonces, daemon)


class Handshake:
    """The daemon's side, from the hello on. Both steps raise RefusedError."""

    def __init__(self, hello: Fields, tokens: Sequence[bytes], daemon: str) -> None:
        oldest, newest = field(hello, "oldest_version", int), field(hello, "newest_version", int)
        if newest < OLDEST_VERSION or oldest > VERSION:
            raise RefusedError(
                f"the caller speaks protocol versions {oldest} to {newest}, "
                f"and this daemon {OLDEST_VERSION} to {VERSION}. Upgrade the older of the two."
            )
        nonce = os.urandom(NONCE_BYTES)
        self.challenge: Fields = {"version": min(newest, VERSION), "nonce": nonce, "token_required": bool(tokens)}
        self._tokens, self._daemon, self._nonces = tokens, daemon, _nonce_in(hello) + nonce
        self.proved: bytes | None = None

    def welcome(self, proof: Fields) -> Fields:
        self.proved = self._token_behind(field(proof, "mac", bytes), self._tokens)
        if self._tokens and not self.proved:
            raise RefusedError(f"the token is not that of {self._daemon}. {_HOW_TO_SET}")
        return {"mac": _mac(self.proved, b"daemon", self._nonces, self._daemon)}

    def still_holds(self, tokens: Sequence[bytes], renewal: bytes) -> bool:
        """Whether to serve a request with this `mac`, now that these tokens are accepted."""
        return not self._tokens or self.proved in tokens or self._token_behind(renewal, tokens) is not None

    def _token_behind(self, mac: bytes, tokens: Sequence[bytes]) -> bytes | None:
        for token in tokens:
            if hmac.compare_digest(mac, _mac(token, b"caller", self._nonces, self._daemon)):
                return token
        return None


def _nonce_in(fields: Fields) -> bytes:
    if len(nonce := field(fields, "nonce", bytes)) != NONCE_BYTES:
        raise RefusedError(f"a nonce must have {NONCE_BYTES} bytes")
    return nonce


def _mac(token: bytes | None, side: bytes, nonces: bytes, daemon: str) -> bytes:
    return hmac.digest(token, b"kvstore" + side + nonces + daemon.encode(), "sha256") if token else b""
