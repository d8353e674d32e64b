"""Learns how likely a run of pages is to come back, by its kind and its age.

Age is counted in requests, so the same traffic teaches the same at any speed.
"""

from bisect import bisect_right
from collections import deque

import numpy

# Each half an octave wide.
_AGE_EDGES = [0, *sorted({round(4 * 2 ** (step / 2)) for step in range(48)})]
_AGES = len(_AGE_EDGES) - 1
_WIDTHS = numpy.diff(_AGE_EDGES)
_PRIOR_RUNS = 4  # how much evidence it takes to believe that a kind differs from the rest
_PROMOTIONS_A_STEP = 256


class Run:
    """Pages that one request used together. They share an age and a kind."""

    __slots__ = ("born_at", "is_young", "kind", "pages", "turn", "waiting")

    def __init__(self, born_at: int, kind: int, turn: int, pages: int) -> None:
        self.born_at = born_at
        self.kind = kind
        self.turn = turn  # of its conversation
        self.pages = pages
        self.waiting = pages  # not yet seen again, whether or not they are still stored
        self.is_young = True


class Reuse:
    def __init__(self, kinds: int) -> None:
        self.clock = 0
        self._entered = [[0.0] * _AGES for _ in range(kinds)]  # pages that reached each age
        self._returned = [[0.0] * _AGES for _ in range(kinds)]  # pages that came back at that age
        self._by_age: list[deque[Run]] = [deque() for _ in range(_AGES)]
        self._density = [[0.0] * _AGES for _ in range(kinds)]
        self._pages_a_run = 1.0

    def watch(self, run: Run) -> None:
        self._pages_a_run += (run.pages - self._pages_a_run) / 256
        self._entered[run.kind][0] += run.waiting
        self._by_age[0].append(run)

    def unwatch(self, run: Run) -> None:
        self._entered[run.kind][0] = max(self._entered[run.kind][0] - run.waiting, 0)
        run.waiting = 0

    def returned(self, run: Run, pages: int) -> None:
        pages = min(pages, run.waiting)
        if pages > 0:
            run.waiting -= pages
            self._returned[run.kind][self._age(run)] += pages

    def density(self, run: Run) -> float:
        """The hits to expect of each of its pages for each request that it is kept through."""
        return self._density[run.kind][self._age(run)]

    def age_runs(self, most_runs: int) -> None:
        """Counts the runs that have reached a new age, and stops watching the oldest beyond `most_runs`."""
        budget, watched = _PROMOTIONS_A_STEP, 0
        for age, runs in enumerate(self._by_age[:-1]):
            born_by = self.clock - _AGE_EDGES[age + 1]
            while runs and runs[0].born_at <= born_by and (budget := budget - 1) >= 0:
                run = runs.popleft()
                if run.waiting and watched < most_runs:
                    self._entered[run.kind][age + 1] += run.waiting
                    self._by_age[age + 1].append(run)
                else:
                    run.waiting = 0
            watched += len(runs)
            if born_by < 0:
                break

    def refit(self, keep: float) -> None:
        """Works out the densities again, and lets the past fade to `keep` of its weight."""
        entered, returned = numpy.array(self._entered), numpy.array(self._returned)
        self._entered, self._returned = (entered * keep).tolist(), (returned * keep).tolist()
        prior = _PRIOR_RUNS * self._pages_a_run
        pooled = returned.sum(axis=0) / (entered.sum(axis=0) + prior)
        hazard = numpy.minimum((returned + prior * pooled) / (entered + prior), 0.99)
        # From each age, the best of the returns on keeping a page until any later age.
        alive = numpy.cumprod(1 - hazard, axis=1) / (1 - hazard)
        later = numpy.triu(numpy.ones((_AGES, _AGES)))
        hits = numpy.cumsum((alive * hazard)[:, None, :] * later, axis=2)
        kept_for = numpy.cumsum((alive * (1 - hazard / 2) * _WIDTHS)[:, None, :] * later, axis=2)
        self._density = (hits / numpy.maximum(kept_for, 1e-300)).max(axis=2).tolist()

    def _age(self, run: Run) -> int:
        return min(bisect_right(_AGE_EDGES, self.clock - run.born_at), _AGES) - 1
