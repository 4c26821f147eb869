import json

from tests.harness import eventually


def test_every_call_is_on_record_denials_too(site):
    agent = site.agent(allowed_tools=["echo", "memory.add"])
    replies = [
        agent.call("echo", message="a\0b"),
        agent.call("memory.add", text="x"),
        agent.call("memory.add"),
        agent.call("bash", command="ls", password="hunter2"),
    ]

    def logged(**only):
        return site.get("/operator/calls", profile=agent.id, **only)["items"]

    eventually(lambda: len(logged()) == 4)
    for row, reply in zip(reversed(logged()), replies, strict=True):
        assert row.items() >= {**reply, "profile": agent.id, "state": "done"}.items()
        assert row["duration_ms"] >= 0
    assert logged()[0]["arguments"] == {"command": "ls", "password": "[redacted]"}
    assert [row["tool"] for row in logged(ok=False)] == ["bash", "memory"]
    assert len(logged(tool="memory", ok=True)) == 1


def test_a_call_can_be_looked_up_at_once_by_its_own_profile_alone(site):
    agent, other = site.agent(), site.agent()
    call_id = agent.call("echo", message="x")["call_id"]
    assert agent.state(call_id) == {"state": "done", "ok": True, "result": "x"}
    assert site.http.get(f"/profiles/{other.id}/calls/{call_id}").status_code == 404
    assert site.http.get(f"/profiles/{agent.id}/calls/%00").status_code == 404


def test_the_log_keeps_four_kilobytes(site):
    reply = site.agent().call("echo", message="start" + "x" * 50_000 + "end")
    row = site.get(f"/operator/calls/{reply['call_id']}")
    assert len(reply["result"]) == 50_008
    assert len(json.dumps(row["arguments"])) <= 4096
    assert (row["result"][:5], row["result"][-3:]) == ("start", "end")


def test_retention_prunes_what_nothing_needs(new_site, new_database):
    site = new_site(new_database()).start()
    agent = site.agent(require_approval=["memory"])
    agent.call("echo", message="old")
    kept = {
        agent.call("memory.recall")["call_id"],
        agent.call("echo", key="k", message="")["call_id"],
    }
    site.write_settings({"retention": {"calls_days": 1e-9}})
    eventually(lambda: {row["call_id"] for row in site.get("/operator/calls")["items"]} == kept)


def test_a_clean_stop_saves_the_last_reads(new_site):
    site = new_site().start()
    site.agent().call("echo", message="last")
    site.stop()
    assert site.process.returncode == 0
    with site.database() as db:
        assert db.exec_driver_sql("SELECT count(*) FROM calls").scalar() == 1


def test_refused_calls_are_on_record_in_bounded_space(new_site):
    site = new_site().start()
    limited, broken = site.agent(policy={"calls_per_minute": 2}), site.agent(allowed_tools=5)
    statuses = [limited.post("echo", {"message": "x"}).status_code for _ in range(50)]
    assert (statuses.count(429), broken.post("echo", {}).status_code) == (48, 503)
    site.stop()
    site.start()
    (row,) = site.get("/operator/calls", profile=broken.id)["items"]
    assert (row["tool"], row["result"]["error"]) == ("echo", "UNAVAILABLE")
    rows = site.get("/operator/calls", profile=limited.id, ok=False)["items"]
    assert {row["result"]["error"] for row in rows} == {"RATE_LIMITED"}
    assert (len(rows), sum(row["result"].get("calls", 1) for row in rows)) == (21, 48)


def test_a_clock_set_back_does_not_lengthen_the_wait(plain_site):
    agent = plain_site.agent(policy={"calls_per_minute": 1})
    agent.ok("echo", message="x")
    with plain_site.database() as db:
        db.exec_driver_sql(f"UPDATE rate_hits SET at = at + 7200000000 WHERE owner = '{agent.id}'")
    assert agent.post("echo", {"message": "x"}).headers["retry-after"] == "60"
