"""A workspace fills a real disk, which also holds the database."""

import subprocess

import pytest

from tests.features.workspace.conftest import need_sandbox
from tests.harness import eventually

pytestmark = pytest.mark.slow

MB = 1024 * 1024
FLOODS = {
    "one file": "cat /dev/zero >big.0",
    "many files": "for n in {1..9999}; do head -c 4M /dev/zero >big.$n || exit; done",
    "heedless of errors": "for n in {1..9999}; do head -c 4M /dev/zero >big.$n; done",
}


@pytest.fixture
def disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
def test_others_can_still_write_and_its_own_rm_makes_room(disk, new_site, flood):
    need_sandbox("auto")
    site = new_site(root=disk / "home").start()
    agent, other = site.agent(), site.agent()
    eventually((site.home.data / ".ballast").exists)
    result = agent.ok("bash", command=flood)
    assert result["exit_code"] != 0 and "disk is" in result["note"]
    other.ok("task_inbox.add", task="Work")
    assert agent.fails("write_file", path="a", content="x" * MB)["error"] == "TOO_LARGE"
    assert agent.ok("bash", command="rm big.*")["exit_code"] == 0
    assert not list(site.home.workspaces.rglob("big.*"))
    agent.ok("write_file", path="a", content="x" * MB)
