"""One get or put: its jobs, its deadline, and the running of its node requests in rounds."""

from collections.abc import Iterable, Sequence
from typing import Literal

from kvstore_client.core.batch import Job, PageRange, jobs_for
from kvstore_client.core.effects import RunRound, Steps
from kvstore_client.core.nodes import Node
from kvstore_client.core.requests import NodeRequest, rounds
from kvstore_client.core.state import ClientState
from kvstore_client.parts import Batch, Namespace
from kvstore_proto.net import wire

Route = tuple[Node, int, PageRange]  # The number is the epoch.


class Transfer:
    """Building one hashes and packs the batches but touches nothing shared, so a driver needs no lock for that."""

    def __init__(self, state: ClientState, namespace: Namespace, batches: Sequence[Batch], threads: int) -> None:
        self.state = state
        self.namespace = namespace.encoded
        self.started_at = state.clock()
        self.jobs = jobs_for(batches)
        size_bytes, pages = sum(sum(job.page_sizes) for job in self.jobs), sum(len(job.done) for job in self.jobs)
        self.deadline = state.clock() + wire.transfer_timeout_s(size_bytes, pages)
        self._threads = threads

    @property
    def has_time(self) -> bool:
        return self.state.clock() < self.deadline

    def undone_jobs(self) -> list[Job]:
        return [job for job in self.jobs if 0 in job.done]

    def requests_for(self, routes: Iterable[Route]) -> list[NodeRequest]:
        grouped: dict[tuple[Node, int, bytes], list[PageRange]] = {}
        for node, epoch, pages in routes:
            grouped.setdefault((node, epoch, pages.job.part), []).append(pages)
        return [NodeRequest(node, self.namespace, epoch, ranges) for (node, epoch, _), ranges in grouped.items()]

    def run(
        self, op: Literal["read", "write"], requests: Sequence[NodeRequest], **fields: object
    ) -> Steps[list[NodeRequest]]:
        """Returns the requests as they were run, which may have split them. One that could not run has no statuses."""
        ran = []
        for this_round in rounds(requests, writing=op == "write", streams=self._threads):
            ready = []
            for request in this_round:
                if self.has_time and (connection := (yield from request.node.acquire(self.deadline))):
                    ready.append((request, connection))
            outcomes = (yield RunRound(op, fields, ready, self._threads, self.deadline)) if ready else []
            for (request, connection), (statuses, error) in zip(ready, outcomes):
                if statuses:
                    request.record(statuses)
                yield from request.node.fail(error) if error else request.node.release(connection)
            ran += this_round
        return ran
