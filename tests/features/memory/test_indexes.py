"""Which scopes a worker holds in memory."""

import asyncio
from types import SimpleNamespace

import pytest

from toolcrib.db import Database
from toolcrib.db.migrate import migrate
from toolcrib.features.memory import indexes, store
from toolcrib.features.memory.lines import first_version
from toolcrib.features.memory.queries import Filter
from toolcrib.features.memory.scopes import Scope

ENCODER = SimpleNamespace(size=384, prepared=SimpleNamespace(identity="model"))
BOUND = 100_000


@pytest.fixture
def run(tmp_path):
    async def with_indexes(steps):
        db = Database(f"sqlite:///{tmp_path}/db")
        migrate(db)
        try:
            await steps(db, indexes.ScopeIndexes(db, ENCODER, lambda: BOUND))
        finally:
            await db.close()

    return lambda steps: asyncio.run(with_indexes(steps))


async def filled(db, scope, count):
    await db.write(store.save, [first_version(scope, text=f"note {n}") for n in range(count)])
    return Filter([scope])


def test_scopes_are_loaded_at_need_and_dropped_past_the_bound(run):
    async def steps(db, held):
        users = [await filled(db, Scope("support", f"user{n}"), 10) for n in range(20)]
        assert held.nbytes == 0
        first = await held.current(users[0])
        assert await held.current(users[0]) == first
        for only in users:
            assert [len(index) for index in await held.current(only)] == [10]
            assert 0 < held.nbytes <= BOUND
        assert await held.current(users[0]) != first

    run(steps)


def test_a_large_scope_loads_in_the_background_and_stays_while_in_use(run, monkeypatch):
    monkeypatch.setattr(indexes, "PAGE", 10)

    async def steps(db, held):
        large, small = await filled(db, Scope("large"), 255), await filled(db, Scope("small"), 1)
        assert await held.current(large) is None
        async with asyncio.timeout(30):
            while (loaded := await held.current(large)) is None:
                await held.current(small)
        assert len(loaded[0]) == 255
        monkeypatch.setattr(indexes, "LARGE_STAY_SECONDS", 0)
        await held.current(small)
        assert held.nbytes <= BOUND

    run(steps)


def test_a_memory_that_an_import_moves_leaves_its_old_scopes_index(run):
    async def steps(db, held):
        only, line = await filled(db, Scope("old"), 1), first_version(Scope("old"), text="Moves.")
        await db.write(store.save, [line])
        assert len(held.select(await held.current(only), only)) == 2
        await db.write(store.save, [line.next(scope="new")])
        assert len(held.select(await held.current(only), only)) == 1

    run(steps)
