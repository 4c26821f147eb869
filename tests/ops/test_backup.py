import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO

import pytest
from sqlalchemy import select

from tests.cli.inline import run
from tests.harness import ROOT, TOOLCRIB, Agent, Site, eventually
from tests.users.traces import erase
from toolcrib.cli.options import opened
from toolcrib.core.errors import ToolcribError
from toolcrib.core.home import Home
from toolcrib.db import migrate
from toolcrib.db.tables import metadata, vectors
from toolcrib.ops.backup import restore as restoring
from toolcrib.ops.backup.archive import MANIFEST, open_verified, save

pytestmark = pytest.mark.slow

ODD = "nul \0, \uffff, \u2028 and 東京\r\n"


def tables(site):
    with site.database() as db:
        return {
            name: sorted(map(tuple, db.execute(select(table))), key=repr)
            for name, table in metadata.tables.items()
        }


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and ".lock" not in path.name)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def rewritten(backup, change):
    """The backup after `change(manifest, members)`, with checksums that agree."""
    with zipfile.ZipFile(backup) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop(MANIFEST))
    change(manifest, members)
    for name, content in members.items():
        checksum = hashlib.sha256(content).hexdigest()
        if name.startswith("home/"):
            manifest["files"][name.removeprefix("home/")] = {"sha256": checksum, "mode": 0o644}
        else:
            manifest["tables"][name[len("tables/") : -len(".jsonl")]]["sha256"] = checksum
    with zipfile.ZipFile(result := BytesIO(), "w") as archive:
        for name, content in {**members, MANIFEST: json.dumps(manifest)}.items():
            archive.writestr(name, content)
    return result


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    """A stopped site that has had some of everything, and its backup."""
    site = Site(tmp_path_factory.mktemp("lived") / "home")
    run(site, "import", ROOT / "tests/samples/legacy-home")
    site.write("skills/greet/SKILL.md", "---\nname: greet\ndescription: Say hello\n---\n")
    site.write("skills/greet/run.sh", "echo hello")
    (site.home.skills / "greet/run.sh").chmod(0o755)
    site.write("workspaces/ann/scratch.txt", "not saved")
    ann = site.agent("ann", require_approval=["echo"], tasks={"lease_seconds": 900})
    site.anns_key = run(site, "keys", "create", "ann").stdout.strip()
    site.start()
    site.task = ann.call("task_inbox.add", key="first", task=ODD)
    ann.ok("memory.add", text=f"The lighthouse {ODD}")
    ann.ok("continuation_update.append", content="Where I was")
    ann.ok("runtime_info")
    site.stop()
    with site.database() as db:
        row = {"seq": 1, "model": "m", "digest": "d", "data": bytes(range(256))}
        db.execute(vectors.insert(), row)
    site.backup = site.home.root.parent / "backup.zip"
    run(site, "backup", site.backup)
    return site


@pytest.fixture
def home(tmp_path, monkeypatch):
    """For a restore in this process."""
    monkeypatch.delenv("TOOLCRIB_DATABASE_URL", raising=False)
    site = Site(tmp_path / "home")
    site.write("profiles/mine.yaml", "allowed_tools: [echo]")
    site.write("data/toolcrib.db", "Even a damaged database is worth keeping.")
    return site.home


def test_a_home_moves_to_either_database_and_back_with_everything_kept(
    lived_in, new_site, new_database, tmp_path
):
    moved = new_site(new_database())
    run(moved, "restore", lived_in.backup)
    assert tables(moved) == tables(lived_in)
    assert not moved.home.workspaces.exists()
    assert os.access(moved.home.skills / "greet/run.sh", os.X_OK)
    assert moved.home.operator_key.stat().st_mode & 0o777 == 0o600

    ann = moved.start().agent("ann", require_approval=["echo"])
    assert moved.key == lived_in.key
    hers = {"Authorization": f"Bearer {lived_in.anns_key}"}
    assert ann.post("runtime_info", {}, hers).json()["ok"] is True
    assert ann.call("task_inbox.add", key="first", task=ODD) == lived_in.task
    assert ann.ok("task_inbox.next")["task"]["task"] == ODD
    assert ann.ok("memory.search", query="lighthouse")["count"] == 1
    assert "Where I was" in ann.ok("continuation_update.read")["content"]
    # Each of these takes the next number of a sequence.
    ann.ok("task_inbox.add", task="more")
    ann.ok("memory.add", text="more")
    ann.ok("creator_inbox.send", subject="more", body="more")
    moved.stop()

    run(moved, "backup", tmp_path / "again.zip")
    back = new_site()
    run(back, "restore", tmp_path / "again.zip")
    assert tables(back) == tables(moved)


