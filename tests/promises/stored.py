"""A small database of each released format, as SQL. Run this module to save the newest."""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.harness import LEGACY_HOME, Site
from toolcrib.db.migrate import revisions

FOLDER = Path(__file__).with_name("formats")
PROFILE = {"require_approval": ["echo"], "policy": {"approval_ttl_seconds": 31_536_000}}
# For ever, so that what a test sees does not depend on its date.
SETTINGS = {"retention": {"calls_days": 36_500}}


def use(site):
    """Leave some of everything."""
    use_first_features(site)
    ann = use_users(site)
    ann.ok("task_inbox.add", script="runtime_info()", at="2999-01-01T00:00:00Z")
    ann.ok("run_script", code="runtime_info()['agent']")
    twice = {"tools": ["echo"], "when": "count('30d') >= 2", "then": "deny"}
    bo = site.agent("counted", per_user=True, rules=[twice]).as_user("bo")
    bo.headers["Toolcrib-Group"] = "north"
    bo.ok("echo", message="once")


def use_first_features(site):
    """What 0.1.0 had."""
    agent = site.agent("keeper", tasks={"lease_seconds": 600}, **PROFILE)
    agent.ok("task_inbox.add", task="Finished \0 温室")
    agent.ok("task_inbox.ack", task_id=agent.ok("task_inbox.next")["task"]["id"], result="Done.")
    agent.ok("task_inbox.add", key="a-key", task="Waiting")
    memory_id = agent.ok("memory.add", text="The gate is red.", tags=["gate"])["id"]
    agent.ok("memory.update", memory_id=memory_id, text="The gate is green.")
    agent.ok("memory.delete", memory_id=agent.ok("memory.add", text="A mistake.")["id"])
    asked = agent.ok("creator_inbox.send", subject="May I?", body="Please.")["id"]
    site.http.post(f"/operator/inbox/{asked}/reply", json={"body": "Yes."}).raise_for_status()
    site.http.post(f"/operator/approvals/{agent.ok('echo', message='no')['call_id']}/reject")
    agent.fails("no_such_tool")
    agent.ok("runtime_info")
    site.run("keys", "create", "keeper")


def use_users(site):
    """What 0.2.0 added."""
    site.run("keys", "create", "--approver", "Desk", "--label", "Front desk")
    guard = {"tools": ["echo"], "when": "exposed", "then": "deny", "reason": "Not after reading."}
    ann = site.agent("support", per_user=True, rules=[guard]).as_user("ann", conversation="chat")
    ann.ok("memory.add", text="Ann lives in York.", expires_at="2999-01-01T00:00:00Z")
    ann.ok("task_inbox.add", task="Renew", at="2999-01-01T00:00:00Z", repeat="0 9 * * MON")
    ann.ok("creator_inbox.send", subject="A refund?", body="Please.", needs_approval=True)
    ann.fails("echo", message="denied")
    ann.ok("continuation_update.append", content="Waiting for a parcel.")
    return ann


def seen(site):
    """What the routes show of it all."""
    lists = ("tasks", "inbox", "memories", "calls", "keys")
    shown = {name: site.get(f"/operator/{name}", limit=1000)["items"] for name in lists}
    for name in ("tasks", "memories", "inbox", "boundary_events"):
        lines = site.http.get(f"/operator/export/{name}").content.splitlines()
        shown[f"exported {name}"] = [json.loads(line) for line in lines]
    return shown


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return "".join(f"{line}\n" for line in db.iterdump())


if __name__ == "__main__":
    target = FOLDER / f"{revisions()[-1]}.sql"
    if target.exists():
        raise SystemExit(f"{target} is released, and must stay as it is.")
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch) / "home", settings=SETTINGS)
        site.run("import", LEGACY_HOME / "data")
        try:
            use(site.start())
            shown = seen(site)
        finally:
            site.stop()
        FOLDER.mkdir(exist_ok=True)
        target.write_text(dump(site.home.database), "utf-8")
        target.with_suffix(".json").write_text(json.dumps(shown, indent=1) + "\n")
