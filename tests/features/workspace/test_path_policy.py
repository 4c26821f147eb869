import pytest

from tests.features.workspace.conftest import SECRET, put
from tests.harness import eventually
from toolcrib.sandbox import grants
from toolcrib.sandbox.grants import pinned


def attempts(agent, path):
    """The error of each file tool for this path."""
    results = [
        agent.read_file(path=path),
        agent.write_file(path=path, content="x"),
        agent.edit_file(path=path, old_text="n", new_text="x"),
        agent.list_files(path=path),
        agent.search_files(path=path, pattern="."),
    ]
    return {result["error"] for result in results}


def test_leaving_the_workspace_is_refused_and_creates_nothing(agent, any_sandbox):
    outside = put(agent.outer / "outside" / "f", SECRET).parent
    agent.bash(command=f"ln -s {outside} out; ln -s {outside}/new dangling")
    for path in ("../coder-2/x", "../coder-3/x", "out/f", "out/a/b", "dangling", "out/../x"):
        assert attempts(agent, path) == {"PERMISSION_DENIED"}
    assert [path.name for path in outside.iterdir()] == ["f"]
    assert not (agent.home.workspaces / "coder-3").exists()
    assert agent.search_files(pattern=SECRET)["matches"] == []
    assert agent.list_files(pattern="**") == ["dangling", "out/"]


def test_a_folder_swapped_for_a_link_after_the_check_is_not_followed(agent):
    outside = put(agent.outer / "outside" / "f", SECRET)
    (agent.root / "d").symlink_to(outside.parent)
    (agent.root / "f").symlink_to(outside)
    for checked in ("d/f", "f"):
        with pytest.raises(OSError), pinned(str(agent.root / checked)) as entry:
            entry.open()


def test_the_policy_holds_while_bash_swaps_a_link(agent, any_sandbox):
    outside = put(agent.outer / "outside" / "f", SECRET)
    swap = "while :; do mv -T real d; mv -T d real; mv -T link d; mv -T d link; done"
    setup = f"mkdir real; printf inside >real/f; ln -s {outside.parent} link"
    agent.bash(command=f"{setup}; {swap}", background=True)
    seen = []

    def has_met_both():
        for _ in range(20):
            result = agent.read_file(path="d/f")
            seen.append(result if isinstance(result, str) else result["error"])
            agent.edit_file(path="d/f", old_text="i", new_text="i", replace_all=True)
            agent.edit_file(path="d/f", old_text=SECRET, new_text="changed")
        return len(seen) >= 100 and {"inside", "PERMISSION_DENIED"} <= set(seen)

    eventually(has_met_both, seconds=120)
    assert SECRET not in seen
    assert outside.read_text() == SECRET


def test_a_walk_through_a_granted_folder_skips_the_home(agent):
    put(agent.outer / "open.txt", SECRET)
    agent.grant(read=[agent.outer])
    found = agent.search_files(pattern=SECRET, path=agent.outer)["matches"]
    assert [match["path"] for match in found] == [str(agent.outer / "open.txt")]
    assert agent.list_files(path=agent.outer, pattern="**") == ["open.txt", "srv/", "srv/home/"]


@pytest.mark.parametrize("name", [".", "data", "tools", "workspaces", "workspaces/coder-2"])
def test_not_even_a_grant_by_name_opens_the_homes_own(agent, name):
    agent.grant(write=[name])
    assert attempts(agent, agent.home.root / name / "x") == {"PERMISSION_DENIED"}
    agent.grant(root=name)
    assert "profiles/coder.yaml" in agent.list_files()["message"]


@pytest.mark.parametrize("key", ["root", "write"])
def test_a_read_grant_inside_a_writable_folder_holds(agent, sandbox, key):
    code = agent.outer / "code"
    kept = put(code / "ci" / "jobs" / "f", "kept")
    agent.grant(**{key: code if key == "root" else [code]}, read=[kept.parent])
    assert agent.read_file(path=kept) == "kept"
    assert agent.write_file(path=kept, content="x")["error"] == "PERMISSION_DENIED"
    assert agent.write_file(path=code / "ci" / "free", content="x") == {"success": True}
    result = agent.bash(command=f"echo x >{kept}; mv ci/jobs j; mv ci c; rm -rf *; ls", cwd=code)
    assert kept.read_text() == "kept"
    if sandbox == "landlock":
        assert f"cannot protect {kept.parent}" in result["message"]
    else:
        assert (result["stdout"], (code / "ci" / "free").exists()) == ("ci\n", False)


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "is absent"), (".", "as writable"), ("link", "symlink")]
)
def test_a_read_grant_that_cannot_hold_is_refused_with_the_cause(agent, name, cause):
    (agent.root / "link").symlink_to(put(agent.root / "f", "kept"))
    agent.grant(read=[agent.root / name])
    assert cause in agent.write_file(path="f", content="x")["message"]
    assert cause in agent.bash(command="true")["message"]


def test_profiles_may_share_a_workspace_that_is_no_profiles_own(agent):
    agent.grant(root="workspaces/shop")
    agent.write_file(path="f", content="ours")
    agent.grant("coder-2", root="workspaces/shop")
    assert agent.read_file(path="f") == "ours"


def test_a_private_file_that_is_linked_from_the_home_stays_private(agent, sandbox):
    real = put(agent.outer / "dotfiles" / "linked.yaml", SECRET)
    (agent.home.profiles / "linked.yaml").symlink_to(real)
    agent.grant(write=[real.parent])
    assert attempts(agent, real) == {"PERMISSION_DENIED"}
    assert agent.bash(command=f"cat {real}; rm -f {real}")["stdout"] == ""
    assert real.exists()


def test_a_database_outside_the_home_stays_private(agent, monkeypatch):
    database = put(agent.outer / "db" / "crib.db", SECRET)
    monkeypatch.setenv("TOOLCRIB_DATABASE_URL", f"sqlite+aiosqlite:///{database}")
    agent.grant(write=[agent.outer])
    assert attempts(agent, database) == attempts(agent, f"{database}-wal") == {"PERMISSION_DENIED"}


def test_where_case_is_ignored_so_is_it_in_what_is_hidden(monkeypatch):
    monkeypatch.setattr(grants, "sys", type("sys", (), {"platform": "darwin"}))
    rules = grants.Grants({"/tmp": grants.Access.WRITE, "/tmp/home": grants.Access.NONE})
    assert not rules.at("/tmp/HOME/data")
    assert rules.at("/tmp/homework")
    rules["/tmp/ci"] = grants.Access.READ
    assert (rules.at("/tmp/CI/f"), rules.at("/TMP/f")) == (grants.Access.READ, grants.Access.NONE)


@pytest.mark.parametrize("path", ["a\0b", "x" * 300, "x/" * 3000, "loop"])
def test_an_impossible_path_is_the_callers_mistake(agent, path):
    (agent.root / "loop").symlink_to("loop")
    assert attempts(agent, path) == {"INVALID_ARGUMENTS"}
