"""Carries parts to a node that cannot pull them. It reads and writes as any client does, so any release serves it."""

import contextlib
import socket
import time
from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S, MAX_FRAME_BYTES
from kvstore_proto.net import data, sockets, wire
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import split_digests
from kvstore_proto.settings import Address, Settings

_CHECK_TIMEOUT_S = 5.0


class _Part(NamedTuple):
    content: bytes
    checksum: int  # the writer's


class _FailedError(Exception):
    pass


def run_errands(settings: Settings, errands: Sequence[pb.Errand]) -> list[pb.Outcome]:
    """Stops at the first failure, since each may take seconds. The service orders the rest again."""
    outcomes = [pb.Outcome(ticket=errand.pull.ticket) for errand in errands]
    for errand, outcome in zip(errands, outcomes):
        try:
            _carry(settings, errand)
        except _FailedError as error:
            outcome.failure = str(error)
            break
    return outcomes


def _carry(settings: Settings, errand: pb.Errand) -> None:
    parts = errand.pull.parts
    digests, seed = split_digests(parts.digests), wire.checksum_seed(parts.namespace, parts.epoch, parts.part)
    with _connected(settings, errand.pull.source, "read from") as source:
        found = _read(source, parts)
        sound = {
            page: part
            for page, part in sorted(found.items())
            if native.crc32c(part.content, native.crc32c(digests[page], seed)) == part.checksum
        }
        # The source then drops or unlists these, which would otherwise be ordered again for ever.
        if lacking := [(page, size) for page, size in enumerate(array("I", parts.sizes)) if page not in sound]:
            data.ask(source, _request("check", parts, lacking), time.monotonic() + _CHECK_TIMEOUT_S)
    if sound:
        with _connected(settings, errand.destination, "write to") as destination:
            _write(destination, errand.pull, sound)
    if len(sound) < len(found):
        raise _FailedError(f"{len(found) - len(sound)} parts failed their checksum on the way to kvstore drain")


def _read(source: socket.socket, parts: pb.Parts) -> dict[int, _Part]:
    found: dict[int, _Part] = {}
    for guesses in data.guess_sizes(array("I", parts.sizes), found):
        entries = data.ask_for_entries(source, _request("read", parts, guesses), len(guesses))
        for (page, size_bytes), (status, checksum, _) in zip(guesses, entries):
            if status == Status.OK:
                found[page] = _Part(_receive(source, size_bytes), checksum)
    return found


def _write(destination: socket.socket, pull: pb.Pull, sound: dict[int, _Part]) -> None:
    all_parents, sizes = split_digests(pull.parts.parents), [(page, len(part.content)) for page, part in sound.items()]
    parents = b"".join([all_parents[page] for page in sound])
    request = _request("write", pull.parts, sizes, parents=parents, ticket=pull.ticket, used_at_s=pull.used_at_s)
    status = data.ask_for_entries(destination, request, len(sound))[0][0]
    if status == Status.OK:
        checksums = array("I", [part.checksum for part in sound.values()]).tobytes()
        sent = b"".join([*(part.content for part in sound.values()), checksums])
        status = data.ask_for_entries(destination, sent, len(sound))[0][0]
    if status not in (Status.OK, Status.STALE):  # Stale pages were cleared meanwhile.
        raise ConnectionError(f"it did not take the pages ({Status(min(status, Status.FAILED)).name.lower()})")


@contextlib.contextmanager
def _connected(settings: Settings, node: pb.NodeInfo, to_do: str) -> Iterator[socket.socket]:
    address, deadline = Address(node.host, node.port), time.monotonic() + HANDSHAKE_TIMEOUT_S
    try:
        with sockets.dial(address, deadline) as connection:
            data.shake_hands(connection, node.incarnation, settings.secret(), deadline)
            yield connection
    except (OSError, KVStoreError) as error:
        raise _FailedError(f"kvstore drain cannot {to_do} node {node.name!r} at {address}: {cause(error)}") from None


def _request(op: str, parts: pb.Parts, sizes: Sequence[tuple[int, int]], **fields: object) -> bytes:
    """`sizes` has the place of each page among the parts, and its size."""
    digests = split_digests(parts.digests)
    pages = {
        "digests": b"".join([digests[page] for page, _ in sizes]),
        "sizes": array("I", [size_bytes for _, size_bytes in sizes]).tobytes(),
    }
    return wire.message(
        {"op": op, "namespace": parts.namespace, "epoch": parts.epoch, "part": parts.part, **pages, **fields}
    )


def _receive(connection: socket.socket, size_bytes: int) -> bytes:
    deadline = time.monotonic() + wire.MOST_TRANSFER_S
    sizes = [min(size_bytes - at, MAX_FRAME_BYTES) for at in range(0, size_bytes, MAX_FRAME_BYTES)]
    return b"".join(
        [native.receive(connection.fileno(), 0, b"", b"", b"", b"", size, deadline, wire.STALL_S)[1] for size in sizes]
    )
