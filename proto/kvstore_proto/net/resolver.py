"""Turns names into addresses. Only a name's first lookup waits for the name server.

After that the last answer is used at once and refreshed behind the caller, as in RFC 8767, so it outlasts an outage.
"""

import contextlib
import math
import os
import socket
import threading
import time
from typing import Any, NamedTuple

from kvstore_proto.errors import cause
from kvstore_proto.limits import MAX_NODES
from kvstore_proto.settings.address import Address

_FRESH_S = 1.0
_MAX_NAMES = 2 * MAX_NODES


class Target(NamedTuple):
    family: int
    sockaddr: Any

    @property
    def address(self) -> Address:
        return Address(*self.sockaddr[:2])

    def at_port(self, port: int) -> "Target":
        return Target(self.family, (self.sockaddr[0], port, *self.sockaddr[2:]))


class _Name:
    def __init__(self, host: str) -> None:
        self.host = host
        self.targets: list[Target] = []  # the last answer, with port 0
        self.preferred = ""  # the address that last took a connection
        self.failure = ""
        self.answered_at = -math.inf
        self.forget_lookup()

    def forget_lookup(self) -> None:
        self.is_settled = threading.Event()  # No lookup is under way.
        self.is_settled.set()
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """The system's resolver takes no deadline, so it gets a thread: one for each name, however many call."""
        with self._lock:
            if not self.is_settled.is_set() or (self.targets and time.monotonic() - self.answered_at < _FRESH_S):
                return
            self.is_settled.clear()
        try:
            threading.Thread(target=self._ask, name="kvstore-resolver", daemon=True).start()
        except RuntimeError as error:  # The host has no thread to give.
            self.failure = str(error)
            self.is_settled.set()

    def _ask(self) -> None:
        try:
            self.targets = _look_up(self.host)
        except Exception as error:
            self.failure = cause(error)
        finally:
            self.answered_at = time.monotonic()
            self.is_settled.set()


_names: dict[str, _Name] = {}


def resolve(address: Address, deadline: float) -> list[Target]:
    """Every address of the host, with the one that last worked first. Raises OSError if there is none."""
    with contextlib.suppress(socket.gaierror, UnicodeError):
        return [target.at_port(address.port) for target in _look_up(address.host, socket.AI_NUMERICHOST)]
    if address.host not in _names and len(_names) >= _MAX_NAMES:
        _names.pop(next(iter(_names.copy())), None)  # It is copied because other threads may add to it.
    name = _names.get(address.host) or _names.setdefault(address.host, _Name(address.host))
    name.refresh()
    if not name.targets and not name.is_settled.wait(min(deadline - time.monotonic(), threading.TIMEOUT_MAX)):
        raise TimeoutError(f"{address.host} did not resolve in time")
    if not (targets := name.targets):
        raise socket.gaierror(socket.EAI_FAIL, name.failure)
    return [each.at_port(address.port) for each in sorted(targets, key=lambda each: each.sockaddr[0] != name.preferred)]


def prefer(address: Address, target: Target) -> None:
    if name := _names.get(address.host):
        name.preferred = target.sockaddr[0]


def _look_up(host: str, flags: int = 0) -> list[Target]:
    found = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM, flags=flags)
    return list(dict.fromkeys(Target(family, sockaddr) for family, _, _, _, sockaddr in found))


def _forget_lookups() -> None:
    """A forked child keeps the answers, but has none of the threads that were asking."""
    for name in _names.values():
        name.forget_lookup()


os.register_at_fork(after_in_child=_forget_lookups)
