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
_PRIOR_COHORTS = 4  # how much evidence it takes to believe that a kind differs from the rest


class Cohort:
    """Pages that one request used together. They share an age and a kind."""

    __slots__ = ("born_at", "is_young", "kind", "pages", "turn", "unwritten", "waiting", "young_pages")

    def __init__(self, born_at: int, kind: int, turn: int, pages: int) -> None:
        self.born_at = born_at
        self.kind = kind
        self.turn = turn  # of its conversation
        self.pages = pages
        self.waiting = pages  # not yet seen again, whether or not they are still stored
        self.unwritten = 0  # missed by its lookup, and not written since
        self.is_young = True
        self.young_pages = 0  # what it counts for while it is young


class ReuseModel:
    def __init__(self, kinds: int) -> None:
        self.clock = 0
        self._entered = [[0.0] * _AGES for _ in range(kinds)]  # pages that reached each age
        self._returned = [[0.0] * _AGES for _ in range(kinds)]  # pages that came back at that age
        self._by_age: list[deque[Cohort]] = [deque() for _ in range(_AGES)]
        self._density = [[0.0] * _AGES for _ in range(kinds)]
        self._pages_a_cohort = 1.0

    def watch(self, cohort: Cohort) -> None:
        self._pages_a_cohort += (cohort.pages - self._pages_a_cohort) / 256
        self._entered[cohort.kind][0] += cohort.waiting
        self._by_age[0].append(cohort)

    def unwatch(self, cohort: Cohort) -> None:
        self._entered[cohort.kind][0] = max(self._entered[cohort.kind][0] - cohort.waiting, 0)
        cohort.waiting = 0

    def returned(self, cohort: Cohort, pages: int) -> None:
        pages = min(pages, cohort.waiting)
        if pages > 0:
            cohort.waiting -= pages
            self._returned[cohort.kind][self._age(cohort)] += pages

    def density(self, cohort: Cohort) -> float:
        """The hits to expect of each of its pages for each request that it is kept through."""
        return self._density[cohort.kind][self._age(cohort)]

    def age_cohorts(self, most_cohorts: int) -> None:
        """Counts the cohorts that have reached a new age, and stops watching the oldest beyond `most_cohorts`."""
        watched, entered = 0, self._entered
        for age, cohorts in enumerate(self._by_age[:-1]):
            born_by = self.clock - _AGE_EDGES[age + 1]
            older, next_age = self._by_age[age + 1], age + 1
            while cohorts and cohorts[0].born_at <= born_by:
                cohort = cohorts.popleft()
                if cohort.waiting and watched < most_cohorts:
                    entered[cohort.kind][next_age] += cohort.waiting
                    older.append(cohort)
                else:
                    cohort.waiting = 0
            watched += len(cohorts)
            if born_by < 0:
                break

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
