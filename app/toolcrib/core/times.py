"""Instants: whole microseconds since 1970 inside the service, ISO 8601 in UTC outside it."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def iso(instant: int | None) -> str | None:
    if instant is None:
        return None
    return (_EPOCH + timedelta(microseconds=instant)).isoformat(timespec="microseconds")


def parse(text: str) -> int:
    """A time with no offset is taken as UTC. Raises ValueError."""
    moment = datetime.fromisoformat(text.strip())
    try:
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except OverflowError:
        raise ValueError(f"{text} is out of range") from None
    return (moment - _EPOCH) // timedelta(microseconds=1)


def after(seconds: float) -> int:
    return now() + int(seconds * SECOND)
