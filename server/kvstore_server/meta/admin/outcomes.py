"""What became of the pages that were asked for, worked out from the raw counts."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from kvstore_server.meta.events import Reason


def outcomes(counts: Mapping[str, int]) -> dict[str, Any]:
    """A page that a lookup found and its client then could not read is a miss, with the client's reason."""
    count = Counter(counts)
    misses = {
        reason.value: max(count[f"missed_{reason.value}"] - count[f"refound_{reason.value}"], 0) for reason in Reason
    }
    corrupt = min(count["corrupt_pages"], count["failed_read_pages"])
    unreachable = min(count["unreachable_pages"], count["failed_read_pages"] - corrupt) + count["hidden_pages"]
    misses[Reason.CORRUPT.value] += corrupt
    misses[Reason.UNREACHABLE.value] += unreachable + count["unanswered_pages"]
    unfetched = max(count["found_pages"] - count["fetched_pages"], 0)
    hit_pages = count["found_pages"] - min(corrupt + unreachable, unfetched)
    for reason in misses:
        # A get can also come with no lookup, so no more of its pages count than were found and not fetched.
        unread = min(count[f"unread_{reason}"], max(hit_pages - count["fetched_pages"], 0))
        misses[reason] += unread
        hit_pages -= unread
    lookup_pages = hit_pages + sum(misses.values())
    return {
        "lookup_pages": lookup_pages,
        "hit_pages": hit_pages,
        "disk_hit_pages": min(count["found_on_disk_pages"], hit_pages),
        "hit_rate": hit_pages / lookup_pages if lookup_pages else None,
        "misses": misses,
        "fetched_pages": count["fetched_pages"],
        "found_not_fetched_pages": max(hit_pages - count["fetched_pages"], 0),
        "written_pages": count["written_pages"],
        "never_asked_pages": max(count["written_pages"] - count["first_asked_pages"], 0),
        "evicted_pages": count["evicted_pages"],
    }


def ever_missed(count: Counter[str]) -> dict[Reason, int]:
    """Unlike the misses above these only rise, so a page that a retry found stays counted."""
    misses = {reason: count[f"missed_{reason.value}"] + count[f"unread_{reason.value}"] for reason in Reason}
    misses[Reason.CORRUPT] += count["corrupt_pages"]
    misses[Reason.UNREACHABLE] += count["unreachable_pages"] + count["hidden_pages"] + count["unanswered_pages"]
    return misses
