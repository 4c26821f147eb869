"""`run_script`: its calls, its limits, its pause for a person, and scripts on a schedule."""

from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest
from sqlalchemy import select

from tests.calls.steps import decide, rule, turn
from tests.harness import Site, eventually, in_parallel
from toolcrib.core.secrets import BLANK
from toolcrib.db.tables import calls, tasks
from toolcrib.features.scripts.script import MAX_CALLS, STDOUT_CHARS
from toolcrib.features.scripts.tool import AT_ONCE, PROCESSES

TOOLS = '''
import asyncio
import json
from pathlib import Path

from toolcrib import Args, Context, File, Tool, action


class Amount(Args):
    amount: int = 0
    seconds: float = 0


class Bank(Tool):
    """Pays, and keeps a ledger that every worker and every start shares."""

    name = "the-bank"

    @action("external")
    async def pay(self, args: Amount, ctx: Context):
        with Path(__file__).with_name(ctx.profile.id).open("a") as ledger:
            print(args.amount, file=ledger)
        await asyncio.sleep(args.seconds)
        return args.amount

    @action("read")
    async def rows(self, args: Amount):
        return json.dumps([{"n": n, "text": "x" * 20} for n in range(args.amount)])

    @action("external")
    async def login(self):
        return json.dumps({"password": "correct-horse-1"})

    @action("read")
    async def zeros(self, args: Amount):
        return json.dumps([0] * args.amount)

    @action("read")
    async def statement(self):
        return {"report": File(b"day,sum\\n1,5\\n", "text/csv", "../May 2026.csv")}
'''
BIG = [rule(["the-bank.pay"], "args.amount > 100", reason="Large.")]
THREE = """
paid = []
for amount in (1, 300, 2):
    print("paying", amount)
    try:
        paid.append(the_bank(action="pay", amount=amount))
    except ToolError as error:
        paid.append(str(error))
paid
"""


def with_bank(site):
    site.write("tools/bank.py", TOOLS)
    return site


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database):
    site = with_bank(Site(tmp_path_factory.mktemp("home"), new_database()))
    yield site.start("--workers", 2)
    site.stop()


def ledger(agent):
    path = agent.site.home.tools / agent.id
    return [int(line) for line in path.read_text().split()] if path.exists() else []


def paused(agent, code=THREE):
    """The ids of a paused script, and of the one call that waits in the queue."""
    reply = agent.call("run_script", code=code)
    assert reply["result"]["status"] == "pending_approval", reply
    (held,) = agent.site.get("/operator/approvals", profile=agent.id)["items"]
    assert held["parent_id"] == reply["call_id"] == reply["result"]["call_id"]
    return reply["call_id"], held["call_id"]


def test_a_script_gets_whole_results_and_each_call_has_its_row(site):
    agent = site.agent(per_user=True).as_user("ann")
    code = 'rows = the_bank(action="rows", amount=5000)\nprint(echo(message="hi"))\nlen(rows)'
    reply = agent.call("run_script", code=code)
    assert reply["result"] == {"value": 5000, "stdout": "hi\n", "calls": 2}

    def inner():
        found = site.get("/operator/calls", parent=reply["call_id"], order="oldest")["items"]
        return len(found) == 2 and [(each["tool"], each["user"]) for each in found]

    assert eventually(inner) == [("the-bank", "ann"), ("echo", "ann")]
    assert not site.get("/operator/calls", parent="0")["items"]


@pytest.mark.parametrize(
    ("second_line", "advice"),
    [
        ("ehco(message='x')", "Did you mean 'echo'?"),
        ("bash(command='ls')", "none of your tools"),
        ("run_script(code='1')", "'run_script' is not defined"),
        ("echo(mesage='x')", "Did you mean 'message'?"),
        ("echo('x')", "only keywords"),
        ("await echo(message='x')", "Leave 'await' out"),
        ("echo()", "needs the argument 'message'"),
        ("the_bank(action='rob')", "one of: pay, rows"),
        ("if (:", "SyntaxError"),
    ],
)
def test_a_slip_is_caught_before_the_first_call(site, second_line, advice):
    agent = site.agent(allowed_tools=["run_script", "echo", "the-bank"])
    result = agent.fails("run_script", code=f"the_bank(action='pay', amount=1)\n{second_line}")
    assert advice in result["message"] and (result["line"], ledger(agent)) == (2, [])


