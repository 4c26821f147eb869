"""Which scopes a worker holds in memory."""

import asyncio
from types import SimpleNamespace

import pytest

from toolcrib.db import Database
from toolcrib.db.migrate import migrate
from toolcrib.features.memory import queries, search, store
from toolcrib.features.memory.queries import Filter
from toolcrib.features.memory.scopes import Scope
from toolcrib.features.memory.store import first_version

ENCODER = SimpleNamespace(size=384, prepared=SimpleNamespace(identity="model"))
BOUND = 100_000


@pytest.fixture
def run(tmp_path):
    async def with_indexes(steps):
        db = Database(f"sqlite:///{tmp_path}/db")
        migrate(db)
        try:
            await steps(db, search.ScopeIndexes(db, ENCODER, lambda: BOUND))
        finally:
            await db.close()

    return lambda steps: asyncio.run(with_indexes(steps))


async def filled(db, scope, count):
    await db.write(store.save, [first_version(scope, text=f"note {n}") for n in range(count)])
    return Filter([scope.key])


async def count(held, only):
    texts, is_whole = await held.select(only, seconds=30)
    assert is_whole
    return len(texts)


def test_scopes_are_loaded_at_need_and_dropped_past_the_bound(run):
    async def steps(db, held):
        users = [await filled(db, Scope("support", f"user{n}"), 10) for n in range(20)]
        assert held.nbytes == 0
        for only in users * 2:
            assert await count(held, only) == 10
            assert 0 < held.nbytes <= BOUND

    run(steps)


def test_a_large_scope_goes_on_loading_and_stays_while_in_use(run, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 10)
    monkeypatch.setattr(search, "LARGE_SCOPE", 100)

    async def steps(db, held):
        large, small = await filled(db, Scope("large"), 255), await filled(db, Scope("small"), 1)
        assert not (await held.select(large, seconds=0))[1]
        assert (await count(held, large), await count(held, small)) == (255, 1)
        assert held.nbytes > BOUND
        monkeypatch.setattr(search, "LARGE_STAY_SECONDS", 0)
        await count(held, small)
        assert held.nbytes <= BOUND

    run(steps)


def test_a_memory_that_an_import_moves_leaves_its_old_scopes_index(run):
    async def steps(db, held):
        only, line = await filled(db, Scope("old"), 1), first_version(Scope("old"), text="Moves.")
        await db.write(store.save, [line])
        assert await count(held, only) == 2
        await db.write(store.save, [line.next(scope="new")])
        assert await count(held, only) == 1

    run(steps)


def test_across_many_scopes_the_operator_lists_by_whole_words(run):
    async def steps(db, _):
        await filled(db, Scope("any"), 12)
        found = await db.read(queries.current, queries.Within(), "Notes 1", None, 10)
        assert [each["text"] for each in found.items] == ["note 1"]

    run(steps)
