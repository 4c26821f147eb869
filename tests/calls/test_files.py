"""Files in results, and results that are cut."""

import json
from base64 import b64decode

import pytest
from sqlalchemy import func, select, text

from tests.harness import Site, eventually
from toolcrib import File
from toolcrib.calls import files
from toolcrib.calls.record import CallRecord, id_at
from toolcrib.core import times
from toolcrib.db import Database
from toolcrib.db.migrate import upgrade
from toolcrib.db.tables import call_files, calls, file_contents

TOOL = '''
import os

from toolcrib import Args, Context, File, Tool, action


class Size(Args):
    size: int = 100


class Camera(Tool):
    """Takes pictures."""

    name = "camera"

    @action("external")
    def shoot(self, args: Size):
        return ["Two.", File(b"\\0\\xff", "image/png", "a.png"), File(os.urandom(args.size))]

    @action("read")
    def reprint(self, args: Size):
        return File(b"x" * args.size)

    @action("write")
    async def develop(self, ctx: Context):
        return await ctx.commit(lambda db: {"print": File(os.urandom(9), "image/png", "b.png")})

    @action("external")
    def count(self):
        return [{"n": n} for n in range(20_000)]
'''


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database):
    site = Site(tmp_path_factory.mktemp("home"), new_database())
    site.write("tools/camera.py", TOOL)
    yield site.start()
    site.stop()


def test_files_come_beside_the_result_that_names_them(site):
    reply = site.agent().call("camera.shoot", size=1_000_001)
    assert reply["result"][1].pop("path").endswith("/a.png")
    assert reply["result"][:2] == ["Two.", {"file": "a.png", "media_type": "image/png", "bytes": 2}]
    assert reply["files"][0] == {"name": "a.png", "media_type": "image/png", "data": "AP8="}
    assert len(b64decode(reply["files"][1]["data"], validate=True)) == 1_000_001
    with site.database() as db:
        row = db.execute(select(calls).where(calls.c.id == reply["call_id"])).one()
    assert reply["files"][1]["data"][:20] not in str(row)


@pytest.mark.parametrize("name", ["camera.shoot", "camera.develop"])
def test_a_repeat_gives_the_same_files(site, name):
    agent = site.agent()
    first = agent.call(name, key="k")
    assert first["files"] and agent.call(name, key="k") == first
    assert agent.state(first["call_id"])["files"] == first["files"]


def test_equal_files_count_once_and_a_full_owner_stores_no_more(site):
    agent = site.agent(per_user=True, policy={"max_stored_mb": 1})
    ann, bo = agent.as_user("ann"), agent.as_user("bo")
    calls = [ann.call("camera.reprint", size=400_000)["call_id"] for _ in range(4)]
    assert all(ann.state(call_id)["files"] for call_id in calls)
    ann.ok("camera.shoot", size=599_000)
    unkept = ann.call("camera.shoot", size=5000)
    assert unkept["files"] and "files" not in ann.state(unkept["call_id"])
    assert bo.state(bo.call("camera.shoot", size=5000)["call_id"])["files"]


def test_the_files_of_format_0002_move_whole(tmp_path, new_database):
    database = Database(new_database() or f"sqlite:///{tmp_path}/db")
    old = text("INSERT INTO call_files VALUES (:id, 0, 'a.png', 'image/png', :data)")
    stored = {"a": b"\0same", "b": b"\0same", "c": b"other"}
    with database.transaction() as db:
        upgrade(db, "0002")
        db.execute(old, [{"id": id, "data": data} for id, data in stored.items()])
        upgrade(db)
        assert {id: files.load(db, id)[0].data for id in stored} == stored
        assert db.scalar(select(func.count()).select_from(file_contents)) == 2
    database.engine.dispose()


def test_an_approved_call_gives_its_files(site):
    agent = site.agent(require_approval=["camera"])
    call_id = agent.call("camera.shoot")["call_id"]
    assert site.http.post(f"/operator/approvals/{call_id}/approve").json()["ok"]
    assert [file["name"] for file in agent.state(call_id)["files"]] == ["a.png", "file"]


def test_files_past_the_limit_are_left_out_and_named(site):
    reply = site.agent().call("camera.shoot", size=files.MAX_BYTES)
    assert reply["ok"] and [file["name"] for file in reply["files"]] == ["a.png"]
    assert reply["result"][0].startswith("[Left out: 1 of the files, from file on.")


def test_text_is_no_files_data():
    with pytest.raises(TypeError, match="must be bytes, not str"):
        File("text")


def test_a_cut_result_is_kept_whole_where_the_agent_can_read_it(site):
    agent = site.agent()
    path = agent.ok("camera.count")[-1].rstrip("]").rpartition(" ")[2]
    assert path.startswith("$TMPDIR/")
    assert '"n": 19999' in agent.ok("read_file", path=path, offset=59_990)
    whole = site.http.get(f"/profiles/{agent.id}/files/{path}").json()
    assert whole == [{"n": n} for n in range(20_000)]


def test_a_cut_names_no_path_that_the_caller_lacks_or_shares(site):
    unread = site.agent(allowed_tools=["camera"]).ok("camera.count")
    shared = (
        site.agent(per_user=False)
        .post("camera", {"action": "count"}, {"Toolcrib-User": "ann"})
        .json()
    )
    for result in (unread, shared["result"]):
        assert "$TMPDIR" not in json.dumps(result)
        assert result[-1].endswith("The rest was not kept.]")


def test_the_bytes_go_with_the_row_and_so_do_those_that_a_crash_left(site):
    def stored():
        with site.database() as db:
            return db.scalar(select(func.count()).where(call_files.c.call_id.in_(ids)))

    ids = [site.agent().call("camera.shoot")["call_id"], id_at(times.now(), "lost")]
    with site.database() as db:
        files.save(db, CallRecord("p", "camera", {}, id=ids[1]), [File(b"a")])
    assert stored() == 3
    site.write_settings({"retention": {"calls_days": 1e-6}})
    eventually(lambda: not stored())
