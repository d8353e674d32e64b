"""One process's hold on a cluster: the service, the nodes, and the two threads that keep both in repair."""

import contextlib
import os
import threading
import time

from kvstore_client.core.meta_client import MetaLink
from kvstore_client.core.nodes import Peer, Roster
from kvstore_client.core.telemetry import Usage
from kvstore_client.transports import interface as links
from kvstore_client.transports.mooncake import Reader
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.net import control, mooncake
from kvstore_proto.settings import ClientSettings

_ROUND_S = 0.2
_REPORT_EVERY_S = 1.0
_REPORT_TIMEOUT_S = 1.0
# A restarted service lists no node for a moment, and mapping a large one again is slow.
_UNLISTED_GRACE_S = 30.0


class Attachment:
    def __init__(self, settings: ClientSettings, usage: Usage) -> None:
        self.settings = settings
        self.usage = usage
        self.pid = os.getpid()
        self.roster = Roster(0, {})
        self.engine_reader: Reader | None = None
        self._token = settings.secret()
        self._wants_engine = mooncake.is_wanted(settings)
        self._meta = MetaLink(settings.meta_addresses, self._token)
        self._peers: dict[int, Peer] = {}  # by incarnation
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._has_tried = threading.Event()

    def wait_for_cluster(self) -> None:
        """Raises KVStoreError if none answers within the timeout, or at once if it refuses."""
        deadline = time.monotonic() + self.settings.attach_timeout_s
        while not (self._reconnect() and self._report()):
            error = self._meta.why_down
            if error and (isinstance(error, RefusedError) or time.monotonic() > deadline):
                raise error
            time.sleep(_ROUND_S)
        neighbours = [peer for peer in self.roster.peers.values() if links.is_on_this_host(peer.info)]
        for peer in neighbours:
            peer.reach(max(deadline, time.monotonic() + _REPORT_TIMEOUT_S))
        if self.settings.protocol in links.SHM_ONLY and neighbours and all(peer.why_down for peer in neighbours):
            raise RefusedError(f"node {neighbours[0].info.name!r} is on this host, but {neighbours[0].why_down}")

    def start_keepers(self) -> None:
        for name, keep in {"kvstore-meta-keeper": self._keep_meta, "kvstore-node-keeper": self._keep_peers}.items():
            threading.Thread(target=keep, name=name, daemon=True).start()

    def await_first_try(self, timeout_s: float) -> None:
        self._has_tried.wait(timeout_s)

    def call(self, request: pb.Request, deadline: float, before: bytes = b"") -> tuple[pb.Reply, Roster]:
        """The reply, and the roster that its node numbers belong to. Raises KVStoreError."""
        roster = self.roster
        request.roster_version = roster.version
        reply = self._meta.call(before + control.framed(request), deadline)
        if reply.HasField("roster"):
            roster = self._adopt(reply.roster)
        return reply, roster

    def call_patiently(self, request: pb.Request, deadline: float) -> pb.Reply:
        """Waits out a restart or a failover."""
        while True:
            try:
                return self.call(request, deadline)[0]
            except KVStoreError as error:
                if isinstance(error, RefusedError) or time.monotonic() > deadline or self._closed.wait(_ROUND_S):
                    raise

    def close(self) -> None:
        if self._closed.is_set() or os.getpid() != self.pid:
            return
        self._closed.set()
        self._report()
        self._meta.close()
        with self._lock:
            for peer in self._peers.values():
                peer.close()

    def _adopt(self, listed: pb.Roster) -> Roster:
        with self._lock:
            for info in listed.nodes.values():
                if info.incarnation not in self._peers:
                    own = pb.NodeInfo.FromString(info.SerializeToString())  # Or it would keep the whole reply alive.
                    self._peers[info.incarnation] = Peer(own, self.settings, self._token, self.usage)
            peers = {number: self._peers[info.incarnation] for number, info in listed.nodes.items()}
            self.roster = Roster(listed.version, peers)
            return self.roster

    def _reconnect(self) -> bool:
        if self._meta.why_down and not self._meta.reconnect():
            return False
        if self._wants_engine:
            self._wants_engine = False
            try:
                self.engine_reader = Reader(mooncake.start(self.settings, self._meta.own_host))
            except KVStoreError as error:
                mooncake.warn_of_fallback(self.settings.protocol, str(error))
                self.usage.count("fallbacks")
        return True

    def _report(self) -> bool:
        """Sends the usage and learns of new nodes. It also finds a dead service before a request does."""
        if self._meta.why_down:
            return False
        usage = control.framed(pb.Request(usage=self.usage.take()))
        with contextlib.suppress(KVStoreError):
            self.call(pb.Request(list_nodes=pb.ListNodes()), time.monotonic() + _REPORT_TIMEOUT_S, usage)
        return self._meta.why_down is None

    def _keep_meta(self) -> None:
        reported_at = 0.0
        while not self._closed.is_set():
            if not self._reconnect():
                self._meta.complain()
            elif time.monotonic() > reported_at + _REPORT_EVERY_S and self._report():
                reported_at = time.monotonic()
            self._has_tried.set()
            self._closed.wait(_ROUND_S)

    def _keep_peers(self) -> None:
        turn = 0
        while not self._closed.wait(0 if self._populate_some() else _ROUND_S):
            now, listed = time.monotonic(), list(self.roster.peers.values())
            for peer in listed:
                peer.listed_at = now
            with self._lock:
                peers = list(self._peers.values())
                for peer in peers:
                    if now - peer.listed_at > _UNLISTED_GRACE_S and peer not in self.roster.peers.values():
                        self._peers.pop(peer.info.incarnation).close()
            for peer in peers:
                peer.unmap_if_dead()
            # Probes of frozen nodes are slow, so a round makes as many as it has time for, starting with the next.
            waiting = [peer for peer in listed if not peer.is_barred and (peer.why_down or _is_unreached(peer))]
            for _ in waiting:
                peer = waiting[(turn := turn + 1) % len(waiting)]
                if peer.why_down:
                    peer.probe()
                else:
                    peer.reach(time.monotonic() + _REPORT_TIMEOUT_S)
                if time.monotonic() > now + _ROUND_S:
                    break

    def _populate_some(self) -> bool:
        return any((mapping := peer.mapping) and mapping.populate_some() for peer in self.roster.peers.values())


def _is_unreached(peer: Peer) -> bool:
    """A node of this host is mapped before a request needs it."""
    return not peer.path and links.is_on_this_host(peer.info)
