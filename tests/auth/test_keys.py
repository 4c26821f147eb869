import re
import time

import pytest

from tests.harness import eventually
from toolcrib.api.access import with_meta
from toolcrib.core.caller import Caller
from toolcrib.core.errors import RequestError

HELLO = {"message": "hello"}


def test_a_users_key_acts_for_that_user_and_names_no_other(site):
    agent = site.agent()
    ann, bob = agent.as_user("änn/1", own_key=True), agent.as_user("bob", own_key=True)
    call_id = ann.call("echo", **HELLO)["call_id"]
    (key,) = site.get("/operator/keys", user="änn/1", profile=agent.id)["items"]
    record = site.get(f"/operator/calls/{call_id}")
    assert (record["user"], record["key"], key["kind"]) == ("änn/1", key["id"], "user")
    assert ann.post("echo", HELLO, {"Toolcrib-User": "%C3%A4nn%2F1"}).status_code == 200
    assert ann.post("echo", HELLO, {"Toolcrib-User": "bob"}).status_code == 403
    assert site.agent().post("echo", HELLO, ann.headers).status_code == 403
    assert ann.state(call_id)["ok"] is True
    assert bob.request("GET", f"calls/{call_id}").status_code == 404


def test_users_and_approvers_reach_no_other_operator_route(plain_site):
    agent = plain_site.agent()
    user, approver = agent.as_user("ann", own_key=True).headers, plain_site.new_key(approver="Kim")
    assert agent.post("echo", HELLO, approver).status_code == 403
    assert plain_site.http.get("/profiles", headers=approver).json() == []
    for path, methods in plain_site.get("/openapi.json")["paths"].items():
        if path.startswith(("/operator", "/metrics")):
            theirs = path.startswith(("/operator/approvals", "/operator/inbox"))
            for method in methods:
                for key in [user] if theirs else [user, approver]:
                    response = plain_site.http.request(
                        method, re.sub("{.*?}", "x", path), headers=key
                    )
                    assert response.status_code == 403, (method, path)


@pytest.mark.parametrize(
    "body",
    [
        {"user": None},
        {"user": ""},
        {"user": "{{USER_ID}}"},
        {"user": "x" * 201},
        {"users": "ann"},
        {"profiles": ["a"]},
        {"expires_in": 0},
        {"approver": "Kim"},
        {"profile": None, "approver": "Kim", "profiles": []},
        {"profile": None, "operator": "Kim", "user": "ann"},
    ],
)
def test_a_slip_never_makes_a_wider_key(plain_site, body):
    body = {"profile": plain_site.agent().id, **body}
    assert plain_site.http.post("/operator/keys", json=body).status_code == 422


def test_a_key_expires(site):
    agent = site.agent()
    key = site.new_key(profile=agent.id, expires_in=0.2)
    time.sleep(0.2)
    response = agent.post("echo", HELLO, key)
    assert (response.status_code, "expired at" in response.text) == (401, True)
    assert agent.post("echo", HELLO, site.new_key(profile=agent.id, expires_in=600)).is_success


def test_keys_are_listed_a_page_at_a_time(site):
    agent = site.agent()
    for number in range(5):
        site.new_key(profile=agent.id, user="ann", label=f"phone {number}")
    first = site.get("/operator/keys", profile=agent.id, limit=3)
    second = site.get("/operator/keys", profile=agent.id, limit=3, cursor=first["next"])
    labels = [key["label"] for key in first["items"] + second["items"]]
    assert (labels, second["next"]) == ([f"phone {n}" for n in (4, 3, 2, 1, 0)], None)


@pytest.mark.slow
def test_the_command_makes_a_users_key_and_its_last_use_is_kept(new_site):
    site = new_site()
    agent = site.agent()
    options = ("--user", "ann", "--label", "phone", "--expires-in", 600)
    key = site.run("keys", "create", agent.id, *options).stdout.strip()
    assert "user is empty" in site.run("keys", "create", agent.id, "--user", "", check=False).stderr
    site.start().new_key(approver="Kim", profiles=[agent.id])
    call_id = agent.post("echo", HELLO, {"Authorization": f"Bearer {key}"}).json()["call_id"]
    assert site.get(f"/operator/calls/{call_id}")["user"] == "ann"
    site.stop()
    with site.database():  # a list waits for no writer, and so makes none wait
        unused, used = site.run("keys", "list").stdout.splitlines()
    assert unused.endswith(f"Kim  profiles=['{agent.id}']")
    assert re.search("user='ann'  label='phone'  expires_at=.*last_used_at=", used)


def test_every_worker_drops_a_revoked_key(site):
    agent = site.agent()
    made = site.http.post("/operator/keys", json={"profile": agent.id, "user": "ann"}).json()
    headers = {"Authorization": f"Bearer {made['key']}", "Connection": "close"}

    def statuses():
        return {agent.post("echo", HELLO, headers).status_code for _ in range(12)}

    assert statuses() == {200}
    site.http.delete(f"/operator/keys/{made['id']}")
    eventually(lambda: statuses() == {401}, 10)


def test_a_deleted_profiles_keys_do_not_reach_a_new_one_of_that_name(plain_site):
    site, agent, other = plain_site, plain_site.agent(), plain_site.agent()
    key = site.new_key(profile=agent.id)
    approver = site.new_key(approver="Kim", profiles=[agent.id, other.id])
    assert agent.post("echo", HELLO, key).status_code == 200
    (site.home.profiles / f"{agent.id}.yaml").unlink()
    eventually(lambda: agent.post("echo", HELLO, key).status_code == 401)

    agent.change(require_approval=["echo"])
    assert "keys reinstate" in agent.post("echo", HELLO, key).text
    held = agent.post("echo", HELLO, site.new_key(profile=agent.id)).json()["call_id"]
    listed = site.http.get("/operator/approvals", headers=approver)
    assert (listed.status_code, held in listed.text) == (200, False)
    site.run("keys", "reinstate", agent.id)
    eventually(lambda: agent.post("echo", HELLO, key).status_code == 200)


def test_two_different_user_headers_are_refused(plain_site):
    headers = [("Toolcrib-User", "ann"), ("Toolcrib-User", "bob")]
    response = plain_site.http.get(f"/profiles/{plain_site.agent().id}/tools", headers=headers)
    assert response.status_code == 400


def test_meta_names_what_the_headers_left_open():
    meta = {"toolcrib/user": "ann", "toolcrib/conversation": "c1"}
    both = Caller("p", "ann", conversation="c1")
    assert with_meta(Caller("p"), meta) == with_meta(Caller("p", "ann"), meta) == both
    assert with_meta(both, {"toolcrib/user": "{{USER}}"}) == with_meta(both, None) == both


@pytest.mark.parametrize(
    ("caller", "meta", "status"),
    [
        (Caller("p", "bob"), {"toolcrib/user": "ann"}, 400),
        (Caller("p", conversation="c2"), {"toolcrib/conversation": "c1"}, 400),
        (Caller("p", "bob", bound=True), {"toolcrib/user": "ann"}, 403),
        (Caller("p", bound=True), {"toolcrib/user": "ann"}, 403),
        (Caller("p"), {"toolcrib/user": 7}, 400),
        (Caller("p"), {"toolcrib/user": "x" * 201}, 400),
    ],
)
def test_meta_never_overrides_an_identity(caller, meta, status):
    with pytest.raises(RequestError) as refusal:
        with_meta(caller, meta)
    assert refusal.value.status == status