def test_a_backup_under_load_is_one_moment_and_doubles_nothing(new_site, new_database, tmp_path):
    site, target = new_site(new_database()).start(), tmp_path / "backup.zip"
    done, sent = threading.Event(), {False: [], True: []}

    def write(agent, mark):
        agent.ok("task_inbox.add", key=f"task {mark}", task=mark)
        return agent.call("continuation_update", key=f"append {mark}", content=mark)["ok"]

    def keep_writing(per_user):
        agent = site.agent(str(per_user).lower(), per_user=per_user).as_user("ann")
        while not done.is_set():
            mark = f"mark-{per_user}-{len(sent[per_user])}"
            assert write(agent, mark)
            sent[per_user].append(mark)

    target.touch(0o644)
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_writing, per_user) for per_user in sent]
        try:
            eventually(lambda: all(sent.values()))
            assert "keep it private" in run(site, "backup", target).stdout
        finally:
            done.set()
        assert [each.result() for each in writers] == [None, None]
    assert target.stat().st_mode & 0o777 == 0o600
    copy = new_site()
    run(copy, "restore", target)
    with copy.database() as db:  # as if the leases had run out
        db.exec_driver_sql("UPDATE calls SET due_at = 0 WHERE state = 'running'")
    assert 2 <= len(tables(copy)["tasks"]) < sum(map(len, sent.values()))

    copy.start()
    for per_user, marks in sent.items():
        agent = Agent(copy, str(per_user).lower()).as_user("ann")
        known = [mark for mark in marks if write(agent, mark)]
        found = re.findall(r"mark-\S+", agent.ok("continuation_update.read")["content"])
        assert len(found) == len(set(found)) and set(known) <= set(found)
        assert len(known) >= len(marks) - 1  # one may have been under way
    assert len(tables(copy)["tasks"]) == sum(map(len, sent.values()))


def test_a_restore_says_what_came_back_and_an_erasure_names_the_copies(
    new_site, new_database, tmp_path
):
    mount = {"url": "http://127.0.0.1:1/mcp", "headers": {"A": "{secret.GONE}{secret.KEPT}"}}
    site = new_site(url := new_database(), settings={"mcp_servers": {"shop": mount}}).start()
    agent, backup = site.agent(per_user=True, require_approval=["echo"]), tmp_path / "backup.zip"
    ann, bob = agent.as_user("ann"), agent.as_user("bob")
    sent, waiting = (ann.call("echo", message=text)["call_id"] for text in ("sent", "waiting"))
    bob.ok("memory.add", text="Mine")
    key = site.http.post("/operator/keys", json={"profile": agent.id}).json()["id"]
    for name in ("GONE", "KEPT"):
        ann.request("PUT", f"secrets/{name}", json={"value": "hunter2"}).raise_for_status()
    run(site, "backup", backup)
    ann.request("DELETE", "secrets/GONE").raise_for_status()
    site.http.post(f"/operator/approvals/{sent}/approve").raise_for_status()
    site.http.delete(f"/operator/keys/{key}").raise_for_status()
    erase(site, "bob")
    site.stop()

    said = run(site, "restore", backup).stdout
    assert f"work again: {key}\n" in said and "who are back: 'bob'\n" in said
    assert "secrets that are back: secret GONE (user 'ann')\n" in said and "hunter2" not in said
    assert sent in said and waiting not in said
    site.start()
    again = site.http.post(f"/operator/approvals/{sent}/approve")
    assert again.status_code == 409 and "may have run already" in again.text
    assert ann.state(sent)["result"]["error"] == "OUTCOME_UNKNOWN"
    assert site.http.post(f"/operator/approvals/{waiting}/approve").json()["result"] == "waiting"
    (copy,) = erase(site, "bob")["copies"]
    assert copy.startswith("the schema replaced_" if url else str(site.home.data / "replaced"))

    said = new_site().run("restore", backup).stdout
    assert sent in said and waiting in said and "its users are back (2)" in said
    assert "its keys are back (1)" in said and "its secrets and logins are back (2)" in said


