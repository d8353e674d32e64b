"""Counts by model, for a bounded number of models. A model is all the namespaces that have one label."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_MODELS = 32
# Each row has a number that is never given again, so that a model which comes back is not mixed up with its past.
EVERYTHING, OTHERS = 0, 1
_IDLE_S = 3600.0


@dataclass
class Tally:
    """The same counts twice: as they were made, which is mostly in pages, and times the tokens of a page."""

    pages: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)

    def add(self, counts: Mapping[str, int], page_tokens: int) -> None:
        self.pages.update(counts)
        if page_tokens:
            self.tokens.update({name: n * page_tokens for name, n in counts.items() if not name.endswith("_bytes")})

    def __sub__(self, earlier: "Tally") -> "Tally":
        return Tally(self.pages - earlier.pages, self.tokens - earlier.tokens)


@dataclass
class Model:
    row: int
    used_at: float = 0.0  # when it last wrote or hit, or 0 if it has nothing stored


class Models:
    def __init__(self) -> None:
        self.by_label: dict[str, Model] = {}
        self.tallies = {EVERYTHING: Tally(), OTHERS: Tally()}  # by row

    def add(self, label: str, page_tokens: int, counts: Mapping[str, int], at: float) -> None:
        is_used = bool(counts.get("written_pages") or counts.get("found_pages"))
        model = self.by_label.get(label) or self._admit(label, is_used, at)
        if model and is_used:
            model.used_at = at
        for row in (EVERYTHING, model.row if model else OTHERS):
            self.tallies[row].add(counts, page_tokens)

    def note_clear(self, label: str | None) -> None:
        for its_label, model in self.by_label.items():
            if label in (None, its_label):
                model.used_at = 0.0

    def _admit(self, label: str, is_used: bool, at: float) -> Model | None:
        """Once every row is taken, a model in use takes that of one that is empty or idle, whose past is dropped."""
        row = max(self.tallies) + 1
        if len(self.by_label) >= MAX_MODELS:
            idlest = min(self.by_label, key=lambda other: self.by_label[other].used_at)
            if not is_used or self.by_label[idlest].used_at > max(at - _IDLE_S, 0):
                return None
            del self.tallies[self.by_label.pop(idlest).row]
        self.by_label[label], self.tallies[row] = Model(row), Tally()
        return self.by_label[label]
