import pytest

from toolcrib.core.errors import RequestError
from toolcrib.core.profiles import Profiles

GOOD = "description: Café\nallowed_tools:\n  - echo\nrequire_approval:\nvoice_id: x\n"


def load(tmp_path, content, name="a.yaml"):
    (tmp_path / "profiles").mkdir(exist_ok=True)
    path = tmp_path / "profiles" / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Profiles(path.parent).entries()[path.stem]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, encoding):
    entry = load(tmp_path, GOOD.replace("\n", "\r\n").encode(encoding), "a.yml")
    assert (entry.profile.description, entry.profile.allowed_tools) == ("Café", ["echo"])
    assert (entry.profile.voice_id, entry.warnings) == ("x", [])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "1: allowed_tools: This key is required"),
        ("- echo", "1: the file: This should be a mapping"),
        ("allowed_tools: [echo]\nrequire_aproval: [echo]", "2: 'require_aproval' would restrict"),
        ("allowed_tools: []\nRequire-Approval: [echo]", "2: 'Require-Approval' would restrict"),
        ("allowed_tools: []\npolicy:\n  stasis_mod: true", "3: 'stasis_mod' would restrict"),
        ("allowed_tools: []\nstasis_mode: true", "2: 'stasis_mode' would restrict"),
        ("allowed_tools: []\npolicy:\n  require_approval: [a]", "3: 'require_approval' would"),
        ("allowed_tools: []\nmemory: {scope: [a]}", "2: 'scope' would restrict"),
        ("allowed_tools: []\nemail: {allowed_recipient: [a]}", "2: 'allowed_recipient' would"),
        ("allowed_tools: []\nneeds_approval: [a]", "2: 'needs_approval' would restrict"),
        ("allowed_tools: []\npolicies: {stasis_mode: true}", "2: 'policies' would restrict"),
        ("allowed_tools: []\nburst: {alowed_tools: []}", "2: 'alowed_tools' would restrict"),
        ("allowed_tools: []\ndisallowed_tools: [a]", "2: 'disallowed_tools' would restrict"),
        ("allowed_tools: [a]\nallowed_tools: [b]", "2: 'allowed_tools' is given twice"),
        ("allowed_tools: []\ntasks:\n  lease_seconds: soon", "3: tasks.lease_seconds: "),
        ("allowed_tools: [*]", "1: expected alphabetic"),
        ("allowed_tools:\n\t- echo", "2: found character '\\t'"),
        ("allowed_tools: []\nx: 2026-13-45", "1: month must be"),
    ],
)
def test_a_fault_names_its_file_and_line(tmp_path, text, fault):
    entry = load(tmp_path, text)
    assert entry.profile is None
    assert entry.fault.startswith(f"profiles/a.yaml:{fault}")


def test_a_harmless_typo_is_a_warning(tmp_path):
    entry = load(tmp_path, "allowed_tools: echo, memory\ndescripton: x")
    assert entry.profile.allowed_tools == ["echo", "memory"]
    assert entry.warnings == [
        "profiles/a.yaml:2: 'descripton' is ignored. Did you mean 'description'?"
    ]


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


def test_another_programs_keys_break_nothing(tmp_path):
    text = (
        "allowed_tools: []\nallowed_models: [a]\nenabled: true\nmemory: {policy: lru}\napprover: x"
    )
    entry = load(tmp_path, text)
    assert (entry.fault, entry.warnings) == (None, [])


def test_recipients_that_are_all_commented_out_allow_nobody(tmp_path):
    entry = load(tmp_path, "allowed_tools: []\nemail:\n  allowed_recipients:\n  # - a@example.com")
    assert entry.profile.email.allowed_recipients == []
