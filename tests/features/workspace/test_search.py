import io
import random
import subprocess
import time
from contextlib import suppress

import docx
import pytest
import regex

from tests.features.workspace.conftest import SECRET, need_sandbox, put
from tests.harness import need
from toolcrib.core.text import decode
from toolcrib.features.workspace.search import ripgrep, tree
from toolcrib.features.workspace.tools import search_files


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


BOMBS = ["(a{500}){500}", "(" * 18 + "a" + ")+" * 18, "(" * 11 + "a" + "){2,}" * 11]
BOMBS += ["(?#[)(a{500}){500}]", "(a{500}[[:alpha:](]){500}", "(?x)(a{5 00}){5#\n00}"]
BOMBS += ["(a{0000000000500}){500}"]


@pytest.mark.parametrize(
    "pattern", [r"(?x) (\w+) \s+ = \s* \d{4} # a year", "[[:alpha:]]+ = [[:digit:]]{4}"]
)
def test_unusual_syntax_with_few_repeats_is_taken(agent, pattern):
    put(agent.root / "f", "born = 1984\nborn = 84\n")
    assert [match["line"] for match in agent.search_files(pattern=pattern)["matches"]] == [1]


@pytest.mark.parametrize("pattern", ["(", "a{2,1}", "(" * 5000, "[" * 5000, "(?au)x", *BOMBS])
def test_a_pattern_that_cannot_be_used_is_refused(agent, pattern):
    assert agent.search_files(pattern=pattern)["error"] == "INVALID_ARGUMENTS"


def test_a_pathological_pattern_stops_at_the_deadline(agent):
    agent.tools["search_files"]._seconds = 1.5
    put(agent.root / "b", "a" * 80 + "!")
    assert agent.search_files(pattern="^(a|aa)+$")["error"] == "TIMEOUT"
    put(agent.root / "a", "aa")
    result = agent.search_files(pattern="^(a|aa)+$")
    assert (len(result["matches"]), result["truncated"], result["timed_out"]) == (1, True, True)


def test_a_search_that_stops_names_where_the_time_went(agent):
    agent.tools["search_files"]._seconds = 0.5
    for name in range(300):
        put(agent.root / "vendor" / "lib" / str(name), "a" * 26 + "!")
    put(agent.root / "src" / "a", "b")
    message = agent.search_files(pattern="^(a|aa)+$")["message"]
    assert "The time went to vendor/lib" in message


def test_context_is_the_lines_around_each_match(agent):
    put(agent.root / "f", "x1\n2\nx3\r\n4\n5\n6\n7\nx8".encode("utf-16"))
    found = agent.search_files(pattern="x", context=2)["matches"]
    assert [(match["before"], match["text"], match["after"]) for match in found] == [
        ([], "x1", ["2", "x3"]),
        (["x1", "2"], "x3", ["4", "5"]),
        (["6", "7"], "x8", []),
    ]


def test_context_counts_a_line_that_spans_pieces_once(agent):
    put(agent.root / "f", "a\n" * 300_000 + "b" * 4_000_000 + "\nx\n\nc\n")
    [match] = agent.search_files(pattern="x", context=2)["matches"]
    assert (match["line"], match["after"]) == (300_002, ["", "c"])
    assert match["before"] == ["a", "b" * 400 + "…"]


def test_documents_are_searched_or_named(agent):
    (plan := docx.Document()).add_paragraph("The budget is final.")
    plan.save(agent.root / "plan.docx")
    put(agent.root / "cut.pdf", b"%PDF-1.7\n\0")
    agent.tools["search_files"]._seconds = 60
    result = agent.search_files(pattern="budget")
    assert result["matches"] == [{"path": "plan.docx", "line": 1, "text": "The budget is final."}]
    assert [each["path"] for each in result["not_searched"]] == ["cut.pdf"]
    assert agent.search_files(pattern="budget", path="plan.docx")["matches"] == result["matches"]


PARTS = [*"abks é€東.", "abk", "ask", r"\w", r"\W", r"\s", r"\d", r"\.", "[^a]", "[a-zé]", "(a|b)"]
PARTS += ["^", "$", r"\b", r"\B", "|", "(?!a)", "(?<=b)", "*", "+", "?", "{2}", "*?", "{", r"\Z"]


@pytest.mark.parametrize("with_ripgrep", [False, True])
def test_a_pattern_means_the_same_as_on_each_line_alone(agent, monkeypatch, with_ripgrep):
    narrowed = []
    if with_ripgrep:
        need(ripgrep.find_ripgrep(), "ripgrep")
        need_sandbox("auto")
        narrow = ripgrep.Ripgrep.narrow

        async def noting(self, top, names, deadline):
            kept = await narrow(self, top, names, deadline)
            narrowed.append(len(kept) < len(names))
            return kept

        monkeypatch.setattr(ripgrep.Ripgrep, "narrow", noting)
        monkeypatch.setattr(tree, "FEW_FILES", 1)
    else:
        monkeypatch.setattr(search_files, "find_ripgrep", lambda: None)
    chance, texts = random.Random(2), {}
    pieces = [*"abAB kKsS\u212a\u017fé€É東1.{", "abk", "ASK", "\n", "\r\n"]
    for number in range(60):
        encoding = chance.choice(["utf-8", "utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
        data = "".join(chance.choices(pieces, k=chance.randint(1, 9))).encode(encoding, "ignore")
        texts[put(agent.root / f"-{number:02}", data).name] = decode(data)
    for _ in range(200):
        source = chance.choice(["", "(?i)"]) + "".join(
            chance.choices(PARTS, k=chance.randint(1, 4))
        )
        with suppress(regex.error):
            search = regex.compile(source).search
            expected = [
                (name, number)
                for name, text in texts.items()
                for number, line in enumerate(io.StringIO(text, newline="\n"), 1)
                if search(line.rstrip("\r\n"))
            ]
            found = agent.search_files(pattern=source, limit=999)["matches"]
            assert [(match["path"], match["line"]) for match in found] == expected, source
    assert not with_ripgrep or sum(narrowed) > 50


def test_ripgrep_reads_only_what_the_agent_may(agent, sandbox):
    program = ripgrep.find_ripgrep()
    need(program, "ripgrep")
    put(agent.root / "own", "nothing")
    (agent.root / "link").symlink_to(agent.home.operator_key)
    commands, grants = agent.tools["bash"]._commands, agent.workspaces.of(agent.ctx).grants

    def narrowed(text, names):
        narrow = ripgrep.Ripgrep(program, commands, grants, text).narrow
        return agent.portal.call(narrow, str(agent.root), names, time.monotonic() + 30)

    assert narrowed(SECRET, ["own"]) == []
    assert narrowed(SECRET, ["link"]) == narrowed("a-wrong-guess", ["link"])
