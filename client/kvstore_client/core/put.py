"""A put: asks where the pages go, and sends them. Pages that a node failed to take get one try elsewhere."""

import time
from collections.abc import Sequence

from kvstore_client.core.batch import Job, Stretch
from kvstore_client.core.nodes import Peer
from kvstore_client.core.requests import lanes_for
from kvstore_client.transports.rounds import Transfer
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES, MAX_CALL_PARTS
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, find_digests, slice_digests
from kvstore_proto.pages.holders import ALREADY_STORED, HOLDER_BYTES, ranges

_PLACE_TIMEOUT_S = 1.0


def store(transfer: Transfer, namespace: bytes, jobs: Sequence[Job], parent: bytes) -> None:
    """`parent` is the page before the longest job's first, or empty. Raises KVStoreError if the service fails."""
    chain = (parent or NO_DIGEST) + max((job.digests for job in jobs), key=len)
    if len(chain) > (MAX_CALL_PAGES + 1) * DIGEST_BYTES:
        raise RefusedError(f"a call has more than {MAX_CALL_PAGES} pages, which is the most")
    for job in jobs:
        at = find_digests(chain, job.digests[:DIGEST_BYTES])
        job.parents = (slice_digests(chain, at - 1, at) if at > 0 else NO_DIGEST) + job.digests[:-DIGEST_BYTES]
    for start in range(0, len(jobs), MAX_CALL_PARTS):
        group = jobs[start : start + MAX_CALL_PARTS]
        epoch, failed = _attempt(transfer, namespace, group, parent, None, set())
        if failed and transfer.has_time:
            _attempt(transfer, namespace, [job for job in group if 0 in job.done], parent, epoch, failed)


def _attempt(
    transfer: Transfer, namespace: bytes, jobs: Sequence[Job], parent: bytes, epoch: int | None, failed: set[Peer]
) -> tuple[int, set[Peer]]:
    """Returns the epoch, and the nodes that failed in a way that another try might not."""
    attachment, started_at = transfer.attachment, time.monotonic()
    peers = attachment.roster.peers.values()
    usable = {peer for peer in peers if not peer.why_down}
    usable = usable - failed or usable
    place = pb.Place(
        namespace=namespace,
        writes=[pb.Write(part=job.part, digests=job.digests, sizes=job.page_sizes.tobytes()) for job in jobs],
        parent=parent,
        local_nodes=[peer.info.incarnation for peer in usable if peer.is_local],
        avoided_nodes=[peer.info.incarnation for peer in peers if peer not in usable],
    )
    reply, roster = attachment.call(pb.Request(place=place), min(transfer.deadline, started_at + _PLACE_TIMEOUT_S))
    attachment.usage.time("place", started_at)
    placed = reply.placed
    if [len(holders) for holders in placed.holders] != [len(job.done) * HOLDER_BYTES for job in jobs]:
        raise RefusedError("the metadata service's reply does not match the put")
    if epoch is not None and placed.epoch != epoch:
        return epoch, set()  # A put that began before a clear must not outlive it.

    routed: list[tuple[Peer, int, Stretch]] = []
    for job, holders in zip(jobs, placed.holders):
        for number, start, stop in ranges(holders):
            if number == ALREADY_STORED:
                job.done[start:stop] = b"\1" * (stop - start)
            elif peer := roster.peers.get(number):
                routed += [(peer, placed.epoch, stretch) for stretch in job.undone(start, stop)]
    failed = set()
    for lane in transfer.write(lanes_for(namespace, routed), ticket=placed.ticket):
        node = lane.peer.info.incarnation
        attachment.usage.count("written_bytes", lane.done_bytes, node=node)
        attachment.usage.count("checksum_failures", lane.statuses.count(Status.CORRUPT), node=node)
        if not lane.statuses or lane.statuses.strip(bytes([Status.OK, Status.STALE])):
            failed.add(lane.peer)
    return placed.epoch, failed
