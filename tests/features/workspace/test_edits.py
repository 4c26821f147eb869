"""Several edits at once, files that are not UTF-8, hints, and what an approver is shown."""

import pytest

from tests.features.workspace.conftest import put
from toolcrib.features.workspace.file_tools import Edit, Write


def test_edits_are_made_in_order_and_all_or_none(agent):
    path = put(agent.root / "f", "a b b\n")
    steps = [
        {"old_text": "a ", "new_text": ""},
        {"old_text": "b", "new_text": "c", "replace_all": True},
    ]
    failed = agent.edit_file(path="f", edits=[*steps, {"old_text": "b", "new_text": "d"}])
    assert failed["message"].startswith("edits[2]: No match")
    assert path.read_text() == "a b b\n"
    result = agent.edit_file(path="f", edits=steps, old_text=None, new_text="")
    assert (result["replacements"], path.read_text()) == (3, "c c\n")


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"edits": []},
        {"old_text": "a"},
        {"old_text": "a", "new_text": None},
        {"edits": [{"old_text": "a"}]},
        {"old_text": "a", "new_text": "b", "edits": [{"old_text": "a", "new_text": "c"}]},
    ],
)
def test_a_missing_or_doubled_part_changes_nothing(agent, arguments):
    path = put(agent.root / "f", "a")
    assert agent.edit_file(path="f", **arguments)["error"] == "INVALID_ARGUMENTS"
    assert path.read_text() == "a"


@pytest.mark.parametrize(
    ("codec", "text"),
    [
        ("cp1252", "café or thé, crème brûlée"),
        ("cp1251", "Товар;Цена;Молоко свежее"),
        ("cp932", "商品の名前と価格を表示します"),
    ],
)
def test_an_older_encoding_is_guessed_named_and_kept(agent, codec, text):
    path = put(agent.root / "f", f"{text}\r\nold\r\n".encode(codec))
    note, _, read = agent.read_file(path="f").partition("\n")
    assert read == f"{text}\r\nold\r\n" and "guess" in note
    edited = agent.edit_file(
        path="f", old_text=f"{text[-2:]}\nold", new_text=f"{text[-2:]}\n{text}"
    )
    assert edited["note"] == agent.write_file(path="f", content=text, append=True)["note"] == note
    assert path.read_bytes() == (saved := f"{text}\r\n{text}\r\n{text}".encode(codec))

    for refused in (
        agent.edit_file(path="f", old_text=text, new_text="😀", replace_all=True),
        agent.write_file(path="f", content="😀", append=True),
    ):
        assert "which has no '😀'" in refused["message"]
    assert path.read_bytes() == saved
    assert "now UTF-8" in agent.write_file(path="f", content="é😀")["note"]
    assert path.read_bytes() == "é😀".encode()


def test_an_edit_changes_no_byte_that_has_two_spellings(agent):
    data = "商品の名前と価格を表示します old".encode("cp932") + b"\x87\x90"
    path = put(agent.root / "f", data)
    assert "UTF-8 first" in agent.edit_file(path="f", old_text="old", new_text="new")["message"]
    assert path.read_bytes() == data


def test_one_stray_byte_leaves_a_utf8_file_as_it_is(agent):
    path = put(agent.root / "f", "東京 old ".encode() + b"caf\xe9")
    agent.edit_file(path="f", old_text="old", new_text="→")
    assert path.read_bytes() == "東京 → ".encode() + b"caf\xe9"


@pytest.mark.parametrize(
    ("line", "old_text"),
    [
        ("say(\u201cit\u2019s\u201d)", 'say("it\'s")'),
        ("pages 1\u20132\u2026", "pages 1-2..."),
        ("10\xa0km\u200b away", "10 km away"),
        ("cafe\u0301 menu", "café menu"),
        ("total = price * count", "total = prize * count"),
        ("    return  2", "def g():\n    return 2"),
    ],
)
def test_a_miss_names_the_closest_line(agent, line, old_text):
    put(agent.root / "f", f"def f():\n    pass\ndef g():\n{line}\nend\n")
    message = agent.edit_file(path="f", old_text=old_text, new_text="x")["message"]
    assert f"Line 4 is close: {line!r}" in message


def test_lines_can_be_numbered_page_after_page(agent):
    put(agent.root / "f", "x\n" * 20_000)
    first = agent.read_file(path="f", line_numbers=True)
    *lines, advice = first.split("\n")
    assert (lines[0], lines[-1]) == ("1\tx", f"{len(lines)}\tx")
    assert advice.endswith(f"offset={len(lines) + 1}]")
    assert agent.read_file(path="f", offset=7, limit=1, line_numbers=True) == "7\tx\n"


def test_an_approver_sees_the_diff_and_nothing_changes(agent):
    def preview(tool, args):
        return agent.portal.call(agent.tools[tool].preview, args, agent.ctx)

    text = "".join(f"{number}\n" for number in range(1, 21))
    path = put(agent.root / "f", text)
    hunk = "--- f\n+++ f\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n"
    edit = Edit(path="./f", old_text="10", new_text="ten")
    write = Write(path=str(path), content=text.replace("10", "ten"))
    assert preview("edit_file", edit) == preview("write_file", write) == {"path": "f", "diff": hunk}
    assert preview("write_file", Write(path="a/new", content="x\n"))["diff"].endswith("@@\n+x\n")
    assert (path.read_text(), agent.list_files()) == (text, ["f"])

    long = Write(path="new", content="x\n" * 90_000)
    assert preview("write_file", long)["diff"].endswith("+x\n" * 90_000)


def test_rules_see_each_of_several_edits(agent):
    edits = [{"old_text": "a", "new_text": "b"}, {"old_text": "c", "new_text": "secret"}]
    args = Edit(path="x/../f", edits=edits)
    acts = agent.portal.call(agent.tools["edit_file"].subjects, "", args, agent.ctx)
    assert [(act.args["path"], act.args["new_text"]) for act in acts if not act.rules_only] == [
        ("f", "b"),
        ("f", "secret"),
    ]
