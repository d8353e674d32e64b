"""The limits on sizes and counts. A request that exceeds one is refused. docs/architecture.md lists them."""

MAX_PART_BYTES = 1 << 30
MAX_FRAME_BYTES = 64 << 20
MAX_QUERY_BYTES = 2 << 20  # A router's message is parsed in one step, and may have a key for every two bytes.
MAX_HANDSHAKE_BYTES = 4096  # a message from a caller that has yet to prove the token
MAX_CALL_PAGES = 1 << 20
MAX_CALL_PARTS = 256
MAX_NODE_REQUEST_PAGES = 16384  # in one request to a node; the client splits a longer batch
# Clients and nodes cut their work into messages of this size, so that the service goes on answering the others.
MAX_STEP_PAGES = 4096
MAX_LOOKUP_STEP_PAGES = 16384
MAX_STEP_CHAINS = 64  # runs of pages, each the parent of the next
MAX_LABEL_CHARS = 512
MAX_NAME_BYTES = 8192  # a namespace or a part, encoded
MAX_NAMESPACES = 4096
MAX_RETIRED_VERSIONS = 64  # on top of those; past it the oldest is evicted
MAX_CLEARED_NAMESPACES = 16384
MAX_NAMESPACE_PARTS = 4096
MAX_NODES = 4096
MAX_META_CONNECTIONS = 16384
MAX_NODE_CONNECTIONS = 4096
MAX_DRIVES = 32
MIN_DRIVE_BYTES = 8 << 20
MIN_META_MEMORY_BYTES = 168 << 20
HANDSHAKE_TIMEOUT_S = 5.0


def most_reserved_bytes(capacity_bytes: int) -> int:
    """What one request may write to a node, and so what a paused writer can tie up. One larger part may go alone."""
    return capacity_bytes // 4
