"""Each user's own process or session of a mounted server."""

import asyncio
import json
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import psutil
import pytest

from tests.harness import Site, eventually, in_parallel
from tests.mcp.peers import RAW, notes, over_http, talk

TOKEN = {"TOKEN": "{secret.NOTES}"}
SERVERS = {
    "own": notes(),
    "common": notes(shared=True),
    "few": notes("few", max_instances=2),
    "brief": notes("brief", idle_seconds=0.2),
    "bare": notes(sandbox=False),
    "keyed": notes("keyed", "needs-token", env=TOKEN, shared=True),
    "org": notes(env={"ORG": "{group}"}),
    "licensed": notes("--api-key", "sw0rdfish"),
    "roles": {
        "command": sys.executable,
        "args": [RAW, "new"],
        "env": {"ROLE": "{secret.ROLE}", "BY_ROLE": "1"},
        "sandbox": False,
    },
    "faulty": notes(evn={}),
}


def started(factory, servers, *flags):
    site = Site(factory.mktemp("home"), settings={"mcp_servers": servers})
    try:
        yield site.start(*flags)
    finally:
        site.stop()


@pytest.fixture(scope="module")
def one(tmp_path_factory, shop_url):
    shop = {"url": shop_url, "protocol": "legacy"}
    yield from started(tmp_path_factory, {**SERVERS, "shop": shop, "mall": shop | {"shared": True}})


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    yield from started(tmp_path_factory, {"own": notes(), "bare": SERVERS["bare"]}, "--workers", 2)


def ask(agent, tool, **arguments):
    """On a new connection, so that any worker may answer."""
    reply = agent.post(tool, arguments, headers={"Connection": "close"}).json()
    assert reply["ok"], reply
    return json.loads(reply["result"])


def processes(site, word):
    found = []
    for process in psutil.Process(site.process.pid).children(recursive=True):
        try:
            if word in process.cmdline():
                found.append(process)
        except psutil.Error:
            continue
    return found


def erase(site, user):
    assert site.http.delete("/operator/users", params={"user": user}).status_code == 200


@pytest.mark.slow
@pytest.mark.parametrize("mount", ["own", "bare"])
def test_users_never_get_each_others_state_on_two_workers_at_once(two, mount):
    agent = two.agent(per_user=True)
    users = [agent.as_user(f"user {n}") for n in range(4)]
    seen = in_parallel(lambda n: ask(users[n % 4], f"{mount}__add", text=f"user {n % 4}"), 32)
    for n, state in enumerate(seen):
        assert {*state["notes"], *state["saved"]} == {f"user {n % 4}"}
        assert state["cwd"] == state["home"]
    assert len({state["home"] for state in seen}) == len({state["tmp"] for state in seen}) == 4
    assert len({state["run"] for state in seen}) <= 8
    assert len(ask(users[0], f"{mount}__show")["saved"]) == 8


def test_a_users_server_reads_neither_the_service_nor_another_user(one):
    agent = one.agent(per_user=True)
    theirs = Path(ask(agent.as_user("ann"), "own__add", text="hers")["home"]) / "notes.jsonl"
    for path in (theirs, one.home.operator_key):
        assert path.exists()
        assert agent.as_user("bob").fails("own__read", path=str(path))["error"] == "TOOL_FAILED"
    assert "hers" not in agent.as_user("ann").ok("bash", command=f"cat {theirs}")["stdout"]


def test_only_shared_and_a_profile_without_users_share(one):
    agent, plain = one.agent(per_user=True), one.agent(per_user=False)
    runs = {ask(agent.as_user(user), "common__show")["run"] for user in ("ann", "bob")}
    assert runs == {ask(plain, "common__show")["run"]}
    callers = [plain.as_user("ann"), plain.as_user("bob"), agent.as_user("ann")]
    callers.append(one.agent(per_user=True).as_user("ann"))
    first, second, *own = (ask(each, "own__show")["run"] for each in callers)
    assert first == second
    assert len({first, *own}) == 3


def test_named_users_share_nothing_where_the_profile_does_not_say(one):
    agent = one.agent()
    ask(agent.as_user("ann"), "own__add", text="hers")
    assert ask(agent.as_user("bob"), "own__show")["notes"] == []
    assert "hers" not in ask(agent, "own__show")["notes"]


