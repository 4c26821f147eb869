"""Memory that knows what is current: spans, expiry, replacement, history and changed facts."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.features.memory.test_users import texts
from tests.harness import eventually
from toolcrib.core import times
from toolcrib.core.errors import ToolError
from toolcrib.features.memory import store
from toolcrib.features.memory.recency import tells_of_change
from toolcrib.features.memory.scopes import Scope


@pytest.fixture
def agent(site):
    agent = site.agent()
    agent.change(wait=False, memory={"scopes": [agent.id]}, timezone="Asia/Tokyo")
    return agent


def operator(site, method, path, **body):
    return site.http.request(method, f"/operator/memories/{path}", json=body or None)


def ended(site, agent):
    return [m["id"] for m in site.get("/operator/memories", scope=agent.id, deleted=True)["items"]]


def test_a_long_history_has_the_newest_versions_that_fit_and_says_so(site):
    agent = site.agent()
    notes = [{"text": f"{n} " + "x" * 7000, "topic_id": "plan"} for n in range(12)]
    id = agent.ok("memory.bulk_add", memories=notes)["stored"][0]["id"]
    history = agent.ok("memory.history", memory_id=id)
    assert [each["version"] for each in history["versions"]] == list(range(12, 4, -1))
    assert "truncated" in history


def test_a_span_is_read_in_the_profiles_zone(site, agent):
    instants = ["2026-03-01T14:00:00Z", "2026-03-01T16:00:00Z", "2026-03-02T15:30:00Z"]
    lines = (
        {"id": f"{agent.id}{n}", "scope": agent.id, "text": f"note {n}", "created_at": at}
        for n, at in enumerate(instants)
    )
    site.http.post("/operator/import", content="\n".join(map(json.dumps, lines)))
    assert texts(agent.ok("memory.recall", since="2026-03-02", until="2026-03-02")) == ["note 1"]
    assert texts(agent.ok("memory.search", query="note", until="2026-03-01T23:30")) == ["note 0"]
    assert agent.ok("memory.recall", since="2026-03-01T15:00Z")["count"] == 2
    assert "such as 2026" in agent.fails("memory.recall", since="last week")["message"]
    assert "Swap" in agent.fails("memory.recall", since="2026-03-02", until="2026-03-01")["message"]


def test_an_expired_memory_leaves_every_result_and_can_be_restored(site, agent):
    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    id = agent.ok("memory.add", text="The lift is out of order today.", expires_at=soon)["id"]
    eventually(lambda: agent.ok("memory.recall")["count"] == 0)
    assert agent.ok("memory.search", query="lift")["count"] == 0
    assert agent.fails("memory.history", memory_id=id)["error"] == "NOT_FOUND"
    assert "similar" not in agent.ok("memory.add", text="Today the lift is out of order.")
    assert ended(site, agent) == [id]
    assert operator(site, "POST", f"{id}/restore").json()["expires_at"] is None
    assert agent.ok("memory.search", query="lift")["count"] == 2


def test_a_duplicate_keeps_its_twin_at_least_as_long(agent):
    shorter = [("2080-01-01", "2090-01-01"), ("1970-01-01T00:00:00Z", "2090-01-01")]
    for asked, kept in [("2090-01-01", "2090-01-01"), *shorter, (None, "")]:
        agent.ok("memory.add", text="On leave.", expires_at=asked)
        (memory,) = agent.ok("memory.recall")["memories"]
        assert memory.get("expires_at", "")[:10] == kept
    assert "has passed" in agent.ok("memory.add", text="Late.", expires_at="2020-01-01")["note"]


@pytest.mark.parametrize("end", ["2020-01-01", "1970-01-01T00:00:00Z"])
def test_ending_a_note_early_is_judged_as_deleting_it(plain_site, end):
    agent = plain_site.agent(rules=[{"tools": ["memory.delete"], "then": "deny"}])
    id = agent.ok("memory.add", text="On leave.")["id"]
    agent.fails("memory.add", text="Back.", replaces=id, expires_at=end)
    assert agent.ok("memory.recall")["count"] == 1


def test_a_note_replaces_another_and_the_history_keeps_both(site, agent):
    id = agent.ok("memory.add", text="Ann lives in Leeds.", expires_at="2090-01-01")["id"]
    reply = agent.call("memory.add", text="Ann lives in York.", replaces=id, source="call")
    assert (reply["result"]["status"], reply["result"]["id"]) == ("stored", id)
    (memory,) = agent.ok("memory.search", query="Ann")["memories"]
    assert (memory["text"], memory["source"]) == ("Ann lives in York.", "call")
    assert memory["updated_at"] > memory["created_at"]
    assert "expires_at" not in memory
    operator(site, "PATCH", id, text="Ann lives in Hull.").raise_for_status()
    versions = agent.ok("memory.history", memory_id=id)["versions"]
    assert [(v["version"], v["text"][13:]) for v in versions] == [
        *((3, "Hull."), (2, "York."), (1, "Leeds."))
    ]
    authors = [
        (v["changed_by"], v["call_id"]) for v in site.get(f"/operator/memories/{id}")["versions"]
    ]
    assert authors[:2] == [("operator", None), (agent.id, reply["call_id"])]
    assert agent.fails("memory.add", text="x", replaces="nothing")["error"] == "NOT_FOUND"


def test_a_call_is_judged_as_what_it_does(site):
    agent = site.agent()
    door = agent.ok("memory.add", text="Open.", topic_id="door")["id"]
    other = agent.ok("memory.add", text="Painted.")["id"]
    adds = {
        "update": [{"replaces": other}, {"topic_id": "door"}],
        "delete": [
            {"replaces": other, "topic_id": "door"},
            {"replaces": other, "expires_at": "2020-01-01"},
        ],
        "add": [{}],
    }
    for action, items in adds.items():
        agent.change(rules=[{"tools": [f"memory.{action}"], "then": "deny"}])
        for item in ({"text": "Shut.", **each} for each in items):
            assert agent.fails("memory.add", **item)["error"] == "PERMISSION_DENIED"
            assert (
                agent.fails("memory.bulk_add", memories=[7, item])["error"] == "PERMISSION_DENIED"
            )
    agent.change(rules=[], allowed_tools=["memory", "!memory.update", "!memory.delete"])
    assert agent.fails("memory.bulk_delete", memory_ids=[door])["error"] == "TOOL_NOT_ALLOWED"
    assert agent.fails("memory.add", text="Shut.", topic_id="door")["error"] == "TOOL_NOT_ALLOWED"
    assert agent.ok("memory.add", text="Open.", topic_id="door")["status"] == "duplicate"
    assert agent.ok("memory.add", text="Open.", topic_id="gate")["status"] == "stored"


def test_rules_and_fixed_arguments_reach_each_note_and_each_scope_read(site):
    rules = [
        {"tools": ["memory.add"], "when": "args.text.contains('PIN')", "then": "deny"},
        {"tools": ["memory.recall"], "when": "args.scope == 'shared'", "then": "deny"},
    ]
    agent = site.agent(rules=rules, arguments={"memory.add": {"category": "seen"}})
    assert "error" in agent.fails("memory.bulk_add", memories=["Fine.", "The PIN is 1."])
    agent.ok("memory.bulk_add", memories=[{"text": "Fine.", "category": "canon"}])
    assert agent.fails("memory.recall")["error"] == "PERMISSION_DENIED"
    assert agent.ok("memory.recall", scope=agent.id)["memories"][0]["category"] == "seen"


def test_an_edit_of_an_outdated_version_is_a_conflict(site, agent):
    id = agent.ok("memory.add", text="One.")["id"]
    agent.ok("memory.update", memory_id=id, text="Two.")
    assert operator(site, "PATCH", id, version=1, text="One.", tags=["a"]).status_code == 409
    assert operator(site, "PATCH", id, version=2, tags=["a"]).json()["text"] == "Two."


def test_ended_memories_are_pruned_with_their_versions(site, agent):
    old = {"scope": agent.id, "text": "Old.", "created_at": "1990-01-01T00:00:00Z"}
    then, now = "1991-01-01T00:00:00Z", times.iso(times.now())
    ends = [{"deleted_at": then}, {"expires_at": then}, {"deleted_at": now}, {}]
    lines = [{**old, "id": f"{agent.id}{n}", **end} for n, end in enumerate(ends)]
    site.http.post("/operator/import", content="\n".join(map(json.dumps, lines)))
    with site.database() as db:
        assert [store.prune(db, times.parse("1992-01-01"), 10) for _ in range(2)] == [2, 0]
    vault = site.http.get("/operator/export/memories").text
    assert [line["id"] in vault for line in lines] == [False, False, True, True]


@pytest.mark.parametrize(
    "body", [{"text": " "}, {"scope": "x"}, {"expires_at": "soon"}, {"text": None}]
)
def test_a_bad_edit_is_refused(site, agent, body):
    id = agent.ok("memory.add", text="One.")["id"]
    assert operator(site, "PATCH", id, **body).status_code == 422


def test_a_topic_never_has_two_live_notes(site, agent):
    first = agent.ok("memory.add", text="Open.", topic_id="door")["id"]
    operator(site, "POST", f"{first}/delete").raise_for_status()
    second = agent.ok("memory.add", text="Shut.", topic_id="door")["id"]
    assert operator(site, "POST", f"{first}/restore").json()["displaced"] == [second]
    assert texts(agent.ok("memory.recall")) == ["Open."]
    third = agent.ok("memory.add", text="Painted.")["id"]
    agent.ok("memory.add", text="Ajar.", topic_id="door", replaces=third)
    assert texts(agent.ok("memory.recall")) == ["Ajar."]
    assert ended(site, agent) == [first, second]


def test_the_items_of_a_bulk_add_build_on_each_other(agent):
    door = agent.ok("memory.add", text="Open.", topic_id="door")["id"]
    items = [
        {"text": "Gate shut.", "replaces": door, "topic_id": "gate"},
        {"text": "Door ajar.", "topic_id": "door"},
        {"text": "Gate open.", "topic_id": "gate"},
        {"text": "Gate gone.", "replaces": door},
    ]
    stored = agent.ok("memory.bulk_add", memories=items)["stored"]
    assert [each["id"] == door for each in stored] == [True, False, True, True]
    assert texts(agent.ok("memory.recall")) == ["Door ajar.", "Gate gone."]
    assert agent.ok("memory.history", memory_id=door)["count"] == 4


def test_a_new_memory_whose_id_is_taken_is_not_stored(site, agent):
    line = store.first_version(
        Scope(agent.id), id=agent.ok("memory.add", text="One.")["id"], text="Two."
    )
    with site.database() as db, pytest.raises(ToolError, match="Nothing was stored"):
        store.append(db, [line], store.Author())


def test_a_changed_fact_comes_first_and_its_add_names_the_old_one(agent):
    notes = ["The rent is 900.", "The garage costs 50."]
    old = agent.ok("memory.bulk_add", memories=notes)["stored"][0]["id"]
    added = agent.ok("memory.add", text=(new := "The rent went up to 950."))
    assert [(each["id"], each["may_be_outdated"]) for each in added["similar"]] == [(old, True)]
    for query, first in [("rent", new), ("What was the rent?", notes[0]), ("rent 900", notes[0])]:
        assert texts(agent.ok("memory.search", query=query, limit=1)) == [first], query


@pytest.mark.parametrize(
    ("old", "new", "outdates"),
    [
        ("I live in Oslo.", "I have just moved to Bergen.", True),
        ("The rent is 900 a month.", "The rent went up to 1,000.", True),
        ("Tom drives a red Volvo.", "Tom sold his Volvo.", True),
        ("I live in Oslo.", "My mother moved to Oslo.", False),
        ("Ann lives in Leeds.", "Bob moved to Leeds.", False),
        ("Ann lives in Leeds.", "Ann's sister moved to Leeds.", False),
        ("Ann lives in Leeds.", "Ann resides in Leeds.", False),
        ("Ann likes tea.", "Ann likes jazz.", False),
    ],
)
def test_which_notes_tell_of_a_change_to_which(old, new, outdates):
    assert tells_of_change(new, old) == outdates