def test_names_of_the_scripts_own_and_tools_as_values_work(site):
    code = (
        "import json as j, datetime\nfrom math import floor\n"
        "def twice(f, **given):\n    return [f(**given) for _ in 'ab']\n"
        "twice(echo, message=j.dumps(floor(2.5))), datetime.date(2026, 1, 2), {1}"
    )
    assert site.agent().ok("run_script", code=code)["value"] == [[2, 2], "2026-01-02", [1]]


@pytest.mark.parametrize(
    ("second_line", "error"),
    [
        ("1 / 0", "SCRIPT_FAILED"),
        ("open('/etc/passwd').read()", "SCRIPT_FAILED"),
        ("import os; os.environ['PATH']", "SCRIPT_FAILED"),
        ("import socket", "SCRIPT_FAILED"),
        ("x = 'a' * 10**10", "TOO_LARGE"),
    ],
)
def test_a_failure_has_its_line_and_the_calls_that_ran(site, second_line, error):
    result = site.agent().fails("run_script", code=f"echo(message='x')\n{second_line}")
    assert (result["error"], result["line"]) == (error, 2)
    assert [(each["tool"], each["line"], each["ok"]) for each in result["calls"]] == [
        ("echo", 1, True)
    ]


@pytest.mark.parametrize(
    ("step", "limit"), [("echo(message='x')", MAX_CALLS), ("print('a' * 10**5)", STDOUT_CHARS)]
)
def test_a_script_ends_at_its_limits(site, step, limit):
    result = site.agent().fails("run_script", code=f"while True: {step}")
    assert result["error"] == "TOO_LARGE" and str(limit) in result["message"]


@pytest.mark.parametrize(
    "second_line",
    [
        "[[(0,) * 1000] * 1000] * 1000",
        "['a' * 10**6] * 10**5",
        "10**5000",
        "x = []\nfor _ in range(400): x = [x]\nx",
        "class Box: pass\nbox = Box()\nbox.rows = [[0] * 10**4] * 10**4\nbox",
        "echo(message='a' * 40_000_000)",
        "memory(action='add', text='x', tags=['a'] * 10**6)",
    ],
)
def test_a_value_or_a_call_has_the_limits_of_a_request(site, second_line):
    result = site.agent().fails("run_script", code=f"echo(message='x')\n{second_line}")
    assert (result["error"], len(result["calls"])) == ("TOO_LARGE", 1)


def test_a_script_never_takes_a_part_for_the_whole(site):
    agent = site.agent()
    for name, lines in [("long", 50_000), ("too-long", 400_000)]:
        agent.request("PUT", f"files/{name}", content="[,,,,,\n" * lines)
    code = "len(read_file(path='long').split()), len(the_bank(action='zeros', amount=190_000))"
    assert agent.ok("run_script", code=code)["value"] == [50_000, 190_000]
    for code in ("read_file(path='too-long')", "the_bank(action='zeros', amount=250_000)"):
        assert "TOO_LARGE" in agent.fails("run_script", code=code)["message"]


def test_an_object_becomes_its_fields_and_a_wrong_previous_is_named(site):
    agent = site.agent()
    code = "import dataclasses\n@dataclasses.dataclass\nclass Row:\n    n: int\n{1: Row(2)}"
    assert agent.ok("run_script", code=code)["value"] == {"1": {"n": 2}}
    assert agent.fails("run_script", code="1", previous="5")["error"] == "INVALID_ARGUMENTS"


def test_only_its_calls_expose_a_scripts_conversation(site):
    rules = [rule(["the-bank.pay"], "exposed", "deny")]
    agent = site.agent(rules=rules, trusted_tools=["the-bank.pay"]).as_user(None, "chat")
    pay = "the_bank(action='pay', amount=1)"
    reply = agent.call("run_script", code=f"{pay}\nthe_bank(action='rows')\n{pay}")
    assert (reply["result"]["line"], ledger(agent)) == (3, [1])
    other = agent.as_user(None, "another chat")
    other.state(reply["call_id"])
    assert other.fails("the-bank.pay", amount=2)["error"] == "PERMISSION_DENIED"


def test_a_running_script_stores_nothing_once_its_user_is_erased(site):
    agent = site.agent(per_user=True).as_user("running")
    code = "the_bank(action='pay', amount=1, seconds=1)\nmemory(action='add', text='Mine.')"
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(agent.call, "run_script", code=code)
        eventually(lambda: ledger(agent))
        assert site.http.delete("/operator/users", params={"user": "running"}).status_code == 200
        reply.result()
    assert agent.ok("memory.recall")["count"] == 0


