"""A get reads from all owning nodes at once. Remote pages that a host's ranks share go by way of that host's node."""

from collections.abc import Iterator, Mapping, Sequence

from kvstore_client.core.batch import Job, PageRange
from kvstore_client.core.effects import Steps
from kvstore_client.core.lookup import locate, recall
from kvstore_client.core.nodes import Node
from kvstore_client.core.requests import NodeRequest, rounds
from kvstore_client.core.state import Location
from kvstore_client.core.transfer import Route, Transfer
from kvstore_proto.net.wire import Status, transfer_timeout_s
from kvstore_proto.pages.holders import ranges, slice_holders

_MOST_TRIES = 3
# A node holds each answer for 0.2 s. These are counted, and not timed, since a round also waits for other nodes.
_MOST_FRUITLESS = 10
_FULL = bytes([Status.FULL])


def get(transfer: Transfer) -> Steps[list[bytes]]:
    """Tries where a recent lookup found the pages, then asks the service about those that are still missing.

    By then a node that failed is suspect, or has had the page unlisted, so the service names another holder.
    """
    state, namespace = transfer.state, transfer.namespace
    tried = {job: at for job in transfer.jobs if job.done and (at := recall(state, namespace, job))}
    if tried:
        yield from _fetch(transfer, tried, tried={})
    located: dict[Job, Location] = {}
    for _ in range(_MOST_TRIES):
        if not (undone := transfer.undone_jobs()) or not transfer.has_time:
            break
        located = (yield from state.or_miss("get", locate(state, namespace, undone, transfer.deadline))) or {}
        if not (yield from _fetch(transfer, located, tried)):
            break
        tried = located
    state.telemetry.time("get", transfer.started_at)
    for job in transfer.jobs:
        if job.batch.counts_as_page:
            state.telemetry.count("fetched_pages", job.done.count(1), namespace)
            if 0 in job.done:
                _count_failures(transfer, job, located.get(job))
    return [bytes(job.done) for job in transfer.jobs]


def _count_failures(transfer: Transfer, job: Job, location: Location | None) -> None:
    """Each page counts once: by its last read if that tells why, or else by what the service said."""
    count, namespace = transfer.state.telemetry.count, transfer.namespace
    faults = b"".join([job.faults[start:stop] for _, start, stop in job.undone(0, len(job.done))])
    corrupt, unreached = faults.count(Status.CORRUPT), faults.count(Status.FAILED)
    count("failed_read_pages", len(faults), namespace)
    count("corrupt_pages", corrupt, namespace)
    count("unreachable_pages", unreached, namespace)
    reason = (location and location.why_missing) or ("evicted" if Status.MISSING in faults else "unreachable")
    count("unread_pages", len(faults) - corrupt - unreached, namespace, reason=reason)


def _fetch(transfer: Transfer, located: Mapping[Job, Location], tried: Mapping[Job, Location]) -> Steps[bool]:
    """Returns whether it tried for a page and did not get it."""
    requests = transfer.requests_for(route for job, at in located.items() for route in _routes(job, at, tried.get(job)))
    wants_copies = any(_wants_copy(transfer, request) for request in requests)
    if not wants_copies or not (local := transfer.state.node_map.node_for_copies()):
        yield from _read(transfer, requests)
    else:
        yield from _read_with_copies(transfer, local, requests)
    return any(0 in job.done[start:stop] for request in requests for job, start, stop in request.ranges)


def _read_with_copies(transfer: Transfer, local: Node, requests: Sequence[NodeRequest]) -> Steps[None]:
    yield from transfer.reach(request.node for request in requests)
    direct: list[NodeRequest] = []
    shared: list[NodeRequest] = []
    for request in requests:
        is_shared = request.node.path == "tcp" and not request.node.why_suspect and _wants_copy(transfer, request)
        (shared if is_shared else direct).append(request)
    yield from _read(transfer, direct)
    for this_round in rounds(shared, writing=False):
        yield from _read_through(transfer, local, this_round)


def _routes(job: Job, location: Location, tried: Location | None) -> Iterator[Route]:
    """Routes the job's undone pages, except those that were already tried on the same node in the same epoch."""
    for number, start, stop in ranges(location.holders):
        if node := location.node_map.nodes.get(number):
            for pages in job.undone(start, stop):
                if tried is None or tried.epoch != location.epoch:
                    yield node, location.epoch, pages
                    continue
                for before, first, end in ranges(slice_holders(tried.holders, pages.start, pages.stop)):
                    if tried.node_map.nodes.get(before) is not node:
                        yield node, location.epoch, PageRange(job, pages.start + first, pages.start + end)


