"""Keeps a node registered: connects, reports everything, sends heartbeats, obeys orders, and starts again."""

import contextlib
import itertools
import logging
import math
import socket
import threading
import time

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.net import control, sockets
from kvstore_proto.net.fence import Fence
from kvstore_proto.settings import Address, NodeSettings
from kvstore_server.node.core.reporter import Reporter
from kvstore_server.node.core.table import Table

log = logging.getLogger("kvstore")

HEARTBEAT_S = 0.4
_RETRY_S = 0.2
_SWEEP_PAUSE_S = 0.001  # Lets requests take the lock.
_CONNECT_TIMEOUT_S = 0.7
_SEND_TIMEOUT_S = 1.5
# Unanswered heartbeats, rather than seconds, which would also count a pause of our own. With no standby to turn to,
# hanging up early would only cost a full report.
_PATIENCE_WITH_STANDBYS, _PATIENCE_ALONE = 5, 25


class Line:
    """One conversation. `changed` guards its reporter and the table, and is notified when orders arrive."""

    def __init__(self, connection: socket.socket, reporter: Reporter, changed: threading.Condition) -> None:
        self.reporter = reporter
        self.unanswered = 0
        self.ended = threading.Event()
        self.stirred = threading.Event()  # it has ended, or there are cleared parts to sweep
        self.why_ended: Exception | None = None
        self._connection = connection
        self._changed = changed
        self._sending = threading.Lock()

    def flush(self) -> None:
        """Sends the queued reports. Call without the lock, so that a stalled service holds up no reader."""
        with self._sending:
            outbox = self.reporter.outbox
            frames = b"".join([control.framed(outbox.popleft()) for _ in range(len(outbox))])
            try:
                if frames and not self.ended.is_set():
                    sockets.send(self._connection, frames, time.monotonic() + _SEND_TIMEOUT_S)
            except OSError as error:
                self.end(error)

    def confirm(self, sequence: int, deadline: float) -> bool:
        """Sends that report, and waits until the service has applied it."""
        self.flush()
        with self._changed:
            self._changed.wait_for(
                lambda: self.reporter.acked_sequence >= sequence or self.ended.is_set(), sockets.seconds_left(deadline)
            )
            return self.reporter.acked_sequence >= sequence

    def take_orders(self) -> None:
        try:
            while True:
                orders = control.accepted(control.exchange(self._connection, b"", math.inf)).orders
                self.unanswered = 0
                with self._changed:
                    self.reporter.obey(orders)
                    self._changed.notify_all()
                if orders.HasField("epochs"):
                    self.stirred.set()
                    self.flush()
        except (OSError, KVStoreError) as error:
            self.end(error)

    def end(self, why: Exception) -> None:
        with self._changed:
            self.why_ended = self.why_ended or why
            self.ended.set()
            self.stirred.set()
            self._changed.notify_all()
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._sending, self._changed:
            self._connection.close()


class MetaLink:
    def __init__(self, settings: NodeSettings, table: Table, changed: threading.Condition) -> None:
        self.line: Line | None = None
        self.is_synced = threading.Event()
        self.has_tried = threading.Event()  # it has registered, or found that no service answers yet
        self._was_let_in = False
        self._addresses = settings.meta_addresses
        self._token = settings.secret()
        self._table = table
        self._changed = changed
        self._fence = Fence()
        self._complaints: set[str] = set()

    def run(self, info: pb.NodeInfo) -> None:
        """Raises a refusal only at the start, while there are no pages to lose."""
        while True:
            connection, term, address = self._connect()
            with self._changed:
                line = self.line = Line(connection, Reporter(self._table, info), self._changed)
            listener = threading.Thread(target=line.take_orders, name="orders", daemon=True)
            listener.start()
            self._converse(line, address)
            self._fence.note(term, time.monotonic())
            self.is_synced.clear()
            self.line = None
            listener.join()
            line.close()
            self._complain(address, line.why_ended or ConnectionError())
            time.sleep(_RETRY_S / 4)

    def _converse(self, line: Line, address: Address) -> None:
        patience = _PATIENCE_WITH_STANDBYS if len(self._addresses) > 1 else _PATIENCE_ALONE
        backlog, awaited = line.reporter.backlog(), 0
        while not line.ended.is_set():
            if not self.is_synced.is_set() and line.confirm(awaited, time.monotonic() + HEARTBEAT_S):
                with self._changed:
                    awaited = next(backlog, 0)
                if not awaited:
                    self.is_synced.set()
                    self.has_tried.set()
                    self._was_let_in = True
                    self._complaints.clear()
                    log.info("registered with the metadata service at %s", address)
                continue
            line.unanswered += 1
            if line.unanswered > patience:
                line.end(TimeoutError())
            with self._changed:
                line.reporter.heartbeat()
            line.flush()
            if self.is_synced.is_set():
                self._sweep_or_rest(line, time.monotonic() + HEARTBEAT_S)

    def _sweep_or_rest(self, line: Line, until: float) -> None:
        """Sweeps at once after a clear, so that the next writer need not."""
        while time.monotonic() < until:
            line.stirred.clear()
            if line.ended.is_set():
                return
            with self._changed:
                has_swept = self._table.sweep()
            line.stirred.wait(_SWEEP_PAUSE_S if has_swept else sockets.seconds_left(until))

    def _connect(self) -> tuple[socket.socket, int, Address]:
        for attempt in itertools.count(1):
            address = self._addresses[0]
            # The next attempt starts with another service: a frozen leader would cost it a timeout.
            self._addresses = [*self._addresses[1:], address]
            try:
                deadline = time.monotonic() + _CONNECT_TIMEOUT_S
                connection, term = control.connect(address, self._token, deadline)
                try:
                    self._fence.check(term, time.monotonic())
                except KVStoreError:
                    connection.close()
                    raise
                return connection, term, address
            except (OSError, KVStoreError) as error:
                if not self._was_let_in and isinstance(error, RefusedError):
                    raise RefusedError(f"cannot join {address}: {error}") from None
                self._complain(address, error)
            if attempt % len(self._addresses) == 0:
                self.has_tried.set()
                time.sleep(_RETRY_S)
        raise AssertionError

    def _complain(self, address: Address, error: Exception) -> None:
        complaint = f"no metadata service at {address}: {sockets.cause(error)}"
        if complaint not in self._complaints and len(self._complaints) < 100:
            self._complaints.add(complaint)
            log.warning("%s; trying again until there is one", complaint)
