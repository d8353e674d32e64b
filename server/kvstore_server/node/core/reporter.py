"""A node's side of one session with the metadata service: reports, heartbeats and commands."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_STEP_CHAINS
from kvstore_proto.pages.digests import split_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core import records
from kvstore_server.node.core.effects import Flush, Steps, Wait
from kvstore_server.node.core.records import Partition, Stored
from kvstore_server.node.core.table import Table

HEARTBEAT_S = 0.4
# The limit is on heartbeats rather than seconds, which would also count a pause of our own. Giving up early
# would only cost a full report.
_MOST_UNANSWERED = 25
_MOST_UNANSWERED_IN_FULL_REPORT = 75  # Every other node may be reporting too.
# The service takes one report from each node in turn, and a lookup waits for the whole round. So a full report starts
# in small steps, which double while the answers are prompt and halve while they are not.
_FEWEST_PARTS_A_REPORT, _MOST_PARTS_A_REPORT = 128, 2048
_PROMPT_S = 0.05
_MOST_PARTS_A_LOSS = 256  # Each may be of another chain.

DiskLoss = Literal["evicted", "damaged", "expired", "lost"]  # as in DiskReport
_Unacked = deque[tuple[int, Partition, Sequence[bytes]]]  # stored parts, each with the sequence number of its report


class Reporter:
    """Each change to the table and its report must be made in one step, so that the service sees them in order."""

    def __init__(self, table: Table) -> None:
        self.outbox: deque[pb.Request] = deque()
        self.pulls: deque[pb.Pull] = deque()  # ordered, and not yet begun
        self.is_open = self.is_synced = False
        self.lists_disks = False  # The session is open, and its service has said that it takes reports of disks.
        self.sequence = self.acked_sequence = self.drops_applied = 0
        self._table = table
        self._unanswered = 0
        self._parts_a_report = _FEWEST_PARTS_A_REPORT
        self._unacked: _Unacked = deque()
        self._unacked_on_disk: _Unacked = deque()

    @property
    def is_answered(self) -> bool:
        return self.is_open and self._unanswered <= 1

    def register(self, info: pb.NodeInfo) -> None:
        table = self._table
        register = pb.Register(
            node=info,
            epochs=table.epochs.to_message(),
            has_dropped=table.has_dropped,
            former_incarnation=table.incarnation,
            disk=table.disk.usage() if table.disk else None,
        )
        table.incarnation = info.incarnation
        self.outbox.append(pb.Request(register=register))
        self.is_open = True

    def close(self) -> None:
        self.is_open = self.lists_disks = False

    def stored(
        self,
        partition: Partition,
        digests: Sequence[bytes],
        kept: Sequence[bytes],
        dated_at: float | None = None,
        **fields: Any,
    ) -> int:
        """Each of these returns the sequence number of its last report."""
        for start, stop in _steps(digests, kept):
            parts = records.as_stored(partition, b"".join(digests[start:stop]), kept[start:stop])
            if dated_at is not None:
                parts.idle_s, fields["clock_s"] = records.idle_times(kept[start:stop], dated_at), dated_at
            self._unacked.append((self._report(stored=[parts], **fields), partition, digests[start:stop]))
        return self.sequence

    def damaged(self, partition: Partition, digests: Sequence[bytes]) -> int:
        return self._report(damaged=[pb.Parts(**partition._asdict(), digests=b"".join(digests))])

    def expired(self, partition: Partition, digests: Sequence[bytes]) -> int:
        return self._report(expired=[pb.Parts(**partition._asdict(), digests=b"".join(digests))])

    def stored_on_disk(self, stored: Stored, now: float) -> None:
        """These three do nothing unless `lists_disks`."""
        for start, stop in _steps(stored.digests, stored.records) if self.lists_disks else ():
            partition, digests, kept = stored.cut(start, stop)
            parts = records.as_stored(partition, b"".join(digests), kept)
            parts.idle_s = records.idle_times(kept, now)
            sequence = self._report(disk=pb.DiskReport(stored=[parts]), clock_s=now)
            self._unacked_on_disk.append((sequence, partition, digests))

    def lost_from_disk(self, partition: Partition, digests: Sequence[bytes], why: DiskLoss) -> None:
        for start in range(0, len(digests) if self.lists_disks else 0, _MOST_PARTS_A_LOSS):
            report = pb.DiskReport()
            getattr(report, why).add(
                **partition._asdict(), digests=b"".join(digests[start : start + _MOST_PARTS_A_LOSS])
            )
            self._report(disk=report)

    def ask_if_needed(self, stored: Stored, unused_for_s: float) -> None:
        for start, stop in _steps(stored.digests, stored.records) if self.lists_disks else ():
            parts = pb.Parts(**stored.partition._asdict(), digests=b"".join(stored.digests[start:stop]))
            self._report(disk=pb.DiskReport(reclaiming=[parts], unused_for_s=unused_for_s))

    def pull_failed(self, ticket: int, why: str) -> int:
        return self._report(ticket=ticket, pull_failure=why)

    def ask_for_space(self, size_bytes: int) -> int:
        return self._report(wanted_bytes=self._table.reserved_bytes + size_bytes)

    def await_ack(self, sequence: int, deadline: float) -> Steps[float]:
        """Sends that report, and waits for its answer, the deadline or the session's end. Returns the time."""
        now = yield Flush()
        while self.acked_sequence < sequence and self.is_open and now < deadline:
            now = yield Wait(deadline)
        return now

    def send_full_report(self, now: float) -> Steps[None]:
        """Ends when the service has all of it, or when the session is closed."""
        for batch in self._full_report():
            sent_at, last_sequence = now, self.sequence
            if batch:
                needs_ages = self._table.page_ttl_s or not self.acked_sequence  # The first answer tells of any TTL.
                self.stored(*batch, dated_at=now if needs_ages else None, backlog=True)
            else:
                self._report(backlog=True, synced=True, clock_s=now)
            # While the service keeps up, we make each report as it works on the one before.
            sequence = last_sequence if batch and self._parts_a_report == _MOST_PARTS_A_REPORT else self.sequence
            now = yield from self.await_ack(sequence, now + HEARTBEAT_S)
            while self.is_open and self.acked_sequence < sequence:
                self._count_unanswered(_MOST_UNANSWERED_IN_FULL_REPORT)  # A heartbeat would queue behind the report.
                now = yield from self.await_ack(sequence, now + HEARTBEAT_S)
            if not self.is_open:
                return
            parts = self._parts_a_report * 2 if now - sent_at < _PROMPT_S else self._parts_a_report // 2
            self._parts_a_report = min(max(parts, _FEWEST_PARTS_A_REPORT), _MOST_PARTS_A_REPORT)
        self.is_synced = True

    def keep_alive(self, now: float, adjust: Callable[[float], float] = lambda pause_s: pause_s) -> Steps[None]:
        """Sends heartbeats until the session is closed. `adjust` may change each pause a little."""
        while self.is_open:
            self._heartbeat(now)
            now = yield Flush()
            until = now + adjust(HEARTBEAT_S)
            while self.is_open and now < until:
                now = yield Wait(until, is_idle=True)

    def apply(self, commands: pb.Orders) -> None:
        self._unanswered = 0
        if commands.HasField("epochs"):
            self.lists_disks = commands.lists_disks and self.is_open
            self._table.set_rules(Epochs.from_message(commands.epochs), commands.page_ttl_s)
            self._report()  # A clear waits for this.
        for drop in commands.drops:
            self._table.drop(*_still_due(drop, self._unacked))
            self.drops_applied += 1
        for drop in commands.disk_drops:
            if self._table.disk:
                self._table.disk.drop(*_still_due(drop, self._unacked_on_disk))
        for parts in commands.renewals:
            self._table.renew(Partition.of(parts), split_digests(parts.digests), commands.renewed_at_s)
        self.pulls += commands.pulls
        self.acked_sequence = max(self.acked_sequence, commands.acked_sequence)
        for unacked in (self._unacked, self._unacked_on_disk):
            while unacked and unacked[0][0] <= self.acked_sequence:
                unacked.popleft()

    def _full_report(self) -> Iterator[tuple[Partition, list[bytes], list[bytes]] | None]:
        """All that the table holds, one report at each step, and then None. The table may change between steps."""
        for partition in list(self._table.partitions):
            digests = list(self._table.partitions.get(partition, ()))
            stop = 0
            while (start := stop) < len(digests):
                stop = start + self._parts_a_report
                still, held = self._table.still_held(partition, digests[start:stop])
                if still:
                    yield partition, still, held
        yield None

    def _heartbeat(self, now: float) -> None:
        self._count_unanswered(_MOST_UNANSWERED)
        table = self._table
        heartbeat = pb.Heartbeat(copy_bytes=table.copies.size_bytes, unerased_bytes=table.unerased_bytes, clock_s=now)
        if table.disk:
            heartbeat.disk.CopyFrom(table.disk.usage())
        self.outbox.append(pb.Request(heartbeat=heartbeat))

    def _count_unanswered(self, most: int) -> None:
        self._unanswered += 1
        if self._unanswered > most:
            self.close()

    def _report(self, **fields: Any) -> int:
        self.sequence += 1
        table = self._table
        report = pb.Report(
            sequence=self.sequence, latest_epoch=table.epochs.latest, unerased_bytes=table.unerased_bytes, **fields
        )
        self.outbox.append(pb.Request(report=report))
        return self.sequence


def _steps(digests: Sequence[bytes], kept: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Cuts parts into ranges that are each one short step for the service."""
    return pairwise([*records.chain_starts(digests, kept)[::MAX_STEP_CHAINS], len(digests)] if digests else [])


def _still_due(drop: pb.Drop, unacked: _Unacked) -> tuple[Partition, list[bytes]]:
    """The service evicts a page; we take a new write of it and report that; only then the drop arrives.

    The service will list the page again on that report, so the drop is out of date.
    """
    partition, digests = Partition.of(drop.parts), split_digests(drop.parts.digests)
    for sequence, reported_partition, reported in unacked:
        if sequence > drop.seen_sequence and reported_partition == partition:
            spared = set(reported)
            digests = [digest for digest in digests if digest not in spared]
    return partition, digests
