"""With per_user, each user has a workspace that nobody else reaches."""

import io
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.features.workspace.conftest import SECRET, running
from tests.features.workspace.test_path_policy import attempts
from tests.harness import eventually
from toolcrib.core.home import Home


def leave_files(agent, user, **workspace):
    agent.grant(user=user, **workspace)
    for path in ("note", "~/note", "$TMPDIR/note"):
        agent.write_file(path=path, content=SECRET)
    space = agent.workspaces.of(agent.ctx)
    return [space.root, space.home, space.tmp]


@pytest.mark.parametrize("root", [None, "../users"])
def test_no_grant_reaches_another_users_folders(agent, sandbox, root):
    folders = leave_files(agent, "ann", root=root)
    agent.bash(command="cp note /dev/shm/shm; ln -s loop loop")
    wide = [agent.outer, f"{folders[0]}/..", *folders]
    for profile, user, own in [("coder", "Ann", root), ("other", None, None), ("x", "bob", None)]:
        agent.grant(profile, user, root=own, write=wide)
        for folder in folders:
            for name in ("note", "absent", "loop"):
                assert attempts(agent, f"{folder}/{name}") == {"PERMISSION_DENIED"}
        notes = " ".join(f"{folder}/note" for folder in [*folders, ".", "~", "$TMPDIR"])
        result = agent.bash(command=f"cat {notes} /dev/shm/*; ls {folders[0]}/..; echo ran")
        assert result["stdout"].endswith("ran\n")
        assert SECRET not in result["stdout"] and folders[0][-32:] not in result["stdout"]
        assert agent.search_files(pattern=SECRET, path=agent.outer)["matches"] == []


def test_any_id_gets_a_folder_of_its_own(agent):
    users = ["../x", ".", "shared", "CON", "a@b.example", "😀" * 200, "ann", "Ann"]
    roots = {leave_files(agent, user)[0] for user in users}
    assert roots == {str(path) for path in agent.root.iterdir()}
    assert len(roots) == len(users)


def test_without_per_user_the_root_is_closed_until_its_users_are_erased(agent):
    leave_files(agent, "ann")
    agent.grant()
    assert "holds users' folders" in agent.list_files()["message"]
    agent.portal.call(agent.tools["bash"].erase_user, "ann")
    assert agent.list_files() == []


def test_jobs_and_their_limit_are_each_users_own(agent, any_sandbox, nap):
    agent.configure(max_jobs=1)
    agent.grant(user="ann")
    job = agent.bash(command=f"sleep {nap}", background=True)["job_id"]
    agent.grant(user="bob")
    assert agent.bash_job(action="list")["jobs"] == []
    assert agent.bash_job(action="stop", job_id=job)["error"] == "NOT_FOUND"
    assert agent.bash(command="true", background=True)["status"] == "started"


def test_another_worker_exports_and_erases_one_user(agent, sandbox, nap):
    kept = leave_files(agent, "bob")
    gone = leave_files(agent, "ann", root="../earlier") + leave_files(agent, "ann")
    odd = f"ln -s {agent.home.operator_key} link; mkfifo pipe; mkdir -p a/b; chmod 500 a"
    agent.bash(command=f"{odd}; echo out; exec sleep {nap}", background=True)
    eventually(lambda: running(nap))
    worker = agent.new_worker()["bash"]

    with ZipFile(io.BytesIO(), "w") as archive:
        agent.portal.call(worker.export_user, "ann", archive)
        holding = [name for name in archive.namelist() if SECRET.encode() in archive.read(name)]
    assert [name.rpartition("/")[2] for name in holding] == ["note"] * 4

    agent.portal.call(worker.erase_user, "ann")
    assert not running(nap)
    assert agent.bash_job(action="list")["jobs"] == []
    left = {str(path.parent) for path in agent.outer.rglob("note")}
    assert left == set(kept) and not left & set(gone)


def test_a_copy_of_the_home_erases_its_own_users_folders(agent):
    original = leave_files(agent, "ann")
    agent.home = Home(shutil.copytree(agent.home.root, agent.outer / "copy"))
    agent.portal.call(agent.new_worker()["bash"].erase_user, "ann")
    assert {str(path.parent) for path in agent.outer.rglob("note")} == set(original)


@pytest.mark.parametrize("root", [None, "workspaces/shop/users", "../users"])
def test_a_restored_home_exports_and_erases_the_folders_that_were_copied_in(agent, root):
    leave_files(agent, "ann", root=root)
    shutil.rmtree(agent.home.data / ".user-roots")
    worker = agent.new_worker()["bash"]
    with ZipFile(io.BytesIO(), "w") as archive:
        agent.portal.call(worker.export_user, "ann", archive)
        assert sum(name.endswith("/note") for name in archive.namelist()) == 3
    agent.portal.call(worker.erase_user, "ann")
    assert not list(agent.outer.rglob("note"))


@pytest.mark.parametrize("root", [None, "../users"])
def test_no_other_system_user_can_enter_a_users_folders_new_or_old(agent, root):
    def is_closed(folder):
        inside = [Path(folder), *Path(folder).parents]
        return any(
            not each.stat().st_mode & 0o077 for each in inside if agent.outer in each.parents
        )

    folders = leave_files(agent, "ann", root=root)
    assert all(map(is_closed, folders))
    for path in agent.outer.rglob("*"):
        path.chmod(0o755)
    with agent.portal.wrap_async_context_manager(agent.new_worker()["bash"].lifespan()):
        assert all(map(is_closed, folders))


def test_rules_see_a_path_resolved(agent):
    (agent.root / "link").symlink_to("src")
    for path, seen in [
        ("./a/../link/x", "src/x"),
        (f"{agent.root}/x", "x"),
        ("", "."),
        ("~/y", f"{agent.home.workspaces}/.home/coder/y"),
    ]:
        assert agent.workspaces.for_rules(agent.ctx, path) == seen
