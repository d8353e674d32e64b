"""Chooses what goes to disk. Each put is offered as it is stored, so that evicting it later needs no write.

A run is what one request stored. It is admitted or skipped whole, with the other parts of its pages, and with any pages
before it that are in DRAM alone. A page that is on disk can then be reached after DRAM has evicted its whole chain.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Sequence
from itertools import pairwise

from kvstore_proto.pages.digests import NO_DIGEST
from kvstore_server.node.core import records
from kvstore_server.node.core.disk.shared import Shared
from kvstore_server.node.core.records import Partition, Stored

# These keep one write's index within the smallest region.
MAX_WRITE_PARTS, _MAX_WRITE_PARTITIONS = 1024, 12
_LINGER_S = 0.1  # for more to write in the same request
_MAX_ANCESTORS = 4096  # A run that is further from the disk than this is skipped.
_MAX_VERDICTS = 4096
_MAX_STEP_PARTS, _PARTS_A_RUN = 4096, 16  # that are looked at to make one write. Each run costs as much as some parts.
# The head of a run may be on another node, which may have skipped it. So under a limit, the others go first.
_LEFT_BY_HEADLESS_SHARE = 0.5

_Key = tuple[bytes, bytes]  # The runs of the same pages' parts share their namespace and their last digest.


class Admission:
    def __init__(self, shared: Shared) -> None:
        self.changed = shared.host.make_condition()  # The drives' workers have something to do.
        self._dram, self._table, self._wear = shared.core.table, shared.table, shared.wear
        self._geometry, self._clock, self._usage = shared.geometry, shared.host.clock, shared.usage
        self._waiting: OrderedDict[_Key, list[Stored]] = OrderedDict()
        self._waiting_bytes, self._waiting_since = 0, 0.0
        self._prompt_bytes = min(self._geometry.write_bytes, self._dram.space.capacity_bytes // 64)
        self._admitted: deque[Stored] = deque()  # the parts of one run, which take turns
        self._underway: set[tuple[Partition, bytes]] = set()  # admitted, and not yet written
        # For the parts that come late, each with the parts that it has been applied to.
        self._verdicts: OrderedDict[_Key, tuple[bool, set[Partition]]] = OrderedDict()
        self._looked_at = 0

    @property
    def due_at(self) -> float:
        if self._admitted or (self._waiting and self._waiting_bytes >= self._prompt_bytes):
            return -math.inf
        return self._waiting_since + _LINGER_S if self._waiting else math.inf

    def offer(self, run: Stored) -> None:
        was_due_at = self.due_at
        if not self._waiting:
            self._waiting_since = self._clock()
        self._waiting.setdefault((run.partition.namespace, run.digests[-1]), []).append(run)
        self._waiting_bytes += run.size_bytes
        while self._waiting_bytes > self._dram.space.capacity_bytes:
            key, runs = self._pop(newest=False)
            self._judge(key, list(map(self._unwritten, runs)), False)
        if self.due_at < was_due_at:
            self.changed.notify_all()

    def offer_unwritten(self, parts: Stored) -> None:
        """They may be of many chains."""
        if (parts := self._unwritten(parts)).digests:
            for start, stop in pairwise([*records.chain_starts(parts.digests, parts.records), len(parts.digests)]):
                self.offer(parts.cut(start, stop))

    def take(self) -> list[Stored]:
        """The parts for one write, as they are in DRAM. The caller must then call `finish`."""
        batch: dict[Partition, Stored] = {}
        left_bytes, left_parts = self._geometry.write_bytes, MAX_WRITE_PARTS
        self._looked_at = 0
        while self._admitted or (self._waiting and self._looked_at < _MAX_STEP_PARTS):
            if not self._admitted:
                self._admit_next()
                continue
            run = self._admitted[0]
            count = records.count_within(run.records[:left_parts], left_bytes) or int(not batch)
            if not count or (len(batch) == _MAX_WRITE_PARTITIONS and run.partition not in batch):
                break
            self._admitted.popleft()
            if count < len(run.digests):
                self._admitted.append(run.cut(count, len(run.digests)))
            if (parts := self._still_in_dram(run.cut(0, count))).digests:
                merged = batch.setdefault(run.partition, Stored(run.partition, [], []))
                merged.digests.extend(parts.digests)
                merged.records.extend(parts.records)
                left_bytes, left_parts = left_bytes - parts.size_bytes, left_parts - len(parts.digests)
        return list(batch.values())

    def finish(self, batch: Sequence[Stored], written_bytes: int) -> None:
        for partition, digests, _ in batch:
            self._underway.difference_update([(partition, digest) for digest in digests])
        self._usage.skipped_bytes += sum(parts.size_bytes for parts in batch) - written_bytes

    def _pop(self, newest: bool) -> tuple[_Key, list[Stored]]:
        key, runs = self._waiting.popitem(last=newest)
        self._waiting_bytes -= sum(run.size_bytes for run in runs)
        return key, runs

    def _admit_next(self) -> None:
        # Once the drives are far behind, the oldest runs would be evicted half written.
        key, runs = self._pop(newest=self._waiting_bytes > self._dram.space.capacity_bytes // 2)
        self._looked_at += sum(_PARTS_A_RUN + len(run.digests) for run in runs)
        runs = [run for run in map(self._still_in_dram, map(self._unwritten, runs)) if run.digests]
        if not runs:
            return
        verdict, size_bytes = self._verdict_on_siblings(key, runs), sum(run.size_bytes for run in runs)
        fits = all(max(records.sizes(run.records)) <= self._geometry.most_part_bytes for run in runs)
        left_share = -1.0 if verdict else 0.0
        if not fits or verdict is False or not self._wear.allows(size_bytes, left_share):
            return self._judge(key, runs, False)
        heads, have_heads = zip(*map(self._ancestors, runs))
        self._looked_at += sum(len(head.digests) for head in heads)
        size_bytes += sum(head.size_bytes for head in heads)
        left_share += 0 if verdict or all(have_heads) else _LEFT_BY_HEADLESS_SHARE
        if any(len(head.digests) == _MAX_ANCESTORS for head in heads) or not self._wear.allows(size_bytes, left_share):
            return self._judge(key, runs, False)
        for head, run in zip(heads, runs):
            whole = self._unwritten(Stored(run.partition, head.digests + run.digests, head.records + run.records))
            self._underway.update([(run.partition, digest) for digest in whole.digests])
            self._wear.spend(whole.size_bytes)
            self._admitted += [whole] if whole.digests else []
        return self._judge(key, runs, True)

    def _verdict_on_siblings(self, key: _Key, runs: Sequence[Stored]) -> bool | None:
        """A part that comes a second time is a new put, which is judged afresh."""
        verdict, judged = self._verdicts.get(key, (None, set()))
        if not judged.isdisjoint(run.partition for run in runs):
            del self._verdicts[key]
            return None
        return verdict

    def _judge(self, key: _Key, runs: Sequence[Stored], is_admitted: bool) -> None:
        self._usage.skipped_bytes += 0 if is_admitted else sum(run.size_bytes for run in runs)
        _, judged = self._verdicts.get(key, (None, set()))
        self._verdicts[key] = is_admitted, judged.union(run.partition for run in runs)
        if len(self._verdicts) > _MAX_VERDICTS:
            self._verdicts.popitem(last=False)

    def _ancestors(self, run: Stored) -> tuple[Stored, bool]:
        """The pages before the run that are in DRAM alone, and whether this node's disk will have all before those."""
        partition, found, own = run.partition, dict[bytes, bytes](), set(run.digests)
        in_dram, on_disk = self._dram.held(partition), self._table.held(partition)
        digest = records.parent(run.records[0])
        while not (has_head := digest == NO_DIGEST or digest in on_disk or (partition, digest) in self._underway):
            if digest not in in_dram or digest in found or digest in own or len(found) == _MAX_ANCESTORS:
                break
            digest = records.parent(found.setdefault(digest, in_dram[digest]))
        used_at = min(records.last_uses(run.records))  # A put uses the pages before its own.
        renewed = records.renewed(list(reversed(found.values())), used_at)
        return Stored(partition, list(reversed(found)), renewed), has_head

    def _unwritten(self, run: Stored) -> Stored:
        partition, on_disk = run.partition, self._table.held(run.partition)
        once = dict(zip(run.digests, run.records))
        digests = [digest for digest in once if digest not in on_disk and (partition, digest) not in self._underway]
        return Stored(partition, digests, [once[digest] for digest in digests])

    def _still_in_dram(self, run: Stored) -> Stored:
        """With their present records, since one may have been evicted and put again. The others count as skipped."""
        in_dram = self._dram.held(run.partition)
        found = records.of_sizes(
            [in_dram.get(digest, b"") for digest in run.digests], records.sizes(run.records).tobytes()
        )
        if not all(found):
            self.finish([run.where([not record for record in found])], 0)
        return run._replace(records=list(map(records.dated_as, found, run.records))).where(list(map(bool, found)))
