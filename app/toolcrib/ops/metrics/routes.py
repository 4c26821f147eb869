"""`GET /metrics`: the whole service's figures, in Prometheus's terms."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.core import SummaryMetricFamily as Summary

from toolcrib.api.access import BEARER, TheIdentity, TheService
from toolcrib.api.replies import FAILURES
from toolcrib.calls.record import OPEN
from toolcrib.core import times
from toolcrib.core.errors import RequestError, Unavailable
from toolcrib.core.profiles import ProfileEntry
from toolcrib.db.rows import Rows
from toolcrib.ops.metrics import store

router = APIRouter(tags=["Health"], dependencies=[BEARER])


@router.get("/metrics", responses={**FAILURES, 200: {"content": {"text/plain": {}}}})
async def metrics(service: TheService, caller: TheIdentity) -> PlainTextResponse:
    """For all workers and replicas together, in Prometheus's text format."""
    if caller.kind not in ("operator", "metrics"):
        raise RequestError(403, "FORBIDDEN", "This needs the key of 'keys create --metrics'.")
    profiles, found = await asyncio.to_thread(service.profiles.entries), None
    await service.pipeline.log.caught_up()
    with suppress(Unavailable):
        found = await service.db.read(store.read, list(profiles))
    can_write = await service.write_probe.succeeds()
    text = await asyncio.to_thread(generate_latest, Metrics(profiles, found, can_write))
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class Metrics:
    profiles: Mapping[str, ProfileEntry]
    totals: store.Totals | None
    """None while the database is down. Its series are then absent, since zeros would mislead."""
    can_write: bool

    def collect(self) -> Iterator[Metric]:
        info = Gauge("toolcrib_info", "The release that answered.", labels=["version"])
        info.add_metric([version("toolcrib")], 1)
        yield info
        faults = sum(entry.profile is None for entry in self.profiles.values())
        yield Gauge("toolcrib_broken_profiles", "Profiles that answer 503.", faults)
        yield Gauge("toolcrib_database_up", "Whether it can be read.", self.totals is not None)
        yield Gauge("toolcrib_database_writable", "By the worker that answered.", self.can_write)
        if found := self.totals:
            yield from _ended(found.ended_calls)
            yield from self._open("calls", "state", OPEN, found.open_calls)
            yield from self._open("tasks", "status", ("pending", "leased"), found.open_tasks)
            yield Gauge("toolcrib_unread_messages", "In the inbox.", found.unread_messages)
            yield Gauge("toolcrib_webhook_backlog", "Notices yet to send.", found.waiting_notices)
            yield Gauge("toolcrib_database_size_bytes", "Its size on disk.", found.database_bytes)
            yield Gauge("toolcrib_configurations", "Among the replicas.", found.configurations)

    def _open(self, what: str, label: str, states: tuple[str, ...], rows: Rows) -> Iterator[Metric]:
        """With a zero for each profile that has none, so that graphs and alerts have no gaps."""
        name, labels, now = f"toolcrib_open_{what}", ["profile", label], times.now()
        counts = Gauge(name, f"Unfinished {what}.", labels=labels)
        ages = Gauge(f"{name}_oldest_seconds", "The age of the oldest.", labels=labels)
        found = {(profile, state): (0, now) for profile in self.profiles for state in states}
        found |= {(profile, state): (count, since) for profile, state, count, since in rows}
        for series, (count, since) in found.items():
            counts.add_metric(_labels(*series), count)
            ages.add_metric(_labels(*series), (now - since) / times.SECOND)
        yield from (counts, ages)


def _ended(rows: Rows) -> Iterator[Metric]:
    labels = ["profile", "tool", "outcome"]
    counts = Counter("toolcrib_calls", "Calls that have ended.", labels=labels)
    spans = Summary("toolcrib_call_duration_seconds", "How long calls ran.", labels=labels)
    for *series, count, milliseconds in rows:
        counts.add_metric(_labels(*series), int(count))
        spans.add_metric(_labels(*series), int(count), milliseconds / 1000)
    yield from (counts, spans)


def _labels(*values: str) -> list[str]:
    """An imported row, or a file's name, may hold what UTF-8 cannot."""
    return [value.encode(errors="backslashreplace").decode() for value in values]
