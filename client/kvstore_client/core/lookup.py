"""A lookup asks the service where pages are. The answer is kept, so that the get that follows need not ask again."""

import math
from collections.abc import Callable, Sequence

from kvstore_client.core.batch import Job
from kvstore_client.core.effects import Steps
from kvstore_client.core.nodes import NodeMap
from kvstore_client.core.state import ClientState, Location, RecentLookup
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_CALL_PAGES
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, find_digests, slice_digests
from kvstore_proto.pages.holders import HOLDER_BYTES, leading, presence, slice_holders, without

_REMEMBERED_S = 5.0
_EXTRA_S_A_PART = 5e-6  # A very long lookup gets more time.


def lookup(
    state: ClientState, request: pb.Lookup, digests: bytes, is_counted: bool, make_id: Callable[[], str]
) -> Steps[list[bytes]]:
    """For each part and then each sparse part, returns which pages have it on a node that is not suspect."""
    parts, pages = len(request.parts) + len(request.sparse_parts), count_digests(digests)
    if not request.request_id and _window_pages(state, request, pages) < pages:
        request.request_id = make_id()  # It tells the service which windows belong together.
    if digests and parts and (located := (yield from state.or_miss("lookup", _ask(state, request, digests)))):
        suspects = located[0].node_map.suspect_numbers()
        found = [presence(without(location.holders, suspects)) for location in located]
        if suspects and is_counted:
            hidden = leading(presence(located[0].holders)) - leading(found[0])
            state.telemetry.count("hidden_pages", hidden, request.namespace)
        return found
    if is_counted:
        state.telemetry.count("unanswered_pages", pages, request.namespace)
    return [bytes(pages)] * parts


def locate(state: ClientState, namespace: bytes, jobs: Sequence[Job], deadline: float) -> Steps[dict[Job, Location]]:
    """Asks on behalf of a get. The service does not count this as a lookup. Raises KVStoreError."""
    by_digests: dict[bytes, list[Job]] = {}
    for job in jobs:
        by_digests.setdefault(job.digests, []).append(job)
    located: dict[Job, Location] = {}
    for digests, alike in by_digests.items():
        request = pb.Lookup(namespace=namespace, parts=[job.part for job in alike], locate_only=True)
        located.update(zip(alike, (yield from _ask(state, request, digests, deadline))))
    return located


def recall(state: ClientState, namespace: bytes, job: Job) -> Location | None:
    """The answer of a recent lookup, if it found all of the job's pages. A stale one can only cost a second try."""
    now = state.clock()
    for expires_at, its_namespace, digests, by_part in state.recent_lookups.copy():
        if expires_at < now:
            break
        if its_namespace == namespace and job.part in by_part and (at := find_digests(digests, job.digests)) >= 0:
            epoch, node_map, holders, _ = by_part[job.part]
            holders = slice_holders(holders, at, at + len(job.done))
            return None if 0 in presence(holders) else Location(epoch, node_map, holders)
    return None


def _ask(state: ClientState, request: pb.Lookup, digests: bytes, deadline: float = math.inf) -> Steps[list[Location]]:
    parts, pages = [*request.parts, *request.sparse_parts], count_digests(digests)
    if pages > MAX_CALL_PAGES:
        raise RefusedError(f"a call has {pages} pages; the most is {MAX_CALL_PAGES}")
    started_at = state.clock()
    deadline = min(deadline, started_at + state.settings.lookup_timeout_s + _EXTRA_S_A_PART * pages * len(parts))
    state.node_map.add_view(request, started_at)
    step_pages = _window_pages(state, request, pages)
    windows: list[tuple[pb.Found, NodeMap]] = []
    for start in range(0, pages, step_pages):
        request.digests = window = slice_digests(digests, start, start + step_pages)
        request.has_window_before, request.has_window_after = start > 0, start + step_pages < pages
        reply, node_map = yield from state.ask(pb.Request(lookup=request), deadline=deadline)
        if list(map(len, reply.found.holders)) != [count_digests(window) * HOLDER_BYTES] * len(parts):
            raise RefusedError("the metadata service's reply does not match the lookup")
        windows.append((reply.found, node_map))
        request.ancestor = window[-DIGEST_BYTES:]
        request.missed_before = request.missed_before or reply.found.why_missing
    located = [_joined(windows, part) for part in range(len(parts))]
    if not request.locate_only:
        recent = RecentLookup(started_at + _REMEMBERED_S, request.namespace, digests, dict(zip(parts, located)))
        state.recent_lookups.appendleft(recent)
    state.telemetry.time("locate" if request.locate_only else "lookup", started_at)
    return located


def _window_pages(state: ClientState, request: pb.Lookup, pages: int) -> int:
    # Where sparse parts are needed, the last page that has them decides the hit, so the service must see all at once.
    return pages if request.sparse_parts else state.window_pages or pages


def _joined(windows: list[tuple[pb.Found, NodeMap]], part: int) -> Location:
    """An earlier window's holder counts only if no clear has come since, and its number still means the same node."""
    last, node_map = windows[-1]
    pieces, why_missing = [], ""
    for found, its_map in windows:
        holders, why_missing = found.holders[part], why_missing or found.why_missing
        if found.epoch != last.epoch:
            holders = bytes(len(holders))
        elif its_map is not node_map:
            holders = without(holders, {at for at, node in its_map.nodes.items() if node_map.nodes.get(at) is not node})
        pieces.append(holders)
    return Location(last.epoch, node_map, b"".join(pieces), why_missing)
