"""The overviews: home and settings, to which features add panels, and the tools' states."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any, Literal

from fastapi import Response

from toolcrib.console import store
from toolcrib.console.render import base_of, render
from toolcrib.console.request import AnyonesRequest, Pages, TheOperatorsRequest, redirect
from toolcrib.core import times
from toolcrib.core.errors import ConfigError
from toolcrib.db.rows import Rows
from toolcrib.service import Service
from toolcrib.sources import store as pins
from toolcrib.sources.mounts import Mounts
from toolcrib.sources.pins import difference
from toolcrib.sources.python import OwnTools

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
    """Stacked bars, placed in percent so that they fit any width."""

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


pages = Pages()
router = pages.router


@router.get("")
@router.get("/")
async def home(console: AnyonesRequest, period: Period = "day") -> Response:
    if not console.is_operator:
        first = "calls" if console.reads_log else "approvals"
        return redirect(console.request, f"{base_of(console.request)}/{first}")
    chart = Chart(period, times.now())
    chart.add(await console.service.db.read(store.outcomes, chart.since))
    return await console.show(
        "home",
        chart=chart,
        tiles=await console.panels("tiles"),
        waiting=[panel for panel in await console.panels("waiting") if panel.strip()],
        faults=await _faults(console.service),
    )


@router.get("/pulse")
async def pulse(console: AnyonesRequest) -> Response:
    """The navigation with its counts, which static pages poll every two seconds."""
    return render(console.request, "pages", console=console, counts=await console.counts())


@router.get("/settings")
async def settings(console: TheOperatorsRequest) -> Response:
    faults = _settings_faults(console.service)
    return await console.show("settings", panels=await console.panels("settings"), faults=faults)


@router.get("/tools")
async def tools(console: TheOperatorsRequest) -> Response:
    service = console.service
    mounts, seen = service.part(Mounts), await service.db.read(pins.everything)
    return await console.show(
        "tools",
        mounts=await asyncio.to_thread(mounts.states),
        changes=await asyncio.to_thread(_changes, mounts, seen),
        own=service.part(OwnTools).findings,
        faults=_settings_faults(service),
    )


def _changes(mounts: Mounts, seen: Rows) -> dict[str, dict[str, Any]]:
    """For each mount, how its tools differ from their pins, or else how they last changed."""
    found = {}
    for row in seen:
        pinned = mounts.lock_file.of(row.mount) or None
        before = row.before if pinned in (None, row.tools) else pinned
        if before is not None:
            tools = list(islice(difference(before, row.tools), 100))
            at = None if before is pinned else times.iso(row.changed_at)
            found[row.mount] = {"at": at, "tools": tools}
    return found


async def _faults(service: Service) -> list[str]:
    found = [entry.fault for entry in service.profiles.entries().values() if entry.fault]
    found += _settings_faults(service)
    mounts, seen = service.part(Mounts), await service.db.read(pins.everything)
    changes = await asyncio.to_thread(_changes, mounts, seen)
    for name, kind, _, fault, *_ in await asyncio.to_thread(mounts.states):
        if fault and fault not in found:
            found.append(f"{kind} {name}: {fault}")
        elif name in changes and not changes[name]["at"]:
            found.append(f"{kind} {name}: Its tools differ from their pins. See Tools.")
    own = service.part(OwnTools).findings
    return found + [f"{each.subject}: {each.detail}" for each in own if each.level == "failure"]


def _settings_faults(service: Service) -> list[str]:
    try:
        return service.settings.document().faults()
    except ConfigError as error:
        return [str(error)]
