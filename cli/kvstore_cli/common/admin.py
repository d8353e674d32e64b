"""Calls the metadata service over gRPC."""

import contextlib
import functools
import json
import queue
import time
from collections.abc import Iterator
from typing import Any

import grpc

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import HOW_TO_START, KVStoreError, RefusedError, UnavailableError, cause
from kvstore_proto.kvstore_pb2_grpc import MetaStub
from kvstore_proto.limits import MAX_FRAME_BYTES
from kvstore_proto.net import control, sockets
from kvstore_proto.settings import Address, Settings, Tokens

_OPEN_TIMEOUT_S = 2.0
_TIMEOUT_S = 8.0
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise a new channel would inherit an old one's back-off.
    ("grpc.min_reconnect_backoff_ms", int(_OPEN_TIMEOUT_S * 1000)),  # It is gRPC's timeout for connecting.
    ("grpc.initial_reconnect_backoff_ms", int(_OPEN_TIMEOUT_S * 1000)),
]


# A command that asks again and again keeps its last good token while the file is being replaced.
_tokens_of = functools.lru_cache(maxsize=1)(Tokens)


def inspect(settings: Settings, question: str, **arguments: object) -> dict[str, Any]:
    request = pb.Request(inspect=pb.Inspect(question=question, arguments=json.dumps(arguments)))
    return dict(json.loads(_ask(settings, request).inspection.answer))


def clear(settings: Settings, namespace: bytes | None, who: str) -> None:
    _ask(settings, pb.Request(clear=pb.Clear(namespace=namespace, who=who.encode(errors="replace").decode())))


def nodes(settings: Settings) -> list[pb.NodeInfo]:
    listed = _ask(settings, pb.Request(list_nodes=pb.ListNodes())).roster.nodes
    return [listed[number] for number in sorted(listed)]


def _ask(settings: Settings, request: pb.Request) -> pb.Reply:
    tokens = _tokens_of(settings)
    tokens.refresh()
    causes = []
    for address in settings.meta_addresses:
        try:
            with _session(address) as call:
                control.open_session(call, tokens.presented)
                return control.accepted(call(request))
        except RefusedError as error:
            raise RefusedError(f"the metadata service at {address} refused: {error}") from None
        except (OSError, KVStoreError) as error:
            causes.append(f"{address} ({cause(error)})")
    raise UnavailableError(f"no metadata service answers at {', '.join(causes)}. {HOW_TO_START}")


@contextlib.contextmanager
def _session(address: Address) -> Iterator[control.Call]:
    # A plain connection comes first. It gives a readable cause of failure, and the address that the name resolves to.
    with sockets.dial(address, time.monotonic() + _OPEN_TIMEOUT_S) as probe:
        target = Address(*probe.getpeername()[:2])
    requests: queue.SimpleQueue[pb.Request | None] = queue.SimpleQueue()
    with grpc.insecure_channel(f"{'ipv6' if ':' in target.host else 'ipv4'}:{target}", _OPTIONS) as channel:
        replies = MetaStub(channel).Converse(iter(requests.get, None), timeout=_TIMEOUT_S)  # type: ignore[no-untyped-call]

        def call(request: pb.Request) -> pb.Reply:
            requests.put(request)
            try:
                reply: pb.Reply = next(replies)
            except (grpc.RpcError, StopIteration):
                raise UnavailableError("it accepts connections, and gave no answer") from None
            return reply

        try:
            yield call
        finally:
            requests.put(None)
