"""A put asks the service where the pages go, and sends them. Pages that a node failed to take get one try elsewhere."""

from collections.abc import Sequence

from kvstore_client.core.batch import Job
from kvstore_client.core.effects import Steps
from kvstore_client.core.nodes import Node
from kvstore_client.core.transfer import Route, Transfer
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES, MAX_CALL_PARTS
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, find_digests, slice_digests
from kvstore_proto.pages.holders import ALREADY_STORED, HOLDER_BYTES, ranges

_PLACE_TIMEOUT_S = 1.0


def put(transfer: Transfer, parent: bytes) -> Steps[list[bytes]]:
    """`parent` is the digest of the page before the longest batch's first, or empty."""
    state, jobs = transfer.state, transfer.jobs
    if undone := transfer.undone_jobs():
        yield from state.or_miss("put", _store(transfer, undone, parent))
        state.telemetry.time("put", transfer.started_at)
    state.telemetry.count("failed_put_pages", max((job.done.count(0) for job in jobs), default=0), transfer.namespace)
    return [bytes(job.done) for job in jobs]


def _store(transfer: Transfer, jobs: Sequence[Job], parent: bytes) -> Steps[None]:
    chain = (parent or NO_DIGEST) + max((job.digests for job in jobs), key=len)
    if len(chain) > (MAX_CALL_PAGES + 1) * DIGEST_BYTES:
        raise RefusedError(f"a call has more than {MAX_CALL_PAGES} pages, which is the most")
    for job in jobs:
        at = find_digests(chain, job.digests[:DIGEST_BYTES])
        job.parents = (slice_digests(chain, at - 1, at) if at > 0 else NO_DIGEST) + job.digests[:-DIGEST_BYTES]
    for start in range(0, len(jobs), MAX_CALL_PARTS):
        group = jobs[start : start + MAX_CALL_PARTS]
        epoch, failed = yield from _attempt(transfer, group, parent, None, set())
        if failed and transfer.has_time:
            yield from _attempt(transfer, [job for job in group if 0 in job.done], parent, epoch, failed)
    if not transfer.state.node_map.nodes and transfer.undone_jobs():
        raise RefusedError("the cluster has no node. Start one with kvstore-node")


def _attempt(
    transfer: Transfer, jobs: Sequence[Job], parent: bytes, epoch: int | None, failed: set[Node]
) -> Steps[tuple[int, set[Node]]]:
    """Returns the epoch, and the nodes that failed in a way that another try might not."""
    state, started_at = transfer.state, transfer.state.clock()
    nodes = state.node_map.nodes.values()
    usable = {node for node in nodes if not node.why_suspect}
    usable = usable - failed or usable
    place = pb.Place(
        namespace=transfer.namespace,
        writes=[pb.Write(part=job.part, digests=job.digests, sizes=job.page_sizes.tobytes()) for job in jobs],
        parent=parent,
        local_nodes=[node.info.incarnation for node in nodes if node in usable and node.is_local],
        avoided_nodes=[node.info.incarnation for node in nodes if node not in usable],
    )
    deadline = min(transfer.deadline, started_at + _PLACE_TIMEOUT_S)
    reply, node_map = yield from state.ask(pb.Request(place=place), deadline=deadline)
    state.telemetry.time("place", started_at)
    placed = reply.placed
    if [len(holders) for holders in placed.holders] != [len(job.done) * HOLDER_BYTES for job in jobs]:
        raise RefusedError("the metadata service's reply does not match the put")
    if epoch is not None and placed.epoch != epoch:
        return epoch, set()  # A put that began before a clear must not outlive it.

    routes: list[Route] = []
    for job, holders in zip(jobs, placed.holders):
        for number, start, stop in ranges(holders):
            if number == ALREADY_STORED:
                job.done[start:stop] = b"\1" * (stop - start)
            elif node := node_map.nodes.get(number):
                routes += [(node, placed.epoch, pages) for pages in job.undone(start, stop)]
    failed = set()
    for request in (yield from transfer.run("write", transfer.requests_for(routes), ticket=placed.ticket)):
        incarnation = request.node.info.incarnation
        state.telemetry.count("written_bytes", request.done_bytes, node=incarnation)
        state.telemetry.count("checksum_failures", request.statuses.count(Status.CORRUPT), node=incarnation)
        if not request.statuses or request.statuses.strip(bytes([Status.OK, Status.STALE])):
            failed.add(request.node)
    return placed.epoch, failed
