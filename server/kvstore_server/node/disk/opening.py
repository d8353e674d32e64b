"""Checks and locks each `disk_dir`. A mistake in the settings is refused. A drive that fails is only left out."""

import atexit
import errno
import logging
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent import futures
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.procfs import read_text
from kvstore_proto.net import sockets
from kvstore_proto.settings.sizes import MIB, format_size, size_setting
from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.drive import Opened
from kvstore_server.node.core.disk.geometry import Geometry
from kvstore_server.node.core.disk.interfaces import BLOCK_BYTES
from kvstore_server.node.disk.folder import FILE_MODE, DirectFolder

log = logging.getLogger("kvstore")

_TIMEOUT_S = 10.0
_PROBE_NAME = format.RULES_NAME + format.TWIN_SUFFIX
_UNSUPPORTED = "Its file system lacks direct I/O or holes. Use ext4 or XFS"
_REMEDIES = {
    errno.EACCES: "Give it to the node's user",
    errno.EPERM: "Give it to the node's user",
    errno.EROFS: "Mount it for writing, and under systemd name it in ReadWritePaths",
    errno.ENOTDIR: "Name a folder",
    errno.EEXIST: "Name a folder",
    errno.ENOENT: "Name a folder on a mounted drive",
    errno.ELOOP: "Name a folder",
    errno.ENAMETOOLONG: "Name a folder",
    errno.EINVAL: _UNSUPPORTED,
    errno.EOPNOTSUPP: _UNSUPPORTED,
}


class Room(NamedTuple):
    """What one folder could take of its file system."""

    path: Path
    device: int
    free_bytes: int
    held_bytes: int  # in our own files


def open_folders(paths: Sequence[Path], disk_bytes: int) -> list[Opened]:
    """Raises KVStoreError. The folders stay locked until the process ends."""
    opened, rooms = {}, []
    attempts = {path: futures.Future[tuple[Opened, Room]]() for path in paths}
    for path, attempt in attempts.items():
        sockets.call_on_thread(partial(_open, path), attempt)
    futures.wait(attempts.values(), _TIMEOUT_S)
    for path, attempt in attempts.items():
        opened[path] = Opened(str(path), None, {}, None, f"it has not answered for {_TIMEOUT_S:g} s")
        try:
            if attempt.done():
                opened[path], room = attempt.result()
                rooms.append(room)
        except OSError as error:
            if error.errno in _REMEDIES:
                raise KVStoreError(refusal(path, error)) from None
            opened[path] = opened[path]._replace(failure=f"it cannot be opened ({error.strerror})")
    drive_bytes = Geometry.of(disk_bytes, len(paths)).drive_bytes
    for crowded, sums in shortages(rooms, disk_bytes, len(paths)):
        if not all((rules := opened[path].rules) and rules.drive_bytes >= drive_bytes for path in crowded):
            raise KVStoreError(sums)
        log.warning("%s", sums)
        opened.update({path: opened[path]._replace(failure="it is too full") for path in crowded})
    for warning in filter(None, map(in_memory, rooms)):
        log.warning("%s", warning)
    return list(opened.values())


def refusal(path: Path, error: OSError) -> str:
    return f"cannot use {path} as disk_dir ({error.strerror}). {_REMEDIES.get(error.errno or 0, 'Check its drive')}."


def in_memory(room: Room) -> str:
    """A warning, or nothing."""
    device = f"{os.major(room.device)}:{os.minor(room.device)}"
    if re.search(rf"^\d+ \d+ {device} .* - (tmpfs|ramfs) ", read_text(Path("/proc/self/mountinfo")), re.MULTILINE):
        return f"{room.path} is in memory that no budget counts, and not on a drive. Raise dram_size instead."
    return ""


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def room_in(path: Path) -> Room:
    """The folder need not exist yet."""
    nearest = nearest_existing(path)
    space = os.statvfs(nearest)
    held_bytes = sum(512 * status.st_blocks for status in _our_files(path).values()) if nearest == path else 0
    return Room(path, nearest.stat().st_dev, space.f_bavail * space.f_frsize, held_bytes)


def shortages(rooms: Sequence[Room], disk_bytes: int, folders: int) -> Iterator[tuple[list[Path], str]]:
    """The folders of each drive that is short of space, and the sums."""
    share_bytes, by_device = disk_bytes // folders, defaultdict[int, list[Room]](list)
    for room in rooms:
        by_device[room.device].append(room)
    for sharing in by_device.values():
        wanted_bytes, free_bytes = share_bytes * len(sharing), sharing[0].free_bytes
        held_bytes = sum(room.held_bytes for room in sharing)
        if wanted_bytes > (usable_bytes := free_bytes + held_bytes):
            most_bytes = usable_bytes // len(sharing) * folders // MIB * MIB
            yield (
                [room.path for room in sharing],
                (
                    f"cannot keep {format_size(wanted_bytes)} in {' and '.join(str(room.path) for room in sharing)}:"
                    f" only {format_size(usable_bytes)} is usable.\n"
                    f"  free {format_size(free_bytes)}, in kvstore's own files {format_size(held_bytes)};"
                    f" each folder gets {format_size(share_bytes)} of disk_size\n"
                    f"  Set disk_size to {size_setting(most_bytes)} or less, or make room on that drive."
                ),
            )


def _open(path: Path) -> tuple[Opened, Room]:
    path.mkdir(0o700, parents=True, exist_ok=True)
    folder = DirectFolder(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
    try:
        folder.lock()
    except BlockingIOError:
        raise KVStoreError(
            f"cannot use {path} as disk_dir: another node has it, or disk_dir names it twice."
            " Give each node folders of its own. A killed node keeps its folders while any of its drives hangs."
        ) from None
    atexit.register(folder.unlock)  # A thread that is stuck in another drive would keep the lock after we have ended.
    files, rules, failure = _our_files(path), None, ""
    try:
        if format.RULES_NAME in files:
            rules = format.parse_rules(folder.read(format.RULES_NAME, format.MAX_FILE_BYTES))
        for name in [name for name, status in files.items() if status.st_mode & 0o777 != FILE_MODE]:
            (path / name).chmod(FILE_MODE)  # Kubernetes opens a volume's files to the pod's group.
        _probe(folder)
    except format.LaterFormatError as error:
        raise KVStoreError(f"cannot use {path} as disk_dir: {error}. Upgrade kvstore, or empty the folder.") from None
    except OSError as error:
        if not files or isinstance(error, PermissionError):
            raise
        failure = f"it cannot be used ({error.strerror})"  # It has worked before, and its files may need erasing.
    sizes = {name: status.st_size for name, status in files.items()}
    return Opened(str(path), folder, sizes, rules, failure), room_in(path)


def _probe(folder: DirectFolder) -> None:
    try:
        with mmap.mmap(-1, BLOCK_BYTES) as block, memoryview(block) as view:
            folder.write_pages(_PROBE_NAME, 0, [view])
        folder.punch(_PROBE_NAME, [(0, BLOCK_BYTES)])
    except OSError as error:
        if error.errno != errno.ENOSPC:  # The check of space says more.
            raise
    finally:
        folder.remove([_PROBE_NAME])


def _our_files(path: Path) -> dict[str, os.stat_result]:
    with os.scandir(path) as entries:
        ours = [entry for entry in entries if format.OUR_NAMES.fullmatch(entry.name)]
        return {entry.name: entry.stat() for entry in ours if entry.is_file(follow_symlinks=False)}
