"""Nothing that one user does shows to another.

The model is the user alone. Each takes the same seeded steps twice: in a profile that nobody else
calls, and at the same time as all the others in one profile. Both must show exactly the same,
down to errors, scores and counts.
"""

import json
import re
import sys

import pytest

from tests.harness import Site, in_parallel, need
from tests.smtp import SmtpServer
from tests.users.person import Person
from tests.users.steps import FIRST, STEPS
from tests.users.traces import erase, export, traces
from tests.web import WebServer
from toolcrib.core.caller import user_folder
from toolcrib.core.errors import ToolError
from toolcrib.sandbox.base import choose

USERS = ["../x", ".", "shared", "CON", "ann@example.com", "Ann@example.com", "🙂" * 200, "a\0/b%2F"]
NEXT = str.maketrans("0123456789abcdef", "123456789abcdef0")
PROFILE = {
    "per_user": True,
    "deferred_tools": ["read_skills"],
    "memory": {"scopes": ["shared"]},
    "policy": {"calls_per_minute": 300},  # more than one user makes, and less than all do
    "rules": [
        {"tools": ["echo"], "when": "args.message == 'hold'", "then": "ask"},
        {"tools": ["echo"], "when": "args.message == 'sure?'", "then": "ask", "by": "user"},
        {
            "tools": ["echo"],
            "when": "!(args.message in ['hold', 'sure?']) && !vouched(args.message)",
            "then": "deny",
        },
    ],
}
VISIT = {
    "operationId": "visit",
    "parameters": [{"name": "mark", "in": "query", "schema": {"type": "string"}}],
}
SHOP = {"openapi": "3.1.0", "paths": {"/visit": {"get": VISIT}}}


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_database):
    site = Site(tmp_path_factory.mktemp("home"), new_database())
    site.write("directives/shared.md", "## Refunds\nAsk first.\n")
    with SmtpServer(tmp_path_factory.mktemp("smtp")) as site.smtp, WebServer() as site.web:
        site.web.finds(site.web.serve("/page", "<p>The harbour opens at nine.</p>"))
        yield site.start("--workers", 2)
        site.stop()


def configure(site, sandbox):
    try:
        choose(sandbox)
    except ToolError as error:
        need(False, f"{sandbox}: {error}")
    owner = {"id": "me", "email": "owner@example.com", "is_user_email": True}
    web = {"searxng_url": site.web.url, "allow_private_hosts": [site.web.host]}
    tools = {
        "bash": {"sandbox": sandbox},
        "email": {"accounts": [site.smtp.account(), owner]},
        "web_search": web | {"require_justification": False},
    }
    site.web.serve("/visit", "{}", "application/json")
    site.write("config/shop.json", json.dumps(SHOP))
    headers = {"X-Token": "{secret.SHOP}"}
    shop = {"openapi": "config/shop.json", "base_url": site.web.url, "headers": headers}
    site.write_settings({"tool_config": tools, "apis": {"shop": shop}})


def live(people, things_of_others):
    in_parallel(lambda n: people[n].take(FIRST), len(people))
    for person, things in zip(people, things_of_others(), strict=True):
        person.theirs = things
    in_parallel(lambda n: people[n].take(STEPS), len(people))
    for agent in {person.profile: person.by_header for person in people}.values():
        agent.change(model="another")
    for person in people:  # each hears of that change, whoever asked first
        person.call("runtime_info")


def things_of(person):
    return {kind: ids[0] for kind, ids in person.made.items()} | {"folder": person.folder}


def things_of_nobody(person):
    """Ids of the right form that nothing has."""
    changed = {kind: id[:-4] + id[-4:].translate(NEXT) for kind, id in things_of(person).items()}
    return changed | {"folder": user_folder("no one")}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="bash is sandboxed only on Linux")
@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_a_user_among_others_sees_what_they_would_see_alone(site, sandbox):
    configure(site, sandbox)
    seed = f"{site.database_url.partition(':')[0]} {sandbox}"
    # Half of the ids in each run, so that each meets both databases and both sandboxes.
    users = USERS[:4] if seed in ("sqlite bubblewrap", "postgresql landlock") else USERS[4:]
    marks = [f"zq{sandbox[0]}{letter}qz" for letter in "bcdf"]
    pairs, together = list(zip(users, marks, strict=True)), site.agent(**PROFILE)
    alone = [Person(site.agent(**PROFILE), user, mark, seed) for user, mark in pairs]
    crowd = [Person(together, user, mark, seed) for user, mark in pairs]
    live(alone, lambda: map(things_of_nobody, alone))
    live(crowd, lambda: map(things_of, crowd[1:] + crowd[:1]))

    for person, model in zip(crowd, alone, strict=True):
        assert set(re.findall("zq..qz", str(person.seen))) == {person.mark}
        pairs = zip(person.transcript(), model.transcript(), strict=True)
        differences = [f"{seen}\n{expected}" for seen, expected in pairs if seen != expected]
        assert not differences, "\n\n".join(differences)
    assert unused(site, together, crowd[0]) == []
    for mail in site.smtp.mails:
        parts = [part.get_content() for part in mail.message.walk() if not part.is_multipart()]
        assert set(re.findall("zq..qz", str(parts))) == {mail.message["Subject"]}
    visits = [each for each in site.web.requests if each.path.startswith("/visit")]
    assert visits
    assert all(each.headers["X-Token"] == f"token-{each.params['mark']}" for each in visits)

    for person in crowd:
        assert set(re.findall("zq..qz", str(export(site, person.user)))) == {person.mark}
        erase(site, person.user)
    assert traces(site, *marks) == []


def unused(site, agent, person):
    """The actions and the agent's routes that no step drives."""
    missing = []
    for name, tool in agent.tools().items():
        fields = tool.get("parameters", {}).get("properties", {})
        actions = fields.get("mode" if name == "continuation_update" else "action", {}).get("enum")
        wanted = [f"{name}.{action}" for action in actions] if actions else [name]
        missing += [each for each in wanted if each not in person.used]
    requests = [" ".join(each) for each in person.used if isinstance(each, tuple)]
    for path, methods in site.get("/openapi.json")["paths"].items():
        if (route := path.removeprefix("/profiles/{profile_id}/")) != path:
            patterns = [f"{method.upper()} {re.sub('{.*}', '.+', route)}" for method in methods]
            missing += [p for p in patterns if not any(re.fullmatch(p, r) for r in requests)]
    return missing
