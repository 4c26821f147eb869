def test_the_operators_answer_reaches_the_sender_alone_and_once_with_a_cursor(site):
    agent, other = site.agent(), site.agent()
    asked = {"subject": "May I?", "body": "Please.", "type": "tool_request", "needs_approval": True}
    sent = agent.ok("creator_inbox.send", **asked)
    assert sent["status"] == "sent"
    (message,) = site.get("/operator/inbox", profile=agent.id)["items"]
    assert message.items() >= {**asked, "id": sent["id"], "priority": "normal"}.items()
    before = agent.ok("creator_inbox.replies")
    assert before["replies"] == []

    site.http.post(f"/operator/inbox/{sent['id']}/reply", json={"body": "Yes.", "approved": True})
    after = agent.ok("creator_inbox.replies", cursor=before["next"])
    (reply,) = after["replies"]
    assert reply == {"message_id": sent["id"], "body": "Yes.", "approved": True, "at": reply["at"]}
    assert agent.ok("creator_inbox.replies", cursor=after["next"])["count"] == 0
    assert other.ok("creator_inbox.replies")["count"] == 0


def test_a_message_past_its_limits_is_refused_whole(site):
    agent = site.agent()
    assert "120" in agent.fails("creator_inbox.send", subject="x" * 121, body="b")["message"]
    assert "8000" in agent.fails("creator_inbox.send", subject="s", body="x" * 8001)["message"]
    assert site.get("/operator/inbox", profile=agent.id)["items"] == []


def send(agent, subject="s", **more):
    return agent.ok("creator_inbox.send", subject=subject, body="b", **more)["id"]


def test_a_user_hears_only_the_replies_to_their_own_messages(site):
    for per_user in (True, False):
        agent = site.agent(per_user=per_user)
        ann, bob = (agent.as_user(user, own_key=not per_user) for user in ("ann", "bob"))
        cursor = None
        for round in ("first", "second"):
            for user in (ann, bob):
                body = {"body": f"{round} for {'ann' if user is ann else 'bob'}"}
                site.http.post(f"/operator/inbox/{send(user)}/reply", json=body)
            heard = ann.ok("creator_inbox.replies", cursor=cursor)
            assert [reply["body"] for reply in heard["replies"]] == [f"{round} for ann"]
            cursor = heard["next"]
        his = site.get("/operator/inbox", profile=agent.id, user="bob")["items"]
        assert [message["user"] for message in his] == ["bob", "bob"]


def test_a_question_waits_until_it_is_decided_and_is_decided_once(site):
    agent = site.agent()
    path = f"/operator/inbox/{send(agent, needs_approval=True)}"

    def waits():
        listed = site.get("/operator/inbox", profile=agent.id, waiting=True)["items"]
        assert bool(listed) == site.get(path)["waiting"]
        return bool(listed)

    site.http.post(f"{path}/read")
    assert waits()
    site.http.post(f"{path}/reply", json={"body": "Why?"})
    assert waits()
    assert site.http.post(f"{path}/reply", json={"approved": False}).json()["approved"] is False
    second = site.http.post(f"{path}/reply", json={"approved": True})
    assert (second.status_code, "already decided" in second.text) == (409, True)
    assert site.http.post(f"{path}/reply", json={"body": "Sorry."}).json()["approved"] is False
    assert not waits()
    assert len(site.get("/operator/inbox", profile=agent.id, waiting=False)["items"]) == 1
    heard = agent.ok("creator_inbox.replies")["replies"]
    assert [reply["approved"] for reply in heard] == [None, False, None]


def test_the_inbox_pages_by_urgency_and_filters_by_priority(site):
    agent = site.agent()
    send(agent, "question", needs_approval=True)
    for subject in ("urgent 1", "low", "normal", "urgent 2", "high"):
        send(agent, subject, priority=subject.split()[0])
    subjects, only = [], {"profile": agent.id, "order": "urgency", "limit": 2, "cursor": ""}
    while only["cursor"] is not None:
        page = site.get("/operator/inbox", **only)
        subjects += [message["subject"] for message in page["items"]]
        only["cursor"] = page["next"]
    assert subjects == ["urgent 2", "urgent 1", "high", "question", "normal", "low"]
    assert len(site.get("/operator/inbox", profile=agent.id, priority="urgent")["items"]) == 2
    assert site.http.get("/operator/inbox?priority=dire").status_code == 422


def test_an_approver_reaches_only_the_messages_of_its_profiles(site):
    ours, other = site.agent(), site.agent()
    key = site.new_key(approver="Kim", profiles=[ours.id])
    for message_id, status in [(send(ours), 200), (send(other), 404)]:
        path = f"/operator/inbox/{message_id}"
        answers = [
            site.http.get(path, headers=key),
            site.http.post(f"{path}/read", headers=key),
            site.http.post(f"{path}/reply", json={"approved": True}, headers=key),
        ]
        assert [answer.status_code for answer in answers] == [status] * 3
    listed = site.http.get("/operator/inbox", headers=key).json()["items"]
    assert [message["from"] for message in listed] == [ours.id]
    assert site.http.get("/metrics", headers=key).status_code == 403
