import sqlite3
from contextlib import closing


def test_it_removes_what_no_row_holds_and_keeps_the_rest(new_site):
    site = new_site().start()
    agent = site.agent()
    ids = [agent.ok("memory.add", text=text)["id"] for text in ("A zorblat", "The ferry is late")]
    site.http.delete(f"/operator/memories/{ids[0]}")
    assert "server is running" in site.run("vacuum", check=False).stderr
    site.stop()
    with closing(sqlite3.connect(site.home.database)) as db:
        db.executescript(f"""
            PRAGMA secure_delete = OFF;
            CREATE TABLE scraps AS SELECT '{"vexwort " * 50_000}' AS text;
            DROP TABLE scraps""")
    before = site.home.database.read_bytes()
    assert b"vexwort" in before

    assert "Rewrote" in site.run("vacuum").stdout

    after = b"".join(path.read_bytes() for path in site.home.data.glob("toolcrib.db*"))
    assert b"vexwort" not in after and b"zorblat" not in after
    assert len(after) < len(before)
    site.start()
    assert [each["id"] for each in agent.ok("memory.search", query="ferry")["memories"]] == ids[1:]


def test_it_makes_no_database_and_leaves_postgresql_alone(new_site):
    site = new_site()
    assert "no database" in site.run("vacuum", check=False).stderr
    assert not site.home.database.exists()
    site.env["TOOLCRIB_DATABASE_URL"] = "postgresql://127.0.0.1/unused"
    assert "VACUUM FULL" in site.run("vacuum", check=False).stderr
