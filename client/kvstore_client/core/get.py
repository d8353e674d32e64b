"""A get: reads all owning nodes at once, by way of this host's node for remote pages that its ranks share."""

from array import array
from collections.abc import Iterator, Mapping, Sequence

from kvstore_client.core.batch import Job, Stretch
from kvstore_client.core.lookup import Location
from kvstore_client.core.nodes import Peer
from kvstore_client.core.requests import Lane, lanes_for, waves
from kvstore_client.transports.rounds import Transfer
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.holders import ranges


def fetch(transfer: Transfer, namespace: bytes, located: Mapping[Job, Location], tried: Mapping[Job, Location]) -> None:
    """Reads the jobs' undone pages, except where they were `tried` at the same place."""
    routed = [route for job, location in located.items() for route in _routes(job, location, tried.get(job))]
    lanes = lanes_for(namespace, routed)
    host = transfer.attachment.roster.host_peer() if any(_wants_copy(transfer, lane) for lane in lanes) else None
    if host is None:
        _read(transfer, lanes)
        return
    direct: list[Lane] = []
    shared: list[Lane] = []
    for lane in lanes:
        lane.peer.reach(transfer.deadline)
        is_shared = lane.peer.path == "tcp" and not lane.peer.why_down and _wants_copy(transfer, lane)
        (shared if is_shared else direct).append(lane)
    _read(transfer, direct)
    for wave in waves(shared, writing=False):
        _read_through(transfer, host, wave)


def _routes(job: Job, location: Location, tried: Location | None) -> Iterator[tuple[Peer, int, Stretch]]:
    before = array("H", tried.holders) if tried and tried.epoch == location.epoch else None
    for number, start, stop in ranges(location.holders):
        if peer := location.roster.peers.get(number):
            for stretch in job.undone(start, stop):
                if tried is None or before is None:
                    yield peer, location.epoch, stretch
                    continue
                for page in range(stretch.start, stretch.stop):
                    if tried.roster.peers.get(before[page]) is not peer:
                        yield peer, location.epoch, Stretch(job, page, page + 1)


def _wants_copy(transfer: Transfer, lane: Lane) -> bool:
    wish = transfer.attachment.settings.local_copies
    return wish == "always" or (wish == "auto" and lane.stretches[0].job.batch.replicated)


def _read_through(transfer: Transfer, host: Peer, lanes: Sequence[Lane]) -> None:
    """Of the readers that want a page, the first to claim it fetches it and leaves a copy, and the rest wait for that.

    Each does its own share before it waits for another's, so no two wait for each other.
    """
    mine: list[Lane] = []
    theirs: list[tuple[Lane, Lane]] = []  # from the host's node, and from the owner
    for lane in lanes:
        granted = (host.ask(lane.request("claim"), transfer.deadline) or {}).get("granted")
        if not isinstance(granted, bytes) or len(granted) != len(lane.page_sizes):
            granted = b"\1" * len(lane.page_sizes)
        others = [not flag for flag in granted]
        mine += lane.where(granted)
        theirs += zip(lane.where(others, host), lane.where(others))
    for lane in _read(transfer, mine):
        got = [status == Status.OK for status in lane.statuses] or [False] * len(lane.page_sizes)
        transfer.write(lane.where(got, host), as_copy=True)
        for missed in lane.where([not flag for flag in got], host):
            host.ask(missed.request("unclaim"), transfer.deadline)
    _read(transfer, [copy for copy, _ in theirs], are_copies=True)
    left = [
        (lane.peer, lane.epoch, rest)
        for _, lane in theirs
        for job, *span in lane.stretches
        for rest in job.undone(*span)
    ]
    if left:
        _read(transfer, lanes_for(lanes[0].namespace, left))


def _read(transfer: Transfer, lanes: Sequence[Lane], are_copies: bool = False) -> list[Lane]:
    usage = transfer.attachment.usage
    ran = transfer.read(lanes, await_copies=True) if are_copies else transfer.read(lanes)
    for lane in ran:
        node = lane.peer.info.incarnation
        usage.count("local_read_bytes" if lane.peer.is_local else "remote_read_bytes", lane.done_bytes, node=node)
        if lane.statuses and not lane.statuses.strip(b"\0"):
            continue
        usage.count("checksum_failures", lane.statuses.count(Status.CORRUPT), lane.namespace, node)
        if not are_copies and lane.stretches[0].job.batch.counts_as_page:
            usage.count("corrupt_pages", lane.statuses.count(Status.CORRUPT), lane.namespace, node)
            unreached = lane.statuses.count(Status.FAILED) if lane.statuses else len(lane.page_sizes)
            usage.count("unreachable_pages", unreached, lane.namespace, node)
        # The node drops what is bad there, and has the service unlist what it lacks, so that it can be written again.
        doubted = (Status.CORRUPT,) if are_copies else (Status.CORRUPT, Status.MISSING)
        for suspect in lane.where([status in doubted for status in lane.statuses]):
            if transfer.has_time:
                lane.peer.ask(suspect.request("check"), transfer.deadline)
    return ran
