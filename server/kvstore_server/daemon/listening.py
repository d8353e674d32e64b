"""Listening sockets, and how many connections a daemon can afford."""

import errno
import resource
import socket
import time

from kvstore_proto.errors import KVStoreError, cause
from kvstore_proto.net.resolver import Target, resolve
from kvstore_proto.settings import Address

BACKLOG = 4096
_RESOLVE_TIMEOUT_S = 10.0
_SPARE_FILES = 128
_CONNECTIONS_PER_UNPROVED_RELAY = 32
_REMEDIES = {
    errno.EADDRINUSE: "Stop what listens there, or give {} another port.",
    errno.EADDRNOTAVAIL: "Give {} an address of this host.",
    errno.EACCES: "Give {} a port above 1023.",
}


def listen(address: Address, setting: str) -> socket.socket:
    """Takes the first of the host's addresses that is this machine's, and tries IPv4 first."""
    try:
        *others, last = resolve_ipv4_first(address, _RESOLVE_TIMEOUT_S)
        for target in others:
            try:
                return _bind(target)
            except OSError as error:
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
        return _bind(last)
    except OSError as error:
        why = cause(error).partition(" (while")[0]
        remedy = _REMEDIES.get(error.errno or 0, "Check {}.").format(setting)
        raise KVStoreError(f"cannot listen on {address}: {why}. {remedy}") from None


def bound_address(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])


def resolve_ipv4_first(address: Address, timeout_s: float) -> list[Target]:
    return sorted(resolve(address, time.monotonic() + timeout_s), key=lambda target: target.family != socket.AF_INET)


def affordable_connections(wanted: int) -> int:
    """Raises the limit on open files as far as it goes, and keeps some for the daemon's own use."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return min(wanted, max(most - _SPARE_FILES - 2 * most_unproved_relays(most), most // 2))


def most_unproved_relays(connections: int) -> int:
    """A relay to gRPC takes two descriptors besides its caller's, so strangers get only a few."""
    return max(connections // _CONNECTIONS_PER_UNPROVED_RELAY, 4)


def _bind(target: Target) -> socket.socket:
    dual_stack = target.family == socket.AF_INET6 and target.address.is_wildcard
    return socket.create_server(target.sockaddr, family=target.family, backlog=BACKLOG, dualstack_ipv6=dual_stack)
