"""Proving the cluster's token without sending it. Both ends prove it, the caller first."""

import hmac
import os

from kvstore_proto.errors import RefusedError

NONCE_BYTES = 16
META = "the metadata service"
_HOW_TO_SET = "Set the same KVSTORE_TOKEN or token_file on every process of the cluster."


def new_nonce() -> bytes:
    return os.urandom(NONCE_BYTES)


def node_name(incarnation: int) -> str:
    return f"node {incarnation:016x}"


class Opening:
    """One connection's proofs. They name the daemon, so that one made for it opens no other."""

    def __init__(self, token: bytes | None, daemon: str, caller_nonce: bytes, daemon_nonce: bytes) -> None:
        if len(caller_nonce) != NONCE_BYTES or len(daemon_nonce) != NONCE_BYTES:
            raise RefusedError(f"a nonce must have {NONCE_BYTES} bytes")
        self._token = token
        self._daemon = daemon
        self._nonces = caller_nonce + daemon_nonce

    def caller_proof(self, token_required: bool) -> bytes:
        if token_required and not self._token:
            raise RefusedError(f"{self._daemon} requires a token, and none is set here. {_HOW_TO_SET}")
        if self._token and not token_required:
            raise RefusedError(f"a token is set here, and {self._daemon} has none. {_HOW_TO_SET}")
        return self._mac(b"caller")

    def answer(self, caller_proof: bytes) -> bytes:
        """Checks the caller's proof and returns the daemon's."""
        if self._token and not hmac.compare_digest(caller_proof, self._mac(b"caller")):
            raise RefusedError(f"the token is not that of {self._daemon}. {_HOW_TO_SET}")
        return self._mac(b"daemon")

    def check_answer(self, daemon_proof: bytes) -> None:
        if not hmac.compare_digest(daemon_proof, self._mac(b"daemon")):
            raise RefusedError(f"{self._daemon} could not prove the token. {_HOW_TO_SET}")

    def _mac(self, side: bytes) -> bytes:
        if not self._token:
            return b""
        return hmac.digest(self._token, b"kvstore" + side + self._nonces + self._daemon.encode(), "sha256")
