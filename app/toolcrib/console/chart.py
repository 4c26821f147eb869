"""The home page's chart: stacked bars, placed in percent so that they fit any width."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Literal

from toolcrib.core import times

Period = Literal["day", "week", "month"]
# From the axis up, where small numbers are easiest to see.
OUTCOMES = ("failed", "denied", "rejected", "ok")
# The span of a bar, the number of bars, and how many bars apart the labels are.
_SHAPES = {
    "day": (times.HOUR, 24, 4),
    "week": (6 * times.HOUR, 28, 4),
    "month": (times.DAY, 30, 6),
}


@dataclass
class Bar:
    name: str
    label: str
    start: datetime
    counts: Counter[str]


class Chart:
    def __init__(self, period: Period, now: int) -> None:
        self.period = period
        self._span, number, every = _SHAPES[period]
        last = now // self._span
        self.since = (last - number + 1) * self._span
        self.bars = []
        for index in range(last - number + 1, last + 1):
            start = datetime.fromtimestamp(index * self._span // times.SECOND, UTC)
            day, hour = f"{start:%b} {start.day}", f"{start:%H:%M}"
            label = "" if index % every else hour if period == "day" else day
            name = day if period == "month" else f"{day}, {hour}"
            self.bars.append(Bar(name, label, start, Counter()))

    def add(self, outcomes: Iterable[tuple[int, str, int]]) -> None:
        for hour, outcome, calls in outcomes:
            # An imported denial may be dated in the future.
            if (place := (hour - self.since) // self._span) < len(self.bars):
                self.bars[place].counts[outcome] += calls

    @property
    def totals(self) -> Counter[str]:
        return sum((bar.counts for bar in self.bars), Counter())

    @property
    def top(self) -> int:
        """The axis's maximum: a round number whose half is round too."""
        most = max(bar.counts.total() for bar in self.bars)
        ends: Iterable[int] = (step * 10**power for power in count() for step in (2, 4, 6, 8, 10))
        return next(end for end in ends if end >= most)

    def stack(self, bar: Bar) -> list[tuple[str, float, float]]:
        """Each outcome's top edge and height. One failure among thousands still shows."""
        parts, edge, top = [], 100.0, self.top
        for outcome in OUTCOMES:
            if calls := bar.counts[outcome]:
                height = min(max(100 * calls / top, 1), edge)
                edge -= height
                parts.append((outcome, round(edge, 2), round(height, 2)))
        return parts
