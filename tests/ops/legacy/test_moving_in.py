import json
import shutil

import pytest

from tests.cli.inline import run
from tests.harness import LEGACY_HOME, Agent
from toolcrib.ops.legacy.formats import FORMATS

pytestmark = pytest.mark.slow

TASKS, INBOX, VAULT, DENIALS = (each.path for each in FORMATS)


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_rows(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def exported(site, folder):
    run(site, "export", folder, "--force")
    return {each.path: rows(folder / each.path) for each in FORMATS}


def test_an_older_folder_moves_in_serves_and_comes_out_whole(new_site, new_database, tmp_path):
    site = new_site(new_database(), shutil.copytree(LEGACY_HOME, tmp_path / "old"))
    site.write_settings(json.loads(site.home.settings.read_text()))
    site.start()
    assert "Not imported yet: data/memory/vault.jsonl" in site.log()
    assert "journal.jsonl: skipped" in run(site, "import", site.home.root).stdout
    assert exported(site, tmp_path / "out") == {f.path: rows(LEGACY_HOME / f.path) for f in FORMATS}

    scout = Agent(site, "scout")
    assert "task_inbox" in scout.tools()
    first = scout.ok("task_inbox.next")["task"]
    assert first["task"].startswith("First: ")
    found = scout.ok("memory.search", query="heater")["memories"]
    assert [each["text"] for each in found] == ["The greenhouse heater starts at 4 °C."]
    assert scout.ok("memory.search", query="pump")["count"] == 0
    assert scout.fails("email")["error"] == "TOOL_NOT_ALLOWED"

    scout.ok("task_inbox.ack", task_id=first["id"])
    scout.ok("memory.delete", memory_id=found[0]["id"])
    site.stop()
    before = exported(site, tmp_path / "out")
    for source in (site.home.root, tmp_path / "out"):
        assert run(site, "import", source).stdout.count(", 0 added") == 4
    assert exported(site, tmp_path / "out") == before
    changed = before[TASKS][3]
    assert (changed["status"], changed["origin"]) == ("acknowledged", "cron")
    assert changed["created_at"] == "2026-02-12T09:00:00Z"
    assert before[DENIALS][-1]["requested_capability"] == "email"
    assert "Not imported" not in site.start().log()


def test_a_dry_run_counts_new_denials_and_stores_none(new_site):
    site, denials = new_site(), next(LEGACY_HOME.rglob("boundary_events.jsonl"))
    run(site, "keys", "list")
    dry = run(site, "import", denials, "--dry-run").stdout
    with site.database() as db:
        assert db.exec_driver_sql("SELECT count(*) FROM call_counts").scalar() == 0
    assert run(site, "import", denials).stdout in dry


def test_another_home_gives_what_this_one_lacks_and_is_never_modified(new_site, tmp_path):
    source = shutil.copytree(LEGACY_HOME, tmp_path / "old")
    (source / INBOX).rename(source / "data/shared/boss_inbox.jsonl")
    site = new_site()
    site.write("profiles/scribe.yaml", "allowed_tools: []")
    site.write("data/scout/continuation.md", "ours")
    untouched = files(source), files(site.home.root)
    assert "inbox, 2 added" in run(site, "import", source, "--dry-run").stdout
    assert (files(source), files(site.home.root)) == untouched

    said = run(site, "import", source).stdout
    assert "scribe.yaml: not copied" in said and "continuation.md: not copied" in said
    assert files(source) == untouched[0]
    assert files(site.home.root).items() >= untouched[1].items()
    assert (site.home.profiles / "scout.yaml").exists()
    assert (site.home.directives / "manifest.json").exists()


def test_drifted_rows_keep_their_keys_and_the_highest_version_wins(
    new_site, new_database, tmp_path
):
    base = {"id": "m1", "scope": "shared", "created_at": "2026-02-01 09:00", "mood": {"a": [1.5]}}
    vault = [
        {**base, "version": 3, "text": "newest\0\ud83d", "tags": None, "deleted_at": ""},
        {**base, "version": 1, "text": "oldest", "tags": "a, b"},
        {**base, "version": 1, "text": "rival"},
    ]
    write_rows(tmp_path / "notes.jsonl", vault)
    site = new_site(new_database())
    run(site, "import", tmp_path / "notes.jsonl")
    assert exported(site, tmp_path / "out")[VAULT] == vault

    agent = site.start().agent()
    assert [each["text"] for each in agent.ok("memory.recall")["memories"]] == ["newest\0\ufffd"]
    assert agent.ok("memory.update", memory_id="m1", text="mended")["version"] == 4
    assert exported(site, tmp_path / "out")[VAULT][-1]["mood"] == base["mood"]


def test_broken_lines_are_named_and_saved_and_the_rest_goes_in(new_site, tmp_path):
    good = (LEGACY_HOME / TASKS).read_text().splitlines()
    broken = [good[1][:40], good[2].replace("2026-02-12T05", "yesterday")]
    (tmp_path / "t.jsonl").write_text("\n".join([good[0], *broken, good[3]]))
    site = new_site()
    done = run(site, "import", tmp_path / "t.jsonl", check=False)
    assert done.returncode == 1
    assert "t.jsonl:2: not valid JSON" in done.stderr
    assert "t.jsonl:3: created_at: write a time in ISO 8601" in done.stderr
    (rejects,) = (site.home.data / "rejects").iterdir()
    assert rejects.read_text().splitlines() == broken
    assert len(exported(site, tmp_path / "out")[TASKS]) == 2


def test_new_rows_move_to_another_home_and_export_overwrites_only_when_forced(new_site, tmp_path):
    site = new_site().start()
    agent = site.agent(tasks={"lease_seconds": 600})
    for text in ("failed", "leased"):
        agent.ok("task_inbox.add", task=text)
    agent.ok("task_inbox.fail", task_id=agent.ok("task_inbox.next")["task"]["id"], reason="no")
    agent.ok("task_inbox.next")
    agent.ok("memory.add", text="a\u2028b")
    agent.ok("creator_inbox.send", subject="s", body="b")
    agent.ok("continuation_update", content="notes")
    ours = exported(site, tmp_path / "out")
    assert [(row["status"], row["done_at"] is None) for row in ours[TASKS]] == [
        ("failed", False),
        ("pending", True),
    ]
    assert set(ours[INBOX][0]) == set(rows(LEGACY_HOME / INBOX)[0])
    assert set(ours[VAULT][0]) == set(rows(LEGACY_HOME / VAULT)[0])
    assert "--force" in run(site, "export", tmp_path / "out", check=False).stderr

    other = new_site()
    run(other, "import", tmp_path / "out/data")
    assert exported(other, tmp_path / "again") == ours
    assert "notes" in other.home.continuation(agent.id).read_text()


def test_a_task_that_the_older_runtime_went_on_to_hand_out_is_not_pending(new_site, tmp_path):
    pending = rows(LEGACY_HOME / TASKS)[2]
    done = {**pending, "status": "done", "done_at": "2026-03-01T09:00:00Z"}
    write_rows(tmp_path / "t.jsonl", [pending, done])
    site = new_site()
    assert "1 added, 1 no longer pending" in run(site, "import", tmp_path / "t.jsonl").stdout
    assert exported(site, tmp_path / "out")[TASKS] == [done]


def test_a_status_or_profile_in_another_case_is_handed_out_and_keeps_its_spelling(
    new_site, tmp_path
):
    base = {"created_at": "2026-02-01T09:00:00Z", "task": "x", "due_at": "Friday", "user": {"a": 1}}
    lines = [
        {**base, "id": "a", "profile": "Scout", "status": "Pending "},
        {**base, "id": "b", "profile": "scout", "status": "todo"},
    ]
    write_rows(tmp_path / "t.jsonl", lines)
    site = new_site()
    assert "2 added, 1 never to be handed out" in run(site, "import", tmp_path / "t.jsonl").stdout
    assert exported(site, tmp_path / "out")[TASKS] == lines
    assert site.start().agent("scout").ok("task_inbox.next")["task"]["id"] == "a"


def test_users_are_listed_after_a_move_and_an_erased_one_leaves_the_export(new_site, tmp_path):
    site = new_site().start()
    agent = site.agent(per_user=True, allowed_tools=["memory", "task_inbox"])
    agent.as_user("ann").fails("echo", message="private")
    agent.as_user("bob").ok("memory.add", text="private")
    agent.as_user("cyd").ok("task_inbox.add", task="private", repeat="@daily")
    site.stop()
    run(site, "export", tmp_path / "out")
    other = new_site()
    run(other, "import", tmp_path / "out")
    users = [each["user"] for each in other.start().get("/operator/users")["items"]]
    assert users == ["ann", "bob", "cyd"]
    for user in users:
        other.http.delete("/operator/users", params={"user": user}).raise_for_status()
    left = exported(other, tmp_path / "again")
    assert len(left[DENIALS]) == 1
    assert "private" not in str(left)


def test_a_task_of_an_unknown_status_can_still_be_ended(plain_site):
    agent = plain_site.agent()
    task = {"id": agent.id, "profile": agent.id, "task": "x", "created_at": "2026-02-01T09:00:00Z"}
    plain_site.http.post("/operator/import", content=json.dumps(task | {"status": "doing"}))
    assert agent.ok("task_inbox.ack", task_id=agent.id)["status"] == "acknowledged"


def test_an_editors_lock_file_does_not_stop_an_import(new_site, tmp_path):
    (old := tmp_path / "old/directives").mkdir(parents=True)
    (old.parent / "data").mkdir()
    (old / "shared.md").write_text("## A rule\nKeep it.")
    (old / ".#shared.md").symlink_to("nowhere")
    run(site := new_site(), "import", old.parent)
    assert (site.home.directives / "shared.md").exists()


def test_an_import_over_http_spans_batches_and_counts_tasks_that_no_agent_gets(site):
    profile = site.agent().id
    base = {"profile": profile, "task": "x", "created_at": "2026-02-01T09:00:00Z"}
    tasks = [{**base, "id": f"{profile}-{n}"} for n in range(500)]
    tasks[-1]["status"] = "todo"
    denial = {"profile": profile, "requested_capability": "bash", "timestamp": base["created_at"]}
    for rows, stuck in [(tasks, 1), ([denial] * 500, None)]:
        body = "\n".join([*map(json.dumps, rows), "broken"])
        reply = site.http.post("/operator/import", content=body).json()
        assert (reply["added"], reply["rejected"], reply.get("stuck")) == (500, 1, stuck)
