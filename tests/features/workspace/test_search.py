import io
import json
import random
import shutil
import subprocess
from contextlib import suppress

import docx
import pytest
import regex

from tests.features.workspace.conftest import SECRET, need_sandbox, put
from tests.harness import need
from toolcrib.core.settings import SettingsFile
from toolcrib.features.workspace.search import Search


@pytest.fixture(params=["ripgrep", "loop"])
def engine(request, agent):
    if request.param == "ripgrep":
        need(shutil.which("rg"), "ripgrep")
        need_sandbox("auto")
    settings = {"tool_config": {"search_files": {"ripgrep": request.param == "ripgrep"}}}
    path = put(agent.outer / "search.json", json.dumps(settings))
    agent.tools["search_files"].settings_file = SettingsFile(path)
    return request.param


def paths(agent, **arguments):
    return [match["path"] for match in agent.search_files(pattern="x", **arguments)["matches"]]


def test_a_match_has_its_path_line_and_text(agent, engine):
    put(agent.root / "src" / "a.py", "import os\n\ndef Total(x):\n")
    put(agent.root / "b.bin", b"\0def total(")
    assert agent.search_files(pattern=r"(?i)def total\(") == {
        "matches": [{"path": "src/a.py", "line": 3, "text": "def Total(x):"}],
        "truncated": False,
    }


def test_path_glob_and_limit_narrow_it(agent, engine):
    for name in ("a.py", "src/b.py", "src/deep/c.ts"):
        put(agent.root / name, "x")
    assert paths(agent, glob="*.py") == ["a.py", "src/b.py"]
    assert paths(agent, glob="src/**/*.{py,ts}") == ["src/b.py", "src/deep/c.ts"]
    assert paths(agent, glob="!*.py") == ["src/deep/c.ts"]
    assert "relative" in agent.search_files(pattern="x", glob=f"{agent.root}/*")["message"]
    assert paths(agent, path="src/b.py") == ["src/b.py"]
    assert [agent.search_files(pattern="x", limit=n)["truncated"] for n in (2, 3)] == [True, False]


def test_a_long_line_is_shown_around_its_match(agent, engine):
    put(agent.root / "min.js", "a" * 90_000 + "needle" + "b" * 90_000)
    [match] = agent.search_files(pattern="needle")["matches"]
    assert "aneedleb" in match["text"]
    assert len(match["text"]) < 500


def test_rules_from_above_hold_unless_an_ignored_folder_is_named(agent, engine):
    put(agent.root / ".git" / "info" / "exclude", "*.log")
    put(agent.root / ".gitignore", "vendor/\r\n*.tmp\r\n")
    for name in ("src/a", "src/a.log", "src/a.tmp", "vendor/b"):
        put(agent.root / name, "x")
    assert paths(agent) == paths(agent, path="src") == ["src/a"]
    assert paths(agent, path="vendor") == ["vendor/b"]


def test_it_ignores_what_git_ignores(agent, engine):
    names = ["a", "b.c", "d/a", "d/b.c", "d/e/a", "d/e/f.c", "e/d/g", "e/.h", "#i", "j k"]
    rules = ["a", "/a", "*.c", "d", "d/", "d/*", "d/**", "**/e", "e/", "d/**/a", "*", "*/", "?"]
    rules += ["[a-b]*", "[!a]", r"\#i", "#i", "j k  ", ".*", "a/", "**/d/*", "[", "/"]
    for name in names:
        put(agent.root / name, "x")
    git = {"cwd": agent.root, "env": {"PATH": "/usr/bin:/bin"}, "capture_output": True}
    subprocess.run(["git", "init"], check=True, **git)
    chance = random.Random(1)
    for _ in range(12):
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


def test_a_pathological_pattern_stops_at_the_deadline(agent, monkeypatch):
    monkeypatch.setattr("toolcrib.features.workspace.search.SECONDS", 0.4)
    put(agent.root / "b", "a" * 80 + "!")
    assert agent.search_files(pattern="^(a|aa)+$", path="b")["error"] == "TIMEOUT"
    put(agent.root / "b", "aa\n" + "a" * 80 + "!")
    result = agent.search_files(pattern="^(a|aa)+$", path="b")
    assert (len(result["matches"]), result["truncated"], result["timed_out"]) == (1, True, True)


