"""What the core says has happened. Statistics, the log and the trace recorder learn of nothing else."""

from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError
from kvstore_proto.pages.names import Namespace

# The eviction policy's label for pages that were last used together. Only the policy looks inside it.
Cohort = Any
NodeChange = Literal[
    "node_joined",
    "node_restarted",
    "node_silent",
    "node_returned",
    "node_lost",
    "drain_started",
    "drain_undone",
    "node_drained",
    "node_left",
]
DrainState = Literal["draining", "drained"]


class Reason(str, Enum):
    """Why a page is not there."""

    NEVER_WRITTEN = "never_written"
    EVICTED = "evicted"
    NODE_LOST = "node_lost"
    CLEARED = "cleared"
    EXPIRED = "expired"
    INCOMPLETE = "incomplete"
    UNREACHABLE = "unreachable"
    CORRUPT = "corrupt"
    FORGOTTEN = "forgotten"
    OVER_QUOTA = "over_quota"


EVICTIONS = Reason.EVICTED, Reason.OVER_QUOTA


class Ranking(Protocol):
    """The eviction policy's present order for the cohorts that events name. Asking changes nothing."""

    def worth(self, cohort: Cohort) -> tuple[float, ...]:
        """The lowest is evicted first. It starts with infinity while the cohort is too new to evict."""

    def kind_of(self, cohort: Cohort) -> int:
        """Among cohorts of one kind, the one worth least is the oldest or the newest."""


class LookedUp(NamedTuple):
    """A request's first lookup. Those of its other ranks, and its retries, give no such event."""

    namespace: Namespace
    digests: bytes
    hit_pages: int
    reason: Reason  # for the first page that missed
    hits_by_node: list[tuple[int, int]]  # incarnation and pages
    cohort: Cohort
    path: list[tuple[bytes, Cohort]]  # the digests of each stored span that it used, head first
    has_ancestor: bool  # The engine has the prompt's head, and did not ask for it.
    disk_pages: int = 0  # of the hits, those with a part that was only on disk
    # A long lookup gives an event for each of its windows.
    request_id: str = ""
    has_window_before: bool = False
    has_window_after: bool = False


class FoundLater(NamedTuple):
    """A request's retry found pages that its first lookup had missed for this reason."""

    namespace: Namespace
    pages: int
    reason: Reason


class FirstHit(NamedTuple):
    """A lookup found these pages for the first time since they were written."""

    namespace: Namespace
    pages: int


class Written(NamedTuple):
    namespace: Namespace
    digests: bytes
    new_pages: int  # those that had no part before
    cohort: Cohort


class Removed(NamedTuple):
    """These pages lost some or all of their parts in one tier, and have none in the other."""

    namespace: Namespace
    digests: bytes
    reason: Reason
    idle_s: float


class Resized(NamedTuple):
    capacity_pages: float  # at the present mean size of a page; infinite while none is stored
    disk_factor: float = 0.0  # how many times as much the disks hold


class QuotaSize(NamedTuple):
    size_bytes: int
    capacity_pages: float  # at the present mean size of the namespace's pages; infinite while none is stored
    memory_share: float  # of the whole capacity


class QuotasSized(NamedTuple):
    quotas: Mapping[bytes, QuotaSize]  # by encoded namespace, for all that have a quota


class EvictedFromMemory(NamedTuple):
    """It comes only for a namespace with a quota, and also if a disk keeps the pages."""

    namespace: Namespace
    pages: int
    reason: Reason


class OutOfMemory(NamedTuple):
    """The directory reached the service's memory limit, and these pages were evicted for that."""

    pages: int


class NodeChanged(NamedTuple):
    change: NodeChange
    info: pb.NodeInfo
    used_bytes: int
    stored_share: float = 0.0  # those bytes, as a share of all that the nodes' memory holds


class NamespaceCreated(NamedTuple):
    namespace: Namespace


class NamespaceDropped(NamedTuple):
    namespace: Namespace


class Cleared(NamedTuple):
    label: str | None  # None for every namespace
    who: str
    pages: int  # in DRAM
    disk_pages: int = 0


class EpochsLearnt(NamedTuple):
    """A node knew of a clear that the stored state lacked."""

    node_name: str


class EpochsNotSaved(NamedTuple):
    """Saving what was learnt in that way failed."""

    error: KVStoreError


class UsageReported(NamedTuple):
    usage: pb.Usage
    version: int  # of the protocol, as agreed with that client


class PullFailed(NamedTuple):
    node: str
    source: str
    why: str


class Complaints(NamedTuple):
    """The names of the engines that have trouble with a node now."""

    unreachable_from: set[str]
    slow_from: set[str]


class DiskState(NamedTuple):
    usage: pb.DiskUsage
    parts: int  # that the directory lists
    used_bytes: int


class NodeState(NamedTuple):
    info: pb.NodeInfo
    parts: int
    used_bytes: int
    copy_bytes: int
    unerased_bytes: int
    version: int
    complaints: Complaints
    is_shunned: bool
    drain: DrainState | None
    disk: DiskState | None = None


class NamespaceState(NamedTuple):
    namespace: Namespace
    pages: int
    used_bytes: int
    disk_pages: int = 0  # Some may be in DRAM too.
    disk_bytes: int = 0


class Snapshot(NamedTuple):
    """What the store holds now, given on request."""

    live_nodes: list[NodeState]
    suspect_nodes: list[NodeState]
    namespaces: list[NamespaceState]
    pages: int  # with cleared ones that maintenance has yet to remove
    memory_bytes: int  # that the directory takes, by estimate
    memory_limit_bytes: float
    replica_bytes: int
    page_ttl_s: float
    quota_bytes: Mapping[str, int]  # by label
    full_share: float  # of the capacity, down to which a full store evicts


Event = (
    LookedUp
    | FoundLater
    | FirstHit
    | Written
    | Removed
    | Resized
    | QuotasSized
    | EvictedFromMemory
    | OutOfMemory
    | UsageReported
    | PullFailed
    | NodeChanged
    | NamespaceCreated
    | NamespaceDropped
    | Cleared
    | EpochsLearnt
    | EpochsNotSaved
    | Snapshot
)
