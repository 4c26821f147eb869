"""Seeded property tests of the workspace's own parsers."""

import re
from contextlib import suppress
from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from toolcrib.core.errors import ToolError
from toolcrib.features.workspace import skills
from toolcrib.features.workspace.text import Content, diff
from toolcrib.features.workspace.walk import Pattern, glob
from toolcrib.sandbox import proxy

seeded = settings(derandomize=True, deadline=None, max_examples=200)


def texts(*pieces, least=0, most=12):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=most).map("".join)


LINES = ("a", "b", "\n", "\r\n", "\r")


@seeded
@given(texts(*LINES, most=30), texts(*LINES, least=1, most=3))
def test_an_edit_replaces_its_matches_and_no_other_byte(text, old):
    plain, wanted = text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
    if wanted in plain:
        edited, count = Content(text).replaced(old, "X", True, "f")
        source = re.escape(wanted).replace("\\\r", r"\r(?!\n)").replace("\\\n", r"\r?\n")
        assert (edited.text, count) == re.subn(source, "X", text)


@seeded
@given(texts(*LINES, " ", "é", "\udce9", "…"), texts(*LINES, " ", "E", "..."))
def test_any_miss_has_a_hint(text, old):
    try:
        Content(text, has_stray_bytes=True).replaced(f"{old}\u200b", "", True, "f")
    except ToolError as error:
        assert error.code == "NOT_FOUND" and "exactly" in str(error)
    else:
        raise AssertionError("It matched")


def patched(before, patch):
    old, new, done = re.findall(r".*\n|.+", before), [], 0
    for line in re.findall(r".*\n(?:\\ No newline.*\n)?", patch)[2:]:
        text = line[1:].removesuffix("\n\\ No newline at end of file\n")
        if hunk := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(hunk[1]) - (not hunk[2])
            new, done = new + old[done:start], start
            continue
        if line[0] != "+":
            assert old[done] == text
            done += 1
        new += [text] if line[0] != "-" else []
    return "".join(new + old[done:])


@seeded
@given(st.lists(texts("a", "a\n", "b\n", "\n"), min_size=4, max_size=4))
def test_a_diff_turns_the_old_text_into_the_new(parts):
    head, old, new, tail = parts
    before, after = head + old + tail, head + new + tail
    assert patched(before, diff("f", before, after)) == after


def test_a_diff_too_long_to_compare_is_still_right():
    before, after = "same\n" * 9 + "a\n" * 6000, "same\n" * 9 + "b\n" * 6000 + "end"
    assert patched(before, diff("f", before, after)) == after


@seeded
@given(texts(*"a[]!^-\\*?/{},# ", "**", "[:alpha:]", "..", "\0", least=1))
def test_any_glob_matches_or_is_refused(source):
    with suppress(ToolError):
        assert glob(source, inf).matches("a/b") in (True, False)


@seeded
@given(texts(*"a[]^-\\*+?(){},|$#é1", "(?i)", "(?x)", "(?<", "(?=", "[:", r"\x", r"\N", least=1))
def test_any_search_pattern_compiles_or_is_refused(source):
    try:
        Pattern(source, inf)
    except ToolError as error:
        assert error.code == "INVALID_ARGUMENTS"


@seeded
@given(
    st.sampled_from(["GET http://", "CONNECT ", ""]),
    texts(*"a.:@[]/*%#? \t\r\né", "::1", "80", "99999", "xn--"),
)
def test_any_request_to_the_proxy_names_a_plain_host_or_is_refused(start, target):
    assert proxy.is_listed([target], "example.com", 80) is False
    with suppress(ToolError):
        host, port, _ = proxy._parse(f"{start}{target} HTTP/1.1\r\n\r\n".encode())
        assert re.fullmatch(r"[a-z0-9_.:-]+", host) and 0 < port < 2**16


@seeded
@given(texts(*"\n :-#&*![]{}\"'|>?%\t\0a", "name: ", "description: ", "---\n", most=20))
def test_any_front_matter_gives_a_skill_or_a_finding(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "fuzzed-skills"
    (folder / "a").mkdir(parents=True, exist_ok=True)
    (folder / "a" / "SKILL.md").write_text(f"---\ndescription: {text}\n---\n")
    found, findings = skills.load(str(folder), lambda _: False)
    assert found or [each.level for each in findings] == ["failure"]
