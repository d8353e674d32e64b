from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class MatchPrefixRequest(_message.Message):
    __slots__ = ("label", "keys", "namespace_id")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_ID_FIELD_NUMBER: _ClassVar[int]
    label: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    namespace_id: str
    def __init__(self, label: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., namespace_id: _Optional[str] = ...) -> None: ...

class MatchPrefixReply(_message.Message):
    __slots__ = ("namespaces",)
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    namespaces: _containers.RepeatedCompositeFieldContainer[NamespaceMatch]
    def __init__(self, namespaces: _Optional[_Iterable[_Union[NamespaceMatch, _Mapping]]] = ...) -> None: ...

class NamespaceMatch(_message.Message):
    __slots__ = ("id", "page_tokens", "pages", "hosts")
    ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PAGES_FIELD_NUMBER: _ClassVar[int]
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    page_tokens: int
    pages: int
    hosts: _containers.RepeatedCompositeFieldContainer[HostMatch]
    def __init__(self, id: _Optional[str] = ..., page_tokens: _Optional[int] = ..., pages: _Optional[int] = ..., hosts: _Optional[_Iterable[_Union[HostMatch, _Mapping]]] = ...) -> None: ...

class HostMatch(_message.Message):
    __slots__ = ("node_names", "addresses", "boot_id", "memory_pages", "disk_pages")
    NODE_NAMES_FIELD_NUMBER: _ClassVar[int]
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    MEMORY_PAGES_FIELD_NUMBER: _ClassVar[int]
    DISK_PAGES_FIELD_NUMBER: _ClassVar[int]
    node_names: _containers.RepeatedScalarFieldContainer[str]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    boot_id: str
    memory_pages: int
    disk_pages: int
    def __init__(self, node_names: _Optional[_Iterable[str]] = ..., addresses: _Optional[_Iterable[str]] = ..., boot_id: _Optional[str] = ..., memory_pages: _Optional[int] = ..., disk_pages: _Optional[int] = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = ("since_s",)
    SINCE_S_FIELD_NUMBER: _ClassVar[int]
    since_s: float
    def __init__(self, since_s: _Optional[float] = ...) -> None: ...

class StatsReply(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("hello", "proof", "lookup", "place", "clear", "usage", "inspect", "register", "report", "heartbeat", "list_nodes", "drain", "match_prefix", "roster_version", "takes_roster_changes", "mac")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    PROOF_FIELD_NUMBER: _ClassVar[int]
    LOOKUP_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    CLEAR_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    REGISTER_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    LIST_NODES_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    MATCH_PREFIX_FIELD_NUMBER: _ClassVar[int]
    ROSTER_VERSION_FIELD_NUMBER: _ClassVar[int]
    TAKES_ROSTER_CHANGES_FIELD_NUMBER: _ClassVar[int]
    MAC_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    proof: Proof
    lookup: Lookup
    place: Place
    clear: Clear
    usage: Usage
    inspect: Inspect
    register: Register
    report: Report
    heartbeat: Heartbeat
    list_nodes: ListNodes
    drain: Drain
    match_prefix: MatchPrefixRequest
    roster_version: int
    takes_roster_changes: bool
    mac: bytes
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., proof: _Optional[_Union[Proof, _Mapping]] = ..., lookup: _Optional[_Union[Lookup, _Mapping]] = ..., place: _Optional[_Union[Place, _Mapping]] = ..., clear: _Optional[_Union[Clear, _Mapping]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., inspect: _Optional[_Union[Inspect, _Mapping]] = ..., register: _Optional[_Union[Register, _Mapping]] = ..., report: _Optional[_Union[Report, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., list_nodes: _Optional[_Union[ListNodes, _Mapping]] = ..., drain: _Optional[_Union[Drain, _Mapping]] = ..., match_prefix: _Optional[_Union[MatchPrefixRequest, _Mapping]] = ..., roster_version: _Optional[int] = ..., takes_roster_changes: bool = ..., mac: _Optional[bytes] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("refusal", "challenge", "welcome", "found", "placed", "done", "inspection", "orders", "draining", "matched", "roster")
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    CHALLENGE_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    FOUND_FIELD_NUMBER: _ClassVar[int]
    PLACED_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    INSPECTION_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    ROSTER_FIELD_NUMBER: _ClassVar[int]
    refusal: Refusal
    challenge: Challenge
    welcome: Welcome
    found: Found
    placed: Placed
    done: Done
    inspection: Inspection
    orders: Orders
    draining: Draining
    matched: MatchPrefixReply
    roster: Roster
    def __init__(self, refusal: _Optional[_Union[Refusal, _Mapping]] = ..., challenge: _Optional[_Union[Challenge, _Mapping]] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., found: _Optional[_Union[Found, _Mapping]] = ..., placed: _Optional[_Union[Placed, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., inspection: _Optional[_Union[Inspection, _Mapping]] = ..., orders: _Optional[_Union[Orders, _Mapping]] = ..., draining: _Optional[_Union[Draining, _Mapping]] = ..., matched: _Optional[_Union[MatchPrefixReply, _Mapping]] = ..., roster: _Optional[_Union[Roster, _Mapping]] = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("message", "try_again")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRY_AGAIN_FIELD_NUMBER: _ClassVar[int]
    message: str
    try_again: bool
    def __init__(self, message: _Optional[str] = ..., try_again: bool = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Hello(_message.Message):
    __slots__ = ("oldest_version", "newest_version", "nonce")
    OLDEST_VERSION_FIELD_NUMBER: _ClassVar[int]
    NEWEST_VERSION_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    oldest_version: int
    newest_version: int
    nonce: bytes
    def __init__(self, oldest_version: _Optional[int] = ..., newest_version: _Optional[int] = ..., nonce: _Optional[bytes] = ...) -> None: ...

class Challenge(_message.Message):
    __slots__ = ("version", "nonce", "token_required")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    TOKEN_REQUIRED_FIELD_NUMBER: _ClassVar[int]
    version: int
    nonce: bytes
    token_required: bool
    def __init__(self, version: _Optional[int] = ..., nonce: _Optional[bytes] = ..., token_required: bool = ...) -> None: ...

class Proof(_message.Message):
    __slots__ = ("mac",)
    MAC_FIELD_NUMBER: _ClassVar[int]
    mac: bytes
    def __init__(self, mac: _Optional[bytes] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("mac", "term")
    MAC_FIELD_NUMBER: _ClassVar[int]
    TERM_FIELD_NUMBER: _ClassVar[int]
    mac: bytes
    term: int
    def __init__(self, mac: _Optional[bytes] = ..., term: _Optional[int] = ...) -> None: ...

class NodeInfo(_message.Message):
    __slots__ = ("incarnation", "name", "host", "port", "boot_id", "socket_dir", "capacity_bytes", "pinned", "segments", "world_size", "has_keeper")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    SOCKET_DIR_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    HAS_KEEPER_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    name: str
    host: str
    port: int
    boot_id: str
    socket_dir: str
    capacity_bytes: int
    pinned: bool
    segments: _containers.RepeatedCompositeFieldContainer[SegmentInfo]
    world_size: int
    has_keeper: bool
    def __init__(self, incarnation: _Optional[int] = ..., name: _Optional[str] = ..., host: _Optional[str] = ..., port: _Optional[int] = ..., boot_id: _Optional[str] = ..., socket_dir: _Optional[str] = ..., capacity_bytes: _Optional[int] = ..., pinned: bool = ..., segments: _Optional[_Iterable[_Union[SegmentInfo, _Mapping]]] = ..., world_size: _Optional[int] = ..., has_keeper: bool = ...) -> None: ...

class SegmentInfo(_message.Message):
    __slots__ = ("size_bytes", "numa_node", "huge_pages", "is_staging")
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    NUMA_NODE_FIELD_NUMBER: _ClassVar[int]
    HUGE_PAGES_FIELD_NUMBER: _ClassVar[int]
    IS_STAGING_FIELD_NUMBER: _ClassVar[int]
    size_bytes: int
    numa_node: int
    huge_pages: bool
    is_staging: bool
    def __init__(self, size_bytes: _Optional[int] = ..., numa_node: _Optional[int] = ..., huge_pages: bool = ..., is_staging: bool = ...) -> None: ...

class Roster(_message.Message):
    __slots__ = ("version", "nodes", "since_version", "gone", "window_pages")
    class NodesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: NodeInfo
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[NodeInfo, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    SINCE_VERSION_FIELD_NUMBER: _ClassVar[int]
    GONE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_PAGES_FIELD_NUMBER: _ClassVar[int]
    version: int
    nodes: _containers.MessageMap[int, NodeInfo]
    since_version: int
    gone: _containers.RepeatedScalarFieldContainer[int]
    window_pages: int
    def __init__(self, version: _Optional[int] = ..., nodes: _Optional[_Mapping[int, NodeInfo]] = ..., since_version: _Optional[int] = ..., gone: _Optional[_Iterable[int]] = ..., window_pages: _Optional[int] = ...) -> None: ...

class ListNodes(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Lookup(_message.Message):
    __slots__ = ("namespace", "digests", "parts", "sparse_parts", "request_id", "locate_only", "ancestor", "local_nodes", "avoided_nodes", "slow_nodes", "has_window_before", "has_window_after", "missed_before")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    SPARSE_PARTS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    LOCATE_ONLY_FIELD_NUMBER: _ClassVar[int]
    ANCESTOR_FIELD_NUMBER: _ClassVar[int]
    LOCAL_NODES_FIELD_NUMBER: _ClassVar[int]
    AVOIDED_NODES_FIELD_NUMBER: _ClassVar[int]
    SLOW_NODES_FIELD_NUMBER: _ClassVar[int]
    HAS_WINDOW_BEFORE_FIELD_NUMBER: _ClassVar[int]
    HAS_WINDOW_AFTER_FIELD_NUMBER: _ClassVar[int]
    MISSED_BEFORE_FIELD_NUMBER: _ClassVar[int]
    namespace: bytes
    digests: bytes
    parts: _containers.RepeatedScalarFieldContainer[bytes]
    sparse_parts: _containers.RepeatedScalarFieldContainer[bytes]
    request_id: str
    locate_only: bool
    ancestor: bytes
    local_nodes: _containers.RepeatedScalarFieldContainer[int]
    avoided_nodes: _containers.RepeatedScalarFieldContainer[int]
    slow_nodes: _containers.RepeatedScalarFieldContainer[int]
    has_window_before: bool
    has_window_after: bool
    missed_before: str
    def __init__(self, namespace: _Optional[bytes] = ..., digests: _Optional[bytes] = ..., parts: _Optional[_Iterable[bytes]] = ..., sparse_parts: _Optional[_Iterable[bytes]] = ..., request_id: _Optional[str] = ..., locate_only: bool = ..., ancestor: _Optional[bytes] = ..., local_nodes: _Optional[_Iterable[int]] = ..., avoided_nodes: _Optional[_Iterable[int]] = ..., slow_nodes: _Optional[_Iterable[int]] = ..., has_window_before: bool = ..., has_window_after: bool = ..., missed_before: _Optional[str] = ...) -> None: ...

class Found(_message.Message):
    __slots__ = ("epoch", "holders", "why_missing")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    WHY_MISSING_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    holders: _containers.RepeatedScalarFieldContainer[bytes]
    why_missing: str
    def __init__(self, epoch: _Optional[int] = ..., holders: _Optional[_Iterable[bytes]] = ..., why_missing: _Optional[str] = ...) -> None: ...

class Write(_message.Message):
    __slots__ = ("part", "digests", "sizes")
    PART_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    part: bytes
    digests: bytes
    sizes: bytes
    def __init__(self, part: _Optional[bytes] = ..., digests: _Optional[bytes] = ..., sizes: _Optional[bytes] = ...) -> None: ...

class Place(_message.Message):
    __slots__ = ("namespace", "writes", "parent", "local_nodes", "avoided_nodes", "can_wait", "slow_nodes")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    WRITES_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    LOCAL_NODES_FIELD_NUMBER: _ClassVar[int]
    AVOIDED_NODES_FIELD_NUMBER: _ClassVar[int]
    CAN_WAIT_FIELD_NUMBER: _ClassVar[int]
    SLOW_NODES_FIELD_NUMBER: _ClassVar[int]
    namespace: bytes
    writes: _containers.RepeatedCompositeFieldContainer[Write]
    parent: bytes
    local_nodes: _containers.RepeatedScalarFieldContainer[int]
    avoided_nodes: _containers.RepeatedScalarFieldContainer[int]
    can_wait: bool
    slow_nodes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, namespace: _Optional[bytes] = ..., writes: _Optional[_Iterable[_Union[Write, _Mapping]]] = ..., parent: _Optional[bytes] = ..., local_nodes: _Optional[_Iterable[int]] = ..., avoided_nodes: _Optional[_Iterable[int]] = ..., can_wait: bool = ..., slow_nodes: _Optional[_Iterable[int]] = ...) -> None: ...

class Placed(_message.Message):
    __slots__ = ("epoch", "holders", "ticket", "ask_again_ms", "stored_on")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ASK_AGAIN_MS_FIELD_NUMBER: _ClassVar[int]
    STORED_ON_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    holders: _containers.RepeatedScalarFieldContainer[bytes]
    ticket: int
    ask_again_ms: int
    stored_on: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, epoch: _Optional[int] = ..., holders: _Optional[_Iterable[bytes]] = ..., ticket: _Optional[int] = ..., ask_again_ms: _Optional[int] = ..., stored_on: _Optional[_Iterable[int]] = ...) -> None: ...

class Clear(_message.Message):
    __slots__ = ("namespace", "who")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    WHO_FIELD_NUMBER: _ClassVar[int]
    namespace: bytes
    who: str
    def __init__(self, namespace: _Optional[bytes] = ..., who: _Optional[str] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("engine", "rank", "world_size", "counts", "latencies", "served_version", "boot_id", "avoided_nodes", "unreachable_nodes", "slow_nodes", "namespace_id")
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    LATENCIES_FIELD_NUMBER: _ClassVar[int]
    SERVED_VERSION_FIELD_NUMBER: _ClassVar[int]
    BOOT_ID_FIELD_NUMBER: _ClassVar[int]
    AVOIDED_NODES_FIELD_NUMBER: _ClassVar[int]
    UNREACHABLE_NODES_FIELD_NUMBER: _ClassVar[int]
    SLOW_NODES_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_ID_FIELD_NUMBER: _ClassVar[int]
    engine: str
    rank: int
    world_size: int
    counts: _containers.RepeatedCompositeFieldContainer[Count]
    latencies: _containers.RepeatedCompositeFieldContainer[Latency]
    served_version: bytes
    boot_id: str
    avoided_nodes: _containers.RepeatedScalarFieldContainer[int]
    unreachable_nodes: _containers.RepeatedScalarFieldContainer[int]
    slow_nodes: _containers.RepeatedScalarFieldContainer[int]
    namespace_id: str
    def __init__(self, engine: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., counts: _Optional[_Iterable[_Union[Count, _Mapping]]] = ..., latencies: _Optional[_Iterable[_Union[Latency, _Mapping]]] = ..., served_version: _Optional[bytes] = ..., boot_id: _Optional[str] = ..., avoided_nodes: _Optional[_Iterable[int]] = ..., unreachable_nodes: _Optional[_Iterable[int]] = ..., slow_nodes: _Optional[_Iterable[int]] = ..., namespace_id: _Optional[str] = ...) -> None: ...

class Count(_message.Message):
    __slots__ = ("name", "namespace", "node", "value", "reason", "transport")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TRANSPORT_FIELD_NUMBER: _ClassVar[int]
    name: str
    namespace: bytes
    node: int
    value: int
    reason: str
    transport: str
    def __init__(self, name: _Optional[str] = ..., namespace: _Optional[bytes] = ..., node: _Optional[int] = ..., value: _Optional[int] = ..., reason: _Optional[str] = ..., transport: _Optional[str] = ...) -> None: ...

class Latency(_message.Message):
    __slots__ = ("stage", "buckets", "total_s")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    BUCKETS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_S_FIELD_NUMBER: _ClassVar[int]
    stage: str
    buckets: _containers.RepeatedScalarFieldContainer[int]
    total_s: float
    def __init__(self, stage: _Optional[str] = ..., buckets: _Optional[_Iterable[int]] = ..., total_s: _Optional[float] = ...) -> None: ...

class Inspect(_message.Message):
    __slots__ = ("question", "arguments")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    question: str
    arguments: str
    def __init__(self, question: _Optional[str] = ..., arguments: _Optional[str] = ...) -> None: ...

class Inspection(_message.Message):
    __slots__ = ("answer",)
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    answer: str
    def __init__(self, answer: _Optional[str] = ...) -> None: ...

class Drain(_message.Message):
    __slots__ = ("action", "nodes", "is_courier", "outcomes")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        WATCH: _ClassVar[Drain.Action]
        START: _ClassVar[Drain.Action]
        UNDO: _ClassVar[Drain.Action]
    WATCH: Drain.Action
    START: Drain.Action
    UNDO: Drain.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    IS_COURIER_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    action: Drain.Action
    nodes: _containers.RepeatedScalarFieldContainer[int]
    is_courier: bool
    outcomes: _containers.RepeatedCompositeFieldContainer[Outcome]
    def __init__(self, action: _Optional[_Union[Drain.Action, str]] = ..., nodes: _Optional[_Iterable[int]] = ..., is_courier: bool = ..., outcomes: _Optional[_Iterable[_Union[Outcome, _Mapping]]] = ...) -> None: ...

class Errand(_message.Message):
    __slots__ = ("pull", "destination")
    PULL_FIELD_NUMBER: _ClassVar[int]
    DESTINATION_FIELD_NUMBER: _ClassVar[int]
    pull: Pull
    destination: NodeInfo
    def __init__(self, pull: _Optional[_Union[Pull, _Mapping]] = ..., destination: _Optional[_Union[NodeInfo, _Mapping]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("ticket", "failure")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ticket: int
    failure: str
    def __init__(self, ticket: _Optional[int] = ..., failure: _Optional[str] = ...) -> None: ...

class Draining(_message.Message):
    __slots__ = ("nodes", "errands")
    NODES_FIELD_NUMBER: _ClassVar[int]
    ERRANDS_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[DrainProgress]
    errands: _containers.RepeatedCompositeFieldContainer[Errand]
    def __init__(self, nodes: _Optional[_Iterable[_Union[DrainProgress, _Mapping]]] = ..., errands: _Optional[_Iterable[_Union[Errand, _Mapping]]] = ...) -> None: ...

class DrainProgress(_message.Message):
    __slots__ = ("node", "is_draining", "is_drained", "left_bytes", "moved_bytes", "evicted_pages", "trouble")
    NODE_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINING_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINED_FIELD_NUMBER: _ClassVar[int]
    LEFT_BYTES_FIELD_NUMBER: _ClassVar[int]
    MOVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    EVICTED_PAGES_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    node: int
    is_draining: bool
    is_drained: bool
    left_bytes: int
    moved_bytes: int
    evicted_pages: int
    trouble: str
    def __init__(self, node: _Optional[int] = ..., is_draining: bool = ..., is_drained: bool = ..., left_bytes: _Optional[int] = ..., moved_bytes: _Optional[int] = ..., evicted_pages: _Optional[int] = ..., trouble: _Optional[str] = ...) -> None: ...

class Epochs(_message.Message):
    __slots__ = ("floor", "by_namespace")
    class ByNamespaceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    BY_NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    floor: int
    by_namespace: _containers.ScalarMap[str, int]
    def __init__(self, floor: _Optional[int] = ..., by_namespace: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Register(_message.Message):
    __slots__ = ("node", "epochs", "has_dropped", "former_incarnation", "disk")
    NODE_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    HAS_DROPPED_FIELD_NUMBER: _ClassVar[int]
    FORMER_INCARNATION_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    node: NodeInfo
    epochs: Epochs
    has_dropped: bool
    former_incarnation: int
    disk: DiskUsage
    def __init__(self, node: _Optional[_Union[NodeInfo, _Mapping]] = ..., epochs: _Optional[_Union[Epochs, _Mapping]] = ..., has_dropped: bool = ..., former_incarnation: _Optional[int] = ..., disk: _Optional[_Union[DiskUsage, _Mapping]] = ...) -> None: ...

class Parts(_message.Message):
    __slots__ = ("namespace", "epoch", "part", "digests", "parents", "sizes", "idle_s")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    IDLE_S_FIELD_NUMBER: _ClassVar[int]
    namespace: bytes
    epoch: int
    part: bytes
    digests: bytes
    parents: bytes
    sizes: bytes
    idle_s: bytes
    def __init__(self, namespace: _Optional[bytes] = ..., epoch: _Optional[int] = ..., part: _Optional[bytes] = ..., digests: _Optional[bytes] = ..., parents: _Optional[bytes] = ..., sizes: _Optional[bytes] = ..., idle_s: _Optional[bytes] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("sequence", "stored", "damaged", "ticket", "backlog", "synced", "wanted_bytes", "latest_epoch", "pull_failure", "expired", "unerased_bytes", "clock_s", "disk")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_FIELD_NUMBER: _ClassVar[int]
    SYNCED_FIELD_NUMBER: _ClassVar[int]
    WANTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    LATEST_EPOCH_FIELD_NUMBER: _ClassVar[int]
    PULL_FAILURE_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    UNERASED_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLOCK_S_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    stored: _containers.RepeatedCompositeFieldContainer[Parts]
    damaged: _containers.RepeatedCompositeFieldContainer[Parts]
    ticket: int
    backlog: bool
    synced: bool
    wanted_bytes: int
    latest_epoch: int
    pull_failure: str
    expired: _containers.RepeatedCompositeFieldContainer[Parts]
    unerased_bytes: int
    clock_s: float
    disk: DiskReport
    def __init__(self, sequence: _Optional[int] = ..., stored: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., damaged: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., ticket: _Optional[int] = ..., backlog: bool = ..., synced: bool = ..., wanted_bytes: _Optional[int] = ..., latest_epoch: _Optional[int] = ..., pull_failure: _Optional[str] = ..., expired: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., unerased_bytes: _Optional[int] = ..., clock_s: _Optional[float] = ..., disk: _Optional[_Union[DiskReport, _Mapping]] = ...) -> None: ...

class DiskReport(_message.Message):
    __slots__ = ("stored", "evicted", "damaged", "expired", "lost", "reclaiming", "unused_for_s")
    STORED_FIELD_NUMBER: _ClassVar[int]
    EVICTED_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    EXPIRED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    RECLAIMING_FIELD_NUMBER: _ClassVar[int]
    UNUSED_FOR_S_FIELD_NUMBER: _ClassVar[int]
    stored: _containers.RepeatedCompositeFieldContainer[Parts]
    evicted: _containers.RepeatedCompositeFieldContainer[Parts]
    damaged: _containers.RepeatedCompositeFieldContainer[Parts]
    expired: _containers.RepeatedCompositeFieldContainer[Parts]
    lost: _containers.RepeatedCompositeFieldContainer[Parts]
    reclaiming: _containers.RepeatedCompositeFieldContainer[Parts]
    unused_for_s: float
    def __init__(self, stored: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., evicted: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., damaged: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., expired: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., lost: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., reclaiming: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., unused_for_s: _Optional[float] = ...) -> None: ...

class DiskUsage(_message.Message):
    __slots__ = ("capacity_bytes", "file_bytes", "read_bytes", "written_bytes", "admitted_bytes", "skipped_bytes", "errors", "failed_drives", "is_recovering")
    class FailedDrivesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CAPACITY_BYTES_FIELD_NUMBER: _ClassVar[int]
    FILE_BYTES_FIELD_NUMBER: _ClassVar[int]
    READ_BYTES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    ADMITTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_BYTES_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    FAILED_DRIVES_FIELD_NUMBER: _ClassVar[int]
    IS_RECOVERING_FIELD_NUMBER: _ClassVar[int]
    capacity_bytes: int
    file_bytes: int
    read_bytes: int
    written_bytes: int
    admitted_bytes: int
    skipped_bytes: int
    errors: int
    failed_drives: _containers.ScalarMap[str, str]
    is_recovering: bool
    def __init__(self, capacity_bytes: _Optional[int] = ..., file_bytes: _Optional[int] = ..., read_bytes: _Optional[int] = ..., written_bytes: _Optional[int] = ..., admitted_bytes: _Optional[int] = ..., skipped_bytes: _Optional[int] = ..., errors: _Optional[int] = ..., failed_drives: _Optional[_Mapping[str, str]] = ..., is_recovering: bool = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("copy_bytes", "unerased_bytes", "clock_s", "disk")
    COPY_BYTES_FIELD_NUMBER: _ClassVar[int]
    UNERASED_BYTES_FIELD_NUMBER: _ClassVar[int]
    CLOCK_S_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    copy_bytes: int
    unerased_bytes: int
    clock_s: float
    disk: DiskUsage
    def __init__(self, copy_bytes: _Optional[int] = ..., unerased_bytes: _Optional[int] = ..., clock_s: _Optional[float] = ..., disk: _Optional[_Union[DiskUsage, _Mapping]] = ...) -> None: ...

class Drop(_message.Message):
    __slots__ = ("parts", "seen_sequence")
    PARTS_FIELD_NUMBER: _ClassVar[int]
    SEEN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    parts: Parts
    seen_sequence: int
    def __init__(self, parts: _Optional[_Union[Parts, _Mapping]] = ..., seen_sequence: _Optional[int] = ...) -> None: ...

class Pull(_message.Message):
    __slots__ = ("source", "parts", "ticket", "used_at_s")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    USED_AT_S_FIELD_NUMBER: _ClassVar[int]
    source: NodeInfo
    parts: Parts
    ticket: int
    used_at_s: float
    def __init__(self, source: _Optional[_Union[NodeInfo, _Mapping]] = ..., parts: _Optional[_Union[Parts, _Mapping]] = ..., ticket: _Optional[int] = ..., used_at_s: _Optional[float] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("acked_sequence", "drops", "epochs", "pulls", "page_ttl_s", "renewals", "renewed_at_s", "lists_disks", "disk_drops")
    ACKED_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    DROPS_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    PULLS_FIELD_NUMBER: _ClassVar[int]
    PAGE_TTL_S_FIELD_NUMBER: _ClassVar[int]
    RENEWALS_FIELD_NUMBER: _ClassVar[int]
    RENEWED_AT_S_FIELD_NUMBER: _ClassVar[int]
    LISTS_DISKS_FIELD_NUMBER: _ClassVar[int]
    DISK_DROPS_FIELD_NUMBER: _ClassVar[int]
    acked_sequence: int
    drops: _containers.RepeatedCompositeFieldContainer[Drop]
    epochs: Epochs
    pulls: _containers.RepeatedCompositeFieldContainer[Pull]
    page_ttl_s: float
    renewals: _containers.RepeatedCompositeFieldContainer[Parts]
    renewed_at_s: float
    lists_disks: bool
    disk_drops: _containers.RepeatedCompositeFieldContainer[Drop]
    def __init__(self, acked_sequence: _Optional[int] = ..., drops: _Optional[_Iterable[_Union[Drop, _Mapping]]] = ..., epochs: _Optional[_Union[Epochs, _Mapping]] = ..., pulls: _Optional[_Iterable[_Union[Pull, _Mapping]]] = ..., page_ttl_s: _Optional[float] = ..., renewals: _Optional[_Iterable[_Union[Parts, _Mapping]]] = ..., renewed_at_s: _Optional[float] = ..., lists_disks: bool = ..., disk_drops: _Optional[_Iterable[_Union[Drop, _Mapping]]] = ...) -> None: ...
