"""What each release wrote opens whole: in place, and from its backup on the other database."""

import json
import shutil
import tarfile

import pytest

from tests.cli.inline import run
from tests.harness import Agent
from tests.promises import releases, stored
from tests.promises.test_promises import missing
from toolcrib.core import times

pytestmark = pytest.mark.slow


@pytest.fixture(params=sorted(path.name for path in releases.FOLDER.iterdir()))
def release(request, tmp_path):
    with tarfile.open(releases.FOLDER / request.param) as archive:
        archive.extractall(tmp_path / "release", filter="data")
    return tmp_path / "release"


def renew_deadlines(site):
    """Or else the idempotency key expires a day after the release, and the held call in a year."""
    later = times.after(600)
    with site.database() as db:
        db.exec_driver_sql(f"UPDATE calls SET due_at = {later} WHERE key = 'once'")
        held = f"due_at = {later}, held_until = {later}"
        db.exec_driver_sql(f"UPDATE calls SET {held} WHERE state = 'pending_approval'")


def check(site, release):
    then, keeper = json.loads((release / "then.json").read_text()), Agent(site, "keeper")
    assert all(then["seen"].values())
    renew_deadlines(site)
    assert list(missing(then["seen"], stored.seen(site.start()))) == []
    for name in ("assistant", "coder", "observer"):
        assert "echo" in Agent(site, name).tools()

    keeper.headers = {"Authorization": f"Bearer {then['key']}"}
    assert keeper.call("task_inbox.add", key="once", task="Added once") == then["keyed"]
    assert keeper.ok("task_inbox.next")["task"]["task"] == "Waiting"
    assert keeper.ok("memory.search", query="green gate")["memories"][0]["tags"] == ["gate"]
    assert "Yes." in str(keeper.ok("creator_inbox.replies"))
    assert "The keeper's notes." in keeper.ok("continuation_update.read")["content"]
    assert "The keeper's plan." in str(keeper.ok("read_file", path="plan.txt"))
    assert "fix-a-bug" in str(keeper.ok("read_skills"))
    assert keeper.ok("shout", text="hi") == "HI"
    for tool, arguments in [  # each takes the next number of a sequence
        ("task_inbox.add", {"task": "More"}),
        ("memory.add", {"text": "More"}),
        ("creator_inbox.send", {"subject": "More", "body": "More"}),
    ]:
        keeper.ok(tool, **arguments)

    if (site.home.profiles / "support.yaml").exists():
        ann = Agent(site, "support").as_user("ann")
        assert "York" in ann.ok("memory.search", query="York")["memories"][0]["text"]
        assert "a parcel" in ann.ok("continuation_update.read")["content"]
        assert "Ann's plan." in str(ann.ok("read_file", path="plan.txt"))
        site.http.delete("/operator/users", params={"user": "ann"}).raise_for_status()
        files = (path for path in site.home.root.rglob("*.*") if path.suffix in (".md", ".txt"))
        assert [it for it in files if "Ann's" in it.read_text() or "parcel" in it.read_text()] == []
    assert " ERROR " not in site.log()
    return then


@pytest.fixture
def old_site(release, new_site, request):
    """The release's home and database, not yet opened by this one."""
    url = None
    if (dump := release / "postgresql.sql").exists():
        url = request.getfixturevalue("postgres").new_database()
        with pytest.importorskip("psycopg").connect(url) as db:
            db.execute(dump.read_bytes())
    return new_site(url, release / "home")


def test_a_backup_replaces_a_database_of_its_own_format(release, old_site):
    said = run(old_site, "restore", release / "backup.zip").stdout
    assert "replaced" in said and "again:" not in said and "'unknown'" not in said


def test_a_home_and_its_database_open_whole(release, old_site):
    held = check(old_site, release)["held"]
    assert old_site.http.post(f"/operator/approvals/{held}/approve").json()["result"] == "held"


def test_a_backup_opens_whole_on_the_other_database(release, new_site, request):
    from_sqlite = not (release / "postgresql.sql").exists()
    site = new_site(request.getfixturevalue("postgres").new_database() if from_sqlite else None)
    run(site, "restore", release / "backup.zip")
    shutil.copytree(release / "home/workspaces", site.home.workspaces)
    held = check(site, release)["held"]
    assert Agent(site, "keeper").state(held)["result"]["error"] == "OUTCOME_UNKNOWN"
