"""A simulated node with a disk that keeps up. It writes and reclaims by the rules of a real one, and holds no bytes."""

from array import array
from collections import deque

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import count_digests, split_digests
from kvstore_server.meta.simulation import Simulation
from kvstore_server.node.core.disk.geometry import REGIONS_A_DRIVE
from kvstore_server.node.core.disk.wear import EXTRA_SHARE, MOST_CREDIT_SHARE
from kvstore_server.node.core.disk.worker.reclaimer import RECENT_SHARES

_REQUEST_S = 1e-6  # Only the order of the requests matters.


class SimulationWithDisk(Simulation):
    def __init__(self, policy: str, capacity_pages: int, disk_pages: int) -> None:
        super().__init__(policy, capacity_pages)
        self._disk_pages, self._region_pages = disk_pages, max(disk_pages // REGIONS_A_DRIVE, 1)
        self._regions: deque[tuple[float, list[bytes]]] = deque()  # each with the time at which it was written
        self._held: set[bytes] = set()
        self._credit_pages = 0.0

    def serve(self, digests: bytes, start: int = 0) -> int:
        self.now += _REQUEST_S
        return super().serve(digests, start)

    def note_stored(self, parts: pb.Parts) -> None:
        new = [digest for digest in dict.fromkeys(split_digests(parts.digests)) if digest not in self._held]
        self._held.update(new)
        self._append(new)
        self._credit_pages = min(self._credit_pages + EXTRA_SHARE * len(new), MOST_CREDIT_SHARE * self._disk_pages)
        parts.idle_s = array("d", [-self.now] * count_digests(parts.digests)).tobytes()  # The node's clock stays at 0.
        self.report(disk=pb.DiskReport(stored=[parts]))
        while len(self._held) > self._disk_pages:
            self._reclaim(*self._regions.popleft())

    def _append(self, digests: list[bytes]) -> None:
        for digest in digests:
            if not self._regions or len(self._regions[-1][1]) >= self._region_pages:
                self._regions.append((self.now, []))
            self._regions[-1][1].append(digest)

    def _reclaim(self, written_at: float, live: list[bytes]) -> None:
        for share in RECENT_SHARES:
            asked = pb.DiskReport(reclaiming=[self.parts(b"".join(live))], unused_for_s=share * (self.now - written_at))
            for drop in self.report(disk=asked).disk_drops:
                self._held.difference_update(split_digests(drop.parts.digests))
            if len(live := [digest for digest in live if digest in self._held]) <= self._credit_pages:
                self._credit_pages -= len(live)
                self._append(live)
                return
        self._held.difference_update(live)
        self.report(disk=pb.DiskReport(evicted=[self.parts(b"".join(live))]))
