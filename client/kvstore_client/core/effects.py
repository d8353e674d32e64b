"""Everything that the core can ask of the world.

An operation of the core is a generator. Its driver performs each effect that it yields, then sends in the result or
throws in one of FAILURES. Many operations may be under way, but only one may run at a time, so the core has no locks.
A connection is whatever the driver returns for it. If an effect fails on a connection, the driver closes it.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net.wire import STALL_S
from kvstore_proto.settings.address import Address

FAILURES = (OSError, KVStoreError)


class NodeConnection(Protocol):
    path: str  # "shm" or "tcp"
    why_not_shm: str  # set if the node is on this host and shared memory was allowed, but did not work
    mapping: Any  # the node's memory, if the connection has it mapped
    welcome: Mapping[str, Any]  # what the node said of itself in the handshake


class ConnectToService(NamedTuple):  # The result is the connection and the service's term.
    address: Address
    deadline: float


class AskService(NamedTuple):  # The result is the reply to the last request. Those before it get none.
    connection: Any
    requests: Sequence[pb.Request]
    deadline: float


class ConnectToNode(NamedTuple):  # The result is a NodeConnection, which shares the mapping of `watch`.
    node: pb.NodeInfo
    watch: Any
    deadline: float


class AskNode(NamedTuple):  # The result is the fields of the node's answer, or none if that is entries.
    connection: Any
    message: bytes
    deadline: float


class RunRound(NamedTuple):  # Moves the pages of all requests at once. The result is an Outcome for each.
    op: Literal["read", "write"]
    fields: Mapping[str, object]  # added to each request's message
    requests: Sequence[tuple[Any, Any]]  # each NodeRequest with its connection
    threads: int
    deadline: float
    stall_s: float = STALL_S  # A request in which no byte moves for this long fails. 0 for no such limit.


class Outcome(NamedTuple):
    statuses: bytes  # one for each page, or empty
    error: Exception | None
    elapsed_s: float = 0.0
    transport: str = ""  # the one that carried the bytes
    stands_in_for: str = ""  # the one that should have
    needs_tcp: bool = False  # Nothing is known of the pages or the node. Run the request again, with that set on it.


class Together(NamedTuple):  # Runs these at once. The result is a list of theirs. None of them may raise.
    operations: "Sequence[Steps[Any]]"


class IsHungUp(NamedTuple):  # The result is whether the node has closed this idle connection.
    connection: Any


class Close(NamedTuple):
    connections: Sequence[Any]


class Sleep(NamedTuple):  # The result is True if the client was closed, which ends the sleep early.
    duration_s: float


class Log(NamedTuple):
    message: str
    is_warning: bool = True


Effect = ConnectToService | AskService | ConnectToNode | AskNode | RunRound | Together | IsHungUp | Close | Sleep | Log
Result = TypeVar("Result")
Steps = Generator[Effect, Any, Result]
Clock = Callable[[], float]


def together(operations: Sequence[Steps[Result]]) -> Steps[list[Result]]:
    """One peer's wait then adds nothing to another's. A single operation costs the driver no thread."""
    if len(operations) > 1:
        return (yield Together(operations))  # type: ignore[no-any-return]
    return [(yield from operations[0])] if operations else []
