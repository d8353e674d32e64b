"""The caller's side of a conversation with the metadata service, whatever carries it."""

import time
from collections.abc import Callable

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import trust, wire
from kvstore_proto.errors import RefusedError, UnavailableError

Call = Callable[[pb.Request], pb.Reply]

# A deposed leader steps down long before this. Forgetting lets a cluster move to a new etcd, or do without one.
_TERM_MEMORY_S = 60.0


class Fence:
    """Refuses a service that was elected before the one last heard from."""

    def __init__(self) -> None:
        self._term = 0
        self._heard_at = 0.0

    def check(self, term: int) -> None:
        now = time.monotonic()
        if 0 < term < self._term and now - self._heard_at < _TERM_MEMORY_S:
            raise UnavailableError("it is no longer the leader")
        self._term, self._heard_at = term, now


def accepted(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("refusal"):
        raise (UnavailableError if reply.refusal.try_again else RefusedError)(reply.refusal.message)
    return reply


def open_conversation(call: Call, token: bytes | None) -> int:
    """Agrees a version and proves the token. Returns the service's term."""
    nonce = trust.new_nonce()
    hello = pb.Hello(oldest_version=wire.OLDEST_VERSION, newest_version=wire.VERSION, nonce=nonce)
    challenge = accepted(call(pb.Request(hello=hello))).challenge
    opening = trust.Opening(token, trust.META, nonce, challenge.nonce)
    proof = pb.Proof(mac=opening.caller_proof(challenge.token_required))
    welcome = accepted(call(pb.Request(proof=proof))).welcome
    opening.check_answer(welcome.mac)
    return welcome.term
