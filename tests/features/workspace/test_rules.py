"""A rule on reading or writing a file holds whichever tool does it."""

import pytest

from tests.features.workspace.conftest import SECRET, put

PRIVATE = "args.path.startsWith('private/')"


def with_files(site, **profile):
    agent = site.agent(**profile)
    for name in ("open.txt", "private/key.txt"):
        put(site.home.workspaces / agent.id / name, SECRET)
    return agent


@pytest.mark.parametrize("then", ["deny", "ask"])
def test_a_search_leaves_out_what_read_file_could_not_read(plain_site, then):
    agent = with_files(plain_site, rules=[{"tools": ["read_file"], "when": PRIVATE, "then": then}])
    # Ripgrep refuses a lookahead, so the second goes through the plain loop.
    for pattern in (SECRET, f"(?={SECRET})"):
        found = agent.ok("search_files", pattern=pattern, limit=1)
        assert [match["path"] for match in found["matches"]] == ["open.txt"]
        assert not found["truncated"] and "left out" in found["note"]
    for path in ("private", "private/key.txt"):
        found = agent.ok("search_files", pattern=SECRET, path=path)
        assert found == agent.ok("search_files", pattern="absent", path=path)


def test_an_approved_search_reads_what_the_same_rule_held(plain_site):
    agent = with_files(plain_site, require_approval=["read_file", "search_files"])
    held = agent.call("search_files", pattern=SECRET)["call_id"]
    plain_site.http.post(f"/operator/approvals/{held}/approve").raise_for_status()
    assert len(agent.state(held, wait=10)["result"]["matches"]) == 2


@pytest.mark.parametrize("named", ["read_file", "write_file", "edit_file"])
def test_an_edit_is_a_read_and_a_write(plain_site, named):
    rules = [{"tools": [named], "when": PRIVATE, "then": "deny"}]
    agent = with_files(plain_site, allowed_tools=["edit_file"], rules=rules)
    refusal = agent.fails("edit_file", path="private/key.txt", old_text=SECRET + "?", new_text="")
    assert refusal["error"] == "PERMISSION_DENIED" and SECRET not in str(refusal)
    agent.ok("edit_file", path="open.txt", old_text=SECRET, new_text="")


def test_writing_over_a_file_is_an_edit(plain_site):
    agent = with_files(
        plain_site, rules=[{"tools": ["edit_file"], "when": PRIVATE, "then": "deny"}]
    )
    assert (
        agent.fails("write_file", path="private/key.txt", content="")["error"]
        == "PERMISSION_DENIED"
    )
    agent.ok("write_file", path="private/new.txt", content="")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("read_file", {"path": "../../data/operator.key"}),
        ("list_files", {"path": "/etc"}),
        ("search_files", {"pattern": "x", "path": ".."}),
        ("write_file", {"path": "../../skills/x", "content": ""}),
        ("bash", {"command": "ls", "cwd": ".."}),
    ],
)
def test_a_check_denies_a_path_that_the_call_would(plain_site, tool, arguments):
    agent = plain_site.agent(require_approval=[tool])
    body = {"tool": tool, "arguments": arguments}
    checked = plain_site.http.post(f"/operator/profiles/{agent.id}/check", json=body).json()
    assert checked["decision"] == "deny"
    assert agent.fails(tool, **arguments)["error"] == "PERMISSION_DENIED"
