"""Through a real server: no retry, approval or crash sends a mail twice."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.harness import in_parallel
from tests.smtp import SmtpServer

pytestmark = pytest.mark.slow

MAIL = {"subject": "Hi", "body": "Hello", "recipients": ["ann@example.com"]}
CONFIRMED = {**MAIL, "confirmation": "confirmed"}


@pytest.fixture
def smtp(tmp_path):
    with SmtpServer(tmp_path, "starttls", "pä€-secret") as server:
        yield server


@pytest.fixture
def site(new_site, new_database, smtp):
    return new_site(
        new_database(), settings={"tool_config": {"email": {"accounts": [smtp.account()]}}}
    )


def test_retries_with_one_key_send_one_mail_across_workers_and_a_restart(site, smtp):
    agent = site.start("--workers", 2).agent()
    replies = in_parallel(lambda _: agent.call("email.send", key="k", **CONFIRMED), 12)
    site.kill()
    site.start()
    replies.append(agent.call("email.send", key="k", **CONFIRMED))
    assert replies == [replies[0]] * 13
    assert replies[0]["result"]["status"] == "sent"
    [mail] = smtp.mails
    assert mail.message["Message-ID"] == f"<{replies[0]['call_id']}@example.com>"


def test_a_client_that_gives_up_and_retries_gets_the_first_mails_result(site, smtp):
    agent = site.start().agent()
    smtp.gate.clear()
    with pytest.raises(httpx.TimeoutException):
        agent.post("email", {"action": "send", **CONFIRMED}, {"Idempotency-Key": "k"}, timeout=1)
    smtp.wait_for(1)
    smtp.gate.set()
    assert agent.ok("email.send", key="k", **CONFIRMED)["status"] == "sent"
    assert len(smtp.mails) == 1


def test_an_approved_mail_is_sent_whole_and_once_with_no_confirmation(site, smtp):
    agent = site.start().agent(require_approval=["email.send"])
    assert agent.fails("email.send", **{**MAIL, "cc": "a@"})["error"] == "INVALID_ARGUMENTS"
    # The log would cut a text this long, and blank the number.
    body = "Card 4111 1111 1111 1111\n" * 400
    call_id = agent.ok("email.send", **{**MAIL, "body": body})["call_id"]
    assert smtp.logins == []
    answers = in_parallel(lambda _: site.http.post(f"/operator/approvals/{call_id}/approve"), 4)
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
    assert agent.state(call_id, wait=30)["result"]["status"] == "sent"
    assert [mail.text for mail in smtp.mails] == [body]
    assert "-secret" not in site.log() + str(site.get("/operator/calls"))


def test_mails_that_kill_9_cut_off_are_unknown_and_never_sent_again(site, smtp):
    free, held = site.start().agent(), site.agent(require_approval=["email.send"])
    call_id = held.ok("email.send", key="held", **MAIL)["call_id"]
    approve = f"/operator/approvals/{call_id}/approve"
    smtp.gate.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(free.call, "email.send", key="free", **CONFIRMED)
        pool.submit(site.http.post, approve)
        smtp.wait_for(2)
        site.kill()
    smtp.gate.set()
    site.start()
    assert free.fails("email.send", key="free", **CONFIRMED)["error"] == "OUTCOME_UNKNOWN"
    assert held.state(call_id, wait=30)["state"] == "unknown"
    assert held.fails("email.send", key="held", **MAIL)["error"] == "OUTCOME_UNKNOWN"
    assert site.http.post(approve).status_code == 409
    assert len(smtp.mails) == 2
