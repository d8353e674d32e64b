"""A node's side of one conversation with the metadata service, as messages. It does no I/O and takes no lock."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import split_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core import records
from kvstore_server.node.core.records import Shelf
from kvstore_server.node.core.table import Table

_BACKLOG_PARTS = 2048  # in one report, so that the service goes on answering lookups between them


class Reporter:
    """Each change to the table and its report must be made together, so that the service sees them in order."""

    def __init__(self, table: Table, info: pb.NodeInfo) -> None:
        register = pb.Register(node=info, epochs=table.epochs.to_message(), has_dropped=table.has_dropped)
        self.outbox: deque[pb.Request] = deque([pb.Request(register=register)])
        self.sequence = self.acked_sequence = 0
        self._table = table
        self._unacked: deque[tuple[int, Shelf, Sequence[bytes]]] = deque()

    def stored(self, shelf: Shelf, digests: Sequence[bytes], kept: Sequence[bytes], **fields: Any) -> int:
        """Each of these returns the report's sequence number."""
        sequence = self._report(stored=[records.as_stored(shelf, b"".join(digests), kept)], **fields)
        self._unacked.append((sequence, shelf, digests))
        return sequence

    def damaged(self, shelf: Shelf, digests: Sequence[bytes]) -> int:
        return self._report(damaged=[pb.Parts(**shelf._asdict(), digests=b"".join(digests))])

    def ask_for_room(self, size_bytes: int) -> int:
        return self._report(wanted_bytes=self._table.reserved_bytes + size_bytes)

    def heartbeat(self) -> None:
        self.outbox.append(pb.Request(heartbeat=pb.Heartbeat(copy_bytes=self._table.copy_bytes)))

    def backlog(self) -> Iterator[int]:
        """Reports all that the table holds, one report at each step. The table may change between steps."""
        for shelf in list(self._table.shelves):
            digests = list(self._table.shelves.get(shelf, ()))
            for start in range(0, len(digests), _BACKLOG_PARTS):
                held = self._table.shelves.get(shelf, {})
                if still := [digest for digest in digests[start : start + _BACKLOG_PARTS] if digest in held]:
                    yield self.stored(shelf, still, [held[digest] for digest in still], backlog=True)
        yield self._report(backlog=True, synced=True)

    def obey(self, orders: pb.Orders) -> None:
        if orders.HasField("epochs"):
            self._table.raise_epochs(Epochs.from_message(orders.epochs))
            self._report()  # A clear waits for this.
        for drop in orders.drops:
            shelf = Shelf(drop.parts.namespace, drop.parts.epoch, drop.parts.part)
            digests = split_digests(drop.parts.digests)
            # The service evicts a page; we take a new write of it and report that; only then the drop arrives.
            # The service will list the page again on that report, so the drop is out of date.
            for sequence, reported_shelf, reported in self._unacked:
                if sequence > drop.seen_sequence and reported_shelf == shelf:
                    spared = set(reported)
                    digests = [digest for digest in digests if digest not in spared]
            self._table.drop(shelf, digests)
        self.acked_sequence = max(self.acked_sequence, orders.acked_sequence)
        while self._unacked and self._unacked[0][0] <= self.acked_sequence:
            self._unacked.popleft()

    def _report(self, **fields: Any) -> int:
        self.sequence += 1
        report = pb.Report(sequence=self.sequence, latest_epoch=self._table.epochs.latest, **fields)
        self.outbox.append(pb.Request(report=report))
        return self.sequence
