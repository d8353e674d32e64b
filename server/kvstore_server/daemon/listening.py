"""Listening sockets, and how many connections a daemon can afford."""

import errno
import resource
import socket
import time

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.net import sockets
from kvstore_proto.settings import Address

BACKLOG = 4096
_RESOLVE_TIMEOUT_S = 10.0
_SPARE_FILES = 128
_REMEDIES = {
    errno.EADDRINUSE: "Stop what listens there, or give {} another port.",
    errno.EADDRNOTAVAIL: "Give {} an address of this host.",
    errno.EACCES: "Give {} a port above 1023.",
}


def listen(address: Address, setting: str) -> socket.socket:
    try:
        choices = sockets.resolve(address, time.monotonic() + _RESOLVE_TIMEOUT_S)
        family, _, _, _, target = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        dual_stack = family == socket.AF_INET6 and address.is_wildcard
        return socket.create_server(target, family=family, backlog=BACKLOG, dualstack_ipv6=dual_stack)
    except OSError as error:
        why = cause(error).partition(" (while")[0]
        remedy = _REMEDIES.get(error.errno or 0, "Check {}.").format(setting)
        raise KVStoreError(f"cannot listen on {address}: {why}. {remedy}") from None


def affordable_connections(wanted: int) -> int:
    """Raises the limit on open files as far as it goes, and keeps some for the daemon's own use."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return min(wanted, max(most - _SPARE_FILES, most // 2))
