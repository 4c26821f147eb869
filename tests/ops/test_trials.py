import pytest

from tests.calls.steps import decide, rule
from tests.cli.inline import run
from tests.harness import ROOT, Site

PROFILE = """\
per_user: true
guard: true
allowed_tools: [echo, email, task_inbox, memory.add]
rules:
  - tools: [task_inbox.add]
    when: total('in_seconds', '30d') + args.in_seconds > 200.0
    per: group
    then: deny
  - {tools: [echo], when: "held('email.send') || ran('memory.add')", then: ask}
  - {tools: [memory.add], when: "has(claims.guest)", then: deny}
x-add: &add {tool: task_inbox.add, arguments: {task: x, in_seconds: 150}, group: acme}
x-mail: &mail {tool: email.send, arguments: {recipients: [a@example.com], subject: s, body: b}}
tests:
  - {<<: *add, earlier: [{<<: *add, user: bo}], expect: deny}
  - {<<: *add, earlier: [{<<: *add, group: other}], expect: allow}
  - {<<: *mail, expect: allow}
  - {<<: *mail, exposed: true, expect: ask}
  - {<<: *mail, earlier: [*add], expect: ask}
  - {<<: *mail, exposed: true, said: Write to a@example.com, expect: allow}
  - {tool: echo, arguments: {message: x}, held: [email.send], expect: ask}
  - {tool: echo, arguments: {message: x}, earlier: [{tool: memory.add, arguments: {text: x}}], expect: ask}
  - {tool: memory, arguments: {action: add, text: x}, claims: {guest: true}, expect: deny}
  - {tool: bash, expect: deny}
  - {tool: echo, arguments: {message: x}, expect: deny}
  - {tool: bsah, expect: deny}
  - {tool: echo, expect: deny}
  - {tool: email.reply, arguments: {message_id: m, body: b}, expect: ask}
  - {<<: *mail, earlier: [{tool: bash}], expect: allow}
  - {<<: *mail, held: [emial], expect: allow}
  - {tool: echo, arguments: {message: x}, held: [email], expect: ask}
"""  # noqa: E501


def test_each_failure_has_its_line_and_the_home_is_left_alone(new_site):
    site = new_site(env={"TOOLCRIB_DATABASE_URL": "postgresql://nobody@127.0.0.1:9/none"})
    for path in (ROOT / "profiles").iterdir():
        site.write(f"profiles/{path.name}", path.read_text())
    site.write("profiles/broken.yaml", "allowed_tools: [echo]\nrules: [{tools: [ecoh], then: ask}]")
    site.write("profiles/shop.yaml", PROFILE)
    before = sorted(site.home.root.rglob("*"))
    done = run(site, "test", check=False)
    *faults, summary = done.stdout.splitlines()
    expected = [
        "profiles/broken.yaml:2: rules: no tool is called 'ecoh'",
        "profiles/shop.yaml:24: echo: expected deny, got allow",
        "profiles/shop.yaml:25: bsah cannot be judged. No tool is called 'bsah'. Did you mean",
        "profiles/shop.yaml:26: echo cannot be judged. INVALID_ARGUMENTS",
        "profiles/shop.yaml:27: email.reply cannot be judged. A reply's recipients come from",
        "profiles/shop.yaml:28: The earlier call of bash could not have run",
        "profiles/shop.yaml:29: held: no tool is called 'emial'. Did you mean 'email'?",
    ]
    assert [line[: len(start)] for line, start in zip(faults, expected, strict=True)] == expected
    assert (done.returncode, "tests passed: 19" in summary) == (1, True)
    assert sorted(site.home.root.rglob("*")) == before


@pytest.mark.slow
def test_a_replay_lists_the_calls_that_would_now_be_decided_otherwise(plain_site):
    agent = plain_site.agent(per_user=True, rules=[rule(["echo"], "args.message == 'held'")])
    ann, bo = agent.as_user("ann", "1"), agent.as_user("bo", "1")
    ids = [each.call("echo", message="x")["call_id"] for each in (ann, bo, ann, ann)]
    held = bo.call("echo", message="held")["call_id"]
    decide(plain_site, held, "reject")
    plain_site.get("/operator/calls")
    home = Site(plain_site.home.root)
    assert "otherwise" not in run(home, "test", agent.id, "--replay", "7d").stdout
    agent.change(rules=[rule(["echo"], "exposed && count('1h') >= 2", "deny")])
    first, second, summary = run(home, "test", agent.id, "--replay", "7d").stdout.splitlines()
    assert f"{ids[3]} {agent.id} echo: was allow, now deny by rules.0." in first
    assert f"{held} {agent.id} echo: was ask, now allow" in second
    assert "calls decided alike: 3" in summary


@pytest.mark.slow
def test_a_replay_with_the_same_files_finds_no_difference(plain_site):
    rules = [
        rule(["task_inbox.add"], "total('in_seconds', '1d') + args.in_seconds > 2000.0"),
        rule(["memory.recall"], "ran('task_inbox.add')", "deny"),
    ]
    agent = plain_site.agent(per_user=True, guard=True, rules=rules, deferred_tools=["bash"])
    ann, bo, cy = (agent.as_user(name, "1") for name in ("ann", "bo", "cy"))
    held = ann.call("task_inbox.add", task="x", in_seconds=5000)["call_id"]
    ann.ok("memory.recall")
    decide(plain_site, held, arguments={"task": "x", "in_seconds": 500})
    assert ann.ok("task_inbox.add", task="y", in_seconds=1000)["status"] == "added"
    ann.fails("memory.recall")
    ann.fails("read_file", path="../../outside")
    ann.ok("tools.search", query="shell")
    assert bo.ok("run_script", code="echo(message='example.com')")["value"] == "example.com"
    cy.fails("echo")
    for link in ("example.com", "example.org"):
        assert cy.ok("echo", message=link)["status"] == "pending_approval"
    cy.request("POST", "said", json={"text": "example.org"})
    plain_site.get("/operator/calls")
    done = run(Site(plain_site.home.root), "test", agent.id, "--replay", "7d")
    said_later, summary = done.stdout.splitlines()
    assert "echo: was ask, now unknown." in said_later and "decided alike: 9" in summary
