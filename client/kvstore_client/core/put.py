"""A put asks the service where the pages go, and sends them. Pages that a node failed to take are tried elsewhere."""

from collections.abc import Sequence

from kvstore_client.core.batch import Job, PageRange
from kvstore_client.core.effects import Sleep, Steps
from kvstore_client.core.nodes import Node, NodeMap
from kvstore_client.core.transfer import Route, Transfer
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES, MAX_CALL_PARTS, MAX_STEP_PAGES
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, count_digests, find_digests, slice_digests
from kvstore_proto.pages.holders import ALREADY_STORED, HOLDER_BYTES, ranges

_PLACE_TIMEOUT_S = 1.0
_MOST_WAIT_FOR_ROOM_S = 10.0
_MOST_TRIES = 3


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
    epoch = None
    for end in reversed(range(0, count_digests(chain) - 1, MAX_STEP_PAGES)):
        # A shorter batch holds the last pages of the longest, so the windows are counted from the end.
        window = [
            PageRange(job, max(stop - MAX_STEP_PAGES, 0), stop) for job in jobs if (stop := len(job.done) - end) > 0
        ]
        first = max(pages.start for pages in window)
        before = slice_digests(chain, first, first + 1) if first else parent
        for start in range(0, len(window), MAX_CALL_PARTS):
            group = window[start : start + MAX_CALL_PARTS]
            failed: set[Node] = set()
            for _ in range(_MOST_TRIES):
                if not transfer.has_time:
                    return
                placed, node_map = yield from _place(transfer, group, before, failed)
                if epoch not in (None, placed.epoch):
                    return  # A put that began before a clear must not outlive it.
                epoch = placed.epoch
                failed |= (failed_now := (yield from _send(transfer, group, placed, node_map)))
                group = [pages for pages in group if 0 in pages.job.done[pages.start : pages.stop]]
                if not (failed_now and group):
                    break
    if not transfer.state.node_map.nodes and transfer.undone_jobs():
        raise RefusedError("the cluster has no node. Start one with kvstore-node")


def _place(
    transfer: Transfer, group: Sequence[PageRange], parent: bytes, failed: set[Node]
) -> Steps[tuple[pb.Placed, NodeMap]]:
    """Asks again while the service makes room for this put."""
    state, started_at = transfer.state, transfer.state.clock()
    place = pb.Place(
        namespace=transfer.namespace,
        writes=[
            pb.Write(
                part=job.part,
                digests=slice_digests(job.digests, start, stop),
                sizes=job.page_sizes[start:stop].tobytes(),
            )
            for job, start, stop in group
        ],
        parent=parent,
    )
    has_others = failed and any(not (node.why_suspect or node in failed) for node in state.node_map.nodes.values())
    state.node_map.add_view(place, started_at, failed if has_others else ())
    while True:
        asked_at = state.clock()
        place.can_wait = transfer.waited_s < _MOST_WAIT_FOR_ROOM_S and asked_at + _PLACE_TIMEOUT_S < transfer.deadline
        deadline = min(transfer.deadline, asked_at + _PLACE_TIMEOUT_S)
        reply, node_map = yield from state.ask(pb.Request(place=place), deadline=deadline)
        if not (reply.placed.ask_again_ms and place.can_wait):
            break
        yield Sleep(min(reply.placed.ask_again_ms / 1000, _PLACE_TIMEOUT_S))
        transfer.waited_s += state.clock() - asked_at
    state.telemetry.time("place", started_at)
    if list(map(len, reply.placed.holders)) != [(stop - start) * HOLDER_BYTES for _, start, stop in group]:
        raise RefusedError("the metadata service's reply does not match the put")
    return reply.placed, node_map


def _send(transfer: Transfer, group: Sequence[PageRange], placed: pb.Placed, node_map: NodeMap) -> Steps[set[Node]]:
    """Returns the nodes that failed in a way that another try might not."""
    routes: list[Route] = []
    # A part that is stored already counts only if this client can read it there.
    stored_on = [node_map.nodes[number] for number in placed.stored_on if number in node_map.nodes]
    yield from transfer.reach(stored_on)
    failed = {node for node in stored_on if node.why_suspect}
    for (job, first, _), holders in zip(group, placed.holders):
        for number, start, stop in ranges(holders):
            if number == ALREADY_STORED:
                if not failed and transfer.has_time:
                    job.done[first + start : first + stop] = b"\1" * (stop - start)
            elif node := node_map.nodes.get(number):
                # On a later try, these may include pages that went to a node that has failed since.
                job.done[first + start : first + stop] = bytes(stop - start)
                routes.append((node, placed.epoch, PageRange(job, first + start, first + stop)))
    count = transfer.state.telemetry.count
    for request in (yield from transfer.run("write", transfer.requests_for(routes), ticket=placed.ticket)):
        incarnation = request.node.info.incarnation
        count("written_bytes", request.done_bytes, node=incarnation)
        count("checksum_failures", request.statuses.count(Status.CORRUPT), node=incarnation)
        if Status.CORRUPT in request.statuses:
            yield from request.node.note_damage()
        if not request.statuses or request.statuses.strip(bytes([Status.OK, Status.STALE])):
            failed.add(request.node)
    return failed
