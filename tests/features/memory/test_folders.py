"""Scopes that follow a folder of documents."""

import json
import os

import pytest
from sqlalchemy import func, select

from tests.documents.samples import xlsx
from tests.harness import eventually
from toolcrib.core.errors import ToolError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.db.tables import memories
from toolcrib.features.memory.folders import open_file, passages, root_of, scan

MANUAL = "# Boiler\nBleed it yearly.\n\n# Roof\n" + "Clear the gutters in spring. " * 60


def sources(agent, query):
    return {each["source"] for each in agent.ok("memory.search", query=query)["memories"]}


@pytest.mark.slow
def test_a_scope_follows_its_folder(new_site, new_database):
    site = new_site(new_database())
    agent = site.agent(memory={"folders": {"manual": "docs"}})
    namesake = site.agent(memory={"scopes": ["manual"]})
    site.write("docs/house.md", MANUAL)
    site.write("docs/parts/prices.xlsx", xlsx(Parts=[["Part", "Price"], ["Flange", 12]]))
    site.write("docs/broken.pdf", b"%PDF-1.7 and no more")
    assert "0 of 3 files" in site.run("doctor", check=False).stdout
    site.start("--workers", 2)
    eventually(lambda: sources(agent, "boiler flange") == {"house.md", "parts/prices.xlsx"}, 60)
    assert (sources(namesake, "boiler"), agent.ok("memory.recall")["count"]) == (set(), 0)
    (passage,) = agent.ok("memory.search", query="bleed")["memories"]
    assert (passage["text"], passage["scope"]) == ("Boiler\nBleed it yearly.", "manual")
    assert agent.fails("memory.add", text="x", scope="manual")["error"] == "PERMISSION_DENIED"
    assert agent.fails("memory.delete", memory_id=passage["id"])["error"] == "PERMISSION_DENIED"
    assert site.http.delete(f"/operator/memories/{passage['id']}").status_code == 409
    assert site.http.get("/operator/export/memories").content == b""

    def stored(query):
        with site.database() as db:
            return db.scalars(query).all()

    others = select(memories.c.revision).where(memories.c.source == "parts/prices.xlsx")
    before = stored(others)
    site.write("docs/house.md", "# Boiler\nDrain it monthly.")
    eventually(lambda: sources(agent, "drain") and not sources(agent, "bleed gutters"))
    assert stored(others) == before
    report = " ".join(site.run("doctor", check=False).stdout.split())
    assert "3 of 3 files" in report
    assert "broken.pdf" in report
    (site.home.root / "docs/house.md").unlink()
    eventually(lambda: not sources(agent, "drain"))
    agent.change(memory={})
    eventually(lambda: stored(select(func.count()).select_from(memories)) == [0])


def test_each_group_reads_its_own_subfolder_and_no_id_leads_to_another(site):
    docs = f"docs-{site.agent().id}"
    for path in ("acme/a.md", "acme/x/b.md", "zeta/z.md", "top.md", "../outside/o.md"):
        site.write(f"{docs}/{path}", "Bleed the boiler.")
    (site.home.root / docs / "linked").symlink_to("../outside")
    agent = site.agent(memory={"folders": {"org/{group}": docs + "/{group}"}})

    def read_by(group):
        search = {"action": "search", "query": "boiler"}
        found = agent.post("memory", json.dumps(search), {"Toolcrib-Group": group}).json()
        return {(each["scope"], each["source"]) for each in found["result"]["memories"]}

    eventually(lambda: len(read_by("acme")) == 2 and read_by("zeta") == {("org/zeta", "z.md")})
    for group in ("nobody", "acme/x", "../outside", ".", "zeta/../acme", "linked"):
        assert read_by(group) == set()
    assert "Toolcrib-Group" in agent.fails("memory.search", query="boiler")["message"]
    agent.change(memory={})


@pytest.mark.parametrize(
    "folders",
    [{"a/{group}": "d"}, {"a": "d/{group}"}, {"{user}": "d/{user}"}, {"{group}": "{group}/d"}],
)
def test_a_folder_takes_no_other_placeholder(folders):
    with pytest.raises(ValueError, match="works here"):
        Profile(id="a", allowed_tools=[], memory={"folders": folders})


def test_nothing_hidden_outside_or_of_a_user_is_read(tmp_path):
    root = tmp_path / "docs"
    for name in ("a.md", "sub/b.txt", ".env", ".git/x", "~$a.docx", "p.png", f"u-{'0' * 32}/c.md"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")
    (tmp_path / "secret.md").write_text("text")
    for name, target in [
        ("in.md", "a.md"),
        ("out.md", "../secret.md"),
        ("up", ".."),
        ("e", ".env"),
    ]:
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.md")
    assert set(scan(root)) == {"a.md", "sub/b.txt", "in.md"}
    for name in ("out.md", "up/secret.md", "pipe.md"):
        with pytest.raises(OSError, match="It is"):
            open_file(root, name)


@pytest.mark.parametrize("folder", [".", "..", "config", "data", "missing", "workspaces/a/link"])
def test_the_services_own_files_are_no_folder_of_documents(tmp_path, folder):
    home = Home(tmp_path / "home")
    for each in (home.config, home.data, home.workspaces / "a", tmp_path / "private"):
        each.mkdir(parents=True)
    (home.workspaces / "a/link").symlink_to(tmp_path / "private")
    with pytest.raises(ToolError):
        root_of(home, folder)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_passages_keep_every_word_and_no_secret(newline):
    text = f"Intro sk-proj-{'a1B2' * 8}\n# Title\n## Part\n{MANUAL}\n# End\n"
    cut = passages(text.replace("\n", newline))
    assert cut[:2] == ["Intro [redacted]", "Title: Part: Boiler\nBleed it yearly."]
    assert all(each.startswith("Roof\nClear") for each in cut[2:-1])
    assert (" ".join(cut).count("gutters"), cut[-1]) == (60, "End")
