"""Keeping, changing and listing memories. Ranking has tests of its own."""

import pytest

from tests.harness import in_parallel

PRIVATE_KEY = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow\n-----END RSA PRIVATE KEY-----"


@pytest.fixture
def agent(site):
    agent = site.agent()
    agent.change(wait=False, memory={"scopes": [f"{agent.id}-team", agent.id]})
    return agent


def texts(result):
    return [memory["text"] for memory in result["memories"]]


def test_a_memory_is_stored_in_the_callers_scope_and_found_at_once(agent):
    stored = agent.ok("memory.add", text="The heaters start at dusk.", tags=["power"])
    assert stored == {
        "status": "stored",
        "id": stored["id"],
        "scope": agent.id,
        "category": "other",
    }
    (found,) = agent.ok("memory.search", query="when does the heater start?")["memories"]
    assert set(found) == {
        *("id", "text", "scope", "category", "tags", "source", "created_at", "updated_at", "score")
    }
    assert (found["id"], found["tags"]) == (stored["id"], ["power"])
    assert agent.ok("memory.search", query="penguins")["count"] == 0


def test_the_same_text_in_the_same_scope_is_a_duplicate_until_it_is_deleted(agent):
    first = agent.ok("memory.add", text="One fact.")["id"]
    assert agent.ok("memory.add", text="One fact.\n") == {"status": "duplicate", "id": first}
    assert agent.ok("memory.add", text="One fact.", scope=f"{agent.id}-team")["status"] == "stored"
    assert agent.ok("memory.delete", memory_id=first) == {"status": "deleted", "id": first}
    assert agent.fails("memory.delete", memory_id=first)["error"] == "NOT_FOUND"
    assert agent.ok("memory.add", text="One fact.")["status"] == "stored"


def test_parallel_adds_on_two_workers_are_all_kept_and_twins_only_once(agent):
    in_parallel(lambda n: agent.ok("memory.add", text=f"fact {n % 50}"), 100)
    assert agent.ok("memory.recall", limit=200)["count"] == 50


def test_a_topic_has_one_live_memory(agent):
    first = agent.ok("memory.add", text="Two orders open.", topic_id="orders", tags=["shop"])
    second = agent.ok("memory.add", text="One order open.", topic_id="orders")
    assert second["id"] == first["id"]
    (memory,) = agent.ok("memory.recall")["memories"]
    assert (memory["text"], memory["tags"]) == ("One order open.", ["shop"])


def test_a_text_that_two_memories_share_is_a_duplicate_of_each(agent):
    topic = agent.ok("memory.add", text="Open.", topic_id="door")["id"]
    other = agent.ok("memory.add", text="Shut.")["id"]
    assert agent.ok("memory.add", text="Shut.", topic_id="door")["status"] == "stored"
    again = agent.ok("memory.add", text="Shut.", topic_id="door")
    assert again == {"status": "duplicate", "id": topic}
    moved = agent.ok("memory.bulk_add", memories=[{"text": "Ajar.", "topic_id": "door"}, "Shut."])
    assert moved["duplicates"] == [{"index": 1, "id": other}]


def test_an_update_changes_only_what_it_names(agent):
    memory_id = agent.ok("memory.add", text="The pump is red.", tags=["pump"], category="Plan")[
        "id"
    ]
    updated = agent.ok("memory.update", memory_id=memory_id, text="The valve is blue.")
    assert updated == {"status": "updated", "id": memory_id, "version": 2}
    assert agent.ok("memory.search", query="red")["count"] == 0
    (found,) = agent.ok("memory.search", query="blue")["memories"]
    assert (found["tags"], found["category"]) == (["pump"], "plan")
    agent.ok("memory.update", memory_id=memory_id, tags=[])
    assert agent.ok("memory.recall")["memories"][0]["tags"] == []
    assert agent.fails("memory.update", memory_id=memory_id)["error"] == "INVALID_ARGUMENTS"
    moved = agent.fails("memory.update", memory_id=memory_id, text="x", scope=f"{agent.id}-team")
    assert "cannot move" in moved["message"]


def test_bulk_add_reports_each_item(agent):
    items = [
        {"text": "alpha"},
        {"text": "alpha"},
        {"txt": "beta"},
        {"text": "gamma", "scope": "someone-else"},
        {"text": "delta", "tags": "a, b", "topic_id": "t", "source": None},
        {"text": "epsilon", "topic_id": "t"},
        7,
    ]
    result = agent.ok("memory.bulk_add", memories=items)
    assert [each["index"] for each in result["stored"]] == [0, 4, 5]
    assert result["duplicates"] == [{"index": 1, "id": result["stored"][0]["id"]}]
    assert [each["index"] for each in result["errors"]] == [2, 3, 6]
    assert sorted(texts(agent.ok("memory.recall"))) == ["alpha", "epsilon"]
    too_many = agent.fails("memory.bulk_add", memories=[{"text": "x"}] * 1001)
    assert "1000" in too_many["message"]


