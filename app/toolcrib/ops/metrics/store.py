"""The series of /metrics that come from the database, so that every worker gives the same."""

from collections.abc import Iterator
from itertools import chain, product

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.core import SummaryMetricFamily as Summary
from sqlalchemy import Connection, func, select

from toolcrib.calls.record import OPEN
from toolcrib.core import times
from toolcrib.db.rows import Rows, digest
from toolcrib.db.tables import call_counts, calls, messages, notices, tasks
from toolcrib.ops import replicas

_OPEN_TASKS = ("pending", "leased")


def read(db: Connection, profiles: list[str]) -> Iterator[Metric]:
    """No query scans the log or the finished tasks. Long series are built as they are taken."""
    series = call_counts.c["profile", "tool", "outcome"]
    ended = select(*series, func.sum(call_counts.c.calls), func.sum(call_counts.c.duration_ms))
    open_calls = (
        select(calls.c.profile, calls.c.state, func.count(), func.min(calls.c.started_at))
        .where(calls.c.state.in_(OPEN), calls.c.due_at.is_not(None))
        .group_by(calls.c.state, calls.c.profile)
    )
    open_tasks = (
        select(tasks.c.profile, tasks.c.status, func.count(), func.min(tasks.c.created_at))
        .where(tasks.c.profile.in_(profiles), tasks.c.status.in_(_OPEN_TASKS))
        .group_by(tasks.c.profile, tasks.c.status)
    )
    unread = db.scalar(select(func.count()).where(messages.c.status == "unread"))
    backlog = db.scalar(select(func.count()).select_from(notices))
    configurations = {digest(each) for each in replicas.running(db).values() if each}
    gauges = [
        Gauge("toolcrib_unread_messages", "In the inbox.", unread),
        Gauge("toolcrib_webhook_backlog", "Notices yet to send.", backlog),
        Gauge("toolcrib_database_size_bytes", "Its size on disk.", database_size(db)),
        Gauge("toolcrib_configurations", "Among the replicas.", len(configurations) or 1),
    ]
    return chain(
        _ended(db.execute(ended.group_by(*series)).all()),
        _open("calls", "state", product(profiles, OPEN), db.execute(open_calls).all()),
        _open("tasks", "status", product(profiles, _OPEN_TASKS), db.execute(open_tasks).all()),
        gauges,
    )


def _ended(rows: Rows) -> Iterator[Metric]:
    labels = ["profile", "tool", "outcome"]
    counts = Counter("toolcrib_calls", "Calls that have ended.", labels=labels)
    spans = Summary("toolcrib_call_duration_seconds", "How long calls ran.", labels=labels)
    for *series, count, milliseconds in rows:
        counts.add_metric(_labels(*series), int(count))
        spans.add_metric(_labels(*series), int(count), milliseconds / 1000)
    yield from (counts, spans)


def _open(what: str, label: str, every: Iterator[tuple[str, str]], rows: Rows) -> Iterator[Metric]:
    """With a zero for each series that has no row, so that graphs and alerts have no gaps."""
    name, labels, now = f"toolcrib_open_{what}", ["profile", label], times.now()
    counts = Gauge(name, f"Unfinished {what}.", labels=labels)
    ages = Gauge(f"{name}_oldest_seconds", "The age of the oldest.", labels=labels)
    found = dict.fromkeys(every, (0, now))
    found |= {(profile, state): (count, since) for profile, state, count, since in rows}
    for series, (count, since) in found.items():
        counts.add_metric(_labels(*series), count)
        ages.add_metric(_labels(*series), (now - since) / times.SECOND)
    yield from (counts, ages)


def _labels(*values: str) -> list[str]:
    """An imported row, or a file's name, may hold what UTF-8 cannot."""
    return [value.encode(errors="backslashreplace").decode() for value in values]


def database_size(db: Connection) -> int:
    query = {
        "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        "postgresql": "SELECT pg_database_size(current_database())",
    }
    return int(db.exec_driver_sql(query[db.dialect.name]).scalar_one())
