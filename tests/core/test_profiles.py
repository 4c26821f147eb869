import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcrib.core.errors import RequestError
from toolcrib.core.files import RECHECK_SECONDS
from toolcrib.core.profiles import FEW_PROFILES, Profiles

GOOD = "description: Café\nallowed_tools:\n  - echo\nrequire_approval:\nvoice_id: x\n"


def load(tmp_path, content, name="a.yaml"):
    (tmp_path / "profiles").mkdir(exist_ok=True)
    path = tmp_path / "profiles" / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Profiles(path.parent).entries()[path.stem]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, encoding):
    entry = load(tmp_path, GOOD.replace("\n", "\r\n").encode(encoding), "a.yml")
    assert (entry.profile.description, entry.profile.allowed_tools) == ("Café", ["echo"])
    assert entry.warnings == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "1: allowed_tools: This key is required"),
        ("model: x\nalowed_tools: [a]", "2: There is no key 'alowed_tools'. Did you mean 'allowed"),
        ("allowed_tools: []\narguments: {a: {b: &a [*a]}}", "1: This file cannot be read"),
        ("- echo", "1: the file: This should be a mapping"),
        ("allowed_tools: []\npolicy:\n  stasis_mod: true", "3: There is no key 'stasis_mod'. Did"),
        ("allowed_tools: [a]\nallowed_tools: [b]", "2: 'allowed_tools' is given twice"),
        ("allowed_tools: []\ntasks:\n  lease_seconds: soon", "3: tasks.lease_seconds: "),
        ("allowed_tools: [*]", "1: while scanning an alias"),
        ("allowed_tools:\n\t- echo", "2: while scanning for the next token"),
        ("allowed_tools: []\nx: 2026-13-45", "1: month must be"),
    ],
)
def test_a_fault_names_its_file_and_line(tmp_path, text, fault):
    entry = load(tmp_path, text)
    assert entry.profile is None
    assert entry.fault.startswith(f"profiles/a.yaml:{fault}")


@pytest.mark.parametrize("name", ["shared.yaml", "memory.yaml", "My Agent.yaml"])
def test_a_reserved_or_odd_name_must_change(tmp_path, name):
    assert "Rename" in load(tmp_path, GOOD, name).fault


def test_two_files_for_one_profile_break_it(tmp_path):
    load(tmp_path, GOOD, "a.yaml")
    load(tmp_path, GOOD, "a.yml")
    with pytest.raises(RequestError, match="Remove one"):
        Profiles(tmp_path / "profiles").get("a")


def test_a_broken_profile_answers_503_until_mended_and_stops_no_other(plain_site):
    agent, other = plain_site.agent(), plain_site.agent()
    assert agent.ok("echo", message="x") == "x"
    agent.change(require_approval=["email.sned"])
    response = agent.post("echo", {"message": "x"})
    assert (response.status_code, response.headers["Retry-After"]) == (503, "2")
    assert f"profiles/{agent.id}.yaml:4" in response.json()["message"]
    assert "Did you mean 'email.send'?" in response.json()["message"]
    assert f"profiles/{agent.id}.yaml:4" in plain_site.log()
    assert other.ok("echo", message="x") == "x"
    agent.change(require_approval=[], allowed_tools=["memory"])
    assert agent.fails("echo", message="x")["error"] == "TOOL_NOT_ALLOWED"


def test_the_owners_keys_and_the_older_runtimes_are_known(tmp_path):
    text = "x-tools: &t [a]\nallowed_tools: *t\nname: A\npolicy: {max_iterations: 5, x-by: me}"
    entry = load(tmp_path, text)
    assert (entry.profile.allowed_tools, entry.warnings) == (["a"], [])


def test_recipients_that_are_all_commented_out_allow_nobody(tmp_path):
    entry = load(tmp_path, "allowed_tools: []\nemail:\n  allowed_recipients:\n  # - a@example.com")
    assert entry.profile.email.allowed_recipients == []


def test_another_encoding_is_refused_with_its_line(tmp_path):
    entry = load(tmp_path, "allowed_tools: []\ndescription: Café".encode("cp1252"))
    assert entry.fault == "profiles/a.yaml:2: This file is in another encoding: save it as UTF-8."


