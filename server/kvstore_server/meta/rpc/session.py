"""One peer's conversation with the service, whichever carrier brings it."""

import json
import time
from typing import Protocol

from google.protobuf.message import DecodeError

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError
from kvstore_proto.limits import MAX_FRAME_BYTES, MAX_HANDSHAKE_BYTES
from kvstore_proto.net import auth, control
from kvstore_server.meta.core.queries import answer
from kvstore_server.meta.directory.nodes import Member
from kvstore_server.meta.leader import Leader
from kvstore_server.meta.service import Service

_ROUTINE = ("heartbeat", "usage", "list_nodes")  # Thousands come each second, and leave nothing to tidy.


class Carrier(Protocol):
    def send(self, reply: pb.Reply) -> None: ...
    def close(self) -> None: ...


class Conversation:
    def __init__(self, service: Service, carrier: Carrier) -> None:
        self._service = service
        self._carrier = carrier
        self._opening: auth.Handshake | None = None
        self._leader: Leader | None = None  # from when the token is proved
        self._member: Member | None = None  # if the peer is a node
        self._is_over = False
        self._is_clearing = False

    @property
    def is_open(self) -> bool:
        return self._leader is not None

    @property
    def most_bytes(self) -> int:
        return MAX_FRAME_BYTES if self.is_open else MAX_HANDSHAKE_BYTES

    def receive(self, payload: bytes) -> None:
        if self._is_over:
            return
        try:
            if len(payload) > self.most_bytes:
                raise RefusedError(f"a message has {len(payload)} bytes; the most is {self.most_bytes}")
            request = pb.Request.FromString(payload)
            if self._leader is None:
                self._open(request)
            elif self._leader is not self._service.leader_now():
                raise UnavailableError("it is no longer the leader")
            else:
                self._serve(self._leader, request, time.monotonic())
                if request.WhichOneof("kind") not in _ROUTINE:
                    self._leader.after_request()
        except DecodeError:
            self.refuse(RefusedError("a message is malformed"))
        except KVStoreError as error:
            # A client may go on after a request that was wrong in itself.
            self.refuse(error, final=not self.is_open or bool(self._member) or isinstance(error, UnavailableError))

    def refuse(self, error: KVStoreError, final: bool = True) -> None:
        refusal = pb.Refusal(message=str(error), try_again=isinstance(error, UnavailableError))
        self._carrier.send(pb.Reply(refusal=refusal))
        if final:
            self.end()

    def end(self) -> None:
        if not self._is_over:
            self._is_over = True
            if self._leader and self._member:
                self._leader.lose(self._member)
            self._carrier.close()

    def _open(self, request: pb.Request) -> None:
        token = self._service.token
        if self._opening is None and request.HasField("hello"):
            self._opening = auth.Handshake(control.fields_of(request.hello), token, auth.META)
            self._carrier.send(pb.Reply(challenge=self._opening.challenge))
        elif self._opening and request.HasField("proof"):
            mac = self._opening.welcome(control.fields_of(request.proof))["mac"]
            self._leader = self._service.leader_now()
            if self._leader is None:
                raise UnavailableError("it is a standby")
            self._carrier.send(pb.Reply(welcome=pb.Welcome(mac=mac, term=self._leader.term)))
        else:
            raise RefusedError("a conversation opens with Hello, then Proof")

    def _serve(self, leader: Leader, request: pb.Request, now: float) -> None:
        store, kind = leader.store, request.WhichOneof("kind")
        if self._member:
            self._serve_node(leader, self._member, request, now)
        elif kind == "lookup":
            found, keep_books = store.lookup(request.lookup, now)
            self._reply(leader, request, pb.Reply(found=found))
            keep_books()
        elif kind == "place":
            placed = store.place(request.place, now)
            leader.send_drops()  # Ahead of the writer, so that it finds the room free.
            self._reply(leader, request, pb.Reply(placed=placed))
        elif kind == "usage":
            store.usage(request.usage, now)
        elif kind == "list_nodes":
            self._reply(leader, request, pb.Reply(done=pb.Done()))
        elif kind == "inspect":
            inspection = pb.Inspection(answer=json.dumps(answer(store, request.inspect, now)))
            self._carrier.send(pb.Reply(inspection=inspection))
        elif kind == "clear" and not self._is_clearing:
            self._is_clearing = True
            leader.start_clear(request.clear, self._finish_clear)
        elif kind == "register":
            self._member = leader.register(request.register, self._carrier.send, self.end, now)
        else:
            raise RefusedError(f"this service cannot serve that request ({kind}). If it is new, upgrade kvstore-meta.")

    def _serve_node(self, leader: Leader, member: Member, request: pb.Request, now: float) -> None:
        has_answered = False

        def answer_node() -> None:
            nonlocal has_answered
            has_answered = True
            self._carrier.send(pb.Reply(orders=leader.store.orders(member)))

        if request.HasField("report"):
            leader.store.report(member, request.report, now, answer_node)
        else:  # A heartbeat, or something that a later release sends.
            leader.store.hear(member, now)
            member.copy_bytes = request.heartbeat.copy_bytes
        if member.drops or not has_answered:
            answer_node()

    def _reply(self, leader: Leader, request: pb.Request, reply: pb.Reply) -> None:
        members = leader.store.members
        if request.roster_version != members.roster_version:
            reply.roster.CopyFrom(members.roster())
        self._carrier.send(reply)

    def _finish_clear(self, error: KVStoreError | None) -> None:
        self._is_clearing = False
        if error:
            self.refuse(error, final=False)
        else:
            self._carrier.send(pb.Reply(done=pb.Done()))