def _wants_copy(transfer: Transfer, request: NodeRequest) -> bool:
    setting = transfer.state.settings.local_copies
    return setting == "always" or (setting == "auto" and request.ranges[0].job.batch.replicated)


def _read_through(transfer: Transfer, local: Node, requests: Sequence[NodeRequest]) -> Steps[None]:
    """The first reader to claim a page fetches it and leaves a copy on the local node. The others wait for that copy.

    Each reader fetches its own pages before it waits for another's, so two readers never wait for each other.
    """
    mine: list[NodeRequest] = []
    theirs: list[NodeRequest] = []
    for request in requests:
        granted = (yield from local.ask(request.message("claim"), transfer.deadline)).get("granted")
        if not isinstance(granted, bytes) or len(granted) != len(request.page_sizes):
            granted = b"\1" * len(request.page_sizes)
        mine += request.where(granted)
        theirs += request.where([not flag for flag in granted])
    for request in (yield from _read(transfer, mine)):
        got = [status == Status.OK for status in request.statuses] or [False] * len(request.page_sizes)
        yield from transfer.run("write", request.where(got, local), as_copy=True)
        for missed in request.where([not flag for flag in got], local):
            yield from local.ask(missed.message("unclaim"), transfer.deadline)
    copies = [NodeRequest(local, request.namespace, request.epoch, request.ranges) for request in theirs]
    yield from _read(transfer, copies, are_copies=True)
    # A page whose copy never came is read from its owner after all.
    left = [
        (request.node, request.epoch, pages)
        for request in theirs
        for job, start, stop in request.ranges
        for pages in job.undone(start, stop)
    ]
    yield from _read(transfer, transfer.requests_for(left))


def _read(transfer: Transfer, requests: Sequence[NodeRequest], are_copies: bool = False) -> Steps[list[NodeRequest]]:
    """A node answers FULL for pages that are on their way from its disk. Those are asked for while they keep coming."""
    ended: list[NodeRequest] = []
    fields = {"await_copies": True} if are_copies else {}
    fruitless: dict[Node, int] = {}
    while requests:
        ran = yield from transfer.run("read", requests, **fields)
        requests, answered, fields = [], [], {"again": True}
        fruitless |= {request.node: fruitless.get(request.node, 0) + 1 for request in ran}
        for request in ran:
            if request.statuses.strip(_FULL):
                fruitless[request.node] = 0
        for request in ran:
            if _FULL in request.statuses and fruitless[request.node] < _MOST_FRUITLESS and transfer.has_time:
                requests += request.where([status == Status.FULL for status in request.statuses])
                answered += request.without(Status.FULL)
            else:
                request.statuses = request.statuses.replace(_FULL, bytes([Status.FAILED]))
                answered.append(request)
        yield from _note_outcomes(transfer, answered, are_copies)
        ended += answered
    return ended


def _note_outcomes(transfer: Transfer, ran: Sequence[NodeRequest], are_copies: bool) -> Steps[None]:
    count, namespace = transfer.state.telemetry.count, transfer.namespace
    for request in ran:
        node, statuses = request.node.info.incarnation, request.statuses
        count("local_read_bytes" if request.node.is_local else "remote_read_bytes", request.done_bytes, node=node)
        if statuses and not statuses.strip(b"\0"):
            continue
        request.note_faults(statuses or bytes([Status.FAILED]) * len(request.page_sizes))
        # The node drops the pages that are bad and has the service unlist those it lacks, so they can be written again.
        doubts = (Status.CORRUPT,) if are_copies else (Status.CORRUPT, Status.MISSING)
        for doubted in request.where([status in doubts for status in statuses]):
            faults = yield from _check(transfer, doubted, bytes(status for status in statuses if status in doubts))
            doubted.note_faults(faults)
            count("checksum_failures", faults.count(Status.CORRUPT), namespace, node)


def _check(transfer: Transfer, request: NodeRequest, faults: bytes) -> Steps[bytes]:
    """A page that failed its checksum and is no longer on the node was evicted during the read, and not damaged."""
    if not transfer.has_time:
        return faults
    timeout_s = transfer_timeout_s(sum(request.page_sizes), len(faults))
    answer = yield from request.node.ask(request.message("check"), transfer.deadline, timeout_s)
    held = answer.get("held")
    if not isinstance(held, bytes) or len(held) != len(faults):
        return faults
    faults = bytes(fault if is_held else Status.MISSING for fault, is_held in zip(faults, held))
    if Status.CORRUPT in faults and answer.get("damaged") == 0:
        yield from request.node.note_damage()
    return faults
