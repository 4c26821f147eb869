"""While the database takes no writes: a clear 503, nothing lost, and no restart needed after."""

import resource
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.faults.load import LONG, Load, letter, mail_settings
from tests.harness import eventually, in_parallel
from toolcrib.db import dump

pytestmark = pytest.mark.slow

WRITES = [("task_inbox", lambda mark: {"action": "add", "task": mark}), ("email", letter)]


def assert_refused(response, cause=""):
    assert response.status_code == 503, response.text
    assert int(response.headers["Retry-After"]) > 0
    assert response.json()["message"].startswith("The database cannot be used now")
    assert cause in response.json()["message"]


def write(agent, which, mark):
    tool, arguments = WRITES[which]
    return agent.post(tool, arguments(mark), {"Idempotency-Key": f"{tool} {mark}"})


def assert_recovers(agent, smtp, refused, read):
    """The refused writes had not run, their keys are still free, and the read reaches the log."""
    for which, mark in enumerate(refused):
        assert mark not in stored(agent, smtp)[which]
        eventually(lambda: write(agent, which, mark).status_code == 200)  # noqa: B023
        assert stored(agent, smtp)[which].count(mark) == 1
    eventually(lambda: agent.site.http.get(f"/operator/calls/{read['call_id']}").is_success)
    assert "Traceback" not in agent.site.log()


def stored(agent, smtp):
    tasks = agent.ok("task_inbox.list", limit=1000)["tasks"]
    return [task["task"] for task in reversed(tasks)], smtp.subjects


@pytest.fixture(params=["tmpfs", "size limit"])
def fill(request, tmp_path):
    """Takes away the room of a site in `tmp_path / "disk"`, for a `with` block."""
    (disk := tmp_path / "disk").mkdir()

    @contextmanager
    def by_limit(site):
        soft, hard = resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (0, hard))
        yield
        resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (soft, hard))

    @contextmanager
    def by_file(site):
        with (disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(4096)):
                pass
        yield
        (disk / "filler").unlink()

    if sys.platform != "linux":
        pytest.skip("needs Linux")
    if request.param == "size limit":
        yield by_limit
        return
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount; the size limit stands in")
    yield by_file
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk(fill, new_site, smtp, tmp_path):
    site = new_site(root=tmp_path / "disk/home", settings=mail_settings(smtp)).start()
    agent, accepted, refused = site.agent(), ([], []), []
    assert write(agent, 0, "before").is_success
    accepted[0].append("before")
    with fill(site):
        for which in (0, 1):
            # SQLite first uses up the room that its files already have.
            for mark in map(str, range(1000)):
                if not (response := write(agent, which, mark)).is_success:
                    break
                accepted[which].append(mark)
            assert_refused(response, "disk")
            refused.append(mark)
        read = agent.call("echo", message="Reads go on")
        assert stored(agent, smtp) == accepted
    assert_recovers(agent, smtp, refused, read)
    site.kill()
    with site.database() as db:
        assert dump.damage(db) is None
        assert db.exec_driver_sql("SELECT count(*) FROM tasks").scalar() == len(accepted[0]) + 1


def test_a_locked_database(new_site, new_database, smtp):
    site = new_site(new_database(), settings=mail_settings(smtp)).start()
    agent = site.agent()
    assert write(agent, 0, "before").is_success
    with site.database() as db:
        if db.dialect.name == "postgresql":
            db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        for response in in_parallel(lambda n: write(agent, n % 2, "during"), 20):
            assert_refused(response, "lock")
        read = agent.call("echo", message="Reads go on")
        assert stored(agent, smtp) == (["before"], [])
        assert site.http.get("/readyz").status_code == 503
        assert "toolcrib_database_writable 0.0" in site.http.get("/metrics").text
    eventually(lambda: site.http.get("/readyz").is_success)
    assert_recovers(agent, smtp, ["during"] * 2, read)


@contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def test_postgresql_goes_down_and_comes_back(new_site, postgres, smtp):
    site = new_site(postgres.new_database(), settings=mail_settings(smtp)).start()
    agent = site.agent()
    assert write(agent, 0, "before").is_success
    with stopped(postgres):
        for which in (0, 1):
            assert_refused(write(agent, which, "during"))
        assert_refused(agent.post("task_inbox", {"action": "list"}))
        read = agent.call("echo", message="What needs no database goes on")
        assert [site.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        metrics = site.http.get("/metrics").text
        assert "toolcrib_database_up 0.0" in metrics
        assert "toolcrib_calls_total" not in metrics
    assert stored(agent, smtp) == (["before"], [])
    assert_recovers(agent, smtp, ["during"] * 2, read)


def test_postgresql_crashes_under_load(new_site, postgres, smtp):
    site = new_site(postgres.new_database(), settings=mail_settings(smtp)).start()
    with Load([site], smtp) as load:
        for _ in range(20 if LONG else 2):
            load.wait_for(40)
            with stopped(postgres):
                eventually(lambda before=load.retried: load.retried > before)
        load.wait_for(40)
    site.stop()
    load.check()
    assert "Traceback" not in site.log()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_shortage_of_descriptors_gives_no_500_and_passes_by_itself(new_site):
    site = new_site().start()
    agent, pid = site.agent(), site.process.pid
    assert site.http.head("/healthz").status_code == 200
    agent.ok("echo", message="This connection stays open")
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    site.write_settings({"cors": {"origins": ["http://app.test"]}})
    assert agent.ok("echo", message="What needs no file goes on")
    paths = ["/operator/settings", "/operator/export/tasks", "/metrics", "/console/login", "/docs"]
    for path in (*paths, f"/profiles/{agent.id}/tools", "/console/static/console.css"):
        assert site.http.get(path).status_code in (200, 503), path
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    eventually(lambda: "app.test" in site.http.get("/operator/settings").text)
