import json
import sqlite3
from contextlib import closing

import pytest

import toolcrib
from tests.promises import stored
from tests.promises.surface import RELEASED, breaks, surface
from toolcrib.db.migrate import revisions


@pytest.mark.parametrize("snapshot", RELEASED, ids=lambda path: path.stem)
def test_nothing_that_was_released_has_gone(snapshot):
    assert list(breaks(json.loads(snapshot.read_text()), surface())) == []


def test_a_removal_or_a_new_demand_is_noticed_and_an_addition_is_not():
    released = {"python": ["a"], "tools": {"t": {"properties": {"x": {}}}}}
    wider = {"python": ["a", "b"], "tools": {"t": {"properties": {"x": {}, "y": {}}}}}
    narrower = {"python": ["b"], "tools": {"t": {"properties": {"y": {}}, "required": ["y"]}}}
    assert list(breaks(released, wider)) == []
    assert len(list(breaks(released, narrower))) == 3


def test_the_public_names_are_few():
    assert toolcrib.__all__ == [
        *("Args", "Caller", "Context", "File", "Tool", "ToolError", "action", "create_app")
    ]


@pytest.mark.parametrize("revision", revisions())
def test_a_database_of_each_released_format_opens_whole(new_site, revision):
    site = new_site(settings=stored.SETTINGS)
    site.home.data.mkdir()
    with closing(sqlite3.connect(site.home.database)) as db:
        db.executescript((stored.FOLDER / f"{revision}.sql").read_text("utf-8"))
    then = json.loads((stored.FOLDER / f"{revision}.json").read_text())
    assert all(then.values())
    assert list(breaks(then, stored.seen(site.start()))) == []

    agent = site.agent("keeper")
    assert agent.ok("memory.search", query="green gate")["memories"][0]["tags"] == ["gate"]
    assert agent.ok("task_inbox.next")["task"]["task"] == "Waiting"
    assert agent.ok("creator_inbox.replies")["count"] == 2
