"""Clients that do every kind of write, retry by key, and remember what they were told."""

import itertools
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
from sqlalchemy import func, select

from tests.harness import eventually
from toolcrib.core import times
from toolcrib.core.caller import user_folder
from toolcrib.db import dump, tables

LONG = os.environ.get("TOOLCRIB_FAULTS") == "long"


def mail_settings(smtp):
    return {"tool_config": {"email": {"accounts": [smtp.account()], "require_confirmation": False}}}


class GaveUp(Exception):
    """Another client has failed, and its error is the one to show."""


class Load:
    """`sites` serve one database. Each attempt goes to the next of them, up or not."""

    def __init__(self, sites, smtp):
        self.site, self.smtp = sites[0], smtp
        self.site.agent("busy")
        self.site.agent("held", require_approval=["email"])
        self.site.agent("each", per_user=True)
        kinds = ("added", "taken", "versions", "sent", "repeating", "uploaded")
        self.told = {name: [] for name in kinds}
        self.outcomes = {}
        """Of what no transaction covers, by its mark: `done`, or `unknown` after a crash."""
        self.answered = self.retried = 0
        self._sites = itertools.cycle(sites)
        self._numbers = itertools.count()
        self._ending = threading.Event()
        self._failed = threading.Event()

    def __enter__(self):
        headers = {"Authorization": f"Bearer {self.site.key}"}
        self._http = httpx.Client(headers=headers, timeout=120, trust_env=False)
        self._memory = self._call("memory", action="add", text="First")["result"]["id"]
        work = 2 * [self._add, self._take, self._update, self._mail]
        work += [self._send, self._append, self._approve]
        work += [self._delay, self._schedule, self._upload]
        self._pool = ThreadPoolExecutor(len(work))
        self._clients = [self._pool.submit(self._repeat, each) for each in work]
        return self

    def __exit__(self, failure, *_):
        (self._failed if failure else self._ending).set()
        self._pool.shutdown()
        self._http.close()
        for client in self._clients:
            with suppress(GaveUp):
                client.result()

    def wait_for(self, answers):
        goal = self.answered + answers
        eventually(lambda: self.answered >= goal or self._failed.is_set(), 120)
        assert not self._failed.is_set()

    def check(self):
        """Nothing that was acknowledged is lost, and nothing is doubled."""
        told, tasks = self.told, tables.tasks.c
        assert all(told.values()), told
        with self.site.database() as db:
            assert dump.damage(db) is None
            added = select(tasks.id, tasks.task).where(tasks.schedule_id.is_(None))
            assert sorted(db.execute(added)) == sorted(told["added"] + told["repeating"])
            self._check_firings_and_events(db)
            waits = tasks.status.in_(["pending", "scheduled"])
            taken = select(tasks.id, tasks.status, tasks.attempt).where(~waits)
            assert sorted(db.execute(taken)) == [
                (id, "acknowledged", 1) for id in sorted(told["taken"])
            ]
            assert sorted(db.scalars(select(tables.messages.c.id))) == sorted(told["sent"])
            versions = sorted(db.scalars(select(tables.memory_versions.c.version)))
            assert versions == [1, *sorted(told["versions"])] == [*range(1, len(versions) + 1)]
            counted = db.scalar(select(func.sum(tables.call_counts.c.calls)))
            # An upload has no key, so nobody waits for one that a kill cut off to be given up.
            cut_off = (tables.calls.c.tool == "write_file") & (tables.calls.c.state == "running")
            assert counted == db.scalar(select(func.count()).where(~cut_off))
        uploads = {path.name: path for path in self.site.home.workspaces.rglob("mark-*")}
        for user, mark in told["uploaded"]:
            assert uploads[mark].read_text() == mark * 5000
            assert user_folder(user) in uploads[mark].parts
        document = self.site.home.continuation("busy")
        lines = document.read_text().splitlines() if document.exists() else []
        seen = Counter(self.smtp.subjects + [line for line in lines if line.startswith("mark")])
        assert set(seen.values()) == {1}
        assert {mark for mark, state in self.outcomes.items() if state == "done"} <= set(seen)
        ends = Counter(self.outcomes.values())
        print(f"{self.answered} answers, {self.retried} retries; mails and appends: {dict(ends)}")

    def _check_firings_and_events(self, db):
        rows, events = db.execute(select(tables.tasks)).all(), tables.events.c
        fired = [row.id for row in rows if row.repeat and row.due_at > row.created_at + times.HOUR]
        assert sorted(row.schedule_id for row in rows if row.schedule_id) == sorted(fired)
        for kind, ids in [
            ("task_ready", [row.id for row in rows if row.status != "scheduled"]),
            ("task_ended", self.told["taken"]),
            ("inbox_message", self.told["sent"]),
        ]:
            assert sorted(db.scalars(select(events.id).where(events.kind == kind))) == sorted(ids)

    def _repeat(self, work):
        try:
            while not (self._ending.is_set() or self._failed.is_set()):
                work(f"mark-{next(self._numbers)}")
        except BaseException:
            self._failed.set()
            raise

    def _request(self, method, path, **options):
        while not self._failed.is_set():
            try:
                response = self._http.request(method, next(self._sites).url + path, **options)
                if response.status_code != 503:
                    self.answered += 1
                    return response
            except httpx.ConnectError:
                time.sleep(0.25)
                continue
            except httpx.TransportError:
                pass
            self.retried += 1
            time.sleep(0.1)
        raise GaveUp

    def _call(self, tool, profile="busy", user="", **arguments):
        headers = {"Idempotency-Key": f"key-{next(self._numbers)}"}
        headers |= {"Toolcrib-User": user} if user else {}
        path = f"/profiles/{profile}/tools/{tool}"
        response = self._request("POST", path, json=arguments, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()

    def _add(self, mark):
        result = self._call("task_inbox", action="add", task=mark)["result"]
        self.told["added"].append((result["id"], mark))

    def _take(self, mark):
        if task := self._call("task_inbox", action="next")["result"].get("task"):
            self.told["taken"].append(task["id"])
            assert self._call("task_inbox", action="ack", task_id=task["id"])["ok"]

    def _delay(self, mark):
        """A user adds a task for later, and takes one that is due."""
        inbox = partial(self._call, "task_inbox", "each", user := user_of(mark))
        added = inbox(action="add", task=mark, in_seconds=0.2)["result"]
        self.told["added"].append((added["id"], mark))
        if task := inbox(action="next")["result"].get("task"):
            assert user_of(task["task"]) == task["user"] == user
            self.told["taken"].append(task["id"])
            assert inbox(action="ack", task_id=task["id"])["ok"]

    def _schedule(self, mark):
        """It fires once, soon, and then not before a leap day."""
        timing = {"in_seconds": 0.2, "repeat": "0 0 29 2 *"}
        reply = self._call("task_inbox", "each", user_of(mark), action="add", task=mark, **timing)
        self.told["repeating"].append((reply["result"]["id"], mark))

    def _upload(self, mark):
        path, headers = f"/profiles/each/files/{mark}", {"Toolcrib-User": user_of(mark)}
        response = self._request("PUT", path, content=mark * 5000, headers=headers)
        assert response.is_success, response.text
        self.told["uploaded"].append((user_of(mark), mark))

    def _update(self, mark):
        reply = self._call("memory", action="update", memory_id=self._memory, text=mark)
        self.told["versions"].append(reply["result"]["version"])

    def _send(self, mark):
        reply = self._call("creator_inbox", action="send", subject=mark, body=mark)
        self.told["sent"].append(reply["result"]["id"])

    def _append(self, mark):
        self._note(mark, self._call("continuation_update", content=mark))

    def _mail(self, mark):
        self._note(mark, self._call("email", **letter(mark)))

    def _approve(self, mark):
        call_id = self._call("email", "held", **letter(mark))["result"]["call_id"]
        decision = self._request("POST", f"/operator/approvals/{call_id}/approve")
        assert decision.status_code in (200, 409)
        end = {"state": "running"}
        while end["state"] == "running":
            end = self._request("GET", f"/profiles/held/calls/{call_id}?wait=5").json()
        self._note(mark, end)

    def _note(self, mark, reply):
        assert reply["ok"] or reply["result"]["error"] == "OUTCOME_UNKNOWN", reply
        self.outcomes[mark] = "done" if reply["ok"] else "unknown"


def user_of(mark):
    return f"user-{mark[-1]}"


def letter(mark):
    return {"action": "send", "subject": mark, "body": mark, "recipients": ["pat@example.com"]}
