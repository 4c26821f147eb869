"""The operator's routes, over HTTP, on both databases."""

import json

import pytest

from tests.harness import eventually

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def post(site, path, body=None, status=200):
    """As `curl -d` sends it."""
    content = b"" if body is None else json.dumps(body)
    response = site.http.post(f"/operator/{path}", content=content, headers=FORM)
    assert response.status_code == status, response.text
    return response.json()


def walk(site, path, **params):
    items, cursor = [], ""
    while cursor is not None:
        page = site.get(f"/operator/{path}", limit=2, cursor=cursor, **params)
        assert len(page["items"]) <= 2
        items, cursor = items + page["items"], page["next"]
    return items


def test_a_reply_reaches_the_sender_alone(site):
    asker, other = site.agent(), site.agent()
    sent = asker.ok("creator_inbox.send", subject="May I?", body="Please", needs_approval=True)
    message = post(site, f"inbox/{sent['id']}/reply", {"body": "Yes", "approved": True})
    assert message["status"] == "replied"
    (heard,) = asker.ok("creator_inbox.replies")["replies"]
    assert (heard["message_id"], heard["body"], heard["approved"]) == (sent["id"], "Yes", True)
    assert other.ok("creator_inbox.replies")["replies"] == []
    assert post(site, f"inbox/{sent['id']}/read")["status"] == "replied"


def test_the_inbox_is_paged_and_filtered(site):
    agent = site.agent()
    ids = [agent.ok("creator_inbox.send", subject=f"n{n}", body="b")["id"] for n in range(5)]
    post(site, f"inbox/{ids[1]}/read")
    assert [each["id"] for each in walk(site, "inbox", profile=agent.id)] == ids[::-1]
    assert [each["id"] for each in walk(site, "inbox", profile=agent.id, status="read")] == [ids[1]]


def test_a_rejection_keeps_its_reason_and_the_keys_name(site):
    agent = site.agent(require_approval=["echo"])
    call_id = agent.ok("echo", message="hi")["call_id"]
    assert [each["call_id"] for each in walk(site, "approvals", profile=agent.id)] == [call_id]
    key = post(site, "keys", {"operator": "night shift"})["key"]
    headers = {**FORM, "Authorization": f"Bearer {key}"}
    path = f"/operator/approvals/{call_id}/reject"
    record = site.http.post(path, content='{"reason": "Not now"}', headers=headers).json()
    assert (record["decided_by"], record["result"]["reason"]) == ("night shift", "Not now")
    post(site, f"approvals/{call_id}/approve", status=409)


def test_the_log_is_paged_and_filtered(site):
    agent = site.agent(allowed_tools=["echo"])
    good = [agent.call("echo", message=str(n))["call_id"] for n in range(3)]
    denied = agent.call("bash", command="ls")["call_id"]
    eventually(lambda: len(walk(site, "calls", profile=agent.id)) == 4)
    assert [c["call_id"] for c in walk(site, "calls", profile=agent.id, tool="echo")] == good[::-1]
    assert [c["call_id"] for c in walk(site, "calls", profile=agent.id, ok=False)] == [denied]


def test_a_long_page_comes_whole_and_is_described(site):
    agent, texts = site.agent(), [f"Größe {n}" for n in range(45)]
    for text in texts:
        agent.ok("task_inbox.add", task=text)
    page = site.get("/operator/tasks", profile=agent.id)
    assert ([each["task"] for each in page["items"]], page["next"]) == (texts[::-1], None)
    described = site.get("/openapi.json")["paths"]["/operator/tasks"]["get"]["responses"]["200"]
    assert described["content"]["application/json"]["schema"]["$ref"].endswith("/Page")


def test_a_failed_task_can_be_retried_once_it_has_failed(site):
    agent = site.agent(tasks={"lease_seconds": 900})
    ids = [post(site, "tasks", {"profile": agent.id, "task": f"t{n}"})["id"] for n in range(3)]
    post(site, f"tasks/{ids[0]}/retry", status=409)
    agent.ok("task_inbox.next")
    agent.ok("task_inbox.fail", task_id=ids[0], reason="No luck")
    assert [each["id"] for each in walk(site, "tasks", profile=agent.id)] == ids[::-1]
    assert ids[0] in [each["id"] for each in walk(site, "tasks", status="failed")]
    assert post(site, f"tasks/{ids[0]}/retry")["status"] == "pending"
    assert "t0" in json.dumps(agent.ok("task_inbox.next"))


def test_any_version_of_a_memory_can_be_restored(site):
    agent = site.agent()
    id = agent.ok("memory.add", text="The boat is red", tags=["boat"])["id"]
    agent.ok("memory.update", memory_id=id, text="The boat is green", tags=[])
    agent.ok("memory.delete", memory_id=id)
    assert walk(site, "memories", scope=agent.id) == []
    gone = walk(site, "memories", scope=agent.id, deleted=True, query="GREEN")
    assert [each["id"] for each in gone] == [id]
    assert post(site, f"memories/{id}/restore")["text"] == "The boat is green"
    restored = post(site, f"memories/{id}/restore", {"version": 1})
    assert [each["version"] for each in restored["versions"]] == [5, 4, 3, 2, 1]
    (found,) = agent.ok("memory.search", query="red boat", scope=agent.id)["memories"]
    assert (found["text"], found["tags"]) == ("The boat is red", ["boat"])
    post(site, f"memories/{id}/restore", {"version": 9}, status=404)