def test_inner_calls_meet_the_rules_and_the_limits_and_a_script_holds_no_slot(site):
    policy = {"calls_at_once": 1, "calls_per_minute": 3}
    agent = site.agent(rules=[{**BIG[0], "then": "deny"}], policy=policy)
    one, denied, limited = agent.ok("run_script", code=THREE)["value"]
    assert (one, denied) == (1, "PERMISSION_DENIED: Large.") and limited.startswith("RATE_LIMITED")


def test_a_script_vouches_for_nothing_even_if_it_is_trusted(site):
    guard = [rule(["echo"], "!vouched(args.message)", "deny")]
    agent = site.agent(rules=guard, trusted_tools=["run_script"]).as_user(None, "chat")
    assert agent.ok("run_script", code="'ann@' + 'example.com'")["value"] == "ann@example.com"
    assert agent.fails("echo", message="ann@example.com")["error"] == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    ("how", "body", "value", "paid"),
    [
        ("approve", {}, 300, [1, 300, 2]),
        ("approve", {"arguments": {"amount": 150}}, 150, [1, 150, 2]),
        ("reject", {"reason": "No."}, "REJECTED: The operator rejected this call: No.", [1, 2]),
    ],
)
def test_a_held_call_pauses_the_script_until_it_is_decided(site, how, body, value, paid):
    agent = site.agent(rules=BIG)
    script, held = paused(agent)
    assert (agent.state(script)["state"], ledger(agent)) == ("pending_approval", [1])
    assert decide(site, script, how).status_code == 409
    in_parallel(lambda _: decide(site, held, how, **body), 4)
    result = agent.state(script, wait=60)["result"]
    assert (result["value"], result["calls"], ledger(agent)) == ([1, value, 2], 3, paid)
    assert result["stdout"] == "paying 1\npaying 300\npaying 2\n"
    assert ("edited_by_approver" in result) == ("arguments" in body)


def test_a_paused_script_has_run_once_it_has_ended(site):
    agent = site.agent(rules=[*BIG, rule(["echo"], "ran('run_script')", "deny")])
    script, held = paused(agent)
    agent.ok("echo", message="not yet")
    decide(site, held)
    assert agent.state(script, wait=60)["ok"]
    assert agent.fails("echo", message="now")["error"] == "PERMISSION_DENIED"


def test_a_script_can_pause_again_and_its_turn_resumes_with_its_result(site):
    agent = site.agent(rules=BIG)
    twice = ("run_script", {"code": "[the_bank(action='pay', amount=200) for _ in 'ab']"})
    after = ("the-bank", {"action": "pay", "amount": 1})
    pending, skipped = turn(agent, twice, after, key="k")
    assert (pending["reason"], skipped["error"]) == ("Large.", "SKIPPED")
    for _ in range(2):
        (held,) = eventually(lambda: site.get("/operator/approvals", profile=agent.id)["items"])
        decide(site, held["call_id"])
    assert turn(agent, twice, after, key="k", wait=60)[0]["value"] == [200, 200]
    assert ledger(agent) == [200, 200, 1]


def test_a_script_gets_a_held_calls_true_result_and_no_secret_stays_stored(site):
    agent = site.agent(require_approval=["the-bank"])
    script, held = paused(agent, "the_bank(action='login')['password'][-7:]")
    assert "horse" not in decide(site, held).text
    assert agent.state(script, wait=60)["result"]["value"] == "horse-1"
    with site.database() as db:
        assert "horse" not in str(db.execute(select(calls).where(calls.c.id == held)).one())


def test_a_paused_script_does_not_go_on_with_a_revoked_key(site):
    agent = site.agent(rules=BIG)
    key = site.http.post("/operator/keys", json={"profile": agent.id}).json()
    agent.headers = {"Authorization": f"Bearer {key['key']}"}
    script, held = paused(agent)
    site.http.delete(f"/operator/keys/{key['id']}")
    decide(site, held, "reject")
    agent.headers = {}
    result = agent.state(script, wait=60)["result"]
    assert (result["error"], ledger(agent)) == ("PERMISSION_DENIED", [1])


def test_a_script_ends_when_its_held_call_expires(site):
    agent = site.agent(rules=BIG, policy={"approval_ttl_seconds": 0.1})
    result = agent.state(agent.call("run_script", code=THREE)["call_id"], wait=60)["result"]
    assert (result["error"], result["line"], ledger(agent)) == ("EXPIRED", 6, [1])


