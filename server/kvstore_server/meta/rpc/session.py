"""One peer's session with the service, over either transport: the handshake, then requests for the leader."""

import logging
import time
from functools import lru_cache
from typing import Protocol

from google.protobuf.message import DecodeError

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError
from kvstore_proto.limits import MAX_FRAME_BYTES, MAX_HANDSHAKE_BYTES, MAX_QUERY_BYTES
from kvstore_proto.net import auth, control
from kvstore_proto.settings import Tokens
from kvstore_server.meta.leader import Leader
from kvstore_server.meta.messages import Opened, Signal, refusal
from kvstore_server.meta.service import Service

log = logging.getLogger("kvstore")

_LOG_EVERY_S = 60.0


@lru_cache(maxsize=64)
def _log_refusal(why: str, _period: float) -> None:
    """Once for each cause in each period, since a peer that is refused tries again five times a second."""
    log.warning("refused a peer: %s", why)


class Transport(Protocol):
    def send(self, reply: pb.Reply) -> None: ...
    def close(self) -> None: ...


class Session:
    def __init__(self, service: Service, transport: Transport) -> None:
        self.send = transport.send
        self._service = service
        self._transport = transport
        self._handshake: auth.Handshake | None = None
        self._leader: Leader | None = None  # from when the token is proved
        self._is_closed = self._only_asks = False
        self.most_bytes = MAX_HANDSHAKE_BYTES  # of a message

    @property
    def is_authenticated(self) -> bool:
        return self._leader is not None

    def receive(self, payload: bytes) -> None:
        if self._is_closed:
            return
        try:
            if len(payload) > self.most_bytes:
                raise RefusedError(f"a message has {len(payload)} bytes; the most is {self.most_bytes}")
            request = pb.Request.FromString(payload)
            if self._leader is None or self._handshake is None:
                self._shake_hands(request)
            elif not self._handshake.still_holds(self._tokens().accepted, request.mac):
                # A refusal would fail the call. Without one, a client opens another session with its present token.
                self.end()
            elif self._leader is not self._service.leader_now():
                raise UnavailableError("it is no longer the leader")
            elif self._only_asks and not (request.HasField("match_prefix") or request.inspect.question == "stats"):
                raise RefusedError("this is the query token, which can only ask for stats. Use the cluster's token.")
            else:
                self._leader.handle(self, request)
        except DecodeError:
            self.refuse(RefusedError("a message is malformed"))
        except KVStoreError as error:
            if isinstance(error, RefusedError) and (self._only_asks or not self.is_authenticated):
                _log_refusal(str(error), time.monotonic() // _LOG_EVERY_S)
            self.refuse(error)

    def refuse(self, error: KVStoreError) -> None:
        self.send(refusal(error))
        self.end()

    def end(self) -> None:
        """Closes the session, and tells the core."""
        if self._leader and not self._is_closed:
            self._leader.handle(self, Signal.DISCONNECTED)
        self.close()

    def close(self) -> None:
        """Closes it without telling the core, which has asked for this."""
        if not self._is_closed:
            self._is_closed = True
            self._transport.close()

    def _tokens(self) -> Tokens:
        return self._service.query_tokens if self._only_asks else self._service.tokens

    def _shake_hands(self, request: pb.Request) -> None:
        if self._handshake is None and request.HasField("hello"):
            tokens = self._service.tokens.accepted + self._service.query_tokens.accepted
            self._handshake = auth.Handshake(control.fields_of(request.hello), tokens, auth.META)
            self.send(pb.Reply(challenge=self._handshake.challenge))
        elif self._handshake and request.HasField("proof"):
            mac = self._handshake.welcome(control.fields_of(request.proof))["mac"]
            # A token that was retired since the hello counts as the weaker one, and then fails its next request.
            self._only_asks = self._handshake.proved not in (None, *self._service.tokens.accepted)
            self._leader = self._service.leader_now()
            if self._leader is None:
                raise UnavailableError("it is a standby")
            self.most_bytes = MAX_QUERY_BYTES if self._only_asks else MAX_FRAME_BYTES
            self._leader.handle(self, Opened(self._handshake.challenge["version"]))
            self.send(pb.Reply(welcome=pb.Welcome(mac=mac, term=self._leader.term)))
        else:
            raise RefusedError("a session opens with Hello, then Proof")
