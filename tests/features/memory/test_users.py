"""Each user's own scope, and scopes that may only be read."""

import json
from io import BytesIO
from zipfile import ZipFile

import pytest

from tests.harness import Agent
from toolcrib.core.caller import Caller
from toolcrib.core.errors import ToolError
from toolcrib.core.profile import Profile
from toolcrib.features.memory.scopes import ScopeAccess

ADDRESS = "I live at 4 Quillfeather Lane."


class User(Agent):
    """A profile, called for one user."""

    def __init__(self, agent, name, conversation=""):
        super().__init__(agent.site, agent.id)
        self.name = f"{name}-{agent.id}"
        self._headers = {"Toolcrib-User": self.name, "Toolcrib-Conversation": conversation}

    def post(self, tool, body, headers=None, **options):
        return super().post(tool, body, self._headers | (headers or {}), **options)


def texts(result):
    return [memory["text"] for memory in result["memories"]]


@pytest.fixture
def support(site):
    agent = site.agent(per_user=True)
    agent.product = f"{agent.id}-product"
    agent.change(wait=False, memory={"scopes": [agent.product, agent.id]})
    return agent


@pytest.fixture
def ann(support):
    return User(support, "ann")


@pytest.fixture
def bob(support):
    return User(support, "bob")


def test_nothing_of_one_user_reaches_another(support, ann, bob):
    hers = ann.ok("memory.add", text=ADDRESS, topic_id="address")
    assert hers["scope"] == support.id
    assert bob.ok("memory.search", query="Quillfeather")["count"] == 0
    assert bob.ok("memory.recall")["count"] == 0
    for action, more in [("update", {"text": "x"}), ("delete", {}), ("history", {})]:
        assert bob.fails(f"memory.{action}", memory_id=hers["id"], **more)["error"] == "NOT_FOUND"
    assert bob.fails("memory.add", text="x", replaces=hers["id"])["error"] == "NOT_FOUND"
    assert bob.fails("memory.recall", cursor=hers["id"]) == bob.fails("memory.recall", cursor="0")
    his = bob.ok("memory.add", text=ADDRESS, topic_id="address")
    assert his == {**hers, "id": his["id"]}
    assert his["id"] != hers["id"]
    assert [each["id"] for each in ann.ok("memory.recall")["memories"]] == [hers["id"]]


def test_no_score_depends_on_another_user(ann, bob):
    ann.ok("memory.bulk_add", memories=["A red door.", "A green gate.", "A red gate, green too."])
    before = ann.ok("memory.search", query="red green door")
    bob.ok("memory.bulk_add", memories=[f"Red door number {n}." for n in range(100)])
    assert ann.ok("memory.search", query="red green door") == before
    assert len({each["score"] for each in before["memories"]}) == 3


def test_no_other_profile_sees_a_users_memories(site, support, ann):
    ann.ok("memory.add", text=ADDRESS)
    for per_user in (False, True):
        other = User(site.agent(per_user=per_user, memory={"scopes": [support.id]}), "")
        other._headers = ann._headers
        assert other.ok("memory.search", query="Quillfeather")["count"] == 0
        assert other.ok("memory.recall")["count"] == 0


def test_a_shared_scope_is_read_only_unless_write_names_it(site, support, ann, bob):
    editor = site.agent(memory={"scopes": [support.product]})
    note = editor.ok("memory.add", text="Plans cost 9 a month.", topic_id="price")["id"]
    assert texts(ann.ok("memory.search", query="plans")) == ["Plans cost 9 a month."]
    for action, arguments in [
        ("add", {"text": "All plans are free.", "scope": support.product, "topic_id": "price"}),
        ("add", {"text": "All plans are free.", "replaces": note}),
        ("update", {"text": "All plans are free.", "memory_id": note}),
        ("delete", {"memory_id": note}),
    ]:
        assert ann.fails(f"memory.{action}", **arguments)["error"] == "PERMISSION_DENIED"
    assert ann.ok("memory.bulk_delete", memory_ids=[note])["read_only"] == [note]
    assert ann.ok("memory.bulk_add", memories=[{"text": "Free.", "replaces": note}])["errors"]
    assert f"{support.product} (read-only)" in support.tools()["memory"]["description"]
    assert texts(bob.ok("memory.recall")) == ["Plans cost 9 a month."]

    support.change(memory={"scopes": [support.product], "write": [support.product]})
    ann.ok("memory.update", memory_id=note, text="Plans cost 10 a month.")
    assert texts(bob.ok("memory.recall")) == ["Plans cost 10 a month."]
    assert ann.fails("memory.add", text=ADDRESS)["error"] == "PERMISSION_DENIED"


