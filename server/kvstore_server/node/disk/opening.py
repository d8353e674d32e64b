"""Checks and locks each `disk_dir`. A mistake in the settings is refused. A drive that fails is only left out."""

import errno
import fcntl
import logging
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Sequence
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
from kvstore_server.node.core.disk.interfaces import BLOCK_BYTES
from kvstore_server.node.disk.folder import FILE_MODE, DirectFolder

log = logging.getLogger("kvstore")

_TIMEOUT_S = 10.0
_PROBE_NAME = format.RULES_NAME + format.TWIN_SUFFIX
_UNSUPPORTED = "Its file system lacks direct I/O or holes. Use ext4 or XFS"
_REMEDIES = {
    errno.EACCES: "Give it to the node's user",
    errno.EPERM: "Give it to the node's user",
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
    """Raises KVStoreError. The locks last as long as the process."""
    opened, rooms = [], []
    attempts = [futures.Future[tuple[Opened, Room]]() for _ in paths]
    for path, attempt in zip(paths, attempts):
        sockets.call_on_thread(partial(_open, path), attempt)
    futures.wait(attempts, _TIMEOUT_S)
    for path, attempt in zip(paths, attempts):
        failure = f"it has not answered for {_TIMEOUT_S:g} s"
        try:
            if attempt.done():
                folder, room = attempt.result()
                opened.append(folder)
                rooms.append(room)
                continue
        except OSError as error:
            if error.errno in _REMEDIES:
                raise KVStoreError(refusal(path, error)) from None
            failure = f"it cannot be opened ({error.strerror})"
        opened.append(Opened(str(path), None, {}, None, failure))
    check_space(rooms, disk_bytes, len(paths))
    for warning in filter(None, map(in_memory, rooms)):
        log.warning("%s", warning)
    return opened


def refusal(path: Path, error: OSError) -> str:
    return f"cannot use {path} as disk_dir ({error.strerror}). {_REMEDIES.get(error.errno or 0, 'Check its drive')}."


def in_memory(room: Room) -> str:
    """A warning, or nothing."""
    device = f"{os.major(room.device)}:{os.minor(room.device)}"
    if re.search(rf"^\d+ \d+ {device} .* - (tmpfs|ramfs) ", read_text(Path("/proc/self/mountinfo")), re.MULTILINE):
        return f"{room.path} is in memory that no budget counts, and not on a drive. Raise dram_size instead."
    return ""


def room_in(path: Path) -> Room:
    """The folder need not exist yet."""
    nearest = next(each for each in (path, *path.parents) if each.exists())
    space = os.statvfs(nearest)
    held_bytes = sum(512 * status.st_blocks for status in _our_files(path).values()) if nearest == path else 0
    return Room(path, nearest.stat().st_dev, space.f_bavail * space.f_frsize, held_bytes)


def check_space(rooms: Sequence[Room], disk_bytes: int, folders: int) -> None:
    share_bytes, by_device = disk_bytes // folders, defaultdict[int, list[Room]](list)
    for room in rooms:
        by_device[room.device].append(room)
    for sharing in by_device.values():
        wanted_bytes, free_bytes = share_bytes * len(sharing), sharing[0].free_bytes
        held_bytes = sum(room.held_bytes for room in sharing)
        if wanted_bytes > (usable_bytes := free_bytes + held_bytes):
            most_bytes = usable_bytes // len(sharing) * folders // MIB * MIB
            raise KVStoreError(
                f"cannot keep {format_size(wanted_bytes)} in {' and '.join(str(room.path) for room in sharing)}:"
                f" only {format_size(usable_bytes)} is usable.\n"
                f"  free {format_size(free_bytes)}, in kvstore's own files {format_size(held_bytes)};"
                f" each folder gets {format_size(share_bytes)} of disk_size\n"
                f"  Set disk_size to {size_setting(most_bytes)} or less, or make room on that drive."
            )


def _open(path: Path) -> tuple[Opened, Room]:
    path.mkdir(0o700, parents=True, exist_ok=True)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise KVStoreError(
            f"cannot use {path} as disk_dir: another node has it, or disk_dir names it twice."
            " Give each node folders of its own."
        ) from None
    folder, files, rules = DirectFolder(fd), _our_files(path), None
    for name in [name for name, status in files.items() if status.st_mode & 0o777 != FILE_MODE]:
        os.chmod(name, FILE_MODE, dir_fd=fd)  # Kubernetes opens a volume's files to the pod's group.
    try:
        if format.RULES_NAME in files:
            rules = format.parse_rules(folder.read(format.RULES_NAME, format.MAX_FILE_BYTES))
    except format.LaterFormatError as error:
        raise KVStoreError(f"cannot use {path} as disk_dir: {error}. Upgrade kvstore, or empty the folder.") from None
    _probe(folder)
    return Opened(str(path), folder, {name: status.st_size for name, status in files.items()}, rules), room_in(path)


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
