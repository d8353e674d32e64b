"""A client's connections to the metadata service."""

import logging
import socket
import threading
import time

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError
from kvstore_proto.net import control, sockets
from kvstore_proto.net.fence import Fence
from kvstore_proto.settings import Address

log = logging.getLogger("kvstore")

_PROBE_TIMEOUT_S = 0.7
_MAX_IDLE = 8


class MetaLink:
    """After a failure it is down: calls fail at once, until `reconnect` succeeds in the background."""

    def __init__(self, addresses: list[Address], token: bytes | None) -> None:
        self.why_down: KVStoreError | None = UnavailableError("the metadata service has not been reached yet")
        self.own_host = ""  # our address on the way to the service
        self._addresses = addresses  # the one in use, or to try next, is first
        self._token = token
        self._fence = Fence()
        self._term = 0
        self._lock = threading.Lock()
        self._idle: list[socket.socket] = []
        self._generation = 0  # so that a late failure of an old connection does not take down a new one
        self._has_complained = self._is_closed = False

    def call(self, frames: bytes, deadline: float) -> pb.Reply:
        """Raises UnavailableError, or RefusedError if the request itself is at fault."""
        with self._lock:
            if self.why_down:
                raise UnavailableError(str(self.why_down))
            address, generation = self._addresses[0], self._generation
            connection = self._idle.pop() if self._idle else None
        try:
            try:
                reply = control.exchange(connection, frames, deadline) if connection else None
            except ConnectionError:  # It was idle, and the service may have restarted since.
                reply = None
            if connection is None or reply is None:
                if connection:
                    connection.close()
                connection, self._term = control.connect(address, self._token, deadline)
                self._fence.check(self._term, time.monotonic())
                reply = control.exchange(connection, frames, deadline)
            if reply.refusal.try_again:
                raise UnavailableError(reply.refusal.message)
        except BaseException as error:
            if connection:
                connection.close()
            if not isinstance(error, OSError | KVStoreError):
                raise
            failure = UnavailableError(f"the metadata service at {address} failed: {sockets.cause(error)}")
            self._fail(failure, generation)
            raise failure from error
        self._fence.note(self._term, time.monotonic())
        self._keep(connection, generation)
        return control.accepted(reply)

    def reconnect(self) -> bool:
        """Tries each address once."""
        causes, is_refused = [], False
        for _ in range(len(self._addresses)):
            address = self._addresses[0]
            try:
                deadline = time.monotonic() + _PROBE_TIMEOUT_S
                connection, self._term = control.connect(address, self._token, deadline)
                self._fence.check(self._term, time.monotonic())
            except (OSError, KVStoreError) as error:
                causes.append(f"{address} ({sockets.cause(error)})")
                is_refused |= isinstance(error, RefusedError)
                self._addresses = [*self._addresses[1:], address]
                continue
            self.own_host = connection.getsockname()[0]
            with self._lock:
                self.why_down = self.why_down if self._is_closed else None
            self._keep(connection, self._generation)
            if self._has_complained:
                self._has_complained = False
                log.warning("kvstore reaches the metadata service at %s again", address)
            return True
        tried = ", ".join(causes)
        if is_refused:
            self.why_down = RefusedError(f"the metadata service refused: {tried}")
        else:
            self.why_down = UnavailableError(f"no metadata service answers at {tried}. {control.HOW_TO_START}")
        return False

    def complain(self) -> None:
        if not self._has_complained and self.why_down:
            self._has_complained = True
            log.warning("kvstore misses until it can reconnect, which it goes on trying: %s", self.why_down)

    def close(self) -> None:
        self._is_closed = self._has_complained = True
        self._fail(UnavailableError("the client is closed"), self._generation)

    def _keep(self, connection: socket.socket, generation: int) -> None:
        with self._lock:
            if generation == self._generation and not self.why_down and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
                return
        connection.close()

    def _fail(self, why: KVStoreError, generation: int) -> None:
        with self._lock:
            if generation != self._generation:
                return
            self._generation += 1
            self.why_down = why
            self._addresses = [*self._addresses[1:], self._addresses[0]]  # A frozen leader is tried last.
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()
        self.complain()