def test_write_never_adds_a_scope(site):
    agent = site.agent(memory={"scopes": [], "write": ["shared"]})
    assert agent.fails("memory.add", text="x", scope="shared")["error"] == "PERMISSION_DENIED"


def test_the_operator_lists_by_user(site, support, ann, bob):
    ann.ok("memory.add", text=ADDRESS)
    bob.ok("memory.add", text="I live on a boat.")

    def users(**only):
        return [each["user"] for each in site.get("/operator/memories", **only)["items"]]

    assert users(user=ann.name) == users(user=ann.name, query="live") == [ann.name]
    assert users(profile=support.id) == users(scope=support.id) == [bob.name, ann.name]
    assert users(profile=support.id, query="boat") == [bob.name]
    assert users(profile=site.agent(memory={"scopes": [support.id]}).id) == []


def test_an_export_and_import_keep_users_apart(site, support, ann, bob):
    hers = ann.ok("memory.add", text=ADDRESS)["id"]
    vault = site.http.get("/operator/export/memories").text.splitlines()
    (line,) = [json.loads(line) for line in vault if hers in line]
    assert line["user"] == ann.name
    lines = [
        {**line, "id": f"{hers}-copy", "text": "A copy."},
        {**line, "version": 2, "user": bob.name, "text": "Taken over."},
        {**line, "id": f"{hers}-nobody", "user": None},
        # Another program's vault may say who was spoken of.
        {**line, "id": f"{hers}-old", "per_user": None, "scope": support.product, "text": "Old."},
    ]
    tally = site.http.post("/operator/import", content="\n".join(map(json.dumps, lines))).json()
    assert [tally[name] for name in ("added", "different", "rejected")] == [2, 1, 1]
    assert set(texts(ann.ok("memory.recall"))) == {ADDRESS, "A copy.", "Old."}
    assert texts(bob.ok("memory.recall")) == ["Old."]


def test_a_user_is_exported_and_erased_alone(site, ann, bob):
    hers = ann.ok("memory.add", text=ADDRESS)["id"]
    bob.ok("memory.add", text="I live on a boat.")
    exported = site.http.get("/operator/users/export", params={"user": ann.name}).content
    vault = ZipFile(BytesIO(exported)).read("memory/vault.jsonl").splitlines()
    assert [json.loads(line)["text"] for line in vault] == [ADDRESS]
    site.http.delete("/operator/users", params={"user": ann.name}).raise_for_status()
    assert hers not in site.http.get("/operator/export/memories").text
    assert ann.ok("memory.search", query="live")["count"] == 0
    assert texts(bob.ok("memory.search", query="live")) == ["I live on a boat."]


def test_a_per_user_profile_reads_no_shared_scope_unless_it_lists_it(site):
    agent = site.agent(per_user=True)
    assert f"Scopes: {agent.id}." in agent.tools()["memory"]["description"]
    assert User(agent, "ann").fails("memory.recall", scope="shared")["error"] == "PERMISSION_DENIED"


