import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import Site, eventually, in_parallel
from tests.users.traces import erase, export, traces
from toolcrib.auth import erasures
from toolcrib.core.caller import user_folder
from toolcrib.db import tables
from toolcrib.db.rows import digest
from toolcrib.ops.users.store import TABLES

pytestmark = pytest.mark.slow

GATED = '''
import asyncio
from pathlib import Path

from toolcrib import Args, File, Tool, action


class Gate(Args):
    path: str


async def until_opened(args):
    Path(f"{args.path}.reached").touch()
    while not Path(args.path).exists():
        await asyncio.sleep(0.02)


class Gated(Tool):
    """Waits until a file exists, then answers with that file's text."""

    name = "gated"

    @action(effect="read")
    async def look(self, args: Gate, ctx):
        """Long enough to be cut, and so to be kept in a file."""
        await until_opened(args)
        return Path(args.path).read_text() * 20_000

    @action(effect="external")
    async def send(self, args: Gate, ctx):
        """With a file."""
        await until_opened(args)
        return [Path(args.path).read_text(), File(Path(args.path).read_bytes(), "text/plain", "a")]

    @action(effect="write")
    async def keep(self, args: Gate, ctx):
        """Commits with its log row."""
        await until_opened(args)
        return await ctx.commit(lambda db: Path(args.path).read_text())
'''


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database):
    site = Site(tmp_path_factory.mktemp("home"), new_database())
    site.write("tools/gated.py", GATED)
    yield site.start("--workers", 2)
    site.stop()


def word():
    """One word to any index, and unlike any other."""
    return "".join(secrets.choice("bcdfghjklmnpqrtvwxz") for _ in range(14))


def use_everything(agent, text):
    """Returns the id of a held call."""
    memory = agent.ok("memory.add", text=f"I live at {text}", key=text)["id"]
    agent.ok("memory.update", memory_id=memory, text=f"I moved to {text}")
    agent.ok("memory.search", query=text)
    agent.ok("task_inbox.add", task=text)
    agent.ok("task_inbox.add", task=text, repeat="* * * * *")
    agent.ok("continuation_update.append", content=text)
    agent.ok("runtime_info")
    message = agent.ok("creator_inbox.send", subject=text, body=text)["id"]
    assert agent.site.http.post(f"/operator/inbox/{message}/reply", json={"body": text}).is_success
    agent.ok("write_file", path="notes.txt", content=text)
    agent.ok("bash", command=f"echo {text} | tee $HOME/a $TMPDIR/b")
    agent.ok("bash", command=f"while echo {text} | tee -a log; do sleep 0.1; done", background=True)
    assert agent.request("POST", "said", json={"text": f"Write to {text}@example.com"}).is_success
    return agent.call("echo", message=text)["call_id"]


def test_export_holds_one_users_data_and_erasure_leaves_none_of_it(site):
    rules = [{"tools": ["echo"], "when": "!vouched(args.message)", "then": "ask"}]
    agent = site.agent(per_user=True, rules=rules)
    ann, bob, her_text, his_text, her_chat = (word() for _ in range(5))
    her, him = agent.as_user(ann, her_chat, own_key=True), agent.as_user(bob, "chat")
    held = use_everything(her, her_text)
    use_everything(him, his_text)

    files = export(site, ann)
    holding = " ".join(name for name, data in files.items() if her_text.encode() in data)
    for part in ("calls", "memories", "tasks", "messages", "replies", "continuation", "notes.txt"):
        assert part in holding
    for foreign in (bob, his_text, her.headers["Authorization"][-30:]):
        assert foreign not in str(files)
    assert b"digest" not in files["tables/keys.jsonl"]
    assert json.loads(files["tables/tasks.jsonl"].splitlines()[0])["created_at"][:2] == "20"

    logged = len(site.get("/operator/calls", profile=agent.id, limit=1000)["items"])
    rows = erase(site, ann)["rows"]
    assert (rows["keys"], rows["memories"]) == (1, 1)
    assert traces(site, ann, her_text, her_chat) == []
    assert [place for place in traces(site, user_folder(ann)) if "toolcrib.db" not in place] == [
        "erasures"
    ]
    assert len(site.get("/operator/calls", profile=agent.id, limit=1000)["items"]) == logged
    assert site.http.post(f"/operator/approvals/{held}/approve").status_code == 409
    eventually(lambda: her.request("GET", "tools").status_code == 401, 10)
    assert his_text in str(him.ok("memory.search", query=his_text))
    assert him.ok("bash_job.list")["jobs"][0]["running"] is True

    again = agent.as_user(ann)
    assert again.ok("memory.search", query=her_text)["memories"] == []
    assert again.ok("memory.add", text="A new start")["id"]
    erase(site, bob)
    with site.database() as db:
        assert db.execute(tables.conversation_values.select()).all() == []


@pytest.mark.parametrize("action", ["look", "send", "keep"])
def test_a_call_that_outlasts_the_erasure_leaves_nothing(site, tmp_path, action):
    user, text, gate = word(), word(), tmp_path / "gate"
    agent = site.agent(per_user=True).as_user(user)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(agent.call, f"gated.{action}", path=str(gate))
        eventually((tmp_path / "gate.reached").exists)
        site.http.delete("/operator/users", params={"user": user})  # 404, if no row is stored yet
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").rename(gate)
        reply = call.result()
    assert reply["ok"] is (action != "keep"), reply
    record = site.get(f"/operator/calls/{reply['call_id']}")
    assert (record["tool"], record["user"], record["result"]) == ("gated", None, None)
    eventually(lambda: traces(site, user, text) == [])