def test_a_backup_names_what_it_left_out_and_holds_no_secret_of_a_call(new_site, tmp_path):
    site, secret = new_site().start(), "ghp_" + "a1B2" * 9
    for folder in ("handbook", "project"):
        (tmp_path / folder).mkdir()
    agent = site.agent(
        memory={"folders": {"book": str(tmp_path / "handbook")}},
        workspace={"write": [str(tmp_path / "project")]},
        require_approval=["echo"],
    )
    agent.ok("write_file", path=".env", content=f"GITHUB_TOKEN={secret}")
    assert secret in str(agent.ok("read_file", key="once", path=".env"))
    agent.call("echo", message=secret)
    site.write("data/.user-roots/a", "kept")
    said = run(site, "backup", tmp_path / "backup.zip").stdout
    left_out = [tmp_path / "handbook", site.home.workspaces, tmp_path / "project"]
    assert re.findall(r"Left out: (\S+)\. ", said) == list(map(str, left_out))
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        assert secret not in archive.read("tables/calls.jsonl").decode()
        assert archive.read("home/data/.user-roots/a") == b"kept"


def test_no_other_system_user_can_read_data_an_export_or_a_backup(new_site, tmp_path):
    site, before = new_site(), os.umask(0o022)
    try:
        site.home.data.mkdir()
        run(site, "import", ROOT / "tests/samples/legacy-home")
        site.write("data/scout/continuation.md", "Where I was")
        run(site, "export", tmp_path / "out")
        with (tmp_path / "out/piped.zip").open("wb") as file:
            command = [*TOOLCRIB, "backup", "-", "--home", site.home.root]
            subprocess.run(command, stdout=file, env=site.env, check=True)
    finally:
        os.umask(before)
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(written) > 5
    assert [path for path in (site.home.data, *written) if path.stat().st_mode & 0o077] == []


def test_a_running_server_is_refused_and_what_is_replaced_is_kept(
    lived_in, new_site, new_database, tmp_path
):
    url = new_database()
    site = new_site(url).start()
    site.agent("newer").ok("task_inbox.add", task="made since the backup")
    # On PostgreSQL, also from a home that the server does not share.
    for each in [site, new_site(url)] if url else [site]:
        refused = run(each, "restore", lived_in.backup, check=False)
        assert refused.returncode == 1
        assert "server is running" in refused.stderr
    site.stop()
    before = tables(site)

    said = run(site, "restore", lived_in.backup).stdout
    assert tables(site) == tables(lived_in)
    assert not (site.home.profiles / "newer.yaml").exists()
    (kept,) = (site.home.data / "replaced").iterdir()
    assert str(kept) in said
    assert (kept / "profiles/newer.yaml").exists()
    old = new_site(url and f"{url}?options=-csearch_path%3Dreplaced_{kept.name}", root=kept)
    run(old, "backup", tmp_path / "old.zip")
    run(site, "restore", tmp_path / "old.zip")
    assert tables(site) == before


def test_a_backup_goes_through_a_pipe(lived_in, new_site):
    copy = new_site()
    options = {"env": copy.env, "check": True, "capture_output": True}
    saved = subprocess.run([*TOOLCRIB, "backup", "-", "--home", lived_in.home.root], **options)
    restore = [*TOOLCRIB, "restore", "-", "--home", copy.home.root]
    subprocess.run(restore, input=saved.stdout, **options)
    assert tables(copy) == tables(lived_in)