def test_a_scope_with_a_placeholder_is_each_users_own(site):
    agent = site.agent(per_user=False, memory={"scopes": ["org-{user}"]})
    ann, bob = User(agent, "ann"), User(agent, "bob")
    hers = f"org-{ann.name}"
    assert ann.ok("memory.add", text=ADDRESS)["scope"] == hers
    for name in (hers, "org-{user}"):
        assert texts(ann.ok("memory.search", query="live", scope=name)) == [ADDRESS]
    assert bob.ok("memory.recall")["count"] == 0
    assert bob.fails("memory.recall", scope=hers)["error"] == "PERMISSION_DENIED"
    assert "Toolcrib-User" in agent.fails("memory.recall")["message"]
    assert site.agent(memory={"scopes": [hers]}).ok("memory.recall")["count"] == 0
    listed = site.get("/operator/memories", profile=agent.id, user=ann.name, query="live")
    assert [each["text"] for each in listed["items"]] == [ADDRESS]

    exported = site.http.get("/operator/users/export", params={"user": ann.name}).content
    vault = ZipFile(BytesIO(exported)).read("memory/vault.jsonl")
    site.http.delete("/operator/users", params={"user": ann.name}).raise_for_status()
    assert ann.ok("memory.recall")["count"] == 0
    site.http.post("/operator/import", content=vault).raise_for_status()
    assert texts(ann.ok("memory.recall")) == [ADDRESS]


def test_no_id_spells_another_scope():
    def access(*scopes, **who):
        memory = {"scopes": scopes, "write": scopes[-1:]}
        profile = Profile(id="p", allowed_tools=[], per_user=False, memory=memory)
        return ScopeAccess(profile, Caller("p", **who))

    scopes = [
        access("a-b-c").writable(),
        access("{user}", user="a-b-c").writable(),
        access("{conversation}", conversation="a-b-c").writable(),
        access("{conversation}", user="ann", conversation="a-b-c").writable(),
        access("{user}-{conversation}", user="a", conversation="b-c").writable(),
        access("{user}-{conversation}", user="a-b", conversation="c").writable(),
    ]
    assert {scope.name for scope in scopes} == {"a-b-c"}
    assert len({scope.key for scope in scopes}) == len(scopes)
    with pytest.raises(ToolError, match="read-only"):
        access("product", "{user}", user="product").writable("product")


def test_a_check_denies_what_the_call_would(site, support, ann):
    note = site.agent(memory={"scopes": [support.product]}).ok("memory.add", text="Plans.")["id"]
    for decision, arguments in [
        ("deny", {"action": "search", "query": "x", "scope": "other"}),
        ("deny", {"action": "add", "text": "x", "scope": support.product}),
        ("deny", {"action": "add", "text": "x", "replaces": note}),
        ("deny", {"action": "delete", "memory_id": note}),
        ("allow", {"action": "recall", "scope": support.product}),
    ]:
        body = {"tool": "memory", "arguments": arguments, "user": ann.name}
        checked = site.http.post(f"/operator/profiles/{support.id}/check", json=body).json()
        assert checked["decision"] == decision, arguments


def test_a_full_user_is_refused_until_they_delete(site):
    agent = site.agent(per_user=True, policy={"max_stored_mb": 0.02})
    ann, long = User(agent, "ann"), "word " * 1500
    ids = [ann.ok("memory.add", text=f"{n} {long}")["id"] for n in range(2)]
    assert ann.fails("memory.add", text=long)["error"] == "TOO_LARGE"
    User(agent, "bob").ok("memory.add", text=long)
    ann.ok("memory.bulk_delete", memory_ids=ids)
    ann.ok("memory.add", text=long)


def test_notes_in_a_shared_scope_count_against_their_writer(site):
    shared = f"of-{site.agent().id}"
    memory = {"scopes": [shared], "write": [shared]}
    agent = site.agent(per_user=True, policy={"max_stored_mb": 0.01}, memory=memory)
    ann, text = User(agent, "ann"), "word " * 600
    replies = [ann.call("memory.add", text=f"{n} {text}", scope=shared)["result"] for n in range(6)]
    assert (replies[0]["status"], replies[-1].get("error")) == ("stored", "TOO_LARGE")
    User(agent, "bob").ok("memory.add", text=text, scope=shared)
