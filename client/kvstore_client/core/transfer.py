"""One get or put: its jobs, its deadline, and the running of its node requests in rounds."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from kvstore_client.core.batch import Job, PageRange, jobs_for
from kvstore_client.core.effects import NodeConnection, RunRound, Steps, together
from kvstore_client.core.nodes import Node
from kvstore_client.core.requests import MAX_ROUND_REQUESTS, NodeRequest, rounds
from kvstore_client.core.state import ClientState
from kvstore_client.parts import Batch, Namespace
from kvstore_proto.counters import TransportCounter
from kvstore_proto.net import wire

Route = tuple[Node, int, PageRange]  # The number is the epoch.

_SPARE_S = 28.0  # for a link that is slow or shared
_PING = wire.message({"op": "ping"})
_ENDED = bytes([wire.Status.OK, wire.Status.MISSING, wire.Status.FAILED])  # Any other page is asked about again.
_MOVED: dict[str, TransportCounter] = {"read": "get_bytes", "write": "put_bytes"}
_RESETS = ConnectionResetError, BrokenPipeError


class Transfer:
    """Building one hashes and packs the batches but touches nothing shared, so a driver needs no lock for that."""

    def __init__(self, state: ClientState, namespace: Namespace, batches: Sequence[Batch], threads: int) -> None:
        self.state = state
        self.namespace = namespace.encoded
        self.started_at = state.clock()
        self.jobs = jobs_for(batches)
        size_bytes, pages = sum(sum(job.page_sizes) for job in self.jobs), sum(len(job.done) for job in self.jobs)
        timeout_s = state.settings.transfer_timeout_s or _SPARE_S + wire.transfer_timeout_s(size_bytes, pages)
        self.deadline = state.clock() + timeout_s  # A request that stalls ends long before this.
        self.waited_s = 0.0  # for the service to make room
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
            # A connection may have been reset while it was idle, which says nothing of its node.
            waiting, pooled = this_round, {request.node for request in this_round if request.node.is_connected}
            while waiting and self.has_time and (ready := (yield from self._connect(waiting))):
                waiting = yield from self._run_round(RunRound(op, fields, ready, self._threads, self.deadline), pooled)
                pooled = set()
            ran += this_round
        return ran

    def reach(self, nodes: Iterable[Node]) -> Steps[None]:
        """Dials those with no connection, so that each is then either suspect or has a known path."""
        unknown = [node for node in dict.fromkeys(nodes) if not node.is_connected and not node.why_suspect]
        for start in range(0, len(unknown), MAX_ROUND_REQUESTS):
            yield from together([node.reach(self.deadline) for node in unknown[start : start + MAX_ROUND_REQUESTS]])

    def _connect(self, requests: Sequence[NodeRequest]) -> Steps[list[tuple[NodeRequest, NodeConnection]]]:
        connections = {}
        for request in requests:
            if request.node.is_connected or request.node.why_suspect:
                connections[request] = yield from request.node.acquire(self.deadline)
        if dialling := [request for request in requests if request not in connections]:
            dialled = yield from together([request.node.acquire(self.deadline) for request in dialling])
            connections.update(zip(dialling, dialled))
        return [(request, connection) for request in requests if (connection := connections[request])]

    def _run_round(self, this: RunRound, pooled: set[Node]) -> Steps[list[NodeRequest]]:
        """Returns the requests to run again: those that RDMA failed, and those to `pooled` nodes that were reset."""
        again = []
        if is_waiting := bool(this.fields.get("await_copies")):
            # No byte moves while another rank fetches the pages, so this round has a time for its size instead.
            sizes = [size_bytes for request, _ in this.requests for size_bytes in request.page_sizes]
            deadline = self.state.clock() + wire.transfer_timeout_s(sum(sizes), len(sizes))
            this = this._replace(deadline=min(this.deadline, deadline), stall_s=0)
        count = self.state.telemetry.count
        for (request, connection), outcome in zip(this.requests, (yield this)):
            statuses, error, elapsed_s, transport, stands_in_for, needs_tcp = outcome
            if needs_tcp:
                request.needs_tcp = True
                again.append(request)
                if not error:
                    yield from request.node.release(connection)
                continue
            if statuses:
                request.record(statuses)
                count(_MOVED[this.op], request.done_bytes, self.namespace, transport=transport)
            if stands_in_for:
                count("fallbacks", node=request.node.incarnation, transport=stands_in_for)
            # One that failed by itself is no measure of speed. One that crawled until the time ran out has failed.
            is_timed = not is_waiting and not (error and self.has_time)
            has_crawled = is_timed and request.node.note_time(elapsed_s, request.page_sizes)
            if isinstance(error, _RESETS) and request.node in pooled and not request.done_bytes:
                again.append(request)
                yield from request.node.close_idle(for_s=0)
            elif error:
                yield from request.node.fail(error, math.inf if has_crawled else this.deadline)
            elif this.fields.get("again") and not statuses.strip(_ENDED):
                # The node keeps what it has read from disk for us until this connection's next request.
                yield from request.node.ask_on(connection, _PING, this.deadline)
            else:
                yield from request.node.release(connection)
        return again