def test_a_value_that_yaml_would_change_stays_as_it_was_written(tmp_path):
    values = {"ZIP": "01234", "PYTHON": "3.10", "COUNTRY": "NO", "AT": "12:30", "CI": "true"}
    env = ", ".join(f"{name}: {value}" for name, value in values.items())
    text = f"allowed_tools: []\nper_user: yes\ntemperature: 0.50\nworkspace: {{env: {{{env}}}}}"
    profile = load(tmp_path, text).profile
    assert (profile.workspace.env, profile.per_user, profile.temperature) == (values, True, 0.5)


RULE = "rules:\n  - tools: [echo]\n    then: ask\n"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("per_user: ture", "2: per_user: "),
        ("per_user:", "2: per_user: "),
        ("per_user: {enabled: true}", "2: per_user: "),
        ("arguments: {memory.add: [{scope: a}]}", "2: arguments.memory.add: "),
        ("Per-User: yes", "2: There is no key 'Per-User'. Did you mean 'per_user'?"),
        ("stasis_mode: true", "Did you mean 'policy.stasis_mode'?"),
        ("policy: {per_user: true}", "2: There is no key 'per_user'."),
        ("disallowed_tools: [bash]", "There is no key 'disallowed_tools'. Move or remove it"),
        ("colour: red", "start it with 'x-'"),
        ("5: red", "There is no key '5'"),
        ("rules: [{deny: [bash]}]", "2: There is no key 'deny'"),
        ("rules: Be kind.", "2: rules: "),
        ("timezone: Pacific Time", "2: timezone: "),
        ("mcp: [github]", "2: mcp: "),
        ('workspace: {env: {WHO: "{user}"}}', "2: workspace.env: No placeholder is filled"),
        ('workspace: {network: ["{group}.example.com"]}', "Remove {group}"),
        ('email: {allowed_recipients: ["{user}"]}', "allowed_recipients: No placeholder is filled"),
        ('arguments: {message: "{user}"}', "2: arguments.message: This should be a mapping"),
        ("arguments: [{echo: {message: x}}]", "2: arguments: This should be a mapping"),
        ("arguments:\n  echo:\n    message: {user}", "4: arguments.echo.message: YAML reads"),
        ("arguments: {echo: {message: [{user}]}}", "with the quotes"),
        ('arguments: {echo: {message: "{user_id}"}}', "no placeholder {user_id}. Write {user}"),
        ('arguments: {echo: {message: {a: ["{user.token}"]}}}', "no placeholder {user.token}"),
        ("rules: {tools: [echo], then: ask}", "2: rules: "),
        ("rules: [Be kind, {tools: [echo], then: ask}]", "2: rules.0: "),
        ("rules: [{tool: echo, then: ask}]", "Did you mean 'tools'?"),
        ("rules: [{tools: [], then: ask}]", "2: rules.0.tools: "),
        (RULE.replace("ask", "allow"), "4: rules.0.then: Input should be 'ask' or 'deny'"),
        (RULE + "    wen: exposed", "5: There is no key 'wen'. Did you mean 'when'?"),
        (RULE + "    when: args.amount >", "5: rules.0.when: This does not compile at char"),
        (RULE + "    when: exposed and true", "Write CEL"),
        (RULE + "    when: exposd", "5: rules.0.when: There is no such variable or function"),
        (RULE + "    when: amount > 1", "args.NAME"),
        (RULE + "    when: double(args.a) > 1 && args.b.startswith('x')", "'startswith'"),
        (RULE + "    when: voched(args.x)", "Did you mean 'vouched'?"),
        (RULE + "    when: total(args.field, '1d') > 1", "as in total('amount', '30d')"),
        (RULE + "    when: total('a' + 'b') > 1", "takes plain texts"),
        (RULE + "    when: count('1 week') > 1", "'1 week' is no window"),
        (RULE + "    when: '{0: true, 0u: false}[0]'", "as a key twice"),
        (RULE + "    per: team", "5: rules.0.per: "),
        ("guard:", "2: guard: "),
        ("guard: [email]", "2: guard: "),
        ("guard: {exept: [echo]}", "Did you mean 'except'?"),
        (RULE + "    when: ! seen(args.url)", '5: YAML reads a value that starts with "!"'),
        (RULE + "    when: !exposed", "Put the whole value in quotes"),
        ("timezone: Europe/Olso", "2: timezone: 'Europe/Olso' is no time zone"),
        ("policy: {approval_wait_seconds: 9999}", "2: policy.approval_wait_seconds: "),
    ],
)
def test_an_unknown_key_or_a_wrong_value_breaks_the_profile(tmp_path, text, fault):
    entry = load(tmp_path, f"allowed_tools: [echo]\n{text}")
    assert entry.profile is None
    assert fault in entry.fault


