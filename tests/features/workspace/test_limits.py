"""What one owner may take of the disk and the processor, and stasis."""

import asyncio
import json
import shutil
from types import SimpleNamespace

import pytest

from tests.features.workspace.conftest import need_sandbox, put, running
from tests.harness import eventually
from toolcrib.features.workspace import bash, storage
from toolcrib.features.workspace.bash import AT_NORMAL_PRIORITY

MB = 1024 * 1024
ENDLESS = "for n in {1..900}; do head -c 200K /dev/zero >$TMPDIR/$n; sleep .01; done"


@pytest.fixture
def sandbox(agent, monkeypatch):
    """The service holds these limits, so one sandbox shows them."""
    need_sandbox("auto")
    for module in (bash, storage):
        monkeypatch.setattr(module, "WATCH_SECONDS", 0.2)


def test_an_owner_past_its_limit_can_only_make_room(agent, sandbox):
    agent.configure(max_stored_mb=2)
    agent.grant(user="ann")
    result = agent.bash(command=ENDLESS)
    assert result["exit_code"] == 137 and "max_stored_mb" in result["note"]
    assert agent.write_file(path="f", content="x")["error"] == "TOO_LARGE"
    assert "You may store 2 MB" in agent.bash(command="echo x >f")["note"]
    agent.grant(user="bob")
    assert agent.write_file(path="f", content="x") == {"success": True}
    agent.grant(user="ann")
    assert agent.bash(command="sleep .3; rm $TMPDIR/[0-9]*")["exit_code"] == 0
    assert agent.write_file(path="f", content="x") == {"success": True}


def test_only_per_user_has_a_limit_until_one_is_set(agent, monkeypatch):
    monkeypatch.setattr(storage, "USER_MB", 1)
    assert agent.write_file(path="f", content="x" * 2 * MB) == {"success": True}
    agent.grant(profile="shop", user="ann")
    assert agent.write_file(path="f", content="x" * 2 * MB)["error"] == "TOO_LARGE"


def test_a_disk_that_fills_stops_the_writer_and_no_other(agent, sandbox, monkeypatch, nap):
    def usage(_):
        used = sum(path.stat().st_size for path in agent.home.workspaces.rglob("[0-9]*"))
        return SimpleNamespace(total=1000 * MB, free=102 * MB - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    agent.grant(user="bob")
    agent.bash(command=f"sleep {nap}", background=True)
    agent.grant(user="ann")
    assert "The disk is nearly full" in agent.bash(command=ENDLESS)["note"]
    assert running(nap)
    assert agent.bash(command="rm $TMPDIR/[0-9]*")["exit_code"] == 0


def test_a_full_disk_gets_the_ballast_once_no_command_could_take_it(
    agent, sandbox, monkeypatch, nap
):
    agent.bash(command=f"sleep {nap}", background=True)
    ballast = agent.home.data / ".ballast"
    eventually(ballast.exists)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=0))
    eventually(lambda: not ballast.exists())
    eventually(lambda: not running(nap))


def test_an_owners_many_commands_all_run_but_behind_other_owners(agent, sandbox):
    count = AT_NORMAL_PRIORITY + 4
    command = "until [ $(nice) -ge 10 ]; do sleep .05; done; touch up.$(nice).$RANDOM$RANDOM"
    command += "; until [ -e go ]; do sleep .05; done"

    async def many(ctx):
        run = agent.tools["bash"].execute
        return await asyncio.gather(*(run({"command": command}, ctx) for _ in range(count)))

    calls = agent.portal.start_task_soon(many, agent.ctx)
    eventually(lambda: len(list(agent.root.glob("up.*"))) == count)
    assert len(list(agent.root.glob("up.19.*"))) >= 4
    agent.grant("coder-2")
    assert agent.bash(command="echo mine")["stdout"] == "mine\n"
    put(agent.root / "go", "")
    assert [json.loads(text)["exit_code"] for text in calls.result()] == [0] * count


def test_stasis_stops_a_running_job(agent, sandbox, nap):
    job = agent.bash(command=f"sleep {nap}", background=True)["job_id"]
    eventually(lambda: running(nap))
    agent.grant()
    agent.profile.policy.stasis_mode = True
    reply = agent.bash_job(action="output", job_id=job, until="exit", wait_seconds=30)
    assert (reply["exit_code"], running(nap)) == (137, [])
    assert "stasis" in reply["note"]
