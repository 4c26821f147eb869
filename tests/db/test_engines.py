import pytest

from tests.harness import in_parallel
from toolcrib.core.errors import ToolcribError
from toolcrib.db import Database

HOST = "user:hunter2@127.0.0.1:6543/db"


@pytest.mark.parametrize(
    ("pasted", "options"),
    [
        (f"postgres://{HOST}?pgbouncer=true&connection_limit=1&schema=public", {}),
        (f"postgres://{HOST}?sslmode=require&supa=base-pooler.x", {"sslmode": "require"}),
        (f"psql 'postgresql://{HOST}?channel_binding=require'\n", {"channel_binding": "require"}),
        (f'"postgresql+asyncpg://{HOST}?ssl=true"', {"sslmode": "require"}),
        (f"jdbc:postgresql://{HOST}?ssl=verify-full", {"sslmode": "verify-full"}),
    ],
)
def test_a_providers_url_is_taken_as_it_is_pasted(pasted, options):
    pytest.importorskip("psycopg")
    url = Database(pasted).engine.url
    assert (url.password, url.port, url.database, url.query) == ("hunter2", 6543, "db", options)


@pytest.mark.parametrize(
    ("url", "fix"),
    [(f"postgres://{HOST}?sslmod=require", "sslmod'"), ("postgres://u:p@hunter2@localhost", "%40")],
)
def test_a_url_that_cannot_work_names_the_fix_and_no_password(url, fix):
    pytest.importorskip("psycopg")
    with pytest.raises(ToolcribError, match=fix) as error:
        Database(url)
    assert "hunter2" not in str(error.value)


def test_a_file_that_was_cut_to_nothing_is_not_taken_for_a_new_one(tmp_path):
    path = tmp_path / "toolcrib.db"
    in_parallel(lambda _: Database(f"sqlite:///{path}"), 8)
    path.write_bytes(b"")
    with pytest.raises(ToolcribError, match="cut to zero bytes"):
        Database(f"sqlite:///{path}")


def test_behind_pgbouncer_every_read_write_and_backup_works(postgres, new_site, tmp_path):
    with postgres.pooled(postgres.new_database()) as url:
        site = new_site(f"{url}?pgbouncer=true").start()
        agent = site.agent()

        def use(number):
            task_id = agent.ok("task_inbox.add", task="x", key=f"key {number}")["id"]
            return agent.ok("task_inbox.list", task_id=task_id)["count"]

        assert in_parallel(use, 120) == [1] * 120
        site.run("backup", tmp_path / "backup.zip")
        site.stop()
    assert "ERROR" not in site.log()
