import pytest
from sqlalchemy import select

from tests.harness import eventually, in_parallel
from tests.web import closed_port
from tests.webhook import Webhook
from toolcrib.db.tables import notices


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


def outbox(site):
    with site.database() as db:
        return db.execute(select(notices)).all()


def urgent(agent, subject="Help", **more):
    return agent.ok("creator_inbox.send", subject=subject, body="Why", priority="urgent", **more)


def test_each_held_call_and_urgent_message_is_posted_once(new_site, new_database, hook):
    site = new_site(new_database(), settings={"notify": {"webhook_url": hook.url}})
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


def test_an_agents_words_stay_text_and_lose_their_secrets(new_site, hook):
    site = new_site(settings={"notify": {"webhook_url": hook.url}}).start()
    urgent(site.agent("ann"), f"<!channel> é {site.key}")
    (post,) = eventually(lambda: hook.posts)
    assert post["text"] == "Urgent, from ann: &lt;!channel&gt; é [redacted]"
    assert post["subject"] == "<!channel> é [redacted]"


def test_a_receiver_that_hangs_holds_up_no_call_and_no_shutdown(new_site, hook):
    site = new_site(settings={"notify": {"webhook_url": hook.url}}).start()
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
    site.write_settings({"notify": {"webhook_url": hook.url}}, wait=False)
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
    site.write_settings({"notify": {"webhook_url": hook.url}})
    eventually(lambda: not outbox(site))
    assert [post["subject"] for post in hook.posts] == ["Kept until the settings are mended"]
    assert "answered 404" in site.log()
    assert hook.SECRET not in site.log()
