import re

import pytest

from tests.harness import eventually, in_parallel
from tests.users.traces import erase, export
from toolcrib.core.caller import user_folder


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
def test_a_document_with_a_byte_order_mark_becomes_utf_8(agent, encoding):
    after = replaced(agent, "## A\nold\n\n## B\n4 °C\n".encode(encoding), "A", "café")
    assert after == "## A\ncafé\n\n## B\n4 °C\n".encode()


def test_content_cannot_break_out_of_its_section(agent):
    after = replaced(agent, "## A\nold\n## B\nb\n", "## A", "## A\nx \\1\n## B\n```\nopen")
    assert after == b"## A\nx \\1\n### B\n```\nopen\n```\n\n## B\nb\n"
    refused = agent.fails("continuation_update.replace_section", section="A\n## B", content="x")
    assert refused["error"] == "INVALID_ARGUMENTS"


def test_nobody_writes_anothers_document(agent):
    result = agent.fails("continuation_update", content="x", profile="../other")
    assert result["error"] == "PERMISSION_DENIED"
    assert not agent.site.home.continuation(agent.id).exists()


@pytest.mark.parametrize("per_user", [False, True])
def test_parallel_appends_on_two_workers_are_all_kept(site, per_user):
    agent = site.agent(per_user=per_user).as_user("ann")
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


def test_each_user_has_a_document_that_is_exported_and_erased_alone(site):
    agent = site.agent(per_user=True)
    users = [agent.id + end for end in ("ann", "Ann", "/../scout")]
    for user in users:
        agent.as_user(user).ok("continuation_update", content=f"for <{user}>")
    assert export(site, users[0])[f"continuation/{agent.id}.md"].endswith(b"ann>\n")
    assert erase(site, users[0])["rows"]["continuations"] == 1
    read = [agent.as_user(user).ok("continuation_update.read")["content"] for user in users]
    assert [text.partition("\n")[2] for text in read] == ["", *(f"for <{u}>\n" for u in users[1:])]
    assert not (site.home.data / agent.id).exists()


@pytest.mark.slow
def test_users_documents_that_are_files_move_into_the_database_whole(new_site, new_database):
    site, text = new_site(new_database()), "## A\r\n東京 \0\n"
    site.write(f"data/scout/{user_folder('ann')}/continuation.md", text)
    ann = site.start("--workers", 2).agent("scout", per_user=True).as_user("ann")
    assert ann.ok("continuation_update.read")["content"] == text
    eventually(lambda: not list(site.home.data.glob("scout/*")))
