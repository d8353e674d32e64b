"""Keeps a node registered: connects to a metadata service, carries the reporter's messages, and connects again."""

import contextlib
import logging
import math
import queue
import socket
import threading
import time
from functools import partial
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, cause
from kvstore_proto.net import auth, control, sockets
from kvstore_proto.net.fence import Fence
from kvstore_proto.net.slots import into_slot
from kvstore_proto.settings import Address, NodeSettings, Tokens
from kvstore_server.daemon.connections import shut_down
from kvstore_server.node.node import Node

log = logging.getLogger("kvstore")

_RETRY_S = 0.2
_DIAL_TIMEOUT_S = 2.0
_HANDSHAKE_TIMEOUT_S = 20.0  # A service that is taking other nodes' reports is slow, and a new call would queue again.
_SILENCE_S = 1.5  # After this long with no answer, a node looks for another leader.
_FIRST_ANSWER_S = 1.0
_SEND_TIMEOUT_S = 1.5
_MAX_WARNINGS = 100


class _Leader(NamedTuple):
    address: Address
    connection: socket.socket
    admission: auth.Admission

    @property
    def term(self) -> int:
        return int(self.admission.welcome["term"])


class _Session:
    def __init__(self, node: Node, leader: _Leader, info: pb.NodeInfo, tokens: Tokens) -> None:
        self.leader = leader
        self.heard_at = time.monotonic()
        self.why_ended: Exception | None = None
        self._node = node
        self._tokens = tokens
        self._connection = leader.connection
        self._sending = threading.Lock()
        node.update(partial(self._register, info))
        self._receiver = threading.Thread(target=self._receive, name="commands", daemon=True)
        self._receiver.start()

    def close(self) -> None:
        self.end(TimeoutError())  # If the socket has not failed, the reporter gave up on the service.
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
            requests = [outbox.popleft() for _ in range(len(outbox))]
            # The session must outlive its token, because the service unlists a node's pages when it ends.
            if renewal := self.leader.admission.renewal(self._tokens.presented):
                for request in requests:
                    request.mac = renewal
            frames = b"".join(map(control.framed, requests))
            try:
                if frames and self.reporter.is_open:
                    sockets.send(self._connection, frames, time.monotonic() + _SEND_TIMEOUT_S)
            except OSError as error:
                self.end(error)

    def _receive(self) -> None:
        try:
            while True:
                commands = control.accepted(control.exchange(self._connection, b"", math.inf)).orders
                self.heard_at = time.monotonic()
                wakes_idle = commands.HasField("epochs") or bool(commands.pulls)
                self._node.update(partial(self.reporter.apply, commands), wakes_idle)
                if commands.HasField("epochs"):
                    self._flush()
        except (OSError, KVStoreError) as error:
            self.end(error)

    def end(self, why: Exception) -> None:
        self.why_ended = self.why_ended or why
        self._node.update(self.reporter.close, wakes_idle=True)
        shut_down(self._connection)


class MetaSessions:
    """A node leaves a slow service only for another that leads.

    Hanging up costs a full report, which makes a slow service slower. If every node did that, none would finish.
    """

    def __init__(self, settings: NodeSettings, tokens: Tokens) -> None:
        self.is_synced = threading.Event()
        self.has_tried = threading.Event()  # It has registered, or found that no service answers yet.
        self._refusal: RefusedError | None = None
        self._addresses = settings.meta_addresses
        self._failed: set[Address] = set()
        self._tokens = tokens
        self._fence = Fence()
        self._warnings: set[str] = set()
        self._found: queue.SimpleQueue[_Leader | Exception] = queue.SimpleQueue()
        self._changed = threading.Condition()  # It guards the fence, and the next two.
        self._session: _Session | None = None  # the latest, which may have ended
        self._has_next = False  # A leader has been found, and its session has yet to begin.

    def run(self, node: Node, info: pb.NodeInfo) -> None:
        """Raises a refusal only at the start, while there are no pages to lose, and only if no other service leads."""
        for address in self._addresses:  # Each has a thread, so that a frozen service does not hide the new leader.
            threading.Thread(target=self._watch, args=(address,), name="finds leader", daemon=True).start()
        while True:
            leader = self._next_leader()
            # This waits for a service to answer, so that a mistyped address costs no page.
            if not node.update(partial(node.core.table.join, list(map(str, self._addresses)))):
                log.warning("the kept pages were stored under another meta_service_url, so they are erased")
            with self._changed:
                session = self._session = _Session(node, leader, info, self._tokens)
                self._has_next = False
            node.run(session.reporter.send_full_report(time.monotonic()))
            if session.reporter.is_open:
                self.is_synced.set()
                self.has_tried.set()
                self._warnings.clear()
                log.info("registered with the metadata service at %s", leader.address)
                node.run(session.reporter.keep_alive(time.monotonic(), lambda pause_s: into_slot(pause_s, time.time())))
            self.is_synced.clear()
            session.close()
            self._warn(leader.address, session.why_ended or ConnectionError())
            time.sleep(_RETRY_S / 4)
            with self._changed:
                self._changed.notify_all()

    def _next_leader(self) -> _Leader:
        try:
            found = self._found.get(timeout=_FIRST_ANSWER_S)
        except queue.Empty:
            self.has_tried.set()
            found = self._found.get()
        if isinstance(found, Exception):
            raise found
        return found

    def _watch(self, address: Address) -> None:
        try:
            while True:
                with self._changed:
                    while not self._is_wanted(address):
                        self._changed.wait(_SILENCE_S / 3)
                self._try(address)
                time.sleep(_RETRY_S)
        except Exception as error:
            self._found.put(error)

    def _is_wanted(self, address: Address) -> bool:
        session = self._session
        if self._has_next or session is None or session.why_ended:
            return not self._has_next
        return address != session.leader.address and time.monotonic() - session.heard_at > _SILENCE_S

    def _try(self, address: Address) -> None:
        try:
            now = time.monotonic()
            connection, admission = control.connect(
                address, self._tokens.presented, now + _HANDSHAKE_TIMEOUT_S, dial_deadline=now + _DIAL_TIMEOUT_S
            )
            with contextlib.ExitStack() as unless_taken:
                if self._take(_Leader(address, unless_taken.enter_context(connection), admission)):
                    unless_taken.pop_all()
        except (OSError, KVStoreError) as error:
            with self._changed:
                self._failed.add(address)
                if isinstance(error, RefusedError):
                    self._refusal = RefusedError(f"cannot join {address}: {error}")
                have_all_failed = self._failed.issuperset(self._addresses)
                if self._refusal and have_all_failed and not (self._session or self._has_next):
                    self._found.put(self._refusal)
                    self._has_next = True
                elif self._is_wanted(address):
                    self._warn(address, error)
                    if have_all_failed:
                        self.has_tried.set()

    def _take(self, leader: _Leader) -> bool:
        """Makes it the next leader, unless one is no longer wanted."""
        with self._changed:
            if not self._is_wanted(leader.address):
                return False
            if session := self._session:
                self._fence.note(session.leader.term, session.heard_at)
            self._fence.check(leader.term, time.monotonic())
            if session and not session.why_ended:
                session.end(TimeoutError())
            self._has_next = True
            self._found.put(leader)
            return True

    def _warn(self, address: Address, error: Exception) -> None:
        warning = f"no metadata service at {address}: {cause(error)}"
        if warning not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(warning)
            log.warning("%s; trying again until there is one", warning)
