"""The RDMA agent's program. It pulls chunks from other agents into staging, and lets them read what it has mapped.

agent.py starts it, with a control socket and a plan in JSON. On that socket it says where it listens, or why it cannot.
It then sends a new socket for each lane, and another whenever that one has been closed and the lane is safe to use.
"""

import contextlib
import ctypes
import json
import mmap
import os
import resource
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host import libc
from kvstore_proto.native import STAGED_CHUNK_BYTES
from kvstore_proto.rdma.staging import BUFFER_BYTES, LANES, Layout

_JOB = struct.Struct("<II")  # the sizes of the peer's name and of the sources, which follow
_SOURCE = struct.Struct("<QQ")  # address, size
_MAX_MOVES = 2048  # Mooncake fails a longer batch.
_ANSWER_TIMEOUT_S = 1.0

Move = tuple[int, int, int]  # target, source, size
Pull = Callable[[str, list[Move]], bool]


def main() -> None:
    control, plan = socket.socket(fileno=int(sys.argv[1])), json.loads(sys.argv[2])
    layout = Layout(plan["sends"])
    if "MC_LOG_LEVEL" not in os.environ:  # Mooncake logs errors at every start, and floods a log during a fault.
        sys.stderr = open(os.dup(2), "w", buffering=1)  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        engine, (staging, *segments) = _start(plan, layout)
    except (OSError, KVStoreError) as error:
        control.send(json.dumps({"refusal": str(error)}).encode())
        os._exit(1)
    control.send(json.dumps({"port": engine.get_rpc_port(), "staging": staging, "segments": segments}).encode())
    pull = partial(_pull, engine, set())
    for lane in range(LANES):
        arguments = engine, pull, control, lane, staging + layout.receiving_at(lane)
        threading.Thread(target=_run_lane, args=arguments).start()
    signal.pause()


def _start(plan: dict[str, Any], layout: Layout) -> tuple[Any, list[int]]:
    """Returns the transfer engine, and the address of each of the plan's files."""
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.getrlimit(resource.RLIMIT_MEMLOCK)[1],) * 2)
    library = find_spec("kvstore_proto.rdma._read_only")
    assert library
    registrations = ctypes.c_int.in_dll(ctypes.CDLL(library.origin, os.RTLD_GLOBAL), "kvstore_registrations")
    try:
        from mooncake.engine import TransferEngine
    except ImportError as error:
        message = f"Mooncake Transfer Engine does not load ({error}); install hicache-kvstore[mooncake]"
        raise KVStoreError(message) from None
    engine, nics = TransferEngine(), ",".join(plan["nics"])
    if status := engine.initialize(plan["host"], "P2PHANDSHAKE", "rdma" if nics else "tcp", nics):
        raise KVStoreError(f"Mooncake Transfer Engine did not start on {nics or plan['host']} (status {status})")
    staging, *segments = regions = list(map(_map, plan["fds"]))
    _register(engine, staging[0], layout.shown_bytes)
    if nics and not registrations.value:  # Mooncake takes its own view of the protocol, and does not say.
        raise KVStoreError(
            f"Mooncake Transfer Engine did not take up {nics}: its driver may be missing from libibverbs,"
            " or this build of Mooncake has another transport in place of RDMA, as those for Ascend do"
        )
    for region in [*segments, *((staging[0] + layout.receiving_at(lane), BUFFER_BYTES) for lane in range(LANES))]:
        _register(engine, *region)
    return engine, [address for address, _ in regions]


def _map(fd: int) -> tuple[int, int]:
    size_bytes = os.fstat(fd).st_size
    address = libc.call("mmap", 0, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
    libc.call("madvise", address, size_bytes, mmap.MADV_DONTDUMP)
    return address, size_bytes


def _register(engine: Any, address: int, size_bytes: int) -> None:
    if status := engine.register_memory(address, size_bytes):
        raise KVStoreError(
            f"Mooncake Transfer Engine could not register {size_bytes:,} bytes (status {status}):"
            " raise ulimit -l, in which memory counts once for each NIC, or grant IPC_LOCK"
        )


def _pull(engine: Any, working: set[str], peer: str, moves: list[Move]) -> bool:
    if peer not in working and not _answers(peer):
        return False
    for start in range(0, len(moves), _MAX_MOVES):
        if engine.batch_transfer_sync_read(peer, *map(list, zip(*moves[start : start + _MAX_MOVES]))):
            working.discard(peer)
            return False
    working.add(peer)
    return True


def _answers(peer: str) -> bool:
    """Mooncake waits a minute for a new peer's handshake, and holds up every other transfer meanwhile."""
    host, _, port = peer.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _ANSWER_TIMEOUT_S) as connection:
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    except (OSError, ValueError, OverflowError):
        return False
    return True


def _run_lane(engine: Any, pull: Pull, control: socket.socket, lane: int, buffer: int) -> None:
    """If a lane cannot go on, the process ends, and its owner starts another."""
    try:
        while True:
            ours, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(control, [bytes([lane])], [theirs.fileno()])
            has_failed = False
            with ours, contextlib.suppress(OSError):
                has_failed = serve_lane(pull, ours, buffer)
            if has_failed:
                # Its reads may still be on the wire. They carry the old key, so the NIC now drops them.
                engine.unregister_memory(buffer)
                _register(engine, buffer, BUFFER_BYTES)
    except ConnectionError:  # The owner has died, which is no mistake of ours to report.
        os._exit(1)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def serve_lane(pull: Pull, owner: socket.socket, buffer: int) -> bool:
    """Does as native/staging.c says until the owner hangs up. Returns True at once if a transfer fails."""
    with owner.makefile("rb") as orders:
        while sizes := orders.read(_JOB.size):
            peer, sources = map(orders.read, _JOB.unpack(sizes))
            if not sources or len(sources) % _SOURCE.size:  # The owner gave up in mid-job.
                return False
            for moves in _chunks(sources, buffer):
                if not orders.read(1):
                    return False
                if not pull(peer.decode(), moves):
                    return True
                owner.send(b"\1")
    return False


def _chunks(sources: bytes, buffer: int) -> Iterator[list[Move]]:
    """Cuts the stream into chunks, which go to the buffer's two halves in turn."""
    moves: list[Move] = []
    at = 0
    for address, size_bytes in _SOURCE.iter_unpack(sources):
        while size_bytes:
            step = min(size_bytes, STAGED_CHUNK_BYTES - at % STAGED_CHUNK_BYTES)
            moves.append((buffer + at, address, step))
            address, size_bytes, at = address + step, size_bytes - step, (at + step) % BUFFER_BYTES
            if not at % STAGED_CHUNK_BYTES:
                yield moves
                moves = []
    if moves:
        yield moves


if __name__ == "__main__":
    main()
