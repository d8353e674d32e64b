"""`kvstore.v1.Query`: plain gRPC calls that only ask. The caller gives the query token in each call's metadata."""

import hmac
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_QUERY_BYTES
from kvstore_server.meta.service import Service

NAME = "kvstore.v1.Query"

# Given a call's context, it lifts the limits on a connection that has yet to prove a token. False if it is not ours.
Admit = Callable[[Any], bool]


class _Caller:
    """The core answers these requests at once, and keeps nothing for their peer."""

    def send(self, reply: pb.Reply) -> None:
        self.reply = reply


class Queries:
    def __init__(self, service: Service, admit: Admit) -> None:
        self._service, self._admit = service, admit

    def handler(self) -> Any:
        # To a caller these are unary. As streams they begin before their message, which may be past the limits, is in.
        methods = {"MatchPrefix": self._match_prefix, "Stats": self._stats}
        handlers: dict[str, Any] = {
            name: grpc.stream_unary_rpc_method_handler(method) for name, method in methods.items()
        }
        return grpc.method_handlers_generic_handler(NAME, handlers)

    async def _match_prefix(self, payloads: AsyncIterator[bytes], context: Any) -> bytes:
        request = pb.Request(match_prefix={})
        await self._receive(payloads, context, request.match_prefix)
        return (await self._ask(request, context)).matched.SerializeToString()

    async def _stats(self, payloads: AsyncIterator[bytes], context: Any) -> bytes:
        await self._receive(payloads, context, request := pb.StatsRequest())
        question = pb.Inspect(question="stats", arguments=json.dumps({"since_s": request.since_s or None}))
        reply = await self._ask(pb.Request(inspect=question), context)
        return pb.StatsReply(json=reply.inspection.answer).SerializeToString()

    async def _receive(self, payloads: AsyncIterator[bytes], context: Any, into: Message) -> None:
        if why := self._why_refused(dict(context.invocation_metadata()).get("authorization", "")):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, why)
        if not self._admit(context):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "call the service's own port")
        try:
            if (size_bytes := len(payload := await anext(payloads))) > MAX_QUERY_BYTES:
                why = f"the request has {size_bytes} bytes; the most is {MAX_QUERY_BYTES}"
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, why)
            into.MergeFromString(payload)
        except (DecodeError, StopAsyncIteration):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the request is missing or malformed")

    def _why_refused(self, authorization: str) -> str | None:
        """The cluster's own token opens nothing here, so that nobody has a reason to send it over the network."""
        accepted = self._service.query_tokens.accepted
        if not accepted:
            return "set query_token on kvstore-meta to allow this call" if self._service.tokens.accepted else None
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() == "bearer" and any(hmac.compare_digest(token.strip().encode(), one) for one in accepted):
            return None
        return "give the service's query_token in the metadata, as authorization: Bearer TOKEN"

    async def _ask(self, request: pb.Request, context: Any) -> pb.Reply:
        caller = _Caller()
        if leader := self._service.leader_now():
            leader.handle(caller, request)
        else:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "it is a standby")
        if caller.reply.HasField("refusal"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, caller.reply.refusal.message)
        return caller.reply
