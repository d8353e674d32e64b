"""Checks a donation, claims it against other nodes that are starting, and takes it."""

import contextlib
import logging
import resource
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kvstore_proto.errors import KVStoreError, NeverFitsError
from kvstore_proto.host.siblings import Siblings
from kvstore_proto.settings.models import DonationSettings
from kvstore_proto.settings.sizes import format_size
from kvstore_server.memory import advice, claims, segment
from kvstore_server.memory.budget import Budget, Request, make_budget
from kvstore_server.memory.host import UNKNOWN_NODE, read_host
from kvstore_server.memory.prefault import Prefault
from kvstore_server.memory.segment import Segment

log = logging.getLogger("kvstore")

_LOCK_TIMEOUT_S = 1.0


@dataclass(frozen=True)
class Donation:
    segments: list[Segment]
    pinned: bool
    claim_fds: list[int]  # While any process has these open, later nodes and `kvstore doctor` see the claim.


def donate(settings: DonationSettings) -> Donation:
    """Raises KVStoreError, holding nothing, if the donation does not fit. Signal handlers run throughout."""
    siblings = Siblings.from_environment()
    request = Request.of(settings, siblings.ranks, donors=siblings.ranks) if siblings else Request.of(settings)
    if siblings:
        request = replace(
            request,
            engine=siblings.engine,
            pools_to_come_bytes=siblings.pools_to_come_bytes,
            engine_reserve=request.engine_reserve or 0,  # The engine is running, so auto need not guess its size.
        )
    _offer_to_oom_killer()
    return _take(request, settings.pin)


def adopt(donation: Donation, must_lock: bool) -> None:
    """Counts memory that another process took as this one's too, so that the kernel picks it when memory runs out."""

    def populate() -> None:
        try:
            for made in donation.segments:
                segment.populate(made, must_lock)
        except OSError as error:
            log.warning(
                "cannot lock the memory again (%s), so pages may be swapped out. Check ulimit -l.", error.strerror
            )

    _offer_to_oom_killer()
    _raise_lock_limit()
    threading.Thread(target=populate, name="populate", daemon=True).start()


def is_short(settings: DonationSettings) -> bool:
    """Whether the host, or this process's container or NUMA nodes, has less than the reserve left."""
    budget = make_budget(read_host(), Request(0, settings.memory_reserve, huge_pages=False))
    return min(budget.shared_bytes, sum(budget.numa_bytes.values())) <= 0


def has_room(size_bytes: int) -> bool:
    """Whether that much more fits, be it in the reserve."""
    return make_budget(read_host(), Request(0, memory_reserve=0, huge_pages=False)).usable_bytes >= size_bytes


def _raise_lock_limit() -> int:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard_limit, hard_limit))
    return hard_limit


def _offer_to_oom_killer() -> None:
    """An engine maps the whole node, so the kernel would count it as the larger of the two, and kill it first."""
    try:
        Path("/proc/self/oom_score_adj").write_text("1000")
    except OSError as error:
        log.warning("cannot raise oom_score_adj (%s), so the kernel may kill an engine first", error.strerror)


def _take(request: Request, pin: str) -> Donation:
    started, publisher, budget = time.monotonic(), claims.Publisher(), None
    segments: list[Segment] = []
    try:
        with contextlib.ExitStack() as undo:
            undo.callback(publisher.withdraw)
            with claims.host_lock(_LOCK_TIMEOUT_S):
                # Claims are read first, so a node that touches pages between the reads is counted twice, not missed.
                others = claims.read_claims()
                budget = make_budget(read_host(), request, others)
                if not budget.plans:
                    raise _refusal(budget)
                for plan in budget.plans:
                    segments.append(segment.create(plan, request.huge_pages))
                    undo.callback(segment.release, segments[-1])
                huge_bytes = sum(made.size_bytes for made in segments if made.huge_pages)
                publisher.publish(budget.claim(budget.small_page_bytes, huge_bytes))
            pinned = pin != "off" and _pin(segments, budget, is_required=pin == "required")
            _warn(budget)
            _fill(segments, budget, publisher)
            undo.pop_all()
    except OSError as error:
        cause = error.strerror
        if budget and any(plan.huge_page_bytes for plan in budget.plans):
            log.warning("could not get the huge pages that the host showed as free (%s): using small pages", cause)
            return _take(replace(request, huge_pages=False), pin)
        raise KVStoreError(
            f"cannot donate {format_size(budget.small_page_bytes if budget else 0)}: the kernel refused ({cause})."
            " Check ulimit -v, ulimit -f and vm.overcommit_memory, or lower dram_size."
        ) from None
    claim_fds = [publisher.socket.detach()] if publisher.socket else []
    donation = Donation(_with_actual_numa_nodes(segments), pinned or not budget.small_page_bytes, claim_fds)
    _report(donation, time.monotonic() - started)
    return donation


