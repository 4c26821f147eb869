"""The keyword index follows a bulk change after its commit."""

import asyncio

from sqlalchemy import select

from tests.features.memory.test_users import texts
from toolcrib.core.profile import Profile
from toolcrib.db.tables import memories
from toolcrib.features.memory import keyword, store, vectors
from toolcrib.features.memory.arguments import BulkAdd, One
from toolcrib.features.memory.lines import first_version
from toolcrib.features.memory.scopes import Scope
from toolcrib.features.memory.tool import MemoryTool
from toolcrib.toolkit.context import Context


def commit_unindexed(site, lines):
    """What a crash leaves between a bulk change and its indexing."""
    with site.database() as db:
        store.append(db, lines, store.Author(), terms=None)


def found(agent, query):
    return sorted(texts(agent.ok("memory.search", query=query)))


def check_index(site):
    with site.database() as db:
        if db.dialect.name == "sqlite":
            check = "INSERT INTO memory_words (memory_words, rank) VALUES ('integrity-check', 1)"
            db.exec_driver_sql(check)


def test_a_bulk_change_is_indexed_in_several_writes_before_its_reply(site):
    agent = site.agent()
    notes = [" ".join(f"w{n}x{m}" for m in range(60)) for n in range(250)]
    ids = [each["id"] for each in agent.ok("memory.bulk_add", memories=notes)["stored"]]
    agent.ok("memory.bulk_delete", memory_ids=ids[:10])
    with site.database() as db:
        assert store.unindexed_scopes(db, [Scope(agent.id).key]) == {}
    assert found(agent, "w0x0 w10x0 w249x59") == [notes[10], notes[249]]
    check_index(site)


def test_the_next_search_finishes_what_a_crash_left_unindexed(site):
    agent = site.agent()
    scope = Scope(agent.id)
    pump, gate = (first_version(scope, text=f"The {it} is red.") for it in ("pump", "gate"))
    commit_unindexed(site, [pump, gate])
    assert found(agent, "red") == ["The gate is red.", "The pump is red."]
    gone = gate.next(deleted_at="2026-01-01T00:00:00Z")
    commit_unindexed(site, [pump.next(text="The pump is blue."), gone])
    check_index(site)
    assert found(agent, "red") == []
    assert found(agent, "blue") == ["The pump is blue."]
    check_index(site)


def test_terms_and_vectors_are_not_saved_over_a_later_change(site):
    agent = site.agent()
    scope = Scope(agent.id)
    commit_unindexed(site, [line := first_version(scope, text="The pump is red.")])
    with site.database() as db:
        vectors.save(db, "model", {line.id: vectors.Vector(line.text_digest, b"00")})
        assert store.UNINDEXED not in vectors.models_in_use(db)
        (row,) = store.unindexed(db, scope.key, store.revision(db), limit=10)
    agent.ok("memory.update", memory_id=line.id, text="The pump is blue.")
    with site.database() as db:
        store.save_terms(db, {(row.id, row.revision): keyword.in_scope(scope.key, "red")})
        assert "red" not in db.scalar(select(memories.c.terms).where(memories.c.id == line.id))
    assert found(agent, "blue") == ["The pump is blue."]
    check_index(site)


def test_a_user_with_long_notes_is_erased_whole(site):
    agent = site.agent(per_user=True)
    user = agent.as_user(agent.id)
    user.ok("memory.bulk_add", memories=[f"{n} " + "word " * 1500 for n in range(30)])
    site.http.delete("/operator/users", params={"user": agent.id}).raise_for_status()
    assert found(user, "word") == []
    check_index(site)


def test_a_profile_with_no_rules_is_judged_without_the_database():
    tool = MemoryTool(db=None, search=None, folders=None)
    ctx = Context(Profile(id="scout", allowed_tools=["memory"]))

    def actions(action, args):
        return [act.action for act in asyncio.run(tool.subjects(action, args, ctx))]

    assert actions("delete", One(memory_id="a")) == ["delete"]
    replacing = BulkAdd(memories=[{"text": "New.", "replaces": "a"}])
    assert actions("bulk_add", replacing) == ["bulk_add", "update"]
