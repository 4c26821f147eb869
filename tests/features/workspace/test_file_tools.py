import os
import re
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.workspace.conftest import put

not_root = pytest.mark.skipif(
    os.geteuid() == 0, reason="root ignores file modes: test_as_another_user runs this"
)
ADVICE = re.compile(r"(\n?)\[truncated: .* call again with (\w+)=(\d+)\]\Z")


def test_listing_is_sorted_and_marks_folders(agent):
    for name in ("b.py", "a/c.py", ".hidden"):
        put(agent.root / name, "")
    assert agent.list_files() == agent.list_files(path=agent.root) == [".hidden", "a/", "b.py"]
    assert agent.list_files(pattern="*.py") == ["b.py"]
    assert agent.list_files(pattern="*/*.{py,js}") == ["a/c.py"]
    assert agent.list_files(pattern="**/*.py") == ["a/c.py", "b.py"]


def test_what_is_missing_is_named(agent):
    assert agent.list_files(path="no") == {
        "error": "NOT_FOUND",
        "message": "Directory not found: no",
    }
    assert agent.read_file(path="a/b") == {"error": "NOT_FOUND", "message": "File not found: a/b"}
    assert agent.edit_file(path="a/b", old_text="x", new_text="")["error"] == "NOT_FOUND"
    assert agent.list_files() == []


def test_a_cut_listing_leads_to_the_rest(agent):
    names = [f"{number:04}{'x' * 200}" for number in range(400)]
    for name in names:
        (agent.root / name).touch()
    *first, note = agent.list_files()
    assert first + agent.list_files(offset=ADVICE.search(note)[3]) == names


def test_a_name_that_is_not_utf8_is_listed(agent):
    (agent.root / os.fsdecode(b"a\xffb")).write_text("x")
    assert agent.list_files() == ["a\ufffdb"]
    assert agent.search_files(pattern="x")["matches"][0]["path"] == "a\ufffdb"


