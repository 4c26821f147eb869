import json
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.cli.inline import run
from tests.harness import LEGACY_HOME, ROOT, eventually, need
from toolcrib.core.home import SCHEMAS, STARTERS, Home


def test_a_first_start_writes_the_starters_and_prints_a_curl_line_that_works(new_site, tmp_path):
    need(shutil.which("curl"), "curl")
    site = new_site(root=tmp_path / "my home?")
    site.home.profiles.rmdir()
    site.start()
    assert site.home.database.exists()
    assert [each["id"] for each in site.get("/profiles")] == ["assistant", "coder", "observer"]
    (line,) = [line for line in site.log().splitlines() if "curl" in line]
    pasted = subprocess.run(f"{line} --noproxy '*'", shell=True, capture_output=True, check=True)
    assert json.loads(pasted.stdout)["result"] == "hello"
    assert "WARNING" not in site.log()


def test_init_overwrites_nothing_but_the_schemas(new_site):
    site = new_site()
    site.write("profiles/coder.yml", "allowed_tools: []")
    site.write("directives/shared.md", "mine")
    site.write("config/profile.schema.json", "{}")
    run(site, "init")
    for name in SCHEMAS:
        assert (site.home.root / name).read_bytes() == (ROOT / name).read_bytes()
    assert sorted(path.name for path in site.home.profiles.iterdir()) == [
        "assistant.yaml",
        "coder.yml",
        "observer.yaml",
    ]
    assert (site.home.directives / "shared.md").read_text() == "mine"


def test_the_home_is_the_flag_then_the_variable_then_this_folder_then_the_users(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TOOLCRIB_HOME", raising=False)
    assert Home.find().root == (Path.home() / ".toolcrib").resolve()
    (tmp_path / "profiles").mkdir()
    assert Home.find().root == tmp_path
    monkeypatch.setenv("TOOLCRIB_HOME", "named")
    assert Home.find().root == tmp_path / "named"
    assert Home.find(Path("flag")).root == tmp_path / "flag"


def test_a_failure_is_one_clear_message(new_site, plain_site):
    site = new_site()
    done = site.run("serve", "--port", plain_site.http.base_url.port, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "--port" in done.stderr
    assert "no profile 'nobody'" in run(site, "keys", "create", "nobody", check=False).stderr
    assert "keys list" in run(site, "keys", "revoke", "nothing", check=False).stderr


@pytest.mark.slow
def test_workers_end_with_a_killed_supervisor(new_site):
    site = new_site().start("--workers", 2)
    site.process.kill()

    def port_is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", site.http.base_url.port)) != 0

    assert eventually(port_is_free, 60)


def test_the_wheel_ships_the_starters_and_no_other_file_of_a_home():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"][
        "targets"
    ]
    shipped = set(wheel["wheel"]["only-include"]) - {"app/toolcrib", "migrations"}
    assert shipped == {name.removesuffix("/**/*") for name in STARTERS}


USING_THE_DATABASE = [
    "serve --port 0",
    "keys create --metrics",
    "keys list",
    "keys revoke 1234",
    "import {old}",
    "export {new}",
    "backup {new}",
    "login shop",
    "mcp scout",
    "doctor",
]


@pytest.mark.slow
@pytest.mark.parametrize("command", USING_THE_DATABASE)
def test_a_database_that_was_emptied_is_refused(new_site, tmp_path, command):
    site = new_site(settings={"mcp_servers": {"shop": {"url": "http://127.0.0.1:1/mcp"}}})
    site.agent("scout")
    site.write("data/toolcrib.db", b"")
    args = [word.format(old=LEGACY_HOME, new=tmp_path / "new") for word in command.split()]
    done = site.run(*args, check=False)
    assert (done.returncode, done.stdout) == (1, "") and "zero bytes" in done.stderr


@pytest.mark.parametrize("command", ["import {old}", "export {new}", "backup {new}"])
def test_no_data_is_moved_while_the_database_is_elsewhere(new_site, tmp_path, command):
    site = new_site()
    site.write("data/.database-elsewhere", b"")
    args = [word.format(old=LEGACY_HOME, new=tmp_path / "new") for word in command.split()]
    assert "TOOLCRIB_DATABASE_URL" in run(site, *args, check=False).stderr
    assert not site.home.database.exists()


def test_an_export_of_a_mistyped_home_makes_no_database(new_site, tmp_path):
    site = new_site()
    assert "--home" in run(site, "export", tmp_path / "out", check=False).stderr
    assert not site.home.database.exists()
