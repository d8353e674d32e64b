"""Whom to trust in a node's default socket folder. Any user can make /tmp/kvstore-UID before the node does."""

import os
import re
import socket
import stat
import struct
from pathlib import Path

from kvstore_proto.host.procfs import read_number, read_text

_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def stranger_owning(folder: Path) -> int | None:
    """The owner of a default folder, if that is not root, this user or the one in its name. Raises OSError."""
    named = _named_user(folder)
    if named is None or os.path.ismount(folder):  # Whoever mounted it here has vouched for it.
        return None
    owner = folder.lstat().st_uid
    return None if _is_trusted(owner, named) else owner


def stranger_behind(connection: socket.socket, folder: Path) -> int | None:
    """The user who serves a socket in a default folder, if nothing says that this user may run a node there."""
    _, uid, gid = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    named = _named_user(folder)
    if named is None or _is_trusted(uid, named) or gid in (os.getegid(), *os.getgroups()):
        return None
    was_let_in = os.path.ismount(folder) or (stranger_owning(folder) is None and not _is_open_to_all(folder))
    return None if was_let_in else int(uid)


def _named_user(folder: Path) -> int | None:
    match = re.fullmatch(r"kvstore-([0-9]+)", folder.name)
    return int(match[1]) if match and _is_open_to_all(folder.parent) else None


def _is_open_to_all(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_IWOTH)


def _is_trusted(uid: int, named: int) -> bool:
    return uid in (0, os.geteuid(), named) or _is_outside_container(uid)


def _is_outside_container(uid: int) -> bool:
    """In a user namespace, all the users that it does not map show as one, so nothing can be told about them."""
    has_all_users = read_text(Path("/proc/self/uid_map")).split() == ["0", "0", "4294967295"]
    return not has_all_users and uid == read_number(Path("/proc/sys/kernel/overflowuid"))