@pytest.mark.parametrize("write", ["", "false", "[]"])
def test_blank_lists_that_grant_grant_nothing(tmp_path, write):
    text = f"allowed_tools: []\nrules:\ntrusted_tools:\nmemory:\n  write: {write}"
    entry = load(tmp_path, text)
    assert (entry.profile.trusted_tools, entry.profile.memory.write, entry.warnings) == ([], [], [])


WHOLE = """\
description: Answers mail
allowed_tools:
  - echo
  - memory.search

# A comment
require_approval: [email.send]
policy:
  stasis_mode: false
  calls_per_minute: 5
rules:
  - tools: [echo]
    when: exposed
    then: ask
email:
  allowed_recipients: [a]
per_user: true
"""


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("allowed_tools: []\ndescription x\nmodel: y", "2: while scanning a simple key"),
        ('description: "Mail\nallowed_tools: []\n', "1: while scanning a quoted scalar"),
        ("allowed_tools: []\ndescription: Mail: and more", "2: mapping values are not allowed"),
        ("allowed_tools:\n  - echo\n - memory", "3: while parsing a block mapping"),
    ],
)
def test_a_fault_of_the_yaml_has_its_line(tmp_path, text, fault):
    assert load(tmp_path, text).fault.startswith(f"profiles/a.yaml:{fault}")


def test_a_list_that_is_all_commented_out_allows_nothing(tmp_path):
    text = "memory: {scopes: }\ndirectives: {scopes: }\nburst: {allowed_tools: }"
    profile = load(tmp_path, f"allowed_tools: []\n{text}").profile
    assert profile.memory.scopes == profile.directives.scopes == profile.burst.allowed_tools == []


SCRAPS = [*":-[]{},'\"#\n\t|?", "  ", "&a ", "*a", "!!int ", "!!map ", "<<: ", "\\U9", "{user}"]


@given(st.lists(st.tuples(st.integers(0, len(WHOLE)), st.sampled_from(SCRAPS)), max_size=4))
def test_a_garbled_file_gives_a_profile_or_a_fault_with_a_line(tmp_path_factory, slips):
    text = WHOLE
    for at, scrap in slips:
        text = text[:at] + scrap + text[at:]
    entry = load(tmp_path_factory.mktemp("home"), text)
    assert entry.profile or re.match(r"profiles/a.yaml:\d+: ", entry.fault)


def test_in_a_large_folder_a_call_reads_its_own_file_and_leaves_the_list_to_the_scan(tmp_path):
    for n in range(FEW_PROFILES + 1):
        (tmp_path / f"{n}.yaml").write_text("allowed_tools: []")
    profiles = Profiles(tmp_path)
    before = profiles.entries()
    (tmp_path / "new.yaml").write_text(GOOD)
    assert profiles.get("new").allowed_tools == ["echo"]
    assert profiles.entries() is before
    assert profiles.scan().keys() - before.keys() == {"new"}


def test_saving_one_profile_reads_no_other(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.yaml").write_text(GOOD)
    profiles, read = Profiles(tmp_path), []
    profiles.check = lambda profile, source: read.append(profile.id) or []
    assert (profiles.get("b").id, read) == ("b", ["b"])
    assert (list(profiles.entries()), read) == (["a", "b", "c"], ["b", "a", "c"])
    (tmp_path / "a.yaml").write_text("allowed_tools: [memory]")
    (tmp_path / "c.yaml").unlink()
    time.sleep(RECHECK_SECONDS)
    assert (list(profiles.scan()), read[3:]) == (["a", "b"], ["a"])
    assert profiles.get("a").allowed_tools == ["memory"]


def test_a_deleted_profiles_key_learns_of_no_other(plain_site):
    gone, other = plain_site.agent("customer-17"), plain_site.agent("customer-18")
    gone.headers = plain_site.new_key(profile=gone.id)
    assert other.ok("echo", message="x") == "x"
    (plain_site.home.profiles / "customer-17.yaml").unlink()
    time.sleep(RECHECK_SECONDS)
    for response in (gone.post("echo", {}), gone.request("GET", "tools"), gone.turn([])):
        assert (response.status_code, other.id in response.text) == (404, False)
