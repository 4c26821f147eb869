import shutil

import pytest

from tests.features.workspace.conftest import SECRET, put
from toolcrib.core.home import BUNDLED

PLAIN = "---\nname: pdf\ndescription: Fill forms.\n---\n\n# Steps\n\n---\nMore.\n"


def add(agent, text=PLAIN, folder="pdf"):
    return put(agent.home.skills / folder / "SKILL.md", text).parent


def test_with_no_skills_the_list_is_empty(agent):
    assert agent.read_skills() == []


def test_a_skill_is_listed_then_read_then_its_files_are(agent):
    folder = add(agent)
    put(folder / "references" / "forms.md", "Forms")
    put(folder / ".DS_Store", "")
    assert agent.read_skills() == [{"name": "pdf", "description": "Fill forms."}]
    assert agent.read_skills(name="pdf") == {
        "name": "pdf",
        "description": "Fill forms.",
        "instructions": "# Steps\n\n---\nMore.",
        "path": str(folder),
        "files": ["references/forms.md"],
    }
    assert agent.read_skills(name="pdf", file="references/forms.md") == "Forms"
    assert "Did you mean 'pdf'?" in agent.read_skills(name="pdfs")["message"]


@pytest.mark.parametrize(
    ("text", "description"),
    [
        (PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), "Fill forms."),
        (PLAIN.encode("utf-16"), "Fill forms."),
        (PLAIN.replace(" ", "\xa0"), "Fill forms."),
        ("---\nname: pdf\ndescription: Use when: it's a\n  PDF\n---", "Use when: it's a PDF"),
        ("---\nname: pdf\ndescription: >\n  One\n  two\n---\n", "One two"),
        ('---\nname: "pdf"\ndescription: "a: b"\nmetadata:\n  v: 1\nnew: [x]\n---\n', "a: b"),
        ("\n--- \ndescription: 2048\nallowed-tools: Bash(git:*) Read\n---\n", "2048"),
    ],
)
def test_skills_load_as_people_write_them(agent, text, description):
    add(agent, text)
    assert agent.read_skills() == [{"name": "pdf", "description": description}]


@pytest.mark.parametrize("text", ["", "# No front matter", "---\nname: x\n---", "---\n- [\n---"])
def test_a_broken_skill_is_reported_and_hides_no_other(agent, text):
    add(agent)
    add(agent, text, "broken")
    assert [skill["name"] for skill in agent.read_skills()] == ["pdf"]
    finding = agent.diagnose("read_skills")[-1]
    assert (finding.subject, finding.level) == ("skills/broken/SKILL.md", "failure")


@pytest.mark.parametrize("name", ["PDF-Processing", "-pdf", "pdf--processing", "x" * 65])
def test_a_name_that_the_format_forbids_loads_with_a_warning(agent, name):
    add(agent, PLAIN.replace("pdf", name), name)
    assert [finding.level for finding in agent.diagnose("read_skills")] == ["ok", "warning"]
    assert agent.read_skills(name=name)["name"] == name


def test_a_file_outside_the_skill_is_refused(agent):
    outside = put(agent.outer / "outside", SECRET)
    (add(agent) / "link").symlink_to(outside)
    for file in ("../../data/operator.key", "link", outside):
        assert agent.read_skills(name="pdf", file=file)["error"] == "PERMISSION_DENIED"


def test_bash_runs_the_starter_skills_script_and_cannot_change_it(agent, sandbox):
    shutil.copytree(BUNDLED / "skills", agent.home.skills)
    assert [finding.level for finding in agent.diagnose("read_skills")] == ["ok"]
    script = agent.read_skills(name="fix-a-bug")["path"] + "/scripts/survey.sh"
    put(agent.root / "Makefile", "test:\n")
    assert agent.bash(command=script)["stdout"].endswith("commands\nmake test\n")
    assert agent.bash(command=f"echo >>{script}")["exit_code"] == 1


def test_a_skill_may_be_a_link_to_a_folder_elsewhere(agent, sandbox):
    real = put(agent.outer / "shared" / "SKILL.md", PLAIN).parent
    agent.home.skills.mkdir()
    (agent.home.skills / "pdf").symlink_to(real)
    assert agent.bash(command=f"cat {agent.read_skills(name='pdf')['path']}/*")["stdout"] == PLAIN
