"""A grant is refused where the service's own files lead into it, and `doctor` names it."""

import sys

import pytest

from tests.features.workspace.conftest import SECRET, put
from tests.features.workspace.test_skills import PLAIN
from toolcrib.features.workspace.trusted import ServiceFiles


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def assert_refused(agent, folder, cause):
    agent.grant(write=[folder])
    assert agent.write_file(path=folder / "new", content="x")["error"] == "PERMISSION_DENIED"
    agent.profile.allowed_tools = ["write_file"]
    [finding] = agent.diagnose("write_file")
    assert finding.level == "warning" and str(cause) in finding.detail
    agent.grant(root=folder)
    assert str(cause) in agent.list_files()["message"]
    assert agent.diagnose("bash")[-1].level == "failure"


@pytest.mark.parametrize(
    "name",
    [
        "config/other.json",
        "profiles/linked.yaml",
        "directives/team/rules.md",
        "tools/package/deep/module.py",
        "skills/pdf/SKILL.md",
        "skills/pdf/scripts/run.sh",
    ],
)
@pytest.mark.parametrize("only_passes", [False, True])
def test_a_link_from_the_home_into_a_grant(agent, name, only_passes):
    repo = agent.outer / "repo"
    real = put((agent.outer if only_passes else repo) / "real", PLAIN)
    link(repo / "step", real)
    link(agent.home.root / name, repo / "step" if only_passes else real)
    assert_refused(agent, repo, name)


def test_a_linked_secret_is_not_under_a_read_grant_either(agent):
    real = put(agent.outer / "dotfiles" / "other.json", SECRET)
    link(agent.home.config / "other.json", real)
    agent.grant(read=[real.parent])
    assert agent.list_files(path=real.parent)["error"] == "PERMISSION_DENIED"


@pytest.mark.parametrize("granted", ["repo", "repo/skill", "repo/skill/scripts"])
def test_a_skill_in_a_repository(agent, granted):
    link(agent.home.skills / "pdf", put(agent.outer / "repo/skill/SKILL.md", PLAIN).parent)
    assert_refused(agent, agent.outer / granted, "skills")
    assert agent.read_skills(name="pdf")["name"] == "pdf"


def test_a_link_among_the_skills_opens_no_other_folder(agent):
    private = put(agent.outer / "private" / "key", SECRET)
    put(agent.home.skills / "set" / "pdf" / "SKILL.md", PLAIN)
    link(agent.home.skills / "set" / "keys", private.parent)
    assert agent.read_file(path=private)["error"] == "PERMISSION_DENIED"
    link(agent.home.skills / "theirs", put(agent.home.data / "x" / "SKILL.md", PLAIN).parent)
    assert [skill["name"] for skill in agent.read_skills()] == ["pdf"]


def test_a_grant_inside_the_skills_or_the_import_path(agent, monkeypatch):
    put(agent.home.skills / "pdf" / "SKILL.md", PLAIN)
    assert_refused(agent, agent.home.skills / "pdf", agent.home.skills)
    put(agent.outer / "lib" / "package" / "module.py", "")
    monkeypatch.setattr(sys, "path", [*sys.path, f"{agent.outer}/lib", f"{agent.outer}/to/come"])
    monkeypatch.setattr(agent.workspaces, "_files", ServiceFiles(agent.home))
    assert_refused(agent, agent.outer / "lib" / "package", agent.outer / "lib")
    assert_refused(agent, agent.outer / "to", agent.outer / "to" / "come")


def test_the_folder_that_the_service_starts_in_may_hold_workspaces(agent, monkeypatch):
    monkeypatch.chdir(agent.outer)
    monkeypatch.syspath_prepend(agent.outer)
    monkeypatch.setattr(agent.workspaces, "_files", ServiceFiles(agent.home))
    for root in (None, agent.outer / "projects" / "shop"):
        agent.grant(root=root)
        assert agent.write_file(path="f", content="x") == {"success": True}
