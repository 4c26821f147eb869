"""Instants: whole microseconds since 1970 inside the service, ISO 8601 in UTC outside it."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator

from toolcrib.core.errors import nearest

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ahead = 0
"""How far the database's clock is ahead of this machine's."""


def now() -> int:
    return time.time_ns() // 1000 + _ahead


def adjust(by: int) -> None:
    global _ahead
    _ahead += by


def iso(instant: int | None) -> str | None:
    if instant is None:
        return None
    return (_EPOCH + timedelta(microseconds=instant)).isoformat(timespec="microseconds")


def parse(text: str, zone: str = "UTC") -> int:
    """An ISO 8601 time. One with no offset is read in `zone`. Raises ValueError."""
    moment = datetime.fromisoformat(text.strip())
    try:
        return instant_of(moment.replace(tzinfo=moment.tzinfo or _tzinfo(zone)))
    except OverflowError:
        raise ValueError(f"{text} is out of range") from None


def check_iso(text: str) -> str:
    """The text, if it is a time that can be shown in any zone. Raises ValueError."""
    with suppress(ValueError):
        if local(parse(text), "UTC").year in range(2, 9000):
            return text
    raise ValueError(f"'{text[:80]}' is no valid time. Use ISO 8601, such as 2030-03-01T09:00")


def after(seconds: float) -> int:
    return now() + int(seconds * SECOND)


def span(text: str) -> int:
    """The length of a window such as `90s`, `15m`, `12h` or `30d`. Raises ValueError."""
    if not (found := re.fullmatch("([1-9][0-9]{0,5})([smhd])", text)):
        raise ValueError(f"'{text[:80]}' is no window. Write one like 90s, 15m, 12h or 30d")
    return int(found[1]) * {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}[found[2]]


def local(instant: int, zone: str) -> datetime:
    return (_EPOCH + timedelta(microseconds=instant)).astimezone(_tzinfo(zone))


def instant_of(moment: datetime) -> int:
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)


def _tzinfo(zone: str) -> tzinfo:
    return UTC if zone == "UTC" else ZoneInfo(zone)


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def zone_named(name: str) -> str:
    """A time zone's IANA name, given in any case. Raises ValueError."""
    if name == "UTC":
        return name
    if zone := _zones().get(name.strip().lower()):
        return zone
    example = _zones().get(nearest(name, _zones(), cutoff=0.8) or "", "Europe/Oslo")
    raise ValueError(f"'{name[:80]}' is no time zone. Give an IANA name, such as {example}")


Zone = Annotated[str, AfterValidator(zone_named)]
