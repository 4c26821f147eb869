"""What can be held without a Docker engine: the files as Compose reads them, and `prepare.sh`."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness import ROOT, need

FILES = ["docker-compose.yml", "docker-compose.postgres.yml"]
FOLDERS = ["profiles", "directives", "skills", "tools", "config"]
SERVICE, STRANGER = 1000, 4242


def services(folder, files):
    """In a folder of its own, so that no `.env` of the checkout plays a part."""
    for name in FILES:
        shutil.copy(ROOT / name, folder)
    options = {"cwd": folder, "capture_output": True, "env": {"PATH": os.environ["PATH"]}}
    options["env"]["HOME"] = str(Path.home())
    found = (
        command
        for command in (["docker-compose"], ["docker", "compose"])
        if shutil.which(command[0])
        and subprocess.run([*command, "version"], **options).returncode == 0
    )
    command = need(next(found, None), "Docker Compose")
    named = [f"--file={name}" for name in files]
    done = subprocess.run([*command, *named, "config", "--format=json"], **options)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize(
    ("files", "published"),
    [(FILES[:1], {"toolcrib": "8000"}), (FILES, {"toolcrib": "8000", "toolcrib-2": "8001"})],
)
def test_only_the_service_is_published_and_all_is_confined(tmp_path, files, published):
    for name, service in services(tmp_path, files).items():
        ports = [(port["host_ip"], port["published"]) for port in service.get("ports", [])]
        assert ports == ([("127.0.0.1", published[name])] if name in published else [])
        assert (service["init"], service["cap_drop"]) == (True, ["ALL"])
        assert {"mem_limit", "pids_limit", "logging"} <= set(service)
        assert (service.get("user") == "root") == (name == "prepare")
        assert ("healthcheck" in service) == (name != "prepare")


def test_the_replicas_share_one_home_and_one_database(tmp_path):
    found = services(tmp_path, FILES)
    first, second = found["toolcrib"], found["toolcrib-2"]
    assert {**first, "ports": None} == {**second, "ports": None}
    assert first["environment"]["TOOLCRIB_DATABASE_URL"].startswith("postgresql://")
    mounted = {Path(volume["target"]).name for volume in first["volumes"]}
    assert mounted >= {*FOLDERS, "data", "workspaces"}


def run_as(user, home, script):
    options = {"user": user, "group": user, "extra_groups": [], "capture_output": True}
    return subprocess.run(["sh", "-ec", script], cwd=home, **options).returncode == 0


@pytest.fixture
def home():
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    need(shutil.which("setfacl"), "setfacl, of the package acl")
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is closed to other users
        Path(folder).chmod(0o777)
        yield Path(folder)


def prepare(home, **env):
    env |= {"PATH": os.environ["PATH"], "TOOLCRIB_HOME": home, "TOOLCRIB_UID": str(SERVICE)}
    done = subprocess.run(["sh", ROOT / "docker/prepare.sh"], env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def check_out(home, host, umask="022"):
    clone = "mkdir -p profiles directives skills config/searxng; touch config/searxng/settings.yml"
    assert run_as(host, home, f"umask {umask}; {clone}; touch profiles/a.yaml")
    assert run_as(0, home, "mkdir tools data workspaces")  # as Docker makes what is missing


@pytest.mark.parametrize("umask", ["022", "077"])
@pytest.mark.parametrize("host", [SERVICE, 501, 0])
def test_the_service_and_any_host_user_can_edit_each_others_files(home, host, umask):
    check_out(home, host, umask)
    prepare(home)
    edit = f"for f in {' '.join(FOLDERS)}; do mkdir -p $f/new; echo >>$f/new/file; done"
    edit += "; echo >>profiles/a.yaml; cat config/settings.json; echo >>config/settings.json"
    assert run_as(SERVICE, home, f"{edit}; touch data/db workspaces/file")
    assert run_as(host, home, edit)
    assert (home / "profiles/a.yaml").stat().st_uid == host
    assert not run_as(STRANGER, home, "cat config/settings.json")
    assert not run_as(STRANGER, home, "touch tools/new.py")


def test_a_second_start_keeps_the_settings_and_the_databases_password(home):
    check_out(home, 501)
    (folder := home / "postgres").mkdir()
    prepare(home, POSTGRES_PASSWORD_FOLDER=folder)
    password = (folder / "password").read_text()
    (home / "config/settings.json").write_text('{"mine": 1}')
    prepare(home, POSTGRES_PASSWORD_FOLDER=folder)
    assert len(password) > 30
    assert (folder / "pgpass").read_text() == f"*:*:*:toolcrib:{password}"
    assert (home / "config/settings.json").read_text() == '{"mine": 1}'


def test_an_env_file_chooses_the_search_engine_and_the_model(tmp_path):
    found = services(tmp_path, FILES[:1])
    assert found["searxng"]["image"].endswith(":latest")
    chosen = "SEARXNG_URL=http://mine:1\nSEARXNG_VERSION=pinned\nTOOLCRIB_BUILD_MODEL=false\n"
    (tmp_path / ".env").write_text(chosen)
    found = services(tmp_path, FILES[:1])
    assert found["searxng"]["image"].endswith(":pinned")
    assert found["toolcrib"]["environment"]["SEARXNG_URL"] == "http://mine:1"
    assert found["toolcrib"]["build"]["args"]["TOOLCRIB_BUILD_MODEL"] == "false"


def test_a_checkout_on_windows_keeps_the_scripts_line_ends(tmp_path):
    need((ROOT / ".git").exists() and shutil.which("git"), "a git checkout")
    git = ["git", "-c", "core.autocrlf=true", "checkout-index", f"--prefix={tmp_path}/"]
    subprocess.run([*git, "docker/prepare.sh"], cwd=ROOT, check=True)
    assert b"\r" not in (tmp_path / "docker/prepare.sh").read_bytes()