def test_a_backup_overwrites_only_a_backup_and_holds_no_other(new_site):
    site = new_site()
    assert "No database" in run(site, "backup", site.home.data / "monday", check=False).stderr
    run(site, "keys", "list")
    refused = run(site, "backup", site.home.settings, check=False)
    assert "is not a backup" in refused.stderr
    (site.home.profiles / "loop").symlink_to(site.home.root)
    for name in ("monday", "tuesday", "tuesday"):
        run(site, "backup", site.home.data / name)
    with zipfile.ZipFile(site.home.data / "tuesday") as archive:
        assert [n for n in archive.namelist() if "home/" in n] == ["home/config/settings.json"]


def test_a_home_with_no_agents_does_not_come_back_as_a_new_one(new_site, tmp_path):
    (site := new_site()).run("keys", "list")
    run(site, "backup", tmp_path / "backup.zip")
    copy = new_site()
    copy.home.profiles.rmdir()
    run(copy, "restore", tmp_path / "backup.zip")
    copy.home.start()
    assert list(copy.home.profiles.iterdir()) == []


def test_no_changed_or_missing_byte_gets_anything_wrong_restored(lived_in, home, tmp_path):
    whole, before, dice = lived_in.backup.read_bytes(), files(home.root), random.Random(1)
    for content in (b"", b"not a backup", whole[:-1], whole[: len(whole) // 2]):
        with pytest.raises(ToolcribError, match=r"damaged.*Nothing was changed"):
            restoring.restore(home, BytesIO(content))
    assert files(home.root) == before

    with open_verified(BytesIO(whole))[0] as archive:
        right = {name: archive.read(name) for name in archive.namelist()}
    refused = 0
    for place in dice.sample(range(len(whole)), 300):
        flipped = bytearray(whole)
        flipped[place] ^= 1 << dice.randrange(8)
        try:
            with open_verified(BytesIO(flipped))[0] as archive:
                assert {name: archive.read(name) for name in archive.namelist()} == right
        except ToolcribError:
            refused += 1
    assert refused > 200  # the rest fell on what ZIP does not need, such as a member's date


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, _: manifest.update(revision="9999"), "newer release"),
        (lambda manifest, _: manifest.update(layout=2, created_at=[]), "newer release"),
        (lambda _, members: members.pop("tables/tasks.jsonl"), "damaged"),
        (lambda manifest, _: manifest["tables"]["keys"]["columns"].pop(), "damaged"),
        (lambda _, members: members.update({"tables/keys.jsonl": b"[1]\n"}), "damaged"),
        (lambda _, m: m.update({"tables/tasks.jsonl": m["tables/tasks.jsonl"] * 2}), "damaged"),
    ],
)
def test_a_newer_or_unsound_backup_changes_nothing(lived_in, home, change, message):
    before = files(home.root)
    with pytest.raises(ToolcribError, match=message):
        restoring.restore(home, rewritten(lived_in.backup, change))
    assert files(home.root) == before


@pytest.mark.parametrize(
    "name",
    [
        *["../out", "profiles/../../out", "profiles\\..\\..\\out", "{tmp}/out", "profiles"],
        *["data/toolcrib.db", "data/toolcrib.db-wal", "workspaces/ann/out", "tools/.git/config"],
    ],
)
def test_an_unsafe_path_changes_nothing(lived_in, home, tmp_path, name):
    member, before = f"home/{name.format(tmp=tmp_path)}", files(tmp_path)
    unsafe = rewritten(lived_in.backup, lambda _, members: members.update({member: b"x"}))
    with pytest.raises(ToolcribError, match="unsafe path"):
        restoring.restore(home, unsafe)
    assert files(tmp_path) == before


