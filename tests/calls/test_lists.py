import json

import pytest

from tests.calls.steps import decide
from tests.harness import eventually
from toolcrib.calls import list_store
from toolcrib.calls.record import for_log

KEY = "sk-proj-" + "A1b2C3d4" * 5


def test_the_log_and_the_approvals_take_the_same_filters(site):
    agent = site.agent(require_approval=["echo"])
    made = [("ann", "a", "Crème 50%"), ("ann", "b", "two"), ("bo", "a", 'say "three"')]
    ids = [agent.as_user(*who).call("echo", message=text)["call_id"] for *who, text in made]
    second = site.get(f"/operator/calls/{ids[1]}")["started_at"]
    for path in ("/operator/calls", "/operator/approvals"):
        for only, expected in [
            ({}, [2, 1, 0]),
            ({"user": "ann"}, [1, 0]),
            ({"conversation": "a"}, [2, 0]),
            ({"user": "ann", "conversation": "a", "tool": "echo"}, [0]),
            ({"since": second}, [2, 1]),
            ({"until": second}, [0]),
            ({"query": "CRème"}, [0]),
            ({"query": "%"}, [0]),
            ({"query": '"three"'}, [2]),
            ({"order": "oldest", "cursor": ids[0]}, [1, 2]),
        ]:
            items = site.get(path, profile=agent.id, **only)["items"]
            assert [ids.index(item["call_id"]) for item in items] == expected, only
        assert site.get(path, profile=agent.id, order="oldest", limit=2)["next"] == ids[1]
        assert site.http.get(path, params={"since": "yesterday"}).status_code == 422
    decide(site, ids[0], "reject")
    agent.fails("memory.add")
    listed = lambda **only: site.get("/operator/calls", profile=agent.id, **only)["items"]  # noqa: E731
    assert [row["error"] for row in listed(state="rejected")] == ["REJECTED"]
    assert len(listed(state="pending_approval")) == 2
    (row,) = eventually(lambda: listed(state="done"))
    assert (row["action"], row["error"]) == ("add", "INVALID_ARGUMENTS")


def test_a_text_search_reads_a_bounded_part_of_the_log_and_goes_on(plain_site, monkeypatch):
    monkeypatch.setattr(list_store, "SEARCHED_ROWS", 2)
    agent = plain_site.agent()
    ids = [agent.call("echo", message=text)["call_id"] for text in ["needle", *"abcdef", "needle"]]
    plain_site.get("/operator/calls")
    only, pages = list_store.Filter(profile=agent.id, query="needle"), []
    with plain_site.database() as db:
        while not pages or only.cursor:
            found, only.cursor = list_store.page(db, only)
            pages.append([entry.id for entry in found])
    assert pages == [[ids[-1]], [], [ids[0]]]


def test_a_page_of_large_calls_ends_early_and_next_goes_on(site, monkeypatch):
    monkeypatch.setattr(list_store, "PAGE_BYTES", 80_000)
    agent = site.agent()
    ids = [agent.call("echo", key=f"{n}", message="x" * 30_000)["call_id"] for n in range(5)]
    only, pages = list_store.Filter(profile=agent.id, order="oldest"), []
    with site.database() as db:
        while not pages or only.cursor:
            found, only.cursor = list_store.page(db, only)
            pages.append([entry.id for entry in found])
    assert pages == [ids[:3], ids[3:]]


def test_a_list_shows_an_excerpt_of_long_arguments_and_the_whole_runs(site):
    agent = site.agent(require_approval=["write_file"])
    content = f"{KEY} " + "line\n" * 400_000
    call_id = agent.call("write_file", path="big.txt", content=content)["call_id"]
    for path in ("/operator/approvals", "/operator/calls"):
        (row,) = site.get(path, profile=agent.id)["items"]
        assert (row["truncated"], row["arguments"]["path"]) == (True, "big.txt")
        assert len(json.dumps(row)) < 120_000
    whole = site.get(f"/operator/approvals/{call_id}")["arguments"]["content"]
    assert whole == content
    assert decide(site, call_id).json()["ok"] is True
    assert KEY not in json.dumps(site.get(f"/operator/calls/{call_id}"))
    assert agent.ok("search_files", pattern=KEY)["matches"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (KEY, {}),
        (f"functions.{KEY}", {}),
        ("echo", {KEY: 1}),
        ("echo", {"message": {KEY: {KEY: 1}}}),
    ],
)
def test_a_key_given_as_a_name_stays_out_of_the_log(plain_site, tool, arguments):
    agent = plain_site.agent(policy={"calls_per_minute": 1})
    assert [agent.post(tool, arguments).status_code for _ in range(2)] == [200, 429]
    assert len(plain_site.get("/operator/calls", profile=agent.id)["items"]) == 2
    with plain_site.database() as db:
        rows = [db.exec_driver_sql(f"SELECT * FROM {t}").all() for t in ("calls", "call_counts")]
    stored = [tuple(row) for row in sum(rows, []) if agent.id in row]  # noqa: RUF017
    assert KEY[:28] not in str(stored) + plain_site.log()


def test_a_secret_field_stays_hidden_in_an_object_too_wide_to_keep_its_shape():
    value = 1
    for _ in range(4):
        value = {f"k{n}": value for n in range(19)}
    assert "hunter2" not in for_log({"password": "hunter2", **value})
