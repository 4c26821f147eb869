"""A `by: user` call, put to the user of an MCP client."""

import json
import subprocess
from pathlib import Path

import pytest
from mcp import types

from tests.calls.steps import decide, rule
from tests.mcp.peers import MODULES, npm_program, over_http, over_stdio, talk

RULES = [rule(["echo"], by="user", reason="It is loud.")]
SCRIPT = {"code": "[echo(message='one'), echo(message='two')]"}


class User:
    def __init__(self, *actions):
        self.actions, self.asked = list(actions), []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        return types.ElicitResult(action=self.actions.pop(0))


def call(agent, user, mode="auto", tool="echo", arguments=None):
    connection = over_http(agent, mode, elicitation_callback=user)
    result = talk(connection, lambda client: client.call_tool(tool, arguments or {"message": "hi"}))
    return result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_user_accepts_declines_or_leaves_it_open(site, mode):
    ann = site.agent(rules=RULES).as_user("ann", own_key=True)
    user = User("accept", "decline", "cancel")
    ran, refused, held = (call(ann, user, mode) for _ in range(3))
    assert "hi" in ran and "pending_approval" not in ran
    assert json.loads(refused)["error"] == "REJECTED"
    assert all(word in user.asked[0] for word in ("echo", "It is loud.", '"message": "hi"'))

    # The agent may be able to read this key, so neither it nor anyone else can approve by a route.
    call_id = json.loads(held)["call_id"]
    application = ann.as_user("ann")
    application.headers |= site.new_key(profile=ann.id)
    for who in (ann, application):
        assert who.request("POST", f"calls/{call_id}/approve").status_code == 403
    assert call(ann, User("accept"), mode) == ran
    assert ann.state(call_id)["ok"] is True


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_cannot_ask_or_has_the_operators_key_gets_the_held_call(plain_site, mode):
    agent = plain_site.agent(rules=RULES)
    assert "pending_approval" in call(agent.as_user("ann", own_key=True), None, mode)
    assert "pending_approval" in call(agent.as_user("bob"), user := User("accept"), mode)
    assert user.asked == []


def test_the_users_word_does_not_stand_for_a_leads(plain_site):
    agent = plain_site.agent(rules=[*RULES, rule(["echo"], by="leads")])
    held = json.loads(call(agent.as_user("ann", own_key=True), User("accept")))
    assert held["awaits"] == ["leads"]
    assert decide(plain_site, held["call_id"]).json()["decided_by"] == "user, operator"


def test_each_call_of_a_script_is_confirmed_as_a_direct_one(plain_site):
    ann = plain_site.agent(rules=RULES).as_user("ann", own_key=True)
    user = User("accept", "accept", "accept", "cancel")
    assert json.loads(call(ann, user, "auto", "run_script", SCRIPT))["calls"] == 2
    assert [text.startswith("A script") for text in user.asked] == [True, True]

    # Also a call that the script makes after a pause, when it has been loaded from the database.
    script = json.loads(call(ann, user, "auto", "run_script", SCRIPT))["call_id"]
    inner = ann.state(script)["waits_for"]
    assert ann.request("POST", f"calls/{inner}/approve").status_code == 403


@pytest.mark.slow
def test_a_desktop_clients_user_is_asked(plain_site):
    agent, user = plain_site.agent(rules=RULES), User("accept")
    connection = over_stdio(agent, "legacy", "--user", "ann", elicitation_callback=user)
    talk(connection, lambda client: client.call_tool("echo", {"message": "hi"}))
    [row] = plain_site.get("/operator/calls", profile=agent.id)["items"]
    assert (row["ok"], row["decided_by"]) == (True, "user")


def test_the_typescript_sdks_user_is_asked(site):
    node = npm_program("server-everything")[0]
    ann = site.agent(rules=RULES).as_user("ann", own_key=True)
    script = Path(__file__).with_name("confirming_client.mjs").read_text()
    command = [node, "--input-type=module", "-e", script, f"{site.url}/profiles/{ann.id}/mcp"]
    env = {"AUTHORIZATION": ann.headers["Authorization"]}
    done = subprocess.run(command, cwd=MODULES, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    first, second = done.stdout.splitlines()
    assert "first" in first and "REJECTED" in second