def test_nothing_is_written_or_removed_through_a_link(lived_in, home, tmp_path):
    (outside := tmp_path / "checkout").mkdir()
    (outside / "SKILL.md").write_text("mine")
    (outside / "notes.md").write_text("mine too")
    home.skills.mkdir()
    (home.skills / "greet").symlink_to(outside)
    before = files(outside)
    with lived_in.backup.open("rb") as file:
        restoring.restore(home, file)
    (kept,) = (home.data / "replaced").iterdir()
    assert files(outside) == before
    assert files(home.skills) == files(lived_in.home.skills)
    assert (kept / "skills/greet").readlink() == outside
    assert b"worth keeping" in (kept / "data/toolcrib.db").read_bytes()


def test_a_restore_that_fails_halfway_puts_all_back(lived_in, home):
    too_long = {f"home/tools/{'x' * 300}.py": b""}
    before = files(home.root)
    with pytest.raises(OSError, match="too long"):
        restoring.restore(home, rewritten(lived_in.backup, lambda _, m: m.update(too_long)))
    assert files(home.root) == before


def test_a_later_release_restores_this_backup_through_its_migrations(
    lived_in, new_site, new_database, tmp_path, monkeypatch
):
    later = shutil.copytree(migrate.MIGRATIONS, tmp_path / "migrations")
    (later / "versions/9000_later.py").write_text(
        "from alembic import op\n"
        f"revision, down_revision = '9000', {migrate.revisions()[-1]!r}\n"
        "def upgrade():\n"
        "    op.execute('ALTER TABLE tasks RENAME COLUMN sender TO author')\n"
        "    op.execute('ALTER TABLE tasks RENAME TO jobs')\n"
    )
    site = new_site(new_database())
    monkeypatch.setattr(migrate, "MIGRATIONS", later)
    monkeypatch.setenv("TOOLCRIB_DATABASE_URL", site.database_url)
    with closing(lived_in.backup.open("rb")) as file:
        restoring.restore(Home(site.home.root), file)
    with site.database() as db:
        assert migrate.revision(db) == "9000"
        assert db.exec_driver_sql("SELECT count(*) FROM jobs WHERE author = 'ann'").scalar() == 1


def test_a_linked_skills_folder_is_not_rolled_back(lived_in, home, tmp_path):
    (outside := tmp_path / "checkout/greet").mkdir(parents=True)
    (outside / "SKILL.md").write_text("newer")
    home.skills.symlink_to(outside.parent)
    too_long = {f"home/tools/{'x' * 300}.py": b""}
    with pytest.raises(OSError, match="too long"):
        restoring.restore(home, rewritten(lived_in.backup, lambda _, m: m.update(too_long)))
    assert home.skills.readlink() == outside.parent
    with lived_in.backup.open("rb") as file:
        restoring.restore(home, file)
    assert files(outside) == {"SKILL.md": b"newer"}
    assert files(home.skills) == files(lived_in.home.skills)


def test_a_link_out_of_a_skill_never_becomes_a_copy(home, tmp_path):
    home.database.unlink()
    with opened(home.database_url):
        pass
    (private := tmp_path / "private").mkdir()
    (private / "key").write_text("hunter2")
    (skill := tmp_path / "repository/greet").mkdir(parents=True)
    (skill.parent / ".env").write_text("hunter2")
    (skill / "SKILL.md").write_text("steps")
    links = {"key": private / "key", "folder": private, "env": "../.env", "same": "SKILL.md"}
    for name, target in links.items():
        (skill / name).symlink_to(target)
    home.skills.mkdir()
    (home.skills / "all").symlink_to(skill.parent)
    (home.skills / "swapped").symlink_to(private)

    save(home, backup := BytesIO())
    with zipfile.ZipFile(backup) as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())
    restoring.restore(copy := Home(tmp_path / "copy"), backup)
    found = {path.name: path.is_symlink() for path in (copy.skills / "all/greet").iterdir()}
    assert found == {"SKILL.md": False, "same": False, "key": True, "folder": True, "env": True}
    assert (copy.skills / "swapped").readlink() == private
    restoring.restore(home, backup)
    assert (home.skills / "all").is_symlink()


