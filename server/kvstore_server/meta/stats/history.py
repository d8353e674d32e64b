"""The last month's counts and events, over every term of this service.

Counts only rise, so those of a period are the difference of two samples. Samples are thinned as they age, which keeps
a few hundred of them, and the start of any period within a sixteenth of its length.
"""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from operator import attrgetter
from typing import Any, NamedTuple

from kvstore_server.meta.stats.models import Models, Tally

KEPT_S = 31 * 86400.0
MAX_EVENTS_OF_A_KIND = 256  # So a frequent kind does not push out a rare one.
_SAMPLE_EVERY_S = 5.0
_AGE_TO_SPACING = 16
_MAX_GAPS = 64
_AT = attrgetter("at")

Tallies = dict[int, Tally]  # by row


class Sample(NamedTuple):
    at: float
    line: bytes  # It is kept as it is stored, which takes less memory and makes a save cheap.

    @classmethod
    def of(cls, at: float, tallies: Tallies) -> "Sample":
        rows = {row: {"pages": tally.pages, "tokens": tally.tokens} for row, tally in tallies.items()}
        return cls(at, json.dumps({"at": at, "rows": rows}, separators=(",", ":")).encode())

    def tallies(self) -> Tallies:
        rows = json.loads(self.line)["rows"]
        return {int(row): Tally(Counter(units["pages"]), Counter(units["tokens"])) for row, units in rows.items()}


class LogEntry(NamedTuple):
    at: float
    kind: str
    details: dict[str, Any]


class History:
    """Its times are Unix times. They follow the monotonic clock during a term, and never go back between terms."""

    def __init__(self) -> None:
        self.models = Models()
        self.samples: list[Sample] = []
        self.gaps: list[tuple[float, float]] = []  # from when to when this service did not lead
        self.events: list[LogEntry] = []
        self.dropped_up_to: dict[str, float] = {}  # by kind, the time of the last event that did not fit
        self.why_unsaved: str | None = None
        self._offset_s = 0.0
        self._trimmed_length = 0

    def begin_term(self, now: float, unix_time_s: float) -> Sample:
        if self.samples:
            unix_time_s = max(unix_time_s, self.samples[-1].at)
            self.gaps.append((self.samples[-1].at, unix_time_s))
            if len(self.gaps) > _MAX_GAPS:
                self.gaps[:2] = [(self.gaps[0][0], self.gaps[1][1])]
        self._offset_s = unix_time_s - now
        self.sample(now)
        return self.samples[-1]

    def at(self, now: float) -> float:
        return now + self._offset_s

    def is_sample_due(self, now: float) -> bool:
        return self.at(now) >= self.samples[-1].at + _SAMPLE_EVERY_S

    def sample(self, now: float) -> None:
        at = self.at(now)
        kept: list[Sample] = []
        for sample in (*self.samples, Sample.of(at, self.models.tallies)):
            if sample.at < at - KEPT_S:
                kept.clear()  # The last of these stays, as the start of the longest period.
            elif len(kept) > 1 and sample.at - kept[-2].at <= (at - sample.at) / _AGE_TO_SPACING:
                kept.pop()
            kept.append(sample)
        self.samples = kept
        self.gaps = [gap for gap in self.gaps if gap[1] > kept[0].at]
        self._trim_events(at)

    def sample_before(self, at: float) -> Sample:
        """The last one up to that time, or else the first."""
        sample = self.samples[max(bisect_right(self.samples, at, key=_AT) - 1, 0)]
        # Nothing is counted during a gap, so the sample from its start holds for any time in it.
        return sample._replace(at=at) if any(begin <= sample.at <= at < end for begin, end in self.gaps) else sample

    def note(self, now: float, kind: str, details: dict[str, Any]) -> None:
        self.events.append(LogEntry(self.at(now), kind, details))
        if len(self.events) > self._trimmed_length + MAX_EVENTS_OF_A_KIND:
            self._trim_events(self.at(now))

    def _trim_events(self, at: float) -> None:
        del self.events[: bisect_right(self.events, at - KEPT_S, key=_AT)]
        if len(self.events) != self._trimmed_length:
            excess = Counter(entry.kind for entry in self.events)
            kept = []
            for entry in self.events:
                if excess[entry.kind] > MAX_EVENTS_OF_A_KIND:
                    excess[entry.kind] -= 1
                    self.dropped_up_to[entry.kind] = entry.at
                else:
                    kept.append(entry)
            self.events, self._trimmed_length = kept, len(kept)


def difference(later: Tallies, earlier: Tallies) -> defaultdict[int, Tally]:
    return defaultdict(Tally, {row: tally - earlier.get(row, Tally()) for row, tally in later.items()})
