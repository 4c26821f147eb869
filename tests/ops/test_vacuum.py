import sqlite3
from contextlib import closing

from tests.cli.inline import run


def test_it_removes_what_no_row_holds_and_keeps_the_rest(new_site):
    site = new_site()
    key = run(site, "keys", "create", "--metrics").stdout.split("_")[1]
    with site.home.occupied():  # as a server does
        assert "server is running" in run(site, "vacuum", check=False).stderr
    with closing(sqlite3.connect(site.home.database)) as db:
        db.executescript(f"""
            PRAGMA secure_delete = OFF;
            CREATE TABLE scraps AS SELECT '{"vexwort " * 50_000}' AS text;
            DROP TABLE scraps""")
    before = site.home.database.read_bytes()
    assert b"vexwort" in before

    assert "Rewrote" in run(site, "vacuum").stdout

    after = b"".join(path.read_bytes() for path in site.home.data.glob("toolcrib.db*"))
    assert b"vexwort" not in after
    assert len(after) < len(before)
    assert key in run(site, "keys", "list").stdout


def test_it_makes_no_database_and_leaves_postgresql_alone(new_site):
    site = new_site()
    assert "no database" in run(site, "vacuum", check=False).stderr
    assert not site.home.database.exists()
    site.env["TOOLCRIB_DATABASE_URL"] = "postgresql://127.0.0.1/unused"
    assert "VACUUM FULL" in run(site, "vacuum", check=False).stderr