@pytest.mark.parametrize("links", [{"data": "/"}, {"config/x": "/"}, {"skills/greet": "/"}])
def test_a_link_through_which_a_restore_would_write_is_refused(lived_in, home, links):
    with pytest.raises(ToolcribError, match="unsafe path"):
        restoring.restore(home, rewritten(lived_in.backup, lambda m, _: m.update(links=links)))


def test_root_does_not_restore_another_users_home(lived_in, home):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    os.chown(home.data, 4321, 4321)
    with lived_in.backup.open("rb") as file, pytest.raises(ToolcribError, match="sudo -u '#4321'"):
        restoring.restore(home, file)


def test_a_database_in_a_subfolder_of_the_home_is_restored(lived_in, home, monkeypatch):
    database = home.data / "db/own.sqlite"
    monkeypatch.setenv("TOOLCRIB_DATABASE_URL", f"sqlite:///{database}")
    with lived_in.backup.open("rb") as file:
        restoring.restore(home, file)
    with opened(home.database_url) as restored, restored.snapshot() as db:
        assert db.execute(select(metadata.tables["tasks"])).all()


def test_a_database_that_was_cut_to_nothing_can_be_restored(lived_in, home):
    home.database.write_bytes(b"")
    with lived_in.backup.open("rb") as file:
        restoring.restore(home, file)
    assert tables(Site(home.root)) == tables(lived_in)


def signalled(site, function, number, *args):
    """Run a command that gets a signal as it first calls this function."""
    module, _, name = function.rpartition(".")
    script = (
        f"import os, {module} as module, toolcrib.cli as cli; real = module.{name}\n"
        f"module.{name} = lambda *args: (real(*args), os.kill(os.getpid(), {number:d}))[0]\n"
        "cli.main()"
    )
    command = [sys.executable, "-c", script, *args, "--home", site.home.root]
    return subprocess.run(command, env=site.env, capture_output=True, text=True)


def test_a_stopped_backup_leaves_no_file(lived_in, tmp_path):
    done = signalled(lived_in, "toolcrib.db.dump.lines", signal.SIGTERM, "backup", tmp_path / "b")
    assert (done.returncode, "SIGTERM" in done.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []


def test_a_stopped_restore_is_all_or_nothing_and_a_killed_one_is_not_served(lived_in, home):
    site, before, restore = Site(home.root), files(home.root), ("restore", lived_in.backup)
    assert signalled(site, "toolcrib.db.dump.load", signal.SIGTERM, *restore).returncode == 1
    assert files(home.root) == before
    signalled(site, "shutil.move", signal.SIGKILL, *restore)
    for command in (("serve", "--port", 0), ("backup", "-")):
        assert "restore' again" in site.run(*command, check=False).stderr
    assert signalled(site, "shutil.move", signal.SIGTERM, *restore).returncode == 0
    assert tables(site) == tables(lived_in)
    assert files(home.skills) == files(lived_in.home.skills)
    home.prepare()


def test_a_home_that_has_moved_keeps_its_held_calls_and_refuses_its_old_file(
    new_site, postgres, tmp_path
):
    old, backup = new_site().start(), tmp_path / "backup.zip"
    ann = old.agent("scout", per_user=True, require_approval=["echo"]).as_user("ann")
    held = ann.call("echo", message="held")["call_id"]
    old.stop()
    run(old, "backup", backup)
    moved = new_site(postgres.new_database(), old.home.root)
    run(moved, "restore", backup)
    assert moved.start().http.post(f"/operator/approvals/{held}/approve").json()["result"] == "held"
    assert erase(moved, "ann")["copies"] == [str(old.home.database)]
    moved.stop()

    commands = ["keys revoke x", "keys create scout", "serve --port 0", "mcp scout", "doctor"]
    for command in (*commands, "vacuum", f"backup {backup}", f"export {tmp_path}"):
        assert "has moved" in run(old, *command.split(), check=False).stderr
    assert held in run(old, "restore", backup).stdout  # the old file, where it waits, is stale
    run(old, "keys", "list")
