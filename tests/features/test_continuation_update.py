import asyncio
import json
import re
from zipfile import ZipFile

import pytest

from tests.harness import in_parallel
from toolcrib import Caller, Context
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.features.continuation import ContinuationUpdateTool


@pytest.fixture
def agent(plain_site):
    return plain_site.agent()


def replaced(agent, before, section, content):
    agent.site.write(f"data/{agent.id}/continuation.md", before, wait=False)
    agent.ok("continuation_update.replace_section", section=section, content=content)
    return agent.site.home.continuation(agent.id).read_bytes()


def test_append_is_the_default_and_adds_a_dated_block(agent):
    assert agent.ok("continuation_update.read") == {"status": "ok", "content": ""}
    assert agent.ok("continuation_update", content="one")["status"] == "ok"
    agent.ok("continuation_update.append", content="two", profile=agent.id)
    stamp = r"## \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\n"
    content = agent.ok("continuation_update.read")["content"]
    assert re.fullmatch(f"{stamp}one\n\n{stamp}two\n", content)
    assert agent.site.home.continuation(agent.id).read_text() == content


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("top\n## A\nold\n\n## B\nb  \n\n\n", "top\n## A\nnew\n\n## B\nb  \n\n\n"),
        ("## A\n\n## B\nb", "## A\nnew\n\n## B\nb"),
        ("## A\nold\n\n# Archive\nkept\n", "## A\nnew\n\n# Archive\nkept\n"),
        ("## A\n" + "".join("  " * n + "- x\n" for n in range(15)) + "## B", "## A\nnew\n\n## B"),
        ("## A\n## B\nb", "## A\nnew\n\n## B\nb"),
        ("## B\nb\n## A", "## B\nb\n## A\nnew\n"),
        ("## A\n```\n## B\n```\n### sub\n## C\nc", "## A\nnew\n\n## C\nc"),
        ("## B\n~~~\n## A\n~~~\n", "## B\n~~~\n## A\n~~~\n\n## A\nnew\n"),
        ("## AB\nx\u2028## A\n", "## AB\nx\u2028## A\n\n## A\nnew\n"),
        ("## B\n```\nopen", "## B\n```\nopen\n```\n\n## A\nnew\n"),
        ("## A\r\nold\r\n\r\n## B\r\nb\r\n", "## A\r\nnew\r\n\r\n## B\r\nb\r\n"),
    ],
)
def test_replacing_a_section_leaves_every_other_byte(agent, before, after):
    assert replaced(agent, before, "A", "new") == after.encode()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_document_keeps_the_encoding_that_an_editor_gave_it(agent, encoding):
    after = replaced(agent, "## A\nold\n\n## B\n4 °C\n".encode(encoding), "A", "café")
    assert after == "## A\ncafé\n\n## B\n4 °C\n".encode(encoding)


@pytest.mark.parametrize(("content", "encoding"), [("thé", "cp1252"), ("茶", "utf-8")])
def test_a_windows_1252_document_never_gets_two_encodings(agent, content, encoding):
    after = replaced(agent, "## Café\nold\n\n## B\n4 °C\n".encode("cp1252"), "Café", content)
    assert after == f"## Café\n{content}\n\n## B\n4 °C\n".encode(encoding)


def test_bytes_that_are_not_utf_8_stay_and_spoil_nothing_else(agent):
    before = "## B\n東京 caf".encode() + b"\xe9\n"
    assert replaced(agent, before, "A", "→") == before + "\n## A\n→\n".encode()
    assert "東京 café" in agent.ok("continuation_update.read")["content"]


def test_content_cannot_break_out_of_its_section(agent):
    after = replaced(agent, "## A\nold\n## B\nb\n", "## A", "## A\nx \\1\n## B\n```\nopen")
    assert after == b"## A\nx \\1\n### B\n```\nopen\n```\n\n## B\nb\n"
    refused = agent.fails("continuation_update.replace_section", section="A\n## B", content="x")
    assert refused["error"] == "INVALID_ARGUMENTS"


def test_nobody_writes_anothers_document(agent):
    result = agent.fails("continuation_update", content="x", profile="../other")
    assert result["error"] == "PERMISSION_DENIED"
    assert not agent.site.home.continuation(agent.id).exists()


def test_parallel_appends_on_two_workers_are_all_kept(site):
    agent = site.agent()
    in_parallel(lambda n: agent.ok("continuation_update", content=f"entry {n}"), 40)
    content = agent.ok("continuation_update.read")["content"]
    assert sorted(map(int, re.findall(r"entry (\d+)", content))) == list(range(40))


def test_following_the_advice_reads_a_long_document_whole(agent):
    document = 'a "quoted" line\n' * 10_000
    agent.site.write(f"data/{agent.id}/continuation.md", document, wait=False)
    parts = [agent.ok("continuation_update.read")]
    while "next_offset" in parts[-1]:
        parts.append(agent.ok("continuation_update.read", offset=parts[-1]["next_offset"]))
    assert "".join(part["content"] for part in parts) == document


def test_each_user_has_a_document_that_is_exported_and_erased_alone(tmp_path):
    tool, profile = ContinuationUpdateTool(Home(tmp_path)), {"allowed_tools": [], "per_user": True}

    def call(user, **arguments):
        ctx = Context(Profile(id="scout", **profile), caller=Caller("scout", user))
        return json.loads(asyncio.run(tool.execute(arguments, ctx)))

    users = ["ann", "Ann", "../scout", "."]
    for user in users:
        call(user, content=f"for <{user}>")
    with ZipFile(tmp_path / "ann.zip", "w") as archive:
        asyncio.run(tool.export_user("ann", archive))
        assert archive.namelist() == ["continuation/scout.md"]
        assert archive.read("continuation/scout.md").endswith(b"for <ann>\n")
    asyncio.run(tool.erase_user("ann"))
    documents = [call(user, mode="read")["content"].partition("\n")[2] for user in users]
    assert documents == ["", *(f"for <{user}>\n" for user in users[1:])]
