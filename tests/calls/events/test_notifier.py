import base64
import hmac
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select

from tests.harness import eventually, in_parallel
from tests.promises.stored import FOLDER
from tests.web import closed_port
from tests.webhook import Webhook
from toolcrib.core import times
from toolcrib.db.tables import events, notices, webhook_cursor

pytestmark = pytest.mark.slow


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


def outbox(site):
    """The notices that wait, and the events that the webhook has yet to read."""
    with site.database() as db:
        unread = ~events.c.seq.between(0, db.scalar(select(webhook_cursor)) or 0)
        return [*db.execute(select(notices)), *db.execute(select(events).where(unread))]


def urgent(agent, subject="Help", **more):
    return agent.ok("creator_inbox.send", subject=subject, body="Why", priority="urgent", **more)


def test_each_held_call_and_urgent_message_is_posted_once(new_site, new_database, hook):
    site = new_site(
        new_database(), settings={"notify": {"webhook_url": hook.url, "format": "json"}}
    )
    agent = site.start("--workers", 2).agent("ann", require_approval=["memory.add"])
    held = in_parallel(lambda n: agent.ok("memory.add", text=f"private {n % 10}"), 30)
    sent = in_parallel(lambda n: urgent(agent, key=f"key {n % 15}"), 30)
    agent.ok("creator_inbox.send", subject="No hurry", body="At all", priority="high")
    eventually(lambda: not outbox(site))

    ids = {each["call_id"] for each in held} | {each["id"] for each in sent}
    assert sorted(post["id"] for post in hook.posts) == sorted(ids)
    assert len(ids) == 25
    assert {post["text"] for post in hook.posts} == {
        "ann waits for your approval of memory.add",
        "Urgent, from ann: Help",
    }
    assert "private" not in str(hook.posts)


def test_an_agents_words_stay_text_and_a_busy_receiver_sets_the_pause(new_site, hook):
    site = new_site(settings={"notify": {"webhook_url": hook.url}}).start()
    hook.statuses, hook.retry_after = [429], "120"
    urgent(site.agent("ann"), f"<!channel> é http://a.test {site.key}")
    (post,) = eventually(lambda: hook.posts)
    assert post["text"] == "Urgent, from ann: &lt;!channel&gt; é http[:]//a[.]test [redacted]"
    eventually(lambda: outbox(site)[0].due_at > times.after(100))


def test_a_receiver_that_hangs_holds_up_no_call_and_no_shutdown(new_site, hook):
    site = new_site(settings={"notify": {"webhook_url": hook.url, "format": "json"}}).start()
    agent = site.agent()
    hook.gate.clear()
    urgent(agent)
    eventually(lambda: hook.posts)
    urgent(agent)
    site.stop()
    assert (site.process.returncode, len(outbox(site))) == (0, 2)


def test_a_notice_outlasts_a_receiver_that_is_down_and_a_crash(new_site, hook):
    with closed_port() as port:
        down = f"http://127.0.0.1:{port}/{hook.SECRET}"
        site = new_site(settings={"notify": {"webhook_url": down}}).start()
        message = urgent(site.agent())
        eventually(lambda: "could not be reached" in site.log())
        assert hook.SECRET not in site.log()
        site.kill()
    site.write_settings({"notify": {"webhook_url": hook.url, "format": "json"}}, wait=False)
    hook.statuses = [503]
    site.start()

    def hurried():
        with site.database() as db:
            db.execute(notices.update().where(notices.c.attempts == 1).values(due_at=0))
        return "answered 503" in site.log()

    eventually(hurried)
    with site.database() as db:
        db.execute(notices.update().values(due_at=0))
    eventually(lambda: not outbox(site), 60)
    assert [post["id"] for post in hook.posts] == [message["id"]] * 2


def test_a_refusal_is_final_and_no_webhook_keeps_no_backlog(new_site, hook):
    site = new_site(settings={"notify": {"webhook_url": ""}}).start()
    agent = site.agent()
    urgent(agent, "Unheard")
    eventually(lambda: not outbox(site))

    site.write_settings({"notify": {"webhook_url": f"example/{hook.SECRET}"}})
    urgent(agent, "Kept until the settings are mended")
    eventually(lambda: "notify.webhook_url" in site.log())
    hook.statuses = [404]
    site.write_settings({"notify": {"webhook_url": hook.url, "format": "json"}})
    eventually(lambda: not outbox(site))
    assert [post["subject"] for post in hook.posts] == ["Kept until the settings are mended"]
    assert "answered 404" in site.log()
    assert hook.SECRET not in site.log()


def test_posts_are_chosen_signed_and_linked_and_name_no_user(new_site, hook):
    key = b"a signing key of 24 bytes"
    secret = "whsec_" + base64.b64encode(key).decode()
    notify = {
        "webhook_url": hook.url,
        "format": "json",
        "secret": secret,
        "headers": {"X-Team": "blue"},
    }
    site = new_site(settings={"notify": notify, "public_url": "https://crib.test/"}).start()
    boss = site.agent("boss", per_user=False).as_user("ann@example.org", "chat-1")
    worker = site.agent("worker")
    asked = boss.ok(
        "creator_inbox.send", subject="May I?", body="Do.", priority="low", needs_approval=True
    )
    (post,) = eventually(lambda: hook.posts)
    link = f"https://crib.test/console/inbox/{asked['id']}"
    assert (post["kind"], post["url"]) == ("inbox_message", link)
    ((headers, body),) = hook.raw
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    assert (headers["webhook-signature"], headers["X-Team"]) == (f"v1,{signature}", "blue")

    site.write_settings({"notify": {**notify, "events": ["task_ended"]}})
    urgent(boss)
    task_id = boss.ok("task_inbox.add", task="private", profile="worker")["id"]
    worker.ok("task_inbox.ack", task_id=task_id)
    eventually(lambda: not outbox(site))
    assert [(each["kind"], each["id"]) for each in hook.posts[1:]] == [("task_ended", task_id)]
    assert not any(word in str(hook.posts) for word in ("ann@", "chat-1", "private"))


def test_a_notice_that_the_first_format_left_unsent_goes_out(new_site, hook):
    site = new_site(settings={"notify": {"webhook_url": hook.url, "format": "json"}})
    site.home.data.mkdir()
    body = '{"text": "Urgent, from ann: Help", "event": "urgent_message", "id": "abc"}'
    with closing(sqlite3.connect(site.home.database)) as db, db:
        db.executescript((FOLDER / "0001.sql").read_text("utf-8"))
        db.execute("DELETE FROM notices")
        db.execute("INSERT INTO notices (body, attempts, due_at) VALUES (?, 1, 0)", [body])
    site.start()
    (post,) = eventually(lambda: hook.posts)
    assert (post["event"], post["kind"], post["id"]) == ("urgent_message", "inbox_message", "abc")
