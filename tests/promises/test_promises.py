import json
import sqlite3
from contextlib import closing

import pytest

import toolcrib
from tests.promises import stored


def missing(then, now, where=""):
    """Whatever was stored then, and has gone or changed."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from missing(value, now.get(key), f"{where}/{key}")
    elif isinstance(then, list) and isinstance(now, list):
        for item in then:
            if all(any(missing(item, other, where)) for other in now):
                yield f"{where}: {item}"
    elif then != now:
        yield where or "/"


def test_the_public_names_are_few():
    assert toolcrib.__all__ == [
        *("Args", "Caller", "Context", "File", "Tool", "ToolError", "action", "create_app")
    ]


OLDEST, *LATER = sorted(path.stem for path in stored.FOLDER.glob("*.sql"))


@pytest.mark.parametrize(
    "revision", [OLDEST, *(pytest.param(each, marks=pytest.mark.slow) for each in LATER)]
)
def test_a_database_of_each_released_format_opens_whole(new_site, revision):
    site = new_site(settings=stored.SETTINGS)
    site.home.data.mkdir()
    with closing(sqlite3.connect(site.home.database)) as db:
        db.executescript((stored.FOLDER / f"{revision}.sql").read_text("utf-8"))
    then = json.loads((stored.FOLDER / f"{revision}.json").read_text())
    assert all(then.values())
    assert list(missing(then, stored.seen(site.start()))) == []

    agent = site.agent("keeper")
    assert agent.ok("memory.search", query="green gate")["memories"][0]["tags"] == ["gate"]
    assert agent.ok("task_inbox.next")["task"]["task"] == "Waiting"
    assert agent.ok("creator_inbox.replies")["count"] == 2
