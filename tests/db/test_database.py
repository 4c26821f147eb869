import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.harness import eventually
from toolcrib.auth import keys
from toolcrib.calls import store as calls
from toolcrib.calls.record import CallRecord
from toolcrib.core.caller import Owner
from toolcrib.core.errors import ToolcribError
from toolcrib.db import Conflict, Database, Lookup
from toolcrib.db.migrate import migrate, revision, revisions, upgrade
from toolcrib.db.rows import digest
from toolcrib.db.tables import memory_versions, metadata, oauth_clients


@pytest.fixture
def database(new_database, tmp_path):
    database = Database(new_database() or f"sqlite:///{tmp_path}/test.db")
    migrate(database)
    yield database
    database.engine.dispose()


def test_the_migrations_make_the_tables(database):
    with database.snapshot() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_migrations_hash_clients_secrets_and_find_the_owners_of_notes(new_database, tmp_path):
    database = Database(new_database() or f"sqlite:///{tmp_path}/test.db")
    clients = {"private": {"client_secret": "s3", "client_name": "温室"}, "public": {"scope": "a"}}
    owners = [Owner("a"), Owner("a", "ann"), Owner("b", "ann"), Owner("a", "nul \0 \uffff 東京")]
    writers = [*((*owner, "call") for owner in owners), ("operator", "ann", None)]
    with database.transaction() as db:
        upgrade(db, "0011")
        for id, details in clients.items():
            db.execute(oauth_clients.insert(), {"id": id, "details": details, "expires_at": 0})
        for number, (profile, user, call_id) in enumerate(writers):
            row = {"id": "m", "version": number, "digest": "", "line": {}, "call_id": call_id}
            db.execute(memory_versions.insert(), row | {"changed_by": profile, "user_id": user})
        upgrade(db)
        stored = {row.id: row.details for row in db.execute(oauth_clients.select())}
        versions = db.execute(memory_versions.select().order_by("version")).all()
    database.engine.dispose()
    clients["private"]["client_secret"] = keys.hashed("s3")
    assert stored == clients
    assert [row.owner_key for row in versions] == [*map(digest, owners), None]


def test_a_database_from_a_newer_release_is_refused(database):
    with database.transaction() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(ToolcribError, match="format 9999, from a newer release"):
        migrate(database)


@pytest.mark.slow
def test_a_start_waits_out_a_long_migration_by_another_process(new_database, tmp_path, caplog):
    url = new_database() or f"sqlite:///{tmp_path}/test.db"
    first, second = Database(url), Database(url)
    with ThreadPoolExecutor() as pool:
        with first.transaction() as db:
            waiting = pool.submit(migrate, second)
            eventually(lambda: "Waiting to migrate" in caplog.text)
            upgrade(db)
        waiting.result()
    with second.snapshot() as db:
        assert revision(db) == revisions()[-1]
    for each in (first, second):
        each.engine.dispose()


def test_a_failed_write_is_undone_and_costs_its_neighbours_nothing(database):
    def create(db, number):
        keys.create(db, "profile", str(number))
        if number % 4 == 0:
            raise ValueError(number)
        return number

    async def main():
        writes = [database.write(create, number) for number in range(10)]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        stored = await database.read(keys.every)
        await database.close()
        return outcomes, stored

    outcomes, stored = asyncio.run(main())
    good = [1, 2, 3, 5, 6, 7, 9]
    assert [each for each in outcomes if not isinstance(each, ValueError)] == good
    assert sorted(int(row.name) for row in stored) == good


def test_a_failed_write_makes_no_other_run_again(database):
    runs = []

    def add(db, number):
        runs.append(number)
        calls.add(db, CallRecord("a", "echo", {}, key=str(number), key_index=0))
        if number % 3 == 0:
            keys.create(db, "profile", str(number))
        if number % 2:
            raise ValueError(number)

    async def main():
        await asyncio.gather(*(database.write(add, n) for n in range(12)), return_exceptions=True)
        assert sorted(runs) == list(range(12))
        # A refused row is found only when the batch's rows are stored together.
        again = (database.write(add, n) for n in (12, 0, 14))
        outcomes = await asyncio.gather(*again, return_exceptions=True)
        assert [type(each) for each in outcomes] == [type(None), Conflict, type(None)]
        found = await database.read(calls.with_keys, [("a", "", str(n), 0) for n in range(15)])
        assert sorted(int(key[2]) for key in found) == list(range(0, 15, 2))
        assert sorted(int(row.name) for row in await database.read(keys.every)) == [0, 6, 12]
        await database.close()

    asyncio.run(main())


@pytest.mark.parametrize("url", ["mysql://user:hunter2@host/db", "hunter2", "sqlite://"])
def test_a_bad_address_names_the_variable_and_not_its_value(url):
    with pytest.raises(ToolcribError, match="TOOLCRIB_DATABASE_URL") as error:
        Database(url)
    assert "hunter2" not in str(error.value)


def test_look_ups_that_come_together_share_a_query(tmp_path):
    asked = []

    def doubled(db, keys):
        asked.append(len(keys))
        return {key: db.exec_driver_sql(f"SELECT {key} * 2").scalar() for key in keys if key}

    async def main():
        database = Database(f"sqlite:///{tmp_path / 'any.db'}")
        lookup = Lookup(database, doubled)
        waiting = [asyncio.create_task(lookup.get(key)) for key in range(300)]
        await asyncio.sleep(0)
        waiting.pop().cancel()  # and the others still get theirs
        found = [*await asyncio.gather(*waiting), await lookup.get(500)]
        await database.close()
        return found

    assert asyncio.run(main()) == [None, *range(2, 598, 2), 1000]
    assert sorted(asked) == [1, 44, 256]


def test_a_look_up_of_keys_finds_those_and_no_mix_of_their_parts(database):
    stored = list(product("ab", ("", "ann"), ("1", "n\0l\uffff"), (0, 1)))
    with database.transaction() as db:
        for profile, owner, key, at in stored:
            calls.add(db, CallRecord(profile, "echo", {}, owner=owner, key=key, key_index=at))
    with database.snapshot() as db:
        found = calls.with_keys(db, [stored[0], stored[-1], stored[0], ("c", "", "1", 0)])
    assert found.keys() == {stored[0], stored[-1]}
