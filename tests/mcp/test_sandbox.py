"""Started servers under each sandbox: their grants, and the published reference servers."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.features.workspace.conftest import need_sandbox
from tests.harness import Site, eventually, need
from tests.mcp.peers import MODULES, notes, npm_program
from tests.web import WebServer


@pytest.fixture(scope="module")
def web():
    with WebServer() as server:
        yield server


@pytest.fixture(scope="module", params=["bubblewrap", "landlock"])
def mount(request, tmp_path_factory, web):
    """Makes an entry the only mount, and gives a profile that has its tools."""
    need_sandbox(request.param)
    config = {"bash": {"sandbox": request.param}, "web_search": {"allow_private_hosts": [web.host]}}
    site = Site(tmp_path_factory.mktemp("home"), settings={"tool_config": config})

    def mount(entry, per_user=True):
        seen = len(site.log())
        site.write_settings({"tool_config": config, "mcp_servers": {"it": entry}})
        agent = site.agent(per_user=per_user).as_user("ann")
        eventually(lambda: has_tools(agent) or "is down" in site.log()[seen:], 120)
        assert has_tools(agent), site.log()[seen:]
        return agent

    try:
        site.start()
        yield mount
    finally:
        site.stop()


def has_tools(agent):
    return any(name.startswith("it__") for name in agent.tools())


def test_it_gets_what_is_granted_and_hears_what_is_not(mount, web, tmp_path):
    for name in ("read", "write", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    grants = {name: [str(tmp_path / name)] for name in ("read", "write")}
    agent = mount(notes(sandbox={**grants, "network": [web.host]}), per_user=False)
    assert agent.ok("it__read", path=f"{tmp_path}/read/file") == '"read"'
    agent.ok("it__write", path=f"{tmp_path}/write/new")
    assert (tmp_path / "write/new").exists()
    assert "sandbox.write" in agent.fails("it__write", path=f"{tmp_path}/read/new")["message"]
    for path in (tmp_path / "other/file", agent.site.home.operator_key):
        assert "sandbox.read" in agent.fails("it__read", path=str(path))["message"]
    assert "sandbox" not in agent.fails("it__read", path=f"{tmp_path}/read/none")["message"]
    assert agent.ok("it__get", url=web.serve("/", "Hello")) == '"Hello"'
    with WebServer() as other:
        said = agent.fails("it__get", url=other.url)["message"]
        assert f'add "{other.host}" to "sandbox.network"' in said
        agent.fails("it__connect", port=other.server_port)
        assert other.connections == 0


def test_by_default_a_users_server_has_the_public_network_alone(mount, web):
    agent = mount(notes())
    assert agent.ok("it__get", url=web.serve("/", "Hello")) == '"Hello"'
    with WebServer() as private:
        assert "not a public address" in agent.fails("it__get", url=private.url)["message"]
        assert private.connections == 0


def test_a_call_that_needs_the_network_names_that_grant(mount, web):
    assert "sandbox.network" in mount(notes(sandbox={})).fails("it__get", url=web.url)["message"]


def test_a_start_that_lacks_a_grant_names_it(mount, tmp_path):
    agent = mount(notes(tmp_path))
    assert f'Add {tmp_path} to "sandbox.read"' in agent.fails("it__show")["message"]
    agent = mount(notes(cwd=str(tmp_path)))
    assert f'"cwd", {tmp_path}, is not granted' in agent.fails("it__show")["message"]


@pytest.mark.slow
def test_what_cannot_be_confined_does_not_start(new_site, tmp_path):
    def doctor(sandbox, **servers):
        settings = {"tool_config": {"bash": {"sandbox": sandbox}}, "mcp_servers": servers}
        site = new_site(settings=settings)
        site.agent(per_user=True, allowed_tools=["users__*"])
        return " ".join(site.run("doctor", check=False).stdout.split())

    said = doctor("none", asks=notes(sandbox={}), users=notes(), unused=notes())
    assert said.count("It must run in a sandbox, and this machine has none") == 2
    need_sandbox("auto")
    said = doctor(
        "auto", greedy=notes(sandbox={"read": ["data"]}), typo=notes(sandbox={"raed": []})
    )
    assert "data holds the service's own files" in said
    assert "Did you mean 'read'?" in said


def served_to_npm(web, name):
    """A package in a registry of our own, whose program is the installed reference server."""
    files = {
        "package.json": json.dumps(about := {"name": name, "version": "1.0.0", "bin": "run.js"}),
        "run.js": f"#!/usr/bin/env node\nimport({json.dumps(npm_program(name)[1])})",
    }
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    about |= {
        "bin": {name: "run.js"},
        "dist": {"tarball": web.serve(f"/{name}.tgz", packed.getvalue())},
    }
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about}}
    web.serve(f"/{name}", json.dumps(listing), "application/json")
    need(shutil.which("npx"), "npx")
    return {"command": "npx", "args": ["-y", f"--registry={web.url}", "--no-update-notifier", name]}


def served_to_uv(web):
    """Likewise, a wheel whose program is the installed git server."""
    folders = [each for each in sys.path if each.endswith("site-packages")]
    files = {
        "run_git.py": f"import sys\nsys.path += {folders}\nfrom mcp_server_git import main",
        "run_git-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: run-git\nVersion: 1\n",
        "run_git-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "run_git-1.dist-info/entry_points.txt": "[console_scripts]\nrun-git = run_git:main\n",
        "run_git-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    wheel = web.serve("/run_git-1-py3-none-any.whl", packed.getvalue())
    web.serve("/run-git/", f'<a href="{wheel}">run_git-1-py3-none-any.whl</a>')
    python = str(Path(sys.executable).resolve())
    return ["--default-index", web.url, "--python", python, "run-git"], [*folders, sys.base_prefix]


@pytest.mark.slow
def test_the_memory_server_keeps_each_users_graph(mount):
    node, script = npm_program("server-memory")
    env = {"MEMORY_FILE_PATH": "/proc/self/cwd/memory.jsonl"}
    ann = mount({"command": node, "args": [script], "env": env})
    entity = {"name": "Plan", "entityType": "note", "observations": ["hers"]}
    ann.ok("it__create_entities", entities=[entity])
    assert "hers" in ann.ok("it__read_graph")
    assert "hers" not in ann.as_user("bob").ok("it__read_graph")


@pytest.mark.slow
def test_the_filesystem_server_by_npx(mount, web, tmp_path):
    entry = served_to_npm(web, "server-filesystem")
    entry["args"].append(str(tmp_path))
    grants = {"network": "public", "read": [str(MODULES)], "write": [str(tmp_path)]}
    agent = mount(entry | {"sandbox": grants}, per_user=False)
    agent.ok("it__write_file", path=f"{tmp_path}/a.txt", content="Hello")
    assert (tmp_path / "a.txt").read_text() == "Hello"
    assert "a.txt" in agent.ok("it__list_directory", path=str(tmp_path))


@pytest.mark.slow
def test_the_git_server_by_uvx(mount, web, tmp_path):
    need(find_spec("uv") and find_spec("mcp_server_git"), "uv and mcp-server-git")
    from uv import find_uv_bin

    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "a.txt").write_text("Hello")
    args, code = served_to_uv(web)
    grants = {"network": [web.host], "read": code, "write": [str(tmp_path)]}
    agent = mount({"command": f"{find_uv_bin()}x", "args": args, "sandbox": grants}, per_user=False)
    agent.ok("it__git_add", repo_path=str(tmp_path), files=["a.txt"])
    agent.ok("it__git_commit", repo_path=str(tmp_path), message="Say hello")
    assert "Say hello" in agent.ok("it__git_log", repo_path=str(tmp_path))