def _refusal(budget: Budget) -> KVStoreError:
    if budget.when_idle().plans:
        return KVStoreError(advice.refusal(budget))
    return NeverFitsError(f"{advice.refusal(budget)}\n  It would not fit even if every other process ended.")


def _pin(segments: Sequence[Segment], budget: Budget, is_required: bool) -> bool:
    problem = advice.lock_problem(budget)
    if problem is None:
        hard_limit = _raise_lock_limit()
        try:
            for made in segments:
                if not made.huge_pages:
                    segment.lock(made)
            return True
        except OSError as error:
            limit = "unlimited" if hard_limit == resource.RLIM_INFINITY else format_size(hard_limit)
            problem = advice.lock_problem(budget, f"{error.strerror}, with RLIMIT_MEMLOCK {limit}")
    if is_required:
        # Less needs locking once others have given their huge pages back.
        error_type = NeverFitsError if advice.lock_problem(budget.when_idle()) else KVStoreError
        raise error_type(f"{problem}\n  Or set pin to auto, to run unlocked.")
    log.warning("%s\n  Going on unlocked, so pages may be swapped out. Set pin to off to silence this.", problem)
    return False


def _warn(budget: Budget) -> None:
    for note in advice.slow_start(budget):
        log.warning("%s", note)
    if budget.request.dram_size == "auto":
        log.info("dram_size auto comes to %s: %s", format_size(budget.wanted_bytes), ", ".join(advice.sums(budget)))
        if budget.request.engine_reserve is None:
            log.warning("engine_reserve is not set, so half is left for the engines; kvstore doctor works it out")
    if budget.request.engine and (held_bytes := sum(claim.size_bytes for claim in budget.others if not claim.engine)):
        log.warning(
            "this host already has a kvstore-node or keeper, with %s, and this rank's dram_size comes on top of that."
            " Remove dram_size from the extra config unless you mean both.",
            format_size(held_bytes),
        )


def _fill(segments: Sequence[Segment], budget: Budget, publisher: claims.Publisher) -> None:
    for made in segments:
        if made.numa_node != UNKNOWN_NODE:
            with contextlib.suppress(OSError):  # Docker forbids it by default. First touch then does the placing.
                segment.bind(made)
    prefault = Prefault(segments, budget.host)

    def check(free_bytes: int, left_bytes: int) -> None:
        if left_bytes and free_bytes <= max(0, left_bytes - prefault.in_flight_bytes):
            raise KVStoreError(
                f"gave up donating {format_size(budget.wanted_bytes)}: other processes took memory meanwhile, and"
                f" {format_size(free_bytes)} is left for the last {format_size(left_bytes)}."
                " Lower dram_size, or set engine_reserve to what the engines take."
            )

    def watch() -> None:
        with claims.host_lock(timeout_s=0) as is_held:
            if is_held:
                publisher.publish(budget.claim(prefault.small_bytes_left, prefault.huge_bytes_left))
        # An engine, or a node in another network namespace, takes memory without a claim. Stop before the OOM killer.
        now = make_budget(read_host(), Request(0, budget.reserve_bytes // 2, huge_pages=False))
        check(now.shared_bytes, prefault.small_bytes_left)
        if now.host.limits_count_huge_pages:
            room_bytes = max(0, (now.container_bytes or 0) - now.reserve_bytes)
            check(room_bytes, prefault.small_bytes_left + prefault.huge_bytes_left)

    prefault.run(watch)
    with claims.host_lock(_LOCK_TIMEOUT_S):
        publisher.publish(budget.claim(untouched_bytes=0))


def _with_actual_numa_nodes(segments: Sequence[Segment]) -> list[Segment]:
    by_address, landed = segment.read_bytes_by_numa_node(), []
    for made in segments:
        bytes_by_node = by_address.get(made.address) or {UNKNOWN_NODE: made.size_bytes}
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
