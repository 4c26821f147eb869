"""Erasing a memory for good."""

import json
import sqlite3

import pytest
from sqlalchemy import select

from tests.users.traces import stored_bytes
from toolcrib.calls.record import CallRecord, for_log
from toolcrib.db.tables import memories, vectors
from toolcrib.features.memory.erasure import ERASED, Copies

pytestmark = pytest.mark.slow

OLD = 'Quillfeather said "grüß dich" to the zorblat'
NEW = "Quillfeather lives at the xylomarsh. " + "So it goes. " * 600 + "Ask for the vexwort."
WORDS = ["quillfeath", "zorblat", "xylomarsh", "vexwort", "grimtag"]


def found_in(data):
    return [word for word in WORDS if word.encode() in data.lower()]


def files_of(site):
    return b"".join(map(stored_bytes, site.home.data.glob("toolcrib.db*")))


def test_no_copy_is_left_and_no_import_brings_it_back(new_site, new_database):
    site = new_site(url := new_database()).start("--workers", 2)
    agent, denied = site.agent(), site.agent(allowed_tools=["echo"])
    kept = agent.ok("memory.add", text="The ferry leaves at noon")["id"]
    id = agent.ok("memory.add", text=OLD, tags=["grimtag"], key="first")["id"]
    agent.ok("memory.search", query="zorblat ferry")
    agent.ok("echo", message=f"I noted: {OLD}")
    agent.post("memory", json.dumps({"action": "add", "text": OLD})[:-1])
    agent.ok("memory.update", memory_id=id, text=NEW)
    denied.fails("memory.add", text=NEW)
    with site.database() as db:
        row = db.execute(select(memories).where(memories.c.id == id)).one()
        vector = {"seq": row.seq, "model": "m", "digest": row.digest, "data": b"vexwort"}
        db.execute(vectors.insert(), vector)
    vault = site.http.get("/operator/export/memories").content
    assert found_in(vault if url else files_of(site)) == WORDS
    agent.ok("memory.recall", limit=2)  # still in some worker's backlog

    erased = site.http.delete(f"/operator/memories/{id}").json()

    assert [call["tool"] for call in erased.pop("elsewhere")] == ["echo"]
    assert erased == {"status": "erased", "id": id, "calls_cleared": 7}
    if url is None:
        assert found_in(files_of(site)) == []
    assert site.http.post("/operator/import", content=vault).json()["added"] == 0
    for path in ("calls", "export/memories", "export/boundary_events", "memories?deleted=true"):
        assert found_in(site.http.get(f"/operator/{path}").content) == [], path
    assert site.http.post(f"/operator/memories/{id}/restore").status_code == 404
    found = agent.ok("memory.search", query="Quillfeather ferry")["memories"]
    assert [each["id"] for each in found] == [kept]
    assert "The ferry leaves at noon" in site.http.get("/operator/calls?tool=memory").text
    with site.database() as db:
        assert db.execute(select(vectors)).all() == []
        assert db.scalar(select(memories.c.revision).where(memories.c.id == id)) > row.revision


def test_pages_that_a_long_reader_kept_go_when_the_service_stops(new_site):
    site = new_site().start()
    agent = site.agent()
    id = agent.ok("memory.add", text=OLD)["id"]
    reader = sqlite3.connect(site.home.database, isolation_level=None)
    reader.executescript("BEGIN; SELECT count(*) FROM memories;")
    assert "backup" in site.http.delete(f"/operator/memories/{id}").json()["warning"]
    agent.ok("task_inbox.add", task="Go on")
    reader.close()
    site.stop()
    assert found_in(files_of(site)) == []


def test_other_tools_calls_lose_only_the_values_that_hold_the_text():
    copies = Copies("abc", ["yes", NEW])
    assert copies.erased_from(CallRecord("p", "echo", {"message": "yes"})) == {}
    assert copies.erased_from(CallRecord("p", "memory", {"text": "yes "}))["arguments"] == ERASED
    mail = for_log({"to": "ann", "body": f"Note: {NEW}"})
    assert copies.erased_from(CallRecord("p", "email", mail))["arguments"] == mail | {
        "body": ERASED
    }
    many = for_log({"memories": [NEW] * 30})
    assert copies.erased_from(CallRecord("p", "memory", many))["arguments"] == ERASED


def test_a_cut_off_add_goes_and_nothing_else_changes_in_silence(site):
    agent, held = site.agent(), site.agent(require_approval=["memory.add"])
    text = f"Zorblat {agent.id} of Quillfeather Lane owes the ferryman a coin"
    whole = json.dumps({"action": "add", "text": text})
    cut_off = [agent.post("memory", whole[:end]).json()["call_id"] for end in (38, -12)]
    items = [{"text": text, "tags": ["grimtag"]}, {"text": "The ferryman sails at noon"}]
    id = agent.ok("memory.bulk_add", memories=items)["stored"][0]["id"]
    agent.ok("memory.history", memory_id=id)
    unrelated = agent.call("memory.search", query="what sails at noon?")
    assert unrelated["result"]["count"] == 1
    waiting = held.ok("memory.add", text=text)["call_id"]

    def arguments(call_id):
        return site.get(f"/operator/calls/{call_id}")["arguments"]

    erased = site.http.delete(f"/operator/memories/{id}").json()

    assert [arguments(each) for each in cut_off] == [ERASED] * 2
    assert arguments(unrelated["call_id"])["query"] == "what sails at noon?"
    log = site.http.get("/operator/calls", params={"profile": agent.id}).content
    assert (found_in(log), log.count(b"The ferryman sails at noon")) == ([], 1)
    assert arguments(waiting)["text"] == text
    assert erased["remaining"] == [
        {"call_id": waiting, "profile": held.id, "tool": "memory", "state": "pending_approval"}
    ]
    done = site.http.post("/operator/memories/erase_calls", json={"call_ids": [waiting]}).json()
    assert done == {"erased": [waiting], "remaining": []}
    assert (arguments(waiting), held.state(waiting)["state"]) == (ERASED, "rejected")
