"""The workspace tools behind a real server, as an agent uses them."""

import json
import re
import shutil
import subprocess
from zipfile import ZipFile

import pytest

from tests.features.workspace.conftest import need_sandbox, put, running
from tests.features.workspace.test_network import serving
from tests.harness import eventually, in_parallel, need
from toolcrib.sandbox.base import PATH

pytestmark = pytest.mark.slow

TOOLS = ["bash", "bash_job", "list_files", "read_file", "write_file", "edit_file", "search_files"]


@pytest.fixture(params=["bubblewrap", "landlock"])
def own_site(request, new_site):
    need_sandbox(request.param)
    return new_site(settings={"tool_config": {"bash": {"sandbox": request.param}}})


def test_an_agent_fixes_a_bug_commits_it_and_tries_a_server(own_site, tmp_path):
    need(shutil.which("python3", path=PATH), "the system's python3")
    repo = put(tmp_path / "shop" / "cart.py", "def total(a, b):\n    return a - b\n").parent
    put(repo / "check.py", "from cart import total\nassert total(2, 3) == 5\n")
    subprocess.run(["git", "init", "-q", repo], check=True)
    coder = own_site.agent(workspace={"root": str(repo), "network": True})
    own_site.start("--workers", 2)
    assert {*TOOLS, "read_skills"} <= coder.tools().keys()
    assert coder.ok("runtime_info")["sandbox"] in own_site.home.settings.read_text()

    assert coder.ok("bash", command="python3 -B check.py")["exit_code"] == 1
    [match] = coder.ok("search_files", pattern="def total")["matches"]
    line = coder.ok("read_file", path=match["path"], offset=match["line"] + 1, limit=1)
    coder.ok("edit_file", path=match["path"], old_text=line, new_text="    return a + b\n")
    commit = "python3 -B check.py && git add . && git commit -qm Add && git log --format=%s"
    assert coder.ok("bash", command=commit)["stdout"] == "Add\n"

    job = coder.ok("bash", command="python3 -m http.server 0 -b 127.0.0.1", background=True)
    job = {"job_id": job["job_id"]}
    port = re.search(r"port (\d+)", coder.ok("bash_job.output", **job, wait_seconds=60)["output"])
    get = rf"exec 3<>/dev/tcp/127.0.0.1/{port[1]}; printf 'GET /cart.py HTTP/1.0\n\n' >&3; cat <&3"
    assert "a + b" in coder.ok("bash", command=get)["stdout"]
    assert all(in_parallel(lambda _: coder.ok("bash_job.output", **job)["running"], 16))
    coder.ok("bash_job.stop", **job)
    assert "refused" in coder.ok("bash", command=get)["stderr"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_jobs_end_with_the_service(own_site, end, nap):
    coder = own_site.start().agent()
    job = coder.ok("bash", command=f"setsid sleep {nap} & sleep {nap}", background=True)
    eventually(lambda: len(running(nap)) == 2)
    getattr(own_site, end)()
    eventually(lambda: not running(nap))
    own_site.start()
    assert coder.ok("bash_job.output", job_id=job["job_id"], wait_seconds=30)["exit_code"] == 137


def test_output_that_a_database_refuses_is_returned_and_logged(site):
    need_sandbox("auto")
    coder = site.agent()
    reply = coder.call("bash", command=r"printf 'a\0b\xff'")
    assert reply["result"]["stdout"] == "a\0b\ufffd"
    assert coder.state(reply["call_id"])["result"] == reply["result"]


def test_a_profile_that_may_write_tmp_uses_it_with_the_file_tools(plain_site, tmp_path):
    coder = plain_site.agent(workspace={"write": [str(tmp_path.parent)]})
    path = str(tmp_path / "output.txt")
    assert coder.ok("write_file", path=path, content="hello world") == {"success": True}
    assert coder.ok("read_file", path=path) == "hello world"
    assert coder.ok("list_files", path=str(tmp_path)) == ["output.txt"]
    key = str(plain_site.home.operator_key)
    assert coder.fails("read_file", path=key)["error"] == "PERMISSION_DENIED"


def test_an_agent_installs_a_package_and_finds_a_bug_with_pdb(own_site, tmp_path):
    python = shutil.which("python3", path=PATH)
    has_pip = python and subprocess.run([python, "-c", "import pip"]).returncode == 0
    need(has_pip, "the system's python3, with pip")
    wheel = put(tmp_path / "index" / "rates" / "rates-1.0-py3-none-any.whl", "")
    with ZipFile(wheel, "w") as archive:
        archive.writestr("rates.py", "VAT = 0.25\n")
        about = {"METADATA": "Name: rates\nVersion: 1.0\n", "WHEEL": "Wheel-Version: 1.0\n"}
        for name, text in {**about, "RECORD": ""}.items():
            archive.writestr(f"rates-1.0.dist-info/{name}", text)
    repo = put(tmp_path / "shop" / "cart.py", "import rates\ntotal = 8 * rates.VAT\nprint(total)\n")

    with serving(tmp_path / "index") as index:
        settings = json.loads(own_site.home.settings.read_text())
        settings["tool_config"]["web_search"] = {"allow_private_hosts": [index.host]}
        own_site.write_settings(settings, wait=False)
        coder = own_site.agent(workspace={"root": str(repo.parent), "network": [index.host]})
        own_site.start("--workers", 2)
        pip = "PIP_CONFIG_FILE=/dev/null python3 -m pip --disable-pip-version-check"
        installed = coder.ok("bash", command=f"{pip} install -t . -i http://{index.host} rates")
    assert installed["exit_code"] == 0, installed

    job = coder.ok("bash", command="python3 -m pdb cart.py", tty=True)["job_id"]
    keys = "b 3\nc\np 'total is', total\n"
    seen = coder.ok("bash_job.input", job_id=job, text=keys, until=r"is', \d", wait_seconds=60)
    assert "('total is', 2.0)" in seen["output"]
    edits = [
        {"old_text": "* rates", "new_text": "* (1 + rates"},
        {"old_text": "VAT", "new_text": "VAT)"},
    ]
    coder.ok("edit_file", path="cart.py", edits=edits)
    assert coder.ok("bash", command="python3 cart.py")["stdout"] == "10.0\n"

    assert running("pdb\0cart.py")
    coder.change(policy={"stasis_mode": True})
    eventually(lambda: not running("pdb\0cart.py"))


def test_rules_hold_for_each_way_to_spell_a_call(plain_site):
    need_sandbox("auto")
    rules = [
        {"tools": ["bash"], "when": "args.command.contains('rm ')", "then": "deny"},
        {"tools": ["edit_file"], "when": "args.new_text == 'secret'", "then": "deny"},
        {"tools": ["write_file"], "when": "args.path == '.env'", "then": "deny"},
    ]
    coder = plain_site.agent(rules=rules)
    job = coder.ok("bash", command="cat", tty=True)["job_id"]
    coder.ok("write_file", path="f", content="ab")
    coder.ok("edit_file", path="f", edits=[{"old_text": "a", "new_text": "c"}])
    edits = [{"old_text": "c", "new_text": "a"}, {"old_text": "b", "new_text": "secret"}]
    for refused in (
        coder.fails("bash_job.input", job_id=job, text="rm f\n"),
        coder.fails("edit_file", path="f", edits=edits),
        coder.fails("write_file", path="a/../.env", content=""),
    ):
        assert refused["error"] == "PERMISSION_DENIED"
    assert coder.ok("bash_job.input", job_id=job, text="\x04", until="exit")["exit_code"] == 0
