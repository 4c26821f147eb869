"""Documents and images in a workspace, over HTTP."""

import os
from base64 import b64decode

import pytest

from tests.documents.samples import picture, xlsx
from tests.web import pdf


@pytest.fixture
def agent(plain_site):
    return plain_site.agent()


def put(agent, name, data):
    assert agent.site.http.put(f"/profiles/{agent.id}/files/{name}", content=data).is_success


def test_an_image_comes_as_a_file_whatever_its_name(agent):
    put(agent, "shot.txt", png := picture())
    reply = agent.call("read_file", path="shot.txt")
    assert reply["result"] == {"file": "shot.txt", "media_type": "image/png", "bytes": len(png)}
    assert b64decode(reply["files"][0]["data"]) == png


def test_a_long_workbook_comes_in_pages_and_a_new_version_is_read_afresh(agent):
    put(agent, "a.xlsx", xlsx(S=[[n, "x" * 100] for n in range(1000)]))
    first = agent.ok("read_file", path="a.xlsx")
    offset = int(first.rpartition("offset=")[2].rstrip("]"))
    rest = agent.ok("read_file", path="a.xlsx", offset=offset, line_numbers=True)
    assert rest.startswith(f"{offset}\t| {offset - 4} | {offset - 5} |") and "| 999 |" in rest
    assert agent.ok("read_file", path="a.xlsx", sheet="S", range="A900").endswith("| 900 | 899 |")
    put(agent, "a.xlsx", xlsx(New=[[1]]))
    assert agent.ok("read_file", path="a.xlsx").startswith("## New")


def test_a_scan_says_how_to_see_it_and_the_advice_works(agent):
    put(agent, "scan.pdf", pdf("", ""))
    put(agent, "mixed.pdf", pdf("One", ""))
    assert "has no text" in (advice := agent.ok("read_file", path="scan.pdf"))
    assert "page=1" in advice
    assert agent.ok("read_file", path="scan.pdf", page=1)["file"] == "scan-page-1.png"
    assert agent.ok("read_file", path="mixed.pdf").endswith("One\n\n[Page 2 has no text]")


def test_a_wrong_extension_is_read_for_what_it_is_or_refused(agent):
    put(agent, "text.xlsx", b"a,b\n")
    put(agent, "sheet.pdf", xlsx(S=[[7]]))
    put(agent, "noise.docx", bytes(range(256)))
    assert agent.ok("read_file", path="text.xlsx") == "a,b\n"
    assert "| 7 |" in agent.ok("read_file", path="sheet.pdf")
    assert "Not a text file" in agent.fails("read_file", path="noise.docx")["message"]
    assert "Only a PDF" in agent.fails("read_file", path="sheet.pdf", page=2)["message"]


def test_a_document_past_the_limit_is_refused_unread(agent):
    put(agent, "a.pdf", pdf("One"))
    os.truncate(agent.site.home.workspaces / agent.id / "a.pdf", 2**30)
    assert "1,024 MB, and the limit is 100 MB" in agent.fails("read_file", path="a.pdf")["message"]