def test_a_paused_script_goes_with_its_user(site):
    script, _ = paused(site.agent(per_user=True, rules=BIG).as_user("leaving"))
    assert site.http.delete("/operator/users", params={"user": "leaving"}).status_code == 200
    with site.database() as db:
        row = db.execute(select(calls).where(calls.c.id == script)).one()
    assert (row.state, row.approval, row.waits_for) == ("rejected", None, None)


@pytest.mark.parametrize("snapshot", ["eJxLTEpOSU0DAAgeAlY=", BLANK, ""])
def test_a_snapshot_that_does_not_load_ends_the_script_with_the_cause(site, snapshot):
    agent = site.agent(rules=BIG)
    script, held = paused(agent)
    with site.database() as db:
        stored = db.scalar(select(calls.c.approval).where(calls.c.id == script))
        stored["script"]["snapshot_secret"] = snapshot
        db.execute(calls.update().where(calls.c.id == script).values(approval=stored))
    decide(site, held)
    assert "another version" in agent.state(script, wait=60)["result"]["message"]
    assert ledger(agent) == [1, 300]


def test_a_backup_holds_no_paused_scripts_memory(site, tmp_path):
    script, _ = paused(site.agent(rules=BIG))
    site.run("backup", str(tmp_path / "backup.zip"))
    with ZipFile(tmp_path / "backup.zip") as backup:
        rows = backup.read("tables/calls.jsonl").decode()
    with site.database() as db:
        stored = db.scalar(select(calls.c.approval).where(calls.c.id == script))
    assert script in rows and stored["script"]["snapshot_secret"][:60] not in rows


@pytest.mark.parametrize("fault", ["raise RuntimeError('own')", "raise NotImplementedError", "f()"])
def test_except_tool_error_catches_no_fault_of_the_scripts_own(site, fault):
    code = f"def f(): f()\ntry:\n    {fault}\nexcept ToolError:\n    pass"
    assert site.agent().fails("run_script", code=code)["error"] == "SCRIPT_FAILED"


def test_a_tools_error_has_its_code_and_is_no_runtime_error(site):
    agent, code = site.agent(), "try:\n    read_file(path='no')\nexcept {} as e:\n    x = str(e)\nx"
    for name in ("ToolError", "Exception"):
        assert agent.ok("run_script", code=code.format(name))["value"].startswith("NOT_FOUND: ")
    message = agent.fails("run_script", code=code.format("RuntimeError"))["message"]
    assert ": ToolError: NOT_FOUND: " in message