@pytest.mark.parametrize("pattern", ["Товар", "^.+;.*;S", "(?i)цена", "SKU"])
def test_text_in_an_older_encoding_is_found(agent, engine, pattern):
    text = "Товар;Цена;SKU\r\n"
    put(agent.root / "old.csv", f"{text}Молоко свежее, хлеб и масло\r\n".encode("cp1251"))
    put(agent.root / "new.csv", text)
    found = agent.search_files(pattern=pattern)["matches"]
    assert found == [
        {"path": name, "line": 1, "text": text[:-2]} for name in ("new.csv", "old.csv")
    ]


def test_context_is_the_lines_around_each_match(agent, engine):
    put(agent.root / "f", "x1\n2\nx3\r\n4\n5\n6\n7\nx8".encode("utf-16"))
    found = agent.search_files(pattern="x", context=2)["matches"]
    assert [(match["before"], match["text"], match["after"]) for match in found] == [
        ([], "x1", ["2", "x3"]),
        (["x1", "2"], "x3", ["4", "5"]),
        (["6", "7"], "x8", []),
    ]


def test_context_counts_a_line_that_spans_pieces_once(agent, engine):
    put(agent.root / "f", "a\n" * 30_000 + "b" * 2_500_000 + "\nx\n\nc\n")
    [match] = agent.search_files(pattern="x", context=2)["matches"]
    assert (match["line"], match["after"]) == (30_002, ["", "c"])
    assert match["before"] == ["a", "b" * 400 + "…"]


def test_documents_are_searched_or_named(agent, engine, monkeypatch):
    (plan := docx.Document()).add_paragraph("The budget is final.")
    plan.save(agent.root / "plan.docx")
    put(agent.root / "cut.PDF", b"%PDF-1.7\n\0")
    monkeypatch.setattr("toolcrib.features.workspace.search.SECONDS", 60)
    result = agent.search_files(pattern="budget")
    assert result["matches"] == [{"path": "plan.docx", "line": 1, "text": "The budget is final."}]
    assert [each["path"] for each in result["not_searched"]] == ["cut.PDF"]
    assert agent.search_files(pattern="budget", path="plan.docx")["matches"] == result["matches"]


PARTS = [*"abks é€東.", "abk", "ask", r"\w", r"\W", r"\s", r"\d", r"\.", "[^a]", "[a-zé]", "(a|b)"]
PARTS += ["^", "$", r"\b", r"\B", "|", "(?!a)", "(?<=b)", "*", "+", "?", "{2}", "*?", "{", r"\Z"]


def test_a_pattern_means_the_same_as_on_each_line_alone(agent, engine):
    chance, texts = random.Random(2), {}
    pieces = [*"abAB kKsSé€É東1.{", "abk", "ASK", "\n", "\r\n"]
    for number in range(40):
        text = texts[f"-{number:02}"] = "".join(chance.choices(pieces, k=chance.randint(1, 9)))
        put(
            agent.root / f"-{number:02}",
            text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"])),
        )
    for _ in range(60):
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


def test_ripgreps_matches_are_not_read_again_and_stay_in_the_grants(agent, sandbox, monkeypatch):
    need(shutil.which("rg"), "ripgrep")
    monkeypatch.delattr(Search, "in_text")
    for name in ("own", "odd\n'name"):
        put(agent.root / name, SECRET)
    (agent.root / "link").symlink_to(agent.home.operator_key)
    found = agent.search_files(pattern=SECRET)["matches"]
    assert [match["path"] for match in found] == ["odd\n'name", "own"]


def test_a_files_name_is_not_taken_for_ripgreps_output(agent, engine):
    put(agent.root / "f", "ab")
    put(agent.root / 'a\n{"type": "summary", "data": {}}\n.pdf', "")
    found = agent.search_files(pattern="a(?=b)", glob="f")["matches"]  # Ripgrep has no lookahead.
    assert [match["path"] for match in found] == ["f"]