def test_memories_are_searched_a_page_at_a_time(site):
    agent = site.agent(memory={"scopes": ["pond", "field"]})
    texts = [f"Heron number {n}" for n in range(5)]
    agent.ok("memory.bulk_add", memories=[*texts, {"text": "A hare", "scope": "field"}])
    assert sorted(each["text"] for each in walk(site, "memories", query="heron")) == texts
    assert len(walk(site, "memories", profile=agent.id)) == 6


def test_a_key_works_until_it_is_revoked(site):
    agent = site.agent()
    made = post(site, "keys", {"profile": agent.id})
    headers = {"Authorization": f"Bearer {made.pop('key')}"}
    assert walk(site, "keys", profile=agent.id) == [made]
    assert agent.post("echo", {"message": "hi"}, headers).status_code == 200
    assert site.http.delete(f"/operator/keys/{made['id']}").status_code == 200
    eventually(lambda: agent.post("echo", {"message": "hi"}, headers).status_code == 401)


def test_every_route_needs_an_operator_key(plain_site):
    key = post(plain_site, "keys", {"profile": plain_site.agent().id})["key"]
    paths = plain_site.get("/openapi.json")["paths"]
    routes = [(verb, path) for path in paths if "/operator/" in path for verb in paths[path]]
    assert len(routes) > 20
    for verb, path in routes:
        for status, given in ((401, "nonsense"), (403, key)):
            headers = {"Authorization": f"Bearer {given}"}
            assert plain_site.http.request(verb, path, headers=headers).status_code == status, path


def test_a_file_comes_back_as_it_went_in(site):
    rows = [
        {"id": f"a/{n}", "from": "old", "subject": "Grüße", "created_at": "2025-01-01T00:00:00Z"}
        for n in range(3)
    ]
    body = "\n".join([*map(json.dumps, rows), "{broken"]).encode("utf-16")
    first, again = (site.http.post("/operator/import", content=body).json() for _ in range(2))
    assert (first["format"], first["added"], first["rejects"][0]["line"]) == ("inbox", 3, 4)
    assert (again["added"], again["known"]) == (0, 3)
    exported = map(json.loads, site.http.get("/operator/export/inbox").iter_lines())
    assert [row for row in exported if row["from"] == "old"] == rows
    assert post(site, "inbox/a%2F0/read")["status"] == "read"


@pytest.mark.parametrize(
    ("verb", "path", "body", "status", "says"),
    [
        ("GET", "inbox?cursor=x", "", 400, "cursor"),
        ("GET", "memories?query=a&cursor=x", "", 400, "cursor"),
        ("GET", "tasks?limit=1001", "", 422, "limit"),
        ("GET", "memories/%00", "", 404, "does not exist"),
        ("GET", "export/keys", "", 422, "boundary_events"),
        ("POST", "import", "hello", 400, "--data-binary"),
        ("POST", "import", "", 400, "--data-binary"),
        ("POST", "inbox/x/reply", '{"body": " "}', 422, "needs some text"),
        ("POST", "inbox/x/reply", '{"body": "\\ud800"}', 404, "no message"),
        ("POST", "inbox/x/reply", '{"body": "a", "aproved": true}', 422, "aproved"),
        ("POST", "tasks", "task=x", 400, "not JSON"),
        ("POST", "tasks", "[" * 5000 + "]" * 5000, 400, "nested"),
        ("POST", "tasks", '{"profile": "nobody", "task": "x"}', 404, "no profile"),
        ("POST", "approvals/x/approve?approved=false", "", 422, "no 'approved'"),
        ("POST", "keys?user=ann", '{"metrics": true}', 422, "no 'user'"),
        ("DELETE", "users?user=nobody&profile=one", "", 422, "no 'profile'"),
        ("GET", "calls?user=", "", 422, "blank"),
        ("GET", "tasks?user={{USER_ID}}", "", 422, "placeholder"),
        ("POST", "tasks/x/retry", "", 404, "no task"),
        ("POST", "keys", "{}", 422, "one of"),
        ("DELETE", "keys/x", "", 404, "No key"),
        ("DELETE", "memories/x", "", 404, "does not exist"),
        ("PATCH", "settings", "[]", 422, "dictionary"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_told_its_cause(site, verb, path, body, status, says):
    response = site.http.request(verb, f"/operator/{path}", content=body)
    assert response.status_code == status
    assert says in response.json()["message"]


@pytest.mark.parametrize("user", ["", "{{USER_ID}}"])
def test_an_unfilled_user_never_means_everyone(site, user):
    agent = site.agent()
    task = {"profile": agent.id, "task": "Private", "user": user}
    assert site.http.post("/operator/tasks", json=task).status_code == 422
    events = site.http.get(f"/profiles/{agent.id}/events", headers={"Toolcrib-User": user})
    assert events.status_code == 422
