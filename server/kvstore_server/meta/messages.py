"""What goes into the core besides a peer's `pb.Request`, and what the core asks its caller to do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, UnavailableError
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta.events import Snapshot

# Any hashable object that stands for one session. The core only hands it back.
Peer = Any


@dataclass(frozen=True)
class Config:
    policy: str = "hit_density"
    # Eviction starts when the higher share of the capacity is used, and stops at the lower.
    high_watermark: float = 0.995
    low_watermark: float = 0.985
    quota_bytes: Mapping[str, int] = field(default_factory=dict)  # by label
    # Node maps and tickets are numbered from here. It must be far from the numbers of the service before this one.
    first_number: int = 1
    memory_limit_bytes: float = math.inf  # for the directory
    move_bytes_per_s: float = math.inf  # from node to node
    page_ttl_s: float = math.inf


class Signal(Enum):
    DISCONNECTED = auto()  # The peer's session has ended.
    MAINTAIN = auto()  # Do one short step of background work.
    DESCRIBE = auto()  # Give a Snapshot.
    RESIGN = auto()  # Close every node's session.


class Opened(NamedTuple):
    """The peer has proved the token, and this version of the protocol is agreed. Without this, it speaks the oldest."""

    version: int


class Tick(NamedTuple):
    """Due a few times a second."""

    unix_time_s: float
    paused_s: float = 0.0  # for which this process stood still, which is no node's fault


class EpochsSaved(NamedTuple):
    error: KVStoreError | None = None


class DrainsSaved(NamedTuple):
    error: KVStoreError | None = None


class Reconfigured(NamedTuple):
    """The settings have been read again."""

    config: Config


Input = pb.Request | Signal | Opened | Tick | EpochsSaved | DrainsSaved | Reconfigured


class Send(NamedTuple):
    peer: Peer
    reply: pb.Reply


class SendStats(NamedTuple):
    """Answer `kvstore stats`. The core has no counters of its own."""

    peer: Peer
    since_s: float | None
    snapshot: Snapshot


class Close(NamedTuple):
    """End the peer's session, and pass on nothing more from it."""

    peer: Peer


class SaveEpochs(NamedTuple):
    """Make these durable, then hand in EpochsSaved. One save is asked for at a time."""

    epochs: Epochs


class SaveDrains(NamedTuple):
    """Make it durable that just these nodes drain, then hand in DrainsSaved. One save is asked for at a time."""

    incarnations: tuple[int, ...]


class MaintenanceDue:
    """Hand in MAINTAIN soon. Requests that are waiting may go first."""


Message = Send | SendStats | Close | SaveEpochs | SaveDrains | MaintenanceDue


def refusal(error: KVStoreError) -> pb.Reply:
    return pb.Reply(refusal=pb.Refusal(message=str(error), try_again=isinstance(error, UnavailableError)))
