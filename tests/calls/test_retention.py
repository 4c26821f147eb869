import asyncio
import json

import pytest

from toolcrib.calls import store
from toolcrib.calls.retention import Pruner
from toolcrib.core import times
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.db.migrate import migrate

START = times.parse("2026-01-01")


@pytest.fixture
def kept(tmp_path, new_database, monkeypatch):
    """Logs calls of these ages in days, prunes on each of these days, and gives the ages left."""

    async def run(settings, ages, days):
        (path := tmp_path / "settings.json").write_text(settings)
        db = Database(new_database() or f"sqlite:///{tmp_path}/db")
        migrate(db)
        for age in ages:
            entry = store.Entry("agent", "echo", age, started_at=START - age * times.DAY)
            await db.write(store.add, entry.ended(True, ""))
        pruner = Pruner(db, SettingsFile(path))
        for day in days:
            monkeypatch.setattr(times, "now", lambda day=day: START + day * times.DAY)
            await pruner.prune()
        left = await db.read(lambda db: db.exec_driver_sql("SELECT arguments FROM calls").all())
        await db.close()
        return sorted(int(age) for (age,) in left)

    return lambda *args: asyncio.run(run(*args))


TEN_DAYS = json.dumps({"retention": {"calls_days": 10}})


@pytest.mark.parametrize("settings", ["", "{}", '{"retenton": {"calls_days": 3650}}'])
def test_nothing_is_deleted_unless_the_settings_say_when(kept, settings):
    assert kept(settings, [0, 40, 400], [0]) == [0, 40, 400]


@pytest.mark.parametrize(
    ("days", "left"),
    [
        ([0], [0, 5]),
        (range(7), [0]),
        ([3650], [0, 5]),
        ([0, 3650, 3651, 1, 2], [0, 5]),
        ([0, *range(3650, 3657)], [0]),
        ([0, *range(3650, 3662)], []),
    ],
)
def test_only_time_that_has_really_passed_ages_a_row(kept, days, left):
    assert kept(TEN_DAYS, [0, 5, 11], days) == left
