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
