"""Checks a donation, claims it against other nodes that are starting, and takes it."""

import contextlib
import logging
import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.siblings import Siblings
from kvstore_proto.settings import NodeSettings
from kvstore_proto.settings.sizes import format_size
from kvstore_server.memory import advice, claims, segment
from kvstore_server.memory.budget import Budget, Claim, Placement, Request, make_budget, small_page_bytes
from kvstore_server.memory.host import UNKNOWN_NODE, read_host
from kvstore_server.memory.prefault import Prefault
from kvstore_server.memory.segment import Segment

log = logging.getLogger("kvstore")

_TURN_PATIENCE_S = 1.0


@dataclass(frozen=True)
class Donation:
    """Keep it for as long as the node runs: it also tells later nodes and `kvstore doctor` of this one."""

    segments: list[Segment]
    pinned: bool
    _entry: claims.Entry = field(repr=False)


class _HugePagesError(Exception):
    """The host showed free huge pages and then did not give them."""


def donate(settings: NodeSettings) -> Donation:
    """Raises KVStoreError, holding nothing, if the donation does not fit. Signal handlers run throughout."""
    siblings = Siblings.from_environment()
    request = Request.of(settings, siblings.ranks if siblings else None)
    try:
        return _take(request, settings.pin, siblings)
    except _HugePagesError as error:
        log.warning("could not get the huge pages that the host showed as free (%s): using small pages", error)
        return _take(replace(request, huge_pages=False), settings.pin, siblings)


def _take(request: Request, pin: str, siblings: Siblings | None) -> Donation:
    started = time.monotonic()
    entry = claims.Entry()
    placements: list[Placement] = []
    segments: list[Segment] = []
    try:
        with contextlib.ExitStack() as undo:
            undo.callback(entry.withdraw)
            with claims.take_turn(_TURN_PATIENCE_S):
                # Claims first. A node that touches pages between the two reads is then counted twice, not missed.
                others = claims.read_claims()
                budget, placements = _decide(request, others, siblings)
                for placement in placements:
                    segments.append(segment.create(placement, request.huge_pages))
                    undo.callback(segment.release, segments[-1])
                claim = _claim(budget, placements, siblings)
                entry.publish(claim)
            pinned = pin != "off" and _pin(segments, budget, placements, is_required=pin == "required")
            _warn(budget, placements, others, siblings)
            _fill(segments, budget, entry, claim)
            undo.pop_all()
    except OSError as error:
        if any(placement.huge_page_bytes for placement in placements):
            raise _HugePagesError(error.strerror) from None
        raise KVStoreError(
            f"cannot donate {format_size(small_page_bytes(placements))}: the kernel refused ({error.strerror})."
            " Check ulimit -v, ulimit -f and vm.overcommit_memory, or lower dram_size."
        ) from None
    donation = Donation(_as_landed(segments), pinned or all(made.huge_pages for made in segments), entry)
    _report(donation, time.monotonic() - started)
    return donation


def _decide(request: Request, others: Sequence[Claim], siblings: Siblings | None) -> tuple[Budget, list[Placement]]:
    served = [claim.size_bytes for claim in others if siblings and claim.engine == siblings.engine]
    if siblings:
        request = replace(
            request,
            donors=max(1, siblings.ranks - len(served)),
            pools_to_come_bytes=siblings.pools_to_come_bytes,
            engine_reserve=request.engine_reserve or 0,  # The engine is here, so auto need not guess at it.
        )
    budget = make_budget(read_host(), request, others)
    placements = budget.place()
    if placements is None:
        raise KVStoreError(advice.refusal(budget, others, served))
    return budget, placements


def _claim(budget: Budget, placements: Sequence[Placement], siblings: Siblings | None) -> Claim:
    return Claim(
        sum(placement.size_bytes for placement in placements),
        _with_page_tables(small_page_bytes(placements), budget),
        siblings.engine if siblings else 0,
        frozenset(placement.numa_node for placement in placements),
        frozenset(group.id for group in budget.host.cgroups),
    )


def _with_page_tables(size_bytes: int, budget: Budget) -> int:
    return size_bytes + budget.page_table_bytes(size_bytes)