def test_recall_filters_and_pages_newest_first(agent):
    team = f"{agent.id}-team"
    for n in range(5):
        scope, tags = (team, ["Odd"]) if n % 2 else (agent.id, ["even_%"])
        agent.ok("memory.add", text=f"note {n}", scope=scope, tags=tags, category=f"c{n // 3}")
    seen, cursor = [], None
    for _ in range(3):
        result = agent.ok("memory.recall", limit=2, cursor=cursor)
        seen, cursor = seen + texts(result), result["next"]
    assert (seen, cursor) == ([f"note {n}" for n in (4, 3, 2, 1, 0)], None)
    assert texts(agent.ok("memory.recall", tags=["odd", "none"])) == ["note 3", "note 1"]
    assert texts(agent.ok("memory.recall", tags=["even", "%"])) == []
    assert texts(agent.ok("memory.recall", scope=team, category="c1")) == ["note 3"]
    assert texts(agent.ok("memory.search", query="note", category="c1", tags="odd")) == ["note 3"]
    assert agent.fails("memory.recall", cursor="x")["error"] == "INVALID_ARGUMENTS"


def test_long_memories_page_within_the_result_limit(agent):
    agent.ok("memory.bulk_add", memories=[{"text": f"{n} " + "x" * 7990} for n in range(12)])
    first = agent.ok("memory.recall")
    second = agent.ok("memory.recall", cursor=first["next"])
    assert len({*texts(first), *texts(second)}) == 12


def test_another_agents_memories_are_out_of_reach(site, agent):
    other = site.agent()
    theirs = other.ok("memory.add", text="The zanzibar code.")["id"]
    mine = agent.ok("memory.add", text="Mine.")["id"]
    assert agent.ok("memory.search", query="zanzibar")["count"] == 0
    assert agent.fails("memory.recall", scope=other.id)["error"] == "PERMISSION_DENIED"
    assert agent.fails("memory.add", text="x", scope=other.id)["error"] == "PERMISSION_DENIED"
    assert agent.fails("memory.update", memory_id=theirs, text="x")["error"] == "NOT_FOUND"
    assert agent.fails("memory.delete", memory_id=theirs)["error"] == "NOT_FOUND"
    assert agent.ok("memory.bulk_delete", memory_ids=[])["deleted_count"] == 0
    assert agent.ok("memory.bulk_delete", memory_ids=[theirs, mine, mine]) == {
        "status": "ok",
        "deleted_count": 1,
        "deleted": [mine],
        "not_found": [theirs],
    }
    assert texts(other.ok("memory.recall", scope=other.id)) == ["The zanzibar code."]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("POL-358", "Order POL-358 holds the seeds."),
        ("don't", "I don't water at noon."),
        ("a/b", "Run the a/b trial."),
        ("NOT", "It is NOT ready."),
        ("鍵", "温室の鍵は青い箱にある。"),
        ("теплица", "Теплица закрыта."),
        ("facade", "Check the façade."),
        ("after", "before\0after"),
    ],
)
def test_a_query_is_text_and_not_search_syntax(agent, query, text):
    agent.ok("memory.bulk_add", memories=[{"text": text}, {"text": "Unrelated words."}])
    assert texts(agent.ok("memory.search", query=query)) == [text]


def test_stray_punctuation_is_no_error(agent):
    for query in ['"', "*", "(x OR", "terms:x", "^", "\0", "", "x & | !"]:
        assert agent.ok("memory.search", query=query)["count"] == 0


@pytest.mark.parametrize(
    "secret", [PRIVATE_KEY, "sk-proj-" + "a1B2" * 8, "AKIA" + "A1" * 8, "4111 1111 1111 1111"]
)
def test_a_secret_is_refused_and_reaches_no_log(site, agent, secret):
    reply = agent.call("memory.add", text=f"Remember {secret} please")
    assert "secret" in reply["result"]["message"]
    logged = site.get(f"/operator/calls/{reply['call_id']}")
    assert logged["arguments"]["text"] == "Remember [redacted] please"
    assert agent.ok("memory.recall")["count"] == 0


def test_what_only_looks_like_a_secret_is_kept(agent):
    harmless = [
        "Ring bearer",
        "It happened at 1766650000008.",
        "Parcel 4111 1111 1111 1112",
        "task-list-for-the-north-greenhouse-2026",
        "sk-learn-is-a-machine-learning-library",
    ]
    result = agent.ok("memory.bulk_add", memories=[{"text": text} for text in harmless])
    assert result["errors"] == []


@pytest.mark.slow
def test_settings_can_allow_secrets(new_site):
    site = new_site(settings={"tool_config": {"memory": {"refuse_secrets": False}}}).start()
    assert site.agent().ok("memory.add", text=PRIVATE_KEY)["status"] == "stored"