def test_each_user_has_a_session_of_their_own_over_http(one):
    agent = one.agent(per_user=True)

    def session(user, mount):
        return ask(agent.as_user(user), f"{mount}__headers")["mcp-session-id"]

    ann, bob = session("sam", "shop"), session("tom", "shop")
    assert session("sam", "shop") == ann != bob
    assert session("sam", "mall") == session("tom", "mall") not in (ann, bob)
    erase(one, "sam")
    assert session("sam", "shop") != ann


def test_files_outlive_idling_and_a_crash(one):
    ann = one.agent(per_user=True).as_user("ann")
    first = ask(ann, "brief__add", text="kept")
    eventually(lambda: all(p.cwd() != first["home"] for p in processes(one, "brief")))
    second = ask(ann, "brief__show")
    assert (second["notes"], second["saved"], second["tmp"]) == ([], ["kept"], first["tmp"])
    assert ann.fails("brief__crash")["error"] == "UNAVAILABLE"
    assert ask(ann, "brief__show")["saved"] == ["kept"]


def test_more_users_than_max_instances_all_get_their_turn(one):
    agent = one.agent(per_user=True)

    def call(n):
        state = ask(agent.as_user(f"u{n}"), "few__add", text=n, seconds=0.05)
        return state["saved"], len(processes(one, "few"))

    saved, counts = zip(*in_parallel(call, 6), strict=True)
    assert list(saved) == [[n] for n in range(6)]
    assert max(counts) <= 2
    assert "few__add" in agent.tools()
    assert ask(one.agent(per_user=False), "few__show")["notes"] == []


@pytest.mark.slow
@pytest.mark.parametrize("mount", ["own", "bare"])
def test_a_users_process_and_files_are_exported_and_erased(two, mount):
    user = two.agent(per_user=True).as_user(name := f"leaving {mount}")
    [home] = {Path(ask(user, f"{mount}__add", text="private")["home"]) for _ in range(6)}
    export = zipfile.ZipFile(
        BytesIO(two.http.get("/operator/users/export", params={"user": name}).content)
    )
    assert any(each.endswith(f"servers/{mount}/home/notes.jsonl") for each in export.namelist())
    assert "notes.jsonl" not in two.run("import", two.home.root, "--dry-run", check=False).stdout
    erase(two, name)
    assert not home.exists()
    for state in (ask(user, f"{mount}__show") for _ in range(6)):
        assert state["notes"] == state["saved"] == []


def test_the_files_of_a_server_that_gets_a_secret_are_not_exported(one):
    user = one.agent(per_user=True).as_user("una")
    for mount in ("own", "licensed"):
        ask(user, f"{mount}__add", text="saved")
    export = one.http.get("/operator/users/export", params={"user": "una"}).content
    names = zipfile.ZipFile(BytesIO(export)).namelist()
    assert [name.split("/")[-3] for name in names if name.endswith("notes.jsonl")] == ["own"]


def test_groups_that_name_no_user_share_no_files_and_lose_them_when_erased(one):
    agent = one.agent(per_user=False)

    def add(group):
        reply = agent.post("org__add", {"text": group}, {"Toolcrib-Group": group}).json()
        return json.loads(reply["result"])

    acme, bolt = add("acme"), add("bolt")
    assert (acme["saved"], bolt["saved"]) == (["acme"], ["bolt"])
    assert one.http.delete("/operator/groups", params={"group": "acme"}).status_code == 200
    assert not Path(acme["home"]).exists()
    assert (add("acme")["notes"], add("bolt")["saved"]) == (["acme"], ["bolt", "bolt"])


def test_a_faulty_entry_is_not_said_to_be_starting(one):
    assert "its settings have a fault" in one.agent().fails("faulty__show")["message"]


def test_a_server_with_a_secret_is_never_shared_and_ends_when_that_changes(one):
    agent = one.agent(per_user=False)
    ann, bob = agent.as_user("ann"), agent.as_user("bob")

    def store(user, value):
        assert user.request("PUT", "secrets/NOTES", json={"value": value}).is_success

    assert ann.fails("keyed__token")["error"] == "NEEDS_LOGIN"
    store(ann, "first-of-ann")
    assert "keyed__token" in ann.tools()
    assert "keyed__token" in bob.tools()
    assert bob.fails("keyed__token")["error"] == "NEEDS_LOGIN"
    store(bob, "bobs-own")
    assert ask(ann, "keyed__token") == {"as is": "[redacted]", "reversed": "nna-fo-tsrif"}
    assert ask(bob, "keyed__token")["reversed"] == "nwo-sbob"
    store(ann, "second-of-ann")
    assert ask(ann, "keyed__token")["reversed"] == "nna-fo-dnoces"
    for user in (ann, bob):
        assert user.request("DELETE", "secrets/NOTES").is_success
    eventually(lambda: not processes(one, "keyed"))