def _pin(segments: Sequence[Segment], budget: Budget, placements: Sequence[Placement], is_required: bool) -> bool:
    problem = advice.lock_problem(budget, placements)
    if problem is None:
        _, hard_limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        try:
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard_limit, hard_limit))
            for made in segments:
                if not made.huge_pages:
                    segment.lock(made)
            return True
        except OSError as error:
            limit = "unlimited" if hard_limit == resource.RLIM_INFINITY else format_size(hard_limit)
            problem = advice.lock_problem(budget, placements, f"{error.strerror}, with RLIMIT_MEMLOCK {limit}")
    if is_required:
        raise KVStoreError(f"{problem}\n  Or set pin to auto, to run unlocked.")
    log.warning("%s\n  Going on unlocked, so pages may be swapped out. Set pin to off to silence this.", problem)
    return False


def _warn(budget: Budget, placements: Sequence[Placement], others: Sequence[Claim], siblings: Siblings | None) -> None:
    for note in advice.slow_start(budget, placements):
        log.warning("%s", note)
    if budget.request.dram_size == "auto":
        log.info("dram_size auto comes to %s: %s", format_size(budget.wanted_bytes), ", ".join(advice.sums(budget)))
        if budget.request.engine_reserve is None:
            log.warning("engine_reserve is not set, so half is left for the engines; kvstore doctor works it out")
    if siblings and (standing_bytes := sum(claim.size_bytes for claim in others if not claim.engine)):
        log.warning(
            "this host already has a kvstore-node, with %s, and this rank's dram_size comes on top of that."
            " Remove dram_size from the extra config unless you mean both.",
            format_size(standing_bytes),
        )


def _fill(segments: Sequence[Segment], budget: Budget, entry: claims.Entry, claim: Claim) -> None:
    for made in segments:
        if made.numa_node != UNKNOWN_NODE:
            with contextlib.suppress(OSError):  # Docker forbids it by default. First touch then does the placing.
                segment.bind(made)
    prefault = Prefault(segments, budget.host)

    def watch() -> None:
        with claims.take_turn(patience_s=0) as is_ours:
            if is_ours:
                entry.publish(claim._replace(pending_bytes=_with_page_tables(prefault.small_bytes_left, budget)))
        # An engine, or a node in another network namespace, takes memory without a claim. Yield before the OOM killer.
        room_bytes = make_budget(read_host(), Request(0, budget.reserve_bytes // 2)).shared_bytes
        if prefault.small_bytes_left and room_bytes <= max(0, prefault.small_bytes_left - prefault.in_flight_bytes):
            raise KVStoreError(
                f"gave up donating {format_size(budget.wanted_bytes)}: other processes took memory meanwhile, and"
                f" {format_size(room_bytes)} is left for the last {format_size(prefault.small_bytes_left)}."
                " Lower dram_size, or set engine_reserve to what the engines take."
            )

    prefault.run(watch)
    with claims.take_turn(_TURN_PATIENCE_S):
        entry.publish(claim._replace(pending_bytes=0))


def _as_landed(segments: Sequence[Segment]) -> list[Segment]:
    landings = segment.read_landings()
    landed = []
    for made in segments:
        bytes_by_node = landings.get(made.address) or {UNKNOWN_NODE: made.size_bytes}
        strays = {node: size for node, size in bytes_by_node.items() if node not in (made.numa_node, UNKNOWN_NODE)}
        if strays and made.numa_node != UNKNOWN_NODE:
            log.warning(
                "of %s meant for NUMA node %d, %s. In Docker, --cap-add SYS_NICE lets a node bind its memory.",
                format_size(made.size_bytes),
                made.numa_node,
                ", ".join(f"{format_size(size)} landed on node {node}" for node, size in strays.items()),
            )
        landed.append(replace(made, numa_node=max(bytes_by_node, key=bytes_by_node.__getitem__)))
    return landed


def _report(donation: Donation, elapsed_s: float) -> None:
    places = [
        f"{format_size(made.size_bytes)} of {'huge' if made.huge_pages else 'small'} pages"
        + ("" if made.numa_node == UNKNOWN_NODE else f" on NUMA node {made.numa_node}")
        for made in donation.segments
    ]
    log.info("took %s in %.1f s, %s", ", ".join(places), elapsed_s, "pinned" if donation.pinned else "not pinned")
