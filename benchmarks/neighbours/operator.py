"""The operator's lists, pages, forms, imports and exports, over what agents have left behind."""

import json
import re
import socket
import time

from benchmarks.neighbours import ROOM
from tests.harness import eventually
from toolcrib.calls import files
from toolcrib.calls import store as calls
from toolcrib.calls.record import CallRecord
from toolcrib.console.request import FORM_BYTES
from toolcrib.core import times
from toolcrib.db import insert_all
from toolcrib.db.tables import call_counts, tasks
from toolcrib.toolkit.result import File

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
ESCAPES = b"%41" * (ROOM // 3)


def getting(site, path, expect):
    """A `send` that opens a page or a route, as an operator who has logged in."""
    site.http.post("/console/login", data={"key": site.key})

    def send(_):
        reply = site.http.get(path)
        assert reply.status_code == 200 and expect in reply.content, reply.text[:500]

    return send


def hold(site, count, content="a line of text\n" * 260_000):
    """Held calls, by default of 4 MB. A user has room for 13 of those."""
    agent = site.agent(per_user=True, require_approval=["write_file"])
    users = (agent.as_user(f"user{n // 13}") for n in range(count))
    return [
        u.ok("write_file", path=f"{n}", content=content)["call_id"] for n, u in enumerate(users)
    ]


def log(site, count, text, **fields):
    """Ended calls. One with an idempotency `key` keeps its whole result."""
    entries = [CallRecord("busy", "echo", {"n": n}, key_index=n, **fields) for n in range(count)]
    with site.database() as db:
        calls.add_all(db, [each.ended(True, {"text": text}).as_stored() for each in entries])
    return [each.id for each in entries]


def case_approvals_page_with_five_held(bench):
    hold(bench.site, 5)
    return getting(bench.site, "/console/approvals", b"Read all of it")


def case_approvals_page_shown_whole(bench):
    """A full page of diffs, each just short enough to be shown whole."""
    hold(bench.site, 25, "x\n" * 12_000)
    return getting(bench.site, "/console/approvals", b"Edit the arguments")


def case_approvals_list_with_five_held(bench):
    hold(bench.site, 5)
    return getting(bench.site, "/operator/approvals?query=line", b'"truncated":true')


def case_one_held_call_as_a_page(bench):
    return getting(bench.site, f"/console/approvals/{hold(bench.site, 1)[0]}", b"Reject")


def case_one_held_call_as_json(bench):
    return getting(bench.site, f"/operator/approvals/{hold(bench.site, 1)[0]}", b"a line of text")


def case_largest_page_of_the_log(bench):
    log(bench.site, 1000, "word " * 12_000, key="k")
    return getting(bench.site, "/operator/calls?profile=busy&limit=1000", b'"n":')


def case_login_form(bench):
    def send(_):
        reply = bench.site.http.post("/console/login", content=b"key=" + ESCAPES, headers=FORM)
        assert reply.status_code == 413, reply.text[:500]

    return send


def case_form_of_an_operator(bench):
    http = bench.site.http
    page = http.post("/console/login", data={"key": bench.site.key}, follow_redirects=True)
    token = re.search(rb'name="token" value="(\w+)"', page.content)[1]
    body = b"token=%b&id=%b" % (token, ESCAPES[: FORM_BYTES - 200])

    def send(_):
        assert http.post("/console/approvals/reject", content=body, headers=FORM).status_code == 404

    return send


def importing(site, count, **fields):
    def send(round):
        rows = ({"id": f"{round}-{n}", "created_at": "2026-01-01"} for n in range(count))
        lines = (json.dumps(row | fields).replace("{n}", row["id"]) for row in rows)
        reply = site.http.post("/operator/import", content="\n".join(lines)).json()
        assert reply["added"] == count, reply

    return send


def case_import_tasks(bench):
    return importing(bench.site, 20_000, profile="busy", task="Work on {n}")


def case_import_long_memories(bench):
    text = " ".join(f"word{n}" for n in range(500))
    return importing(bench.site, 2000, scope="busy", text="{n} " + text)


def case_export_tasks(bench):
    importing(bench.site, 40_000, profile="busy", task="Work on {n}")(0)
    return getting(bench.site, "/operator/export/tasks", b"Work on 0-39999")


def fill_user(site, user):
    """5,000 calls, 100 MB of their files, and 2,000 long tasks."""
    ids = log(site, 5000, "word " * 100, user_id=user)
    task = {"profile": "busy", "task": "word " * 1600, "status": "done", "attempt": 1}
    rows = [{**task, "id": id, "created_at": 0, "user_id": user} for id in ids[:2000]]
    with site.database() as db:
        insert_all(db, tasks, rows)
        for id in ids[:100]:
            record = CallRecord("busy", "echo", {}, id=id)
            files.save(db, record, [File(id.encode().ljust(10**6), "image/png", "a.png")])


def case_export_a_user(bench):
    fill_user(bench.site, "ann")
    return getting(bench.site, "/operator/users/export?user=ann", b"tables/calls.jsonl")


def case_erase_a_user(bench):
    """Rounds after the last user find nothing to erase."""
    users = ["ann", "bo", "cy"]
    for user in users:
        fill_user(bench.site, user)

    def send(round):
        reply = bench.site.http.delete("/operator/users", params={"user": users[round % 3]}).json()
        assert reply.get("rows", {}).get("calls") == (5000 if round < 3 else None), reply

    return send


def case_backup(bench):
    fill_user(bench.site, "ann")
    return lambda _: bench.site.run("backup", bench.folder / "backup.zip")


def case_client_that_never_reads(bench):
    """It has no key. Each connection asks for 45 MB, and stays open."""
    asset = b"GET /docs/assets/swagger-ui-bundle.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
    address = ("127.0.0.1", bench.site.http.base_url.port)

    def send(_):
        client = bench.stack.enter_context(socket.create_connection(address))
        client.sendall(asset * 30)
        assert client.recv(12) == b"HTTP/1.1 200"
        time.sleep(0.02)

    return send


def case_metrics(bench):
    """500 profiles with 20 series each, over ten hours."""
    series = [(f"agent{p}", f"tool{t}", "ok") for p in range(500) for t in range(20)]
    rows = [(hour * times.HOUR, *each, 1, 1.0, "") for each in series for hour in range(10)]
    names = call_counts.c.keys()
    with bench.site.database() as db:
        insert_all(db, call_counts, [dict(zip(names, row, strict=True)) for row in rows])
    return getting(bench.site, "/metrics", b'profile="agent499",tool="tool19"} 10.0')


def case_pruning_a_million_old_rows(bench):
    """Nine in ten are imported, so they stay, and the pruner has to pass over them."""
    bench.site.stop()
    with bench.site.database() as db:
        db.exec_driver_sql("""
            WITH RECURSIVE numbers (n) AS (
                SELECT 1000000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1999999)
            INSERT INTO calls (id, profile, tool, action, state, ok, denied, started_at, original)
            SELECT '00000000000000000' || n, 'busy', 'bash', '', 'done', false, true, 0,
                CASE WHEN n / 10 * 10 < n THEN '{}' END
            FROM numbers""")
    site = bench.site.start()

    def send(round):
        if round:
            site.write_settings({"retention": {"calls_days": 1}})
            first = f"/operator/calls/{1_000_000:024}"
            eventually(lambda: site.http.get(first).status_code == 404)
            time.sleep(3)

    return send