def test_what_is_written_is_read_back(agent):
    assert agent.write_file(path="a/b/c.txt", content="hello") == {"success": True}
    agent.write_file(path="a/b/c.txt", content=" world", append=True)
    assert agent.read_file(path="a/b/c.txt") == "hello world"
    agent.write_file(path="a/b/c.txt", content="")
    assert agent.read_file(path="a/b/c.txt") == ""
    assert agent.list_files(path="a/b") == ["c.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encoding_and_line_ends_survive_every_tool(agent, encoding):
    path = put(agent.root / "f", "é\r\nb\r\n".encode(encoding))
    assert agent.read_file(path="f") == "é\r\nb\r\n"
    agent.write_file(path="f", content=agent.read_file(path="f"))
    assert path.read_bytes() == "é\r\nb\r\n".encode(encoding)
    agent.edit_file(path="f", old_text="é\nb", new_text="é\nx\nb")
    agent.write_file(path="f", content="東", append=True)
    assert path.read_bytes() == "é\r\nx\r\nb\r\n東".encode(encoding)
    assert agent.search_files(pattern="^x$", path="f")["matches"][0]["line"] == 2


def test_bytes_that_are_not_utf8_survive_an_edit(agent):
    path = put(agent.root / "f", b"a\xffb\r\nold\n")
    agent.edit_file(path="f", old_text="old", new_text="new\nline")
    assert path.read_bytes() == b"a\xffb\r\nnew\nline\n"


def test_what_is_not_text_is_refused_at_once(agent):
    with zipfile.ZipFile(agent.root / "a.txt", "w") as archive:
        archive.writestr("inner", "words")
    os.mkfifo(agent.root / "pipe")
    assert agent.read_file(path="a.txt")["message"].startswith("Not a text file: a.txt")
    for path in ("a.txt", "pipe", "."):
        assert agent.read_file(path=path)["error"] == "INVALID_ARGUMENTS"
        assert agent.edit_file(path=path, old_text="w", new_text="")["error"] == "INVALID_ARGUMENTS"
    assert agent.write_file(path="pipe", content="x")["error"] == "INVALID_ARGUMENTS"


def test_lines_are_counted_from_one(agent):
    put(agent.root / "f", "1\n2\f2\n3\n4")
    assert agent.read_file(path="f", offset=2, limit=2) == "2\f2\n3\n"
    assert agent.read_file(path="f", offset=4, limit=9) == "4"
    assert "past the end" in agent.read_file(path="f", offset=5)["message"]


@pytest.mark.parametrize(
    "content",
    ["é" * 170_000, "line\r\n" * 90_000, "a\n" * 40_000 + "b" * 170_000 + "\nc\n" * 30_000],
    ids=["one line", "many lines", "both"],
)
@pytest.mark.parametrize("keeps_arguments", [False, True])
def test_following_the_advice_reads_everything_once(agent, content, keeps_arguments):
    put(agent.root / "f", content)
    read, arguments = "", {}
    while advice := ADVICE.search(page := agent.read_file(path="f", **arguments)):
        read += page[: advice.start()] + (advice[1] if advice[2] == "offset" else "")
        arguments = (arguments if keeps_arguments else {}) | {advice[2]: int(advice[3])}
    assert read + page == content


def test_a_large_file_is_never_held_whole(agent):
    with (agent.root / "big").open("w") as file:
        file.writelines(["x" * 1_000_000] * 40 + ["\nEND\n"])
    agent.search_files(pattern="warm up", glob="none")
    tracemalloc.start()
    try:
        assert agent.read_file(path="big", offset=2) == "END\n"
        assert agent.search_files(pattern="END")["matches"][0]["line"] == 2
        assert "too large" in agent.edit_file(path="big", old_text="END", new_text="")["message"]
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_writing_changes_nothing_but_the_content(agent):
    script = put(agent.root / "run.sh", "old")
    script.chmod(0o750)
    if os.geteuid() == 0:
        os.chown(script, 1234, 1234)
    (agent.root / "link").symlink_to("run.sh")
    before = script.stat()
    with script.open() as reader:
        agent.write_file(path="link", content="new")
        assert reader.read() == "old"
    after = script.stat()
    assert (after.st_mode, after.st_uid) == (before.st_mode, before.st_uid)
    assert (script.read_text(), (agent.root / "link").is_symlink()) == ("new", True)
    (agent.root / "twin").hardlink_to(script)
    agent.write_file(path="twin", content="1")
    assert script.read_text() == "1"


@not_root
def test_a_read_only_file_or_folder_is_not_written(agent):
    put(agent.root / "d" / "f", "old").chmod(0o444)
    denied = {"error": "PERMISSION_DENIED", "message": "Permission denied: d/f"}
    assert agent.write_file(path="d/f", content="new") == denied
    assert agent.write_file(path="d/f", content="new", append=True) == denied
    assert agent.edit_file(path="d/f", old_text="old", new_text="new") == denied
    (agent.root / "d" / "f").chmod(0o644)
    (agent.root / "d").chmod(0o555)
    assert agent.write_file(path="d/g", content="new")["error"] == "PERMISSION_DENIED"
    assert agent.edit_file(path="d/f", old_text="old", new_text="new")["success"]


def test_an_edit_replaces_one_place_or_all(agent):
    path = put(agent.root / "f", "a.b\nx\na.b\n")
    several = agent.edit_file(path="f", old_text="a.b", new_text="c")
    assert "matches 2 places in f, first on lines 1 and 3" in several["message"]
    result = agent.edit_file(path="f", old_text="a.b", new_text=r"\1", replace_all=True)
    assert result == {"success": True, "replacements": 2}
    assert agent.edit_file(path="f", old_text="x\n", new_text="")["replacements"] == 1
    assert path.read_text() == "\\1\n\\1\n"


def test_a_missed_edit_changes_nothing_and_shows_the_close_line(agent):
    path = put(agent.root / "f", "def f():\n\treturn 1\n")
    missed = agent.edit_file(path="f", old_text="    return 1", new_text="    return 2")
    assert missed["message"].startswith(
        r"No match for old_text in f. Line 2 is close: '\treturn 1'"
    )
    assert path.read_text() == "def f():\n\treturn 1\n"


def test_parallel_edits_are_all_kept(agent):
    path = put(agent.root / "f", "".join(f"<{number}>" for number in range(12)))
    with ThreadPoolExecutor(12) as pool:
        pool.map(lambda n: agent.edit_file(path="f", old_text=f"<{n}>", new_text="."), range(12))
    assert path.read_text() == "." * 12