def test_a_few_owners_cannot_hold_every_interpreter(plain_site):
    agent, wait = plain_site.agent(per_user=True), "task_inbox(action='next', wait_seconds=30)"
    busy = [agent.as_user(str(number)) for number in range(PROCESSES // AT_ONCE)] * AT_ONCE
    running = {"profile": agent.id, "tool": "run_script", "state": "running"}
    with ThreadPoolExecutor(PROCESSES) as pool:
        runs = [pool.submit(user.ok, "run_script", code=wait) for user in busy]
        eventually(lambda: len(plain_site.get("/operator/calls", **running)["items"]) == PROCESSES)
        assert agent.as_user("late").ok("run_script", code="1")["value"] == 1
        assert not any(run.done() for run in runs)
        for user in busy:
            user.ok("task_inbox.add", task="Go on.")
    assert all(run.result()["value"]["status"] == "found" for run in runs)


@pytest.mark.slow
def test_a_pause_outlives_a_crash_and_a_call_that_was_cut_off_is_not_repeated(new_site):
    site = with_bank(new_site()).start()
    agent = site.agent(rules=BIG)
    code = "the_bank(action='pay', amount=300)\nthe_bank(action='pay', amount=5, seconds=60)"
    script, held = paused(agent, code)
    site.kill()
    decide(site.start(), held)
    eventually(lambda: ledger(agent) == [300, 5])
    site.kill()
    site.start()
    assert (agent.state(script, wait=60)["state"], ledger(agent)) == ("unknown", [300, 5])


def test_a_tools_file_lands_in_the_workspace(site):
    agent = site.agent(per_user=True)
    ann, bo = agent.as_user("ann"), agent.as_user("bo")
    path = ann.ok("the-bank.statement")["report"]["path"]
    assert path.startswith("downloads/") and path.endswith("/_May_2026.csv")
    assert ann.request("GET", f"files/{path}").text == "day,sum\n1,5\n"
    assert bo.request("GET", f"files/{path}").status_code == 404
    assert "path" not in site.agent(allowed_tools=["the-bank"]).ok("the-bank.statement")["report"]


def watch(agent, code):
    return agent.ok("task_inbox.add", script=code, repeat="0 0 1 1 *")["id"]


def stored(site, task_id):
    with site.database() as db:
        return db.execute(select(tasks).where(tasks.c.id == task_id)).one()


def fire(site, task_id, wait=True):
    with site.database() as db:
        db.execute(tasks.update().where(tasks.c.id == task_id).values(due_at=0))
    eventually(
        lambda: (
            (row := stored(site, task_id)).due_at != 0 and not (wait and row.call_id is not None)
        )
    )


def news(agent):
    return agent.ok("task_inbox.next").get("task", {}).get("task")


def test_a_watch_makes_a_task_only_for_a_new_value_or_a_failure(site):
    ann = site.agent(per_user=True).as_user("ann")
    task_id = watch(ann, "print(previous)\nread_file(path='price')")
    told = []
    for price in ("", "5", "5", "0", None):
        ann.request("DELETE" if price is None else "PUT", "files/price", content=price)
        fire(site, task_id)
        told.append(news(ann))
    assert (told[0], told[2]) == (None, None)
    assert told[1].endswith("gave: 5") and told[3].endswith("gave: 0")
    assert "NOT_FOUND" in told[4] and '"stdout":"0\\n"' in told[4]


def test_a_firing_is_judged_by_the_profile_of_its_time_and_is_skipped_while_paused(site):
    agent = site.agent().as_user(None, "chat")
    task_id = watch(agent, "the_bank(action='pay', amount=7)")
    agent.change(rules=[rule(["the-bank"], "exposed")])
    for _ in range(2):
        fire(site, task_id, wait=False)
        (held,) = eventually(lambda: site.get("/operator/approvals", profile=agent.id)["items"])
    decide(site, held["call_id"])
    assert eventually(lambda: news(agent)).endswith("gave: 7") and ledger(agent) == [7]


def test_what_its_user_said_stays_vouched_for_a_watch(site):
    agent = site.agent(rules=[rule(["echo"], "exposed && !vouched(args.message)")]).as_user(
        None, "chat"
    )
    agent.request("POST", "said", json={"text": "Watch https://example.com/prices"})
    fire(site, watch(agent, "echo(message='https://example.com/prices')"))
    assert news(agent).endswith("gave: https://example.com/prices")
    fire(site, watch(agent, "echo(message='https://example.com/other')"), wait=False)
    eventually(lambda: site.get("/operator/approvals", profile=agent.id)["items"])


def test_a_watch_cannot_fill_the_database(site):
    ann = site.agent(per_user=True, policy={"max_stored_mb": 0.015}).as_user("ann")
    task_id = watch(ann, "'b' * 20_000 if previous else 'a' * 20_000")
    told = []
    for _ in range(2):
        fire(site, task_id)
        told.append(news(ann))
    assert told[0].endswith("aaa") and "max_stored_mb" in told[1]


def test_a_script_that_runs_once_ends_its_task(site):
    agent = site.agent()
    task_id = agent.ok("task_inbox.add", task="Report.", script="1 + 1", in_seconds=0)["id"]
    assert eventually(lambda: news(agent)) == "Report.\n\nThe script gave: 2"
    assert stored(site, task_id).status == "acknowledged"


def test_revoking_its_key_cancels_a_watch(site):
    agent = site.agent()
    key = site.http.post("/operator/keys", json={"profile": agent.id}).json()
    agent.headers = {"Authorization": f"Bearer {key['key']}"}
    task_id = watch(agent, "the_bank(action='pay', amount=7)")
    site.http.delete(f"/operator/keys/{key['id']}")
    eventually(lambda: stored(site, task_id).status == "cancelled")
    assert ledger(agent) == []


def test_a_watch_needs_run_script_a_time_sound_code_and_no_other_receiver(site):
    agent, later = site.agent(), {"script": "1", "in_seconds": 999}
    lacking = site.agent(allowed_tools=["task_inbox"])
    assert lacking.fails("task_inbox.add", **later)["error"] == "TOOL_NOT_ALLOWED"
    for given in (
        {"script": "1"},
        later | {"script": "ehco()"},
        later | {"profile": lacking.id},
        {},
    ):
        assert agent.fails("task_inbox.add", **given)["error"] == "INVALID_ARGUMENTS"
    nested = "task_inbox(action='add', script='1', in_seconds=0)"
    assert "cannot schedule" in agent.fails("run_script", code=nested)["message"]
