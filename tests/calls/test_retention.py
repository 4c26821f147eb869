import asyncio
import json
from dataclasses import replace

import pytest

from toolcrib.calls import files, retention, store
from toolcrib.calls.record import CallRecord
from toolcrib.calls.retention import Pruner
from toolcrib.core import times
from toolcrib.core.settings import SettingsFile
from toolcrib.db import Database
from toolcrib.db.migrate import migrate
from toolcrib.toolkit.result import File

START = times.parse("2026-01-01")


@pytest.fixture
def kept(tmp_path, new_database, monkeypatch):
    """Logs calls of these ages in days, prunes on each of these days, and gives the ages left."""

    async def run(settings, ages, days):
        (path := tmp_path / "settings.json").write_text(settings)
        db = Database(new_database() or f"sqlite:///{tmp_path}/db")
        migrate(db)
        for age in ages:
            entry = CallRecord("agent", "echo", age, started_at=START - age * times.DAY)
            await db.write(store.add, entry.ended(True, ""))
        pruner = Pruner(db, SettingsFile(path), [], [])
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


def test_large_calls_are_released_and_deleted_in_batches_and_imported_ones_stay(
    tmp_path, new_database, monkeypatch
):
    (path := tmp_path / "settings.json").write_text(TEN_DAYS)
    database = Database(new_database() or f"sqlite:///{tmp_path}/db")
    migrate(database)
    with database.transaction() as db:
        for number in range(20):
            age = {"started_at": times.now() - 20 * times.DAY + number}
            entry = CallRecord("agent", "echo", {}, key=f"{number}", **age)
            store.add(db, replace(entry.ended(True, "x" * 60_000), due_at=1))
            files.save(db, entry, [File(bytes([number]) * 400_000, "image/png", "a.png")])
            store.add(db, CallRecord("agent", "bash", {}, original={}, **age).ended(False, ""))
        store.add(db, CallRecord("agent", "today", {}).ended(True, ""))
    batches, delete = [], retention._delete
    monkeypatch.setattr(
        retention, "_delete", lambda db, ids: batches.append(ids) or delete(db, ids)
    )

    async def prune():
        await Pruner(database, SettingsFile(path), [], []).prune()
        await database.close()

    asyncio.run(prune())
    assert [len(ids) for ids in batches] == [3] * 6 + [2]
    with database.snapshot() as db:
        tools = db.exec_driver_sql("SELECT tool FROM calls ORDER BY tool").scalars().all()
        assert db.exec_driver_sql("SELECT count(*) FROM file_contents").scalar() == 0
        assert db.exec_driver_sql("SELECT count(*) FROM call_files").scalar() == 0
    database.engine.dispose()
    assert tools == ["bash"] * 20 + ["today"]