def test_reads_that_wait_in_any_workers_backlog_lose_their_text(site):
    user, text = word(), word()
    agent = site.agent().as_user(user)
    ids = in_parallel(lambda _: agent.call("echo", message=text)["call_id"], 40)
    erase(site, user)
    assert {site.get(f"/operator/calls/{each}")["user"] for each in ids} == {None}
    assert traces(site, user, text) == []


def test_an_interrupted_erasure_refuses_changes_until_a_worker_finishes_it(site):
    user, text = word(), word()
    agent = site.agent(per_user=True, require_approval=["echo"]).as_user(user)
    agent.ok("write_file", path="notes.txt", content=text)
    with site.database() as db:
        erasures.begin(db, user)
    assert agent.fails("memory.add", text=text)["error"] == "CONFLICT"
    assert agent.post("echo", {"message": text}).status_code == 409
    assert agent.post("write_file", {"path": "more.txt", "content": text}).status_code == 409
    with site.database() as db:
        db.execute(tables.erasures.update().where(tables.erasures.c.pending == user), {"due_at": 0})
    eventually(lambda: traces(site, user, text) == [])


def test_an_id_that_nobody_has_is_not_found(site):
    user = word()
    site.agent(per_user=True).as_user(user).ok("memory.add", text="Mine")
    answers = [
        site.http.delete("/operator/users", params={"user": id})
        for id in (user.upper(), user, user)
    ]
    assert [each.status_code for each in answers] == [404, 200, 404]


def test_the_answer_lists_where_the_users_calls_wrote_to_shared_places(site, tmp_path):
    user = word()
    memory = {"scopes": ["apart", "team"], "write": ["apart", "team"]}
    apart = site.agent("apart", per_user=True, memory=memory).as_user(user)
    pooled = site.agent("pooled", per_user=False).as_user(user)
    for agent in (apart, pooled):
        agent.ok("memory.add", text=word())
        agent.ok("memory.search", query="x")
        agent.ok("task_inbox.add", task="x")
        agent.ok("continuation_update", content="x")
        agent.ok("write_file", path="a", content="x")
    apart.ok("run_script", code="memory(action='add', text='Ours', scope='team')")
    pooled.ok("task_inbox.add", task="x", profile="apart")
    (tmp_path / "gate").write_text("x")
    for _ in range(2):
        apart.ok("gated.send", path=str(tmp_path / "gate"))
    answer = erase(site, user)
    assert [tuple(each.values()) for each in answer["shared"]] == [
        ("apart", "gated", "outside Toolcrib", 2),
        ("apart", "memory", "the memory scope team", 1),
        ("pooled", "continuation_update", "the profile's continuation document", 1),
        ("pooled", "memory", "the memory scope pooled", 1),
        ("pooled", "task_inbox", "the calls of apart, which got the task", 1),
        ("pooled", "write_file", "the profile's workspace", 1),
    ]
    assert answer["copies"] == []


def test_users_are_listed_by_prefix_a_page_at_a_time(site):
    agent, start = site.agent(per_user=False), word()
    ids = [start + end for end in ("", " b", "%", "A", "_", "a", "é", "🙂")]
    for user in [*ids[1:], start[:-1], start.upper()]:
        agent.as_user(user).ok("task_inbox.add", task="x")
    site.new_key(profile=agent.id, user=ids[0])
    first = site.get("/operator/users", prefix=start, limit=5)
    second = site.get("/operator/users", prefix=start, limit=5, cursor=first["next"])
    assert ([row["user"] for row in first["items"] + second["items"]], second["next"]) == (
        ids,
        None,
    )
    assert len(site.get("/operator/users", prefix=f"{start}_")["items"]) == 1


@pytest.mark.parametrize(
    "params", [{}, {"user": ""}, {"user": "ann", "profile": "a"}, {"user": ["a", "b"]}]
)
def test_erasure_takes_one_user_and_nothing_else(site, params):
    assert site.http.delete("/operator/users", params=params).status_code == 422


def test_a_shared_note_outlasts_its_writer_and_no_longer_counts_as_theirs(site):
    agent = site.agent(per_user=True, memory={"scopes": ["desk"], "write": ["desk"]})
    users = word(), word()
    ids = [agent.as_user(user).ok("memory.add", text=word(), scope="desk")["id"] for user in users]
    agent.as_user(users[1]).ok("memory.update", memory_id=ids[0], text="Corrected.")
    erase(site, users[0])
    owner, thread = digest([agent.id, users[1]]), digest([agent.id, users[1], None])
    query = tables.memory_versions.select().filter_by(changed_by=agent.id).order_by("seq")
    with site.database() as db:
        marks = [(row.owner_key, row.line.get("thread")) for row in db.execute(query)]
        assert marks == [(None, None), (owner, thread), (owner, None)]
        notes = tables.memories.select().where(tables.memories.c.id.in_(ids)).order_by("seq")
        assert [row.thread for row in db.execute(notes)] == [None, thread]
    assert agent.as_user(users[1]).ok("memory.history", memory_id=ids[0])["count"] == 2


def test_no_table_is_scanned_to_find_a_users_rows():
    short_lived = {"notices", "mcp_state"}
    for name in TABLES.keys() - short_lived:
        indexes = [*TABLES[name].indexes, TABLES[name].primary_key]
        assert "user_id" in [index.columns.keys()[0] for index in indexes], name
