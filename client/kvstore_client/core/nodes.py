"""The nodes as one client sees them: their connections, and whether they answer."""

import logging
import threading
import time
from typing import NamedTuple

from kvstore_client.core.telemetry import Usage
from kvstore_client.transports import interface as links
from kvstore_client.transports.interface import Link
from kvstore_client.transports.mapping import Mapping
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, UnavailableError
from kvstore_proto.net import sockets, wire
from kvstore_proto.settings import Address, ClientSettings

log = logging.getLogger("kvstore")

_CONNECT_TIMEOUT_S = 1.0  # Leaves a put the time to go elsewhere.
_PROBE_TIMEOUT_S = 0.5
_MAX_IDLE_LINKS = 16
_PING = wire.message({"op": "ping"})


class Peer:
    """After a failure it is down: calls to it fail at once, until a probe in the background succeeds."""

    def __init__(self, info: pb.NodeInfo, settings: ClientSettings, token: bytes | None, usage: Usage) -> None:
        self.info = info
        self.path = ""  # until it has been reached
        self.mapping: Mapping | None = None
        self.engine_failures = 0
        self.listed_at = time.monotonic()
        self.is_barred = settings.protocol in links.SHM_ONLY and not links.is_on_this_host(info)
        self.why_down = "it is on another host" if self.is_barred else ""
        self._settings, self._token, self._usage = settings, token, usage
        self._lock = threading.Lock()
        self._idle: list[Link] = []
        self._watch: Link | None = None  # keeps the mapping, and hangs up when the node dies
        self._is_closed = False

    @property
    def is_local(self) -> bool:
        if self.path and self._settings.protocol not in links.TCP_ONLY:
            return self.path == "shm"
        return links.is_on_this_host(self.info)

    def borrow(self, deadline: float) -> Link:
        """The caller gives it back, or closes it. Raises OSError or KVStoreError."""
        with self._lock:
            if self.why_down:
                raise UnavailableError(self.why_down)
            if self._idle:
                return self._idle.pop()
        try:
            return self._connect(min(deadline, time.monotonic() + _CONNECT_TIMEOUT_S))
        except (OSError, KVStoreError) as error:
            self.fail(error)
            raise

    def give_back(self, link: Link) -> None:
        with self._lock:
            is_current = link.mapping is self.mapping and not self.why_down
            if is_current and len(self._idle) < _MAX_IDLE_LINKS:
                self._idle.append(link)
                return
        link.close()

    def ask(self, request: bytes, deadline: float) -> dict[str, object] | None:
        """The node's answer, or None if it gave none."""
        try:
            link = self.borrow(deadline)
        except (OSError, KVStoreError):
            return None
        try:
            answer = link.ask(request, deadline)
        except (OSError, KVStoreError) as error:
            link.close()
            self.fail(error)
            return None
        self.give_back(link)
        return answer

    def reach(self, deadline: float) -> None:
        """Finds out the path, if that is not known yet."""
        if not self.path:
            self.ask(_PING, deadline)

    def fail(self, error: BaseException) -> None:
        with self._lock:
            was_up, self.why_down = not self.why_down, self.why_down or sockets.cause(error) or "it failed"
            idle, self._idle = self._idle, []
        for link in idle:
            link.close()
        if isinstance(error, TimeoutError):
            self._usage.count("timeouts", node=self.info.incarnation)
        if was_up:
            where = Address(self.info.host, self.info.port)
            log.warning("kvstore cannot use node %r at %s: %s", self.info.name, where, self.why_down)

    def probe(self) -> None:
        try:
            link = self._connect(time.monotonic() + _PROBE_TIMEOUT_S)
        except (OSError, KVStoreError):
            return
        with self._lock:
            self.why_down = "the client is closed" if self._is_closed else ""
        self.give_back(link)
        log.info("kvstore reaches node %r again", self.info.name)

    def unmap_if_dead(self) -> None:
        """Our mapping would keep a dead node's memory allocated, and its successor from starting."""
        if self._watch and self._watch.is_hung_up():
            self.fail(ConnectionError("it has ended"))
            self._unmap()

    def close(self) -> None:
        with self._lock:
            self._is_closed, self.why_down = True, "the client is closed"
        self.fail(ConnectionError())
        self._unmap()

    def _unmap(self) -> None:
        with self._lock:
            watch, self._watch, self.mapping = self._watch, None, None
        if watch:
            watch.close()

    def _connect(self, deadline: float) -> Link:
        link = links.connect(self.info, self._settings, self._token, deadline, self.mapping)
        with self._lock:
            is_new_path, self.path = link.path != self.path, link.path
            becomes_watch = link.mapping is not None and self._watch is None and not self._is_closed
            if becomes_watch:
                self._watch, self.mapping = link, link.mapping
        if is_new_path and link.why_not_shm:
            self._usage.count("fallbacks", node=self.info.incarnation)
            log.warning("kvstore uses TCP for node %r, which is on this host: %s", self.info.name, link.why_not_shm)
        return self._connect(deadline) if becomes_watch else link


class Roster(NamedTuple):
    """The nodes by the numbers that one reply of the service uses."""

    version: int
    peers: dict[int, Peer]

    def down_numbers(self) -> set[int]:
        return {number for number, peer in self.peers.items() if peer.why_down}

    def host_peer(self) -> Peer | None:
        """The node on this host that keeps copies. Every client of the host picks the same."""
        mapped = [peer for peer in self.peers.values() if peer.mapping and not peer.why_down]
        return min(mapped, key=lambda peer: peer.info.incarnation, default=None)
