"""The names under which clients report to the service. They are types, so that mypy catches a typo on either side."""

from typing import Literal, get_args

Stage = Literal["lookup", "locate", "get", "place", "put"]
ErrorCounter = Literal["timeouts", "failed_put_pages", "checksum_failures", "fallbacks"]
ByteCounter = Literal["local_read_bytes", "remote_read_bytes", "written_bytes"]
PageCounter = Literal[
    "fetched_pages",
    "failed_read_pages",
    "corrupt_pages",
    "unreachable_pages",
    "unread_pages",
    "hidden_pages",
    "unanswered_pages",
]
TransportCounter = Literal["get_bytes", "put_bytes", "fallbacks"]
ClientCounter = ErrorCounter | ByteCounter | PageCounter | TransportCounter

STAGES: tuple[Stage, ...] = get_args(Stage)
ERROR_COUNTERS: tuple[ErrorCounter, ...] = get_args(ErrorCounter)
BYTE_COUNTERS: tuple[ByteCounter, ...] = get_args(ByteCounter)
PAGE_COUNTERS: tuple[PageCounter, ...] = get_args(PageCounter)
TRANSPORT_COUNTERS: tuple[TransportCounter, ...] = get_args(TransportCounter)
TRANSPORTS = "shm", "rdma", "mooncake_tcp", "tcp"
LATENCY_BUCKETS = 32  # A call goes into the bucket of the bit length of its microseconds.
