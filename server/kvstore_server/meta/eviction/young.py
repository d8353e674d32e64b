"""The cohorts that are too new to evict: those whose prompt is still being written, and then the latest to finish."""

import math
from collections import OrderedDict, deque

from kvstore_server.meta.eviction.reuse_model import Cohort

# Shares are of the capacity. A lookup whose engine never writes stays unfinished until these push it out, or until
# others have written that share.
_UNFINISHED_SHARE, MAX_UNFINISHED = 0.5, 1024
_FINISHED_SHARE, MAX_FINISHED = 0.05, 4096


class Young:
    def __init__(self) -> None:
        self.capacity_pages = math.inf
        # The longest without a write first, each with `_written_pages` as of that write.
        self._unfinished: OrderedDict[Cohort, int] = OrderedDict()
        self._finished: deque[Cohort] = deque()
        self._unfinished_pages = self._finished_pages = 0
        self._written_pages = 0  # ever

    def add(self, cohort: Cohort, stored_pages: int) -> None:
        if cohort.unwritten:
            self._unfinished[cohort] = self._written_pages
        else:
            self._finished.append(cohort)
        self.grow(cohort, stored_pages)

    def write(self, cohort: Cohort, pages: int) -> None:
        self._written_pages += pages
        self.grow(cohort, pages)

    def grow(self, cohort: Cohort, pages: int) -> None:
        """That many more of its pages are stored."""
        cohort.young_pages += pages
        if cohort in self._unfinished:
            self._unfinished_pages += pages
            self._unfinished[cohort] = self._written_pages
            self._unfinished.move_to_end(cohort)
            if not cohort.unwritten:
                self._finish(cohort)
        elif cohort.is_young:
            self._finished_pages += pages

    def pop_due(self) -> Cohort | None:
        """Takes out one that is past the bounds."""
        while self._unfinished and self._is_oldest_abandoned():
            self._finish(next(iter(self._unfinished)))
        count = len(self._finished)
        is_due = count > MAX_FINISHED or (count > 1 and self._finished_pages > _FINISHED_SHARE * self.capacity_pages)
        return self._pop_finished() if is_due else None

    def pop(self) -> Cohort | None:
        """Takes out the next, however new it is."""
        if self._unfinished and not self._finished:
            self._finish(next(iter(self._unfinished)))
        return self._pop_finished() if self._finished else None

    def _is_oldest_abandoned(self) -> bool:
        count, most_pages = len(self._unfinished), _UNFINISHED_SHARE * self.capacity_pages
        overtaken_by = self._written_pages - next(iter(self._unfinished.values()))
        return (
            count > MAX_UNFINISHED or overtaken_by > most_pages or (count > 1 and self._unfinished_pages > most_pages)
        )

    def _finish(self, cohort: Cohort) -> None:
        del self._unfinished[cohort]
        self._unfinished_pages -= cohort.young_pages
        self._finished.append(cohort)
        self._finished_pages += cohort.young_pages

    def _pop_finished(self) -> Cohort:
        cohort = self._finished.popleft()
        cohort.is_young = False
        self._finished_pages -= cohort.young_pages
        return cohort
