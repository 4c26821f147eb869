import re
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
        ('---\n{"name": "pdf", "description": "One two"}\n---', "One two"),
        ("---\n  name: pdf\n  description:\n    One\n    two\n---", "One two"),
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


@pytest.mark.parametrize(
    "description", ["Tag it #garden, or #shed", "#garden notes", "!important first", "[beta] Notes"]
)
def test_a_description_is_whole_whatever_yaml_makes_of_it(agent, description):
    add(agent, PLAIN.replace("Fill forms.", description))
    assert agent.read_skills() == [{"name": "pdf", "description": description}]


def test_skills_are_found_at_any_depth_and_a_twin_by_its_path(agent):
    add(agent)
    add(agent, PLAIN.replace("pdf", "posters"), "design/.curated/posters")
    add(agent, PLAIN.replace("Fill", "Other"), "office/pdf")
    (agent.home.skills / "office" / "pdf" / "loop").symlink_to(agent.home.skills / "office" / "pdf")
    assert [skill["name"] for skill in agent.read_skills()] == ["office/pdf/", "pdf", "posters"]
    assert agent.read_skills(name="office/pdf/")["description"] == "Other forms."


def test_each_of_many_skills_is_reached_by_paging_and_by_search(agent):
    names = [f"skill-{number:03}" for number in range(250)]
    for name in names:
        add(agent, f"---\nname: {name}\ndescription: {'Does things. ' * 40}\n---\n", name)
    add(agent)
    listed, offset = [], 0
    while isinstance((page := agent.read_skills(offset=offset))[-1], str):
        listed, offset = listed + page[:-1], re.search(r"offset=(\d+)", page[-1])[1]
    assert [skill["name"] for skill in listed + page] == ["pdf", *names]
    assert agent.read_skills(query="filling in a form")[0]["name"] == "pdf"
    assert agent.read_skills(query="skill-249")[0]["name"] == "skill-249"


def test_following_the_advice_reads_a_long_skill_whole(agent):
    steps = "".join(f'{number}. Run "the\tstep".\n' for number in range(6000)) + "Done."
    folder = add(agent, f"---\ndescription: Long.\n---\n{steps}")
    for number in range(205):
        put(folder / f"{number:03}", "")
    read, offset = "", 0
    while True:
        skill = agent.read_skills(name="pdf", offset=offset)
        text, _, advice = skill["instructions"].partition("[truncated")
        read += text
        if not advice:
            break
        offset = re.search(r"offset=(\d+)", advice)[1]
    assert read == steps
    assert skill["files"][-1] == '[truncated: call again with file="." and offset=201]'
    assert agent.read_skills(name="pdf", file=".", offset=201) == '["200","201","202","203","204"]'


def test_only_front_matter_that_has_changed_is_parsed_again(agent, monkeypatch):
    add(agent)
    before = agent.diagnose("read_skills")
    with monkeypatch.context() as patch:
        patch.delattr("yaml.load")
        assert agent.diagnose("read_skills") == before
    add(agent, PLAIN.replace("Fill", "Sign"))
    agent.diagnose("read_skills")
    assert agent.read_skills()[0]["description"] == "Sign forms."
