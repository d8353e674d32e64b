"""A client's request to a node, checked field by field. Nothing in it is an offset."""

from array import array
from typing import Any, NamedTuple

from kvstore_proto import native
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PARTS, MAX_NAME_BYTES, MAX_NODE_REQUEST_PAGES, MAX_PART_BYTES
from kvstore_proto.net.wire import field
from kvstore_proto.pages.digests import DIGEST_BYTES, split_digests
from kvstore_server.node.core.records import Partition

MAX_REQUEST_BYTES = MAX_NODE_REQUEST_PAGES * (2 * DIGEST_BYTES + 4) + 4 * MAX_NAME_BYTES
_MOST_IDLE_S = 1e10


class Pages(NamedTuple):
    partition: Partition
    packed_digests: bytes
    digests: list[bytes]
    sizes: "array[int]"


class Follow(NamedTuple):
    namespace: bytes
    parts: list[bytes]
    cursor: int
    digests: list[bytes]


def follow_of(request: dict[str, Any]) -> Follow:
    parts, digests = request.get("parts"), field(request, "digests", bytes)
    if not isinstance(parts, list) or set(map(type, parts)) != {bytes} or len(parts) > MAX_CALL_PARTS:
        raise RefusedError(f"a request to follow must name from 1 to {MAX_CALL_PARTS} parts")
    if len(digests) % DIGEST_BYTES or len(digests) * len(parts) > MAX_NODE_REQUEST_PAGES * DIGEST_BYTES:
        raise RefusedError(f"a request to follow must have whole digests, for at most {MAX_NODE_REQUEST_PAGES} parts")
    return Follow(field(request, "namespace", bytes), parts, field(request, "cursor", int), split_digests(digests))


def pages_of(request: dict[str, Any]) -> Pages:
    partition = Partition(
        field(request, "namespace", bytes), field(request, "epoch", int), field(request, "part", bytes)
    )
    digests, packed_sizes = field(request, "digests", bytes), field(request, "sizes", bytes)
    pages = len(digests) // DIGEST_BYTES
    if not 0 < pages <= MAX_NODE_REQUEST_PAGES:
        raise RefusedError(f"a request has {pages} pages; it must have from 1 to {MAX_NODE_REQUEST_PAGES}")
    if len(digests) % DIGEST_BYTES or len(packed_sizes) != 4 * pages:
        raise RefusedError("a request's digests and sizes differ in number")
    if max(len(partition.namespace), len(partition.part)) > MAX_NAME_BYTES:
        raise RefusedError(f"the name of a namespace or part takes more than {MAX_NAME_BYTES} bytes")
    _, least, most = native.measure_sizes(packed_sizes)
    if least < 1 or most > MAX_PART_BYTES:
        raise RefusedError(f"a page must have from 1 to {MAX_PART_BYTES} bytes")
    return Pages(partition, digests, split_digests(digests), array("I", packed_sizes))


def last_use_of(request: dict[str, Any], now: float) -> float | None:
    """A write is a use of its pages, unless it moves them from another node. It then says when they were last used."""
    used_at = request.get("used_at_s")
    if used_at is None or (isinstance(used_at, float) and now - _MOST_IDLE_S < used_at <= now):
        return used_at
    raise RefusedError("a write's used_at_s is not a past time of this node's clock")


def parents_of(request: dict[str, Any], pages: Pages) -> list[bytes]:
    parents = field(request, "parents", bytes)
    if len(parents) != len(pages.packed_digests):
        raise RefusedError("a request's digests and parents differ in number")
    return split_digests(parents)
