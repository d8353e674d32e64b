"""Learns the hit density of a cohort from its kind and its age. `hit_density.py` names the source.

The hazard h(a) is the share of the pages that reached age a and were reused at that age. It is estimated as in a life
table, and pulled towards the mean of all kinds while there is little evidence. With S(a) the share not reused before
age a, and w(a) the width of that age's bucket, a page is kept until whichever later age b pays best:

    density(a) = max over b >= a of  sum(S(i) h(i)) / sum(S(i) (1 - h(i) / 2) w(i)),  for i from a to b

Age is counted in requests, so the same traffic teaches the same at any speed.
"""

from bisect import bisect_right
from collections import deque

import numpy

# Each bucket of ages is half an octave wide.
_AGE_EDGES = [0, *sorted({round(4 * 2 ** (step / 2)) for step in range(48)})]
_AGES = len(_AGE_EDGES) - 1
_WIDTHS = numpy.diff(_AGE_EDGES)
_MOST_UNWATCHED = 64  # batches of one age, in one upkeep
_PRIOR_COHORTS = 4  # how much evidence it takes to believe that a kind differs from the rest


class _Batch:
    """Cohorts that were born between two upkeeps. They grow older together, which saves a step for each at each age."""

    __slots__ = ("born_at", "cohorts", "waiting")

    def __init__(self, born_at: int) -> None:
        self.born_at = born_at
        self.cohorts = 0  # that have pages waiting. It is 0 once they are no longer watched.
        self.waiting: dict[int, int] = {}  # those pages, by kind


class Cohort:
    """Pages that one request used together. They share an age and a kind."""

    __slots__ = ("batch", "born_at", "is_young", "kind", "pages", "turn", "unwritten", "waiting", "young_pages")

    def __init__(self, born_at: int, kind: int, turn: int, pages: int) -> None:
        self.born_at = born_at
        self.kind = kind
        self.turn = turn  # of its conversation
        self.pages = pages
        self.waiting = pages  # not yet seen again, whether or not they are still stored
        self.batch: _Batch | None = None
        self.unwritten = 0  # missed by its lookup, and not written since
        self.is_young = True
        self.young_pages = 0  # what it counts for while it is young


class ReuseModel:
    def __init__(self, kinds: int) -> None:
        self.clock = 0
        self._entered = [[0.0] * _AGES for _ in range(kinds)]  # pages that reached each age
        self._returned = [[0.0] * _AGES for _ in range(kinds)]  # pages that came back at that age
        self._by_age: list[deque[_Batch]] = [deque() for _ in range(_AGES)]
        self._newborn = _Batch(0)
        self._watched_cohorts = 0
        self._density = [[0.0] * _AGES for _ in range(kinds)]
        self._pages_a_cohort = 1.0

    def watch(self, cohort: Cohort) -> None:
        self._pages_a_cohort += (cohort.pages - self._pages_a_cohort) / 256
        self._entered[cohort.kind][0] += cohort.waiting
        if cohort.waiting:
            batch = cohort.batch = self._newborn
            batch.waiting[cohort.kind] = batch.waiting.get(cohort.kind, 0) + cohort.waiting
            batch.cohorts += 1
            self._watched_cohorts += 1

    def unwatch(self, cohort: Cohort) -> None:
        self._entered[cohort.kind][0] = max(self._entered[cohort.kind][0] - cohort.waiting, 0)
        self.stop_waiting(cohort, cohort.waiting)

    def stop_waiting(self, cohort: Cohort, most_pages: int) -> int:
        """Returns how many of its pages that ends the wait for."""
        batch, pages = cohort.batch, min(most_pages, cohort.waiting)
        if pages <= 0 or batch is None or not batch.cohorts:
            return 0
        cohort.waiting -= pages
        batch.waiting[cohort.kind] -= pages
        if not cohort.waiting:
            batch.cohorts -= 1
            self._watched_cohorts -= 1
        return pages

    def returned(self, cohort: Cohort, pages: int) -> None:
        if pages := self.stop_waiting(cohort, pages):
            self._returned[cohort.kind][self._age(cohort)] += pages

    def density(self, cohort: Cohort) -> float:
        """The hits to expect of each of its pages for each request that it is kept through."""
        return self._density[cohort.kind][self._age(cohort)]

    def age_cohorts(self, most_cohorts: int) -> None:
        """Counts the cohorts that have reached a new age, and stops watching the oldest beyond `most_cohorts`."""
        self._by_age[0].append(self._newborn)
        self._newborn.born_at, self._newborn = (self._newborn.born_at + self.clock + 1) // 2, _Batch(self.clock)
        for age, batches in enumerate(self._by_age[:-1], 1):
            if (born_by := self.clock - _AGE_EDGES[age]) < 0:
                break
            while batches and batches[0].born_at <= born_by:
                if (batch := batches.popleft()).cohorts:
                    for kind, pages in batch.waiting.items():
                        self._entered[kind][age] += pages
                    self._by_age[age].append(batch)
        for batches in reversed(self._by_age) if self._watched_cohorts > most_cohorts else ():
            for _ in range(min(len(batches), _MOST_UNWATCHED)):
                if self._watched_cohorts <= most_cohorts:
                    return
                batch = batches.popleft()
                self._watched_cohorts, batch.cohorts = self._watched_cohorts - batch.cohorts, 0

    def refit(self, keep: float) -> None:
        """Works out the densities again, and lets the past fade to `keep` of its weight."""
        entered, returned = numpy.array(self._entered), numpy.array(self._returned)
        self._entered, self._returned = (entered * keep).tolist(), (returned * keep).tolist()
        prior = _PRIOR_COHORTS * self._pages_a_cohort
        pooled = returned.sum(axis=0) / (entered.sum(axis=0) + prior)
        hazard = numpy.minimum((returned + prior * pooled) / (entered + prior), 0.99)
        # From each age, the best of the returns on keeping a page until any later age.
        alive = numpy.cumprod(1 - hazard, axis=1) / (1 - hazard)
        later = numpy.triu(numpy.ones((_AGES, _AGES)))
        hits = numpy.cumsum((alive * hazard)[:, None, :] * later, axis=2)
        kept_for = numpy.cumsum((alive * (1 - hazard / 2) * _WIDTHS)[:, None, :] * later, axis=2)
        self._density = (hits / numpy.maximum(kept_for, 1e-300)).max(axis=2).tolist()

    def _age(self, cohort: Cohort) -> int:
        return min(bisect_right(_AGE_EDGES, self.clock - cohort.born_at), _AGES) - 1
