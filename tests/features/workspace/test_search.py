import random
import subprocess

import pytest

from tests.features.workspace.conftest import put


def paths(agent, **arguments):
    return [match["path"] for match in agent.search_files(pattern="x", **arguments)["matches"]]


def test_a_match_has_its_path_line_and_text(agent):
    put(agent.root / "src" / "a.py", "import os\n\ndef Total(x):\n")
    put(agent.root / "b.bin", b"\0def total(")
    assert agent.search_files(pattern=r"(?i)def total\(") == {
        "matches": [{"path": "src/a.py", "line": 3, "text": "def Total(x):"}],
        "truncated": False,
    }


def test_path_glob_and_limit_narrow_it(agent):
    for name in ("a.py", "src/b.py", "src/deep/c.ts"):
        put(agent.root / name, "x")
    assert paths(agent, glob="*.py") == ["a.py", "src/b.py"]
    assert paths(agent, glob="src/**/*.{py,ts}") == ["src/b.py", "src/deep/c.ts"]
    assert paths(agent, glob="!*.py") == ["src/deep/c.ts"]
    assert "relative" in agent.search_files(pattern="x", glob=f"{agent.root}/*")["message"]
    assert paths(agent, path="src/b.py") == ["src/b.py"]
    assert [agent.search_files(pattern="x", limit=n)["truncated"] for n in (2, 3)] == [True, False]


def test_a_long_line_is_shown_around_its_match(agent):
    put(agent.root / "min.js", "a" * 90_000 + "needle" + "b" * 90_000)
    [match] = agent.search_files(pattern="needle")["matches"]
    assert "aneedleb" in match["text"]
    assert len(match["text"]) < 500


def test_rules_from_above_hold_unless_an_ignored_folder_is_named(agent):
    put(agent.root / ".git" / "info" / "exclude", "*.log")
    put(agent.root / ".gitignore", "\ufeffvendor/\r\n*.tmp\r\n")
    for name in ("src/a", "src/a.log", "src/a.tmp", "vendor/b"):
        put(agent.root / name, "x")
    assert paths(agent) == paths(agent, path="src") == ["src/a"]
    assert paths(agent, path="vendor") == ["vendor/b"]


def test_it_ignores_what_git_ignores(agent):
    names = ["a", "b.c", "d/a", "d/b.c", "d/e/a", "d/e/f.c", "e/d/g", "e/.h", "#i", "j k", "{a,b}"]
    rules = ["a", "/a", "*.c", "d", "d/", "d/*", "d/**", "**/e", "e/", "d/**/a", "*", "*/", "?"]
    rules += ["[a-b]*", "[!a]", r"\#i", "#i", "j k  ", ".*", "{a,b}", "a/", "**/d/*", "[", "/"]
    for name in names:
        put(agent.root / name, "x")
    git = {"cwd": agent.root, "env": {"PATH": "/usr/bin:/bin"}, "capture_output": True}
    subprocess.run(["git", "init"], check=True, **git)
    chance = random.Random(1)
    for _ in range(60):
        for folder in (agent.root, agent.root / "d"):
            lines = [chance.choice(["", "", "!"]) + rule for rule in chance.sample(rules, 3)]
            put(folder / ".gitignore", "\n".join(lines))
        kept = subprocess.run(["git", "ls-files", "-oz", "--exclude-standard"], text=True, **git)
        assert set(paths(agent)) == set(kept.stdout.split("\0")) & set(names)


@pytest.mark.parametrize("pattern", ["(", "a{2,1}", "(a{1000}){1000}", "(" * 5000, "(?au)x"])
def test_a_pattern_that_cannot_be_used_is_refused(agent, pattern):
    assert agent.search_files(pattern=pattern)["error"] == "INVALID_ARGUMENTS"


def test_a_pathological_pattern_stops_at_the_deadline(agent):
    agent.tools["search_files"]._seconds = 1.5
    put(agent.root / "b", "a" * 80 + "!")
    assert agent.search_files(pattern="^(a|aa)+$")["error"] == "TIMEOUT"
    put(agent.root / "a", "aa")
    result = agent.search_files(pattern="^(a|aa)+$")
    assert (len(result["matches"]), result["truncated"], result["timed_out"]) == (1, True, True)