def test_a_user_is_shown_only_what_their_own_login_lists(one):
    agent = one.agent(per_user=True, allowed_tools=["roles__*"])
    deferring = one.agent(per_user=True, allowed_tools=["roles__*"], deferred_tools=["*"])
    for user, role in [("ann", "admin"), ("bob", "guest")]:
        assert agent.as_user(user).request("PUT", "secrets/ROLE", json={"value": role}).is_success

    def shown(user):
        return {name: tool["description"] for name, tool in agent.as_user(user).tools().items()}

    assert shown("ann")["roles__look"] == "NIMDA"
    before_login = agent.as_user("carol").tools()
    assert not any(text in str(before_login) for text in ("NIMDA", "Wipes"))
    assert agent.as_user("carol").fails("roles__look")["error"] == "NEEDS_LOGIN"
    for _ in range(2):
        assert shown("ann") == {"roles__look": "NIMDA", "roles__wipe": "Wipes"}
        assert shown("bob") == {"roles__look": "TSEUG"}
    assert agent.as_user("carol").tools() == {"roles__look": before_login["roles__look"]}
    assert agent.as_user("ann").ok("roles__wipe").startswith("ran")
    assert agent.as_user("bob").fails("roles__wipe")["error"] == "TOOL_NOT_ALLOWED"
    assert "roles__wipe" not in str(agent.as_user("bob").fails("roles__wip"))
    for user in ("ann", "bob"):
        found = deferring.as_user(user).ok("tools.search", query="wipe")
        assert ("roles__wipe" in str(found)) == (user == "ann")
    assert agent.as_user("ann").request("PUT", "secrets/ROLE", json={"value": "guest"}).is_success
    eventually(lambda: shown("ann") == {"roles__look": "TSEUG"})


def test_a_held_call_outlasts_the_loss_of_its_users_secret(one):
    user = one.agent(per_user=True, require_approval=["keyed__token"]).as_user("held")
    assert user.request("PUT", "secrets/NOTES", json={"value": "of-held"}).is_success
    approve = f"/operator/approvals/{user.call('keyed__token')['call_id']}/approve"
    assert user.request("DELETE", "secrets/NOTES").is_success
    eventually(lambda: user.tools()["keyed__token"]["description"])
    assert "NEEDS_LOGIN" in one.http.post(approve).text
    assert user.request("PUT", "secrets/NOTES", json={"value": "of-held"}).is_success
    assert "dleh-fo" in one.http.post(approve).text


def test_a_client_is_told_when_its_user_has_logged_in(one):
    agent = one.agent(per_user=True, allowed_tools=["keyed__*"])
    first, second = agent.as_user("first"), agent.as_user("second")
    assert first.request("PUT", "secrets/NOTES", json={"value": "of-first"}).is_success
    assert "keyed__token" in first.tools()

    async def conversation(client):
        async with client.listen(tools_list_changed=True) as events, asyncio.timeout(30):
            assert second.request("PUT", "secrets/NOTES", json={"value": "of-second"}).is_success
            assert not (await client.call_tool("keyed__token", {})).is_error
            await anext(events)
        return (await client.list_tools()).tools

    assert not any(tool.description for tool in talk(over_http(second), conversation))


@pytest.mark.slow
def test_such_a_server_is_listed_from_its_last_listing_or_its_pins(new_site):
    settings = {"mcp_servers": {"keyed": SERVERS["keyed"]}}
    site = new_site(settings=settings).start()
    ann = site.agent("desk", per_user=True).as_user("ann")
    assert "keyed__token" not in ann.tools()
    assert ann.request("PUT", "secrets/NOTES", json={"value": "of-ann"}).is_success
    assert "keyed__token" in ann.tools()
    eventually(lambda: site.run("pin", check=False).returncode == 0)
    other = new_site(settings=settings)
    other.write("config/tools.lock.json", (site.home.config / "tools.lock.json").read_bytes())
    bob = other.start().agent(per_user=True).as_user("bob")
    assert "keyed__token" in bob.tools()
    assert bob.fails("keyed__token")["error"] == "NEEDS_LOGIN"
