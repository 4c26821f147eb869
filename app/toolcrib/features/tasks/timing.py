"""When a task is due: a time or a delay, and a cron expression for one that repeats."""

import re
from typing import Annotated, NamedTuple, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BaseModel, Field, model_validator

from toolcrib.core import times
from toolcrib.core.profile import YEAR_SECONDS

_CRON_EXAMPLE = "Give minute, hour, day, month and weekday, such as '0 9 * * MON'"
_PERIODS = ((60, "hour"), (24, "day"), (31, "month"), (12, "year"), (7, "week"))
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def next_firing(repeat: str, zone: str, after: int) -> int:
    """The first time after `after` that the cron expression names. Raises ValueError."""
    cron = _NICKNAMES.get(repeat.strip().lower(), repeat)
    if (fields := len(cron.split())) != 5:
        problem = f"Cron has five fields, not {fields}, and fires at most once a minute"
        raise ValueError(f"{problem}. {_CRON_EXAMPLE}")
    try:
        # In the hour that comes twice as the clocks go back, cronsim may name the first, past one.
        for moment in CronSim(cron, times.local(after, zone)):
            if (instant := times.instant_of(moment)) > after:
                return instant
    except CronSimError as error:
        raise ValueError(f"{error}. {_CRON_EXAMPLE}") from None
    raise ValueError(f"No day fits this. {_CRON_EXAMPLE}")


def _steps(repeat: str) -> list[tuple[int, int, str]]:
    """Each step in the expression, with the size of its field and the period that restarts it."""
    fields = zip(repeat.split(), _PERIODS, strict=False)
    return [
        (int(step), *period) for field, period in fields for step in re.findall(r"/(\d+)", field)
    ]


def _cron(repeat: str) -> str:
    next_firing(repeat, "UTC", times.now())
    for step, size, period in _steps(repeat):
        if step > size:
            problem = f"Cron starts counting again each {period}, so it cannot keep /{step}"
            raise ValueError(f"{problem}. List the times, or add each next task with in_seconds")
    return repeat


class Schedule(NamedTuple):
    due_at: int
    repeat: str | None
    timezone: str


class Timing(BaseModel):
    """The fields that delay a task or repeat it, for the tool and the operator's route."""

    at: Annotated[str, AfterValidator(times.check_iso)] | None = Field(
        None, description="ISO 8601."
    )
    in_seconds: float | None = Field(None, le=100 * YEAR_SECONDS, allow_inf_nan=False)
    repeat: Annotated[str, Field(max_length=400), AfterValidator(_cron)] | None = Field(
        None, description="Cron, as '0 9 * * MON'."
    )
    timezone: times.Zone | None = None

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.at is not None and self.in_seconds is not None:
            raise ValueError("Give 'at' or 'in_seconds', not both")
        return self

    def warning(self) -> dict[str, str]:
        """A result's note on a step that does not divide its period, such as 45 minutes."""
        for step, size, period in _steps(self.repeat or ""):
            if size % step:
                return {"warning": f"/{step} starts again each {period}, so the gaps may differ."}
        return {}

    def schedule(self, default_zone: str) -> Schedule | None:
        """None for a task that is due now, and does not repeat."""
        zone, now = self.timezone or default_zone, times.now()
        if self.at is not None:
            due = times.parse(self.at, zone)
        elif self.in_seconds is not None:
            due = now + int(max(self.in_seconds, 0) * times.SECOND)
        else:
            due = next_firing(self.repeat, zone, now) if self.repeat else now
        return Schedule(due, self.repeat, zone) if self.repeat or due > now else None
