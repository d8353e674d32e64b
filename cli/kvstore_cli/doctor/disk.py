"""The part of `kvstore doctor` that checks each `disk_dir`, and measures its drive with a file that has no name."""

import errno
import fcntl
import mmap
import os
import tempfile
import time
from collections.abc import Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kvstore_cli.common.text import plain, table
from kvstore_cli.doctor.report import Problem, Report
from kvstore_proto.net import sockets
from kvstore_proto.settings.sizes import GIB, MIB, format_size
from kvstore_server.node.core.disk.geometry import READERS_A_DRIVE, Geometry
from kvstore_server.node.disk.opening import Room, in_memory, nearest_existing, refusal, room_in, shortages

_REQUEST_BYTES, _MOST_BYTES = 2 * MIB, GIB
_MEASURE_FOR_S, _TIMEOUT_S = 1.0, 20.0


class _Measured(NamedTuple):
    room: Room
    read_bytes_per_s: float
    write_bytes_per_s: float


def examine_disk(paths: Sequence[Path], disk_bytes: int, prefill_bytes_per_s: int) -> Report:
    drives, problems = [], []
    for path in paths:  # One at a time, since two may share a drive.
        sockets.call_on_thread(partial(_measure, path), attempt := futures.Future[_Measured]())
        try:
            drives.append(attempt.result(_TIMEOUT_S))
        except futures.TimeoutError:
            problems.append(Problem("error", f"the drive of {plain(path)} does not answer. Check the kernel's log."))
        except OSError as error:
            problems.append(Problem("error", plain(refusal(path, error))))
    problems += [
        Problem("error", sums) for _, sums in shortages([drive.room for drive in drives], disk_bytes, len(paths))
    ]
    problems += [Problem("warning", plain(warning)) for drive in drives if (warning := in_memory(drive.room))]
    read_bytes_per_s = sum({drive.room.device: drive.read_bytes_per_s for drive in drives}.values())
    if len(drives) == len(paths) and read_bytes_per_s < prefill_bytes_per_s:
        message = (
            f"the disk reads {_rate(read_bytes_per_s)}, and this host's engines compute {_rate(prefill_bytes_per_s)}"
            " of KV (--prefill-rate), so reading a prefix would take longer than computing it again."
            " Use faster or more drives, or none."
        )
        problems.append(Problem("warning", message))
    staging_bytes = Geometry.of(disk_bytes, len(paths)).staging_bytes
    rows = [[plain(room.path), format_size(room.free_bytes), *map(_rate, speeds)] for room, *speeds in drives]
    lines = [f"Disk: its staging memory takes {format_size(staging_bytes)}, which the reserve above includes"]
    listed = [
        {"path": str(room.path), "free_bytes": room.free_bytes, "read_bytes_per_s": read, "write_bytes_per_s": write}
        for room, read, write in drives
    ]
    lines += table(["Folder", "Free", "Reads", "Writes"], rows)
    return Report({"staging_bytes": staging_bytes, "drives": listed}, lines, problems)


def _rate(bytes_per_s: float) -> str:
    return f"{format_size(int(bytes_per_s))}/s"


def _measure(path: Path) -> _Measured:
    room = room_in(path)
    if room.free_bytes < 4 * _REQUEST_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with tempfile.TemporaryFile(dir=nearest_existing(path)) as file:
        fcntl.fcntl(file, fcntl.F_SETFL, fcntl.fcntl(file, fcntl.F_GETFL) | os.O_DIRECT)
        offsets = range(0, min(_MOST_BYTES, room.free_bytes // 4), _REQUEST_BYTES)
        started_at = time.monotonic()
        offsets = offsets[: _move(file.fileno(), offsets, is_write=True)]
        os.fdatasync(file.fileno())
        written_at = time.monotonic()
        with futures.ThreadPoolExecutor(READERS_A_DRIVE) as threads:
            shares = [offsets[start::READERS_A_DRIVE] for start in range(READERS_A_DRIVE)]
            reads = sum(threads.map(partial(_move, file.fileno(), is_write=False), shares))
        read_s, write_s = time.monotonic() - written_at, written_at - started_at
    return _Measured(room, reads * _REQUEST_BYTES / read_s, len(offsets) * _REQUEST_BYTES / write_s)


def _move(fd: int, offsets: range, is_write: bool) -> int:
    """Returns how many of the requests it had time for."""
    with mmap.mmap(-1, _REQUEST_BYTES) as buffer:
        buffer.write(os.urandom(_REQUEST_BYTES) if is_write else b"")  # Some drives compress.
        until = time.monotonic() + _MEASURE_FOR_S
        for done, offset in enumerate(offsets):
            if done and time.monotonic() > until:
                return done
            (os.pwritev if is_write else os.preadv)(fd, [buffer], offset)
    return len(offsets)
