"""Keeps a node registered: connects to a metadata service, carries the reporter's messages, and connects again."""

import itertools
import logging
import math
import socket
import threading
import time
from functools import partial

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, cause
from kvstore_proto.net import control, sockets
from kvstore_proto.net.fence import Fence
from kvstore_proto.settings import Address, NodeSettings
from kvstore_server.daemon.connections import shut_down
from kvstore_server.node.node import Node

log = logging.getLogger("kvstore")

_RETRY_S = 0.2
_CONNECT_TIMEOUT_S = 0.7
_SEND_TIMEOUT_S = 1.5
_MAX_WARNINGS = 100


class _Session:
    def __init__(self, node: Node, connection: socket.socket, info: pb.NodeInfo) -> None:
        self.why_ended: Exception | None = None
        self._node = node
        self._connection = connection
        self._sending = threading.Lock()
        node.update(partial(self._register, info))
        self._receiver = threading.Thread(target=self._receive, name="commands", daemon=True)
        self._receiver.start()

    def close(self) -> None:
        self._end(TimeoutError())  # If the socket has not failed, the reporter gave up on the service.
        self._receiver.join()
        with self._sending:
            self._connection.close()

    def _register(self, info: pb.NodeInfo) -> None:
        """A writer flushes as soon as the core has a session, so both change under the lock."""
        self.reporter = self._node.core.register(info)
        self._node.flush = self._flush

    def _flush(self) -> None:
        with self._sending:
            outbox = self.reporter.outbox
            frames = b"".join([control.framed(outbox.popleft()) for _ in range(len(outbox))])
            try:
                if frames and self.reporter.is_open:
                    sockets.send(self._connection, frames, time.monotonic() + _SEND_TIMEOUT_S)
            except OSError as error:
                self._end(error)

    def _receive(self) -> None:
        try:
            while True:
                commands = control.accepted(control.exchange(self._connection, b"", math.inf)).orders
                wakes_idle = commands.HasField("epochs") or bool(commands.pulls)
                self._node.update(partial(self.reporter.apply, commands), wakes_idle)
                if commands.HasField("epochs"):
                    self._flush()
        except (OSError, KVStoreError) as error:
            self._end(error)

    def _end(self, why: Exception) -> None:
        self.why_ended = self.why_ended or why
        self._node.update(self.reporter.close, wakes_idle=True)
        shut_down(self._connection)


class MetaSessions:
    def __init__(self, settings: NodeSettings) -> None:
        self.is_synced = threading.Event()
        self.has_tried = threading.Event()  # It has registered, or found that no service answers yet.
        self._has_joined = False
        self._addresses = settings.meta_addresses
        # Each attempt goes to the next service, since a frozen leader would cost a timeout.
        self._next_addresses = itertools.cycle(self._addresses)
        self._token = settings.secret()
        self._fence = Fence()
        self._warnings: set[str] = set()

    def run(self, node: Node, info: pb.NodeInfo) -> None:
        """Raises a refusal only at the start, while there are no pages to lose."""
        has_standbys = len(self._addresses) > 1
        while True:
            connection, term, address = self._connect()
            session = _Session(node, connection, info)
            node.run(session.reporter.send_full_report(has_standbys, time.monotonic()))
            if session.reporter.is_open:
                self.is_synced.set()
                self.has_tried.set()
                self._has_joined = True
                self._warnings.clear()
                log.info("registered with the metadata service at %s", address)
                node.run(session.reporter.keep_alive(has_standbys))
            self._fence.note(term, time.monotonic())
            self.is_synced.clear()
            session.close()
            self._warn(address, session.why_ended or ConnectionError())
            time.sleep(_RETRY_S / 4)

    def _connect(self) -> tuple[socket.socket, int, Address]:
        while True:
            for address in itertools.islice(self._next_addresses, len(self._addresses)):
                connection = None
                try:
                    connection, term = control.connect(address, self._token, time.monotonic() + _CONNECT_TIMEOUT_S)
                    self._fence.check(term, time.monotonic())
                    return connection, term, address
                except (OSError, KVStoreError) as error:
                    if connection:
                        connection.close()
                    if not self._has_joined and isinstance(error, RefusedError):
                        raise RefusedError(f"cannot join {address}: {error}") from None
                    self._warn(address, error)
            self.has_tried.set()
            time.sleep(_RETRY_S)

    def _warn(self, address: Address, error: Exception) -> None:
        warning = f"no metadata service at {address}: {cause(error)}"
        if warning not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(warning)
            log.warning("%s; trying again until there is one", warning)
