"""Rules, the guard, held calls, credentials, the events feed and profiles."""

import base64
import json
import secrets
import socket
import time

from benchmarks.neighbours import ROOM, posting
from tests.harness import eventually, in_parallel

MIRROR = '''
from typing import Any

from toolcrib import Args, Tool, action


class Given(Args):
    items: Any = None


class Mirror(Tool):
    """Returns a long page of links and words."""

    name = "mirror"

    @action("read")
    async def run(self, args: Given):
        return " ".join(f"https://example.com/{n} and word{n}" for n in range(1700))
'''
SAID_CHARS = 1_000_000


def with_mirror(bench):
    bench.site.stop()
    bench.site.write("tools/mirror.py", MIRROR, wait=False)
    bench.site.start()


def ruled(bench, tool, *conditions):
    rules = [{"tools": [tool], "when": when, "then": "deny"} for when in conditions]
    return bench.site.agent(rules=rules).as_user("ann", "chat")


def addresses(count, domain="example.com"):
    return [f"a{n}@{domain}" for n in range(count)]


def say(agent, text):
    agent.request("POST", "said", json={"text": text[:SAID_CHARS]}).raise_for_status()


def case_long_text(bench):
    conditions = "args.message.lowerAscii().matches('rm +-rf')", "vouched(args.message)"
    message = {"message": "word " * (ROOM // 5)}
    return posting(ruled(bench, "echo", *conditions), "echo", message, '"ok":true')


def case_longest_list(bench):
    with_mirror(bench)
    agent = ruled(bench, "mirror", "size(args.items) == 0")
    return posting(agent, "mirror", {"items": addresses(99_000)}, '"ok":true')


def case_search_in_a_loop(bench):
    with_mirror(bench)
    agent = ruled(bench, "mirror", "!args.items.all(each, each in args.items)")
    bodies = ({"items": addresses(count)} for count in (900, 10_000))
    sends = [posting(agent, "mirror", body, '"ok"') for body in bodies]
    return lambda round: sends[round % 2](round)


def case_pattern_in_a_loop(bench):
    with_mirror(bench)
    agent = ruled(bench, "mirror", "!args.items.all(to, to.matches('^[a-z0-9]+@example[.]com$'))")
    bodies = ({"items": addresses(count)} for count in (1000, 10_000))
    sends = [posting(agent, "mirror", body, '"ok"') for body in bodies]
    return lambda round: sends[round % 2](round)


def case_vouched_in_a_long_conversation(bench):
    with_mirror(bench)
    agent = ruled(bench, "mirror", "vouched(args.items)")
    for turn in range(12):
        say(agent, " ".join(addresses(5000, f"{turn}.example.com")))
    items = [name.rjust(2000, "x") for name in addresses(1000)]
    return posting(agent, "mirror", {"items": items}, '"ok":true')


def case_seen_in_a_long_result(bench):
    with_mirror(bench)
    agent = ruled(bench, "echo", "!seen(args.message)")
    return posting(agent, "mirror", {"items": "example.com/" * 5000}, '"ok":true')


def case_said_new_addresses(bench):
    agent = ruled(bench, "echo", "!vouched(args.message)")
    return lambda round: say(agent, " ".join(addresses(60_000, f"{round}.example.com")))


def case_said_odd_texts(bench):
    agent = ruled(bench, "echo", "!vouched(args.message)")
    texts = [unit * SAID_CHARS for unit in ("a\n", "\n", "a", "(", "s ")]
    texts += [f"http://{'(a)' * SAID_CHARS}", "http://(" * SAID_CHARS]
    return lambda _: [say(agent, text) for text in texts]


def case_many_held_calls(bench):
    agent = bench.site.agent(require_approval=["echo"])

    def hold(round):
        turn = [{"message": f"{round} {n}"} for n in range(128)]
        assert "pending_approval" in agent.turn(turn, tool="echo").text

    in_parallel(lambda n: hold(f"before {n}"), 16)
    return hold


def case_long_held_calls(bench):
    agent = bench.site.agent(require_approval=["echo"])

    def send(round):
        held = agent.ok("echo", message=f"{round} {'word ' * (ROOM // 5)}")["call_id"]
        bench.site.get("/operator/approvals")
        bench.site.http.post(f"/operator/approvals/{held}/approve").raise_for_status()

    return send


def case_bad_tokens(bench):
    def jwt(claims):
        parts = b'{"alg": "RS256"}', claims.encode(), b"signature"
        return b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()

    agent = bench.site.agent()
    odd = ["x" * 60_000, "." * 60_000, jwt("[" * 45_000), jwt(json.dumps({"aud": [0] * 15_000}))]

    def send(_):
        for token in (*odd, secrets.token_hex()):
            response = agent.post("echo", {}, {"Authorization": f"Bearer {token}"})
            assert response.status_code == 401, response.text

    return send


def case_events_never_read(bench):
    """Fifty full pages and fifty long polls in each round, on connections that are left open."""
    site, agent = bench.site, bench.site.agent()
    in_parallel(lambda _: agent.turn([{"action": "add", "task": "Work"}] * 125), 8)
    last = agent.request("GET", "events?limit=1000").json()["next"]

    def send(_):
        for query in ["limit=1000", f"cursor={last}&wait=60"] * 50:
            client = socket.create_connection(("127.0.0.1", site.http.base_url.port))
            bench.stack.enter_context(client).sendall(
                f"GET /profiles/{agent.id}/events?{query} HTTP/1.1\r\nHost: localhost\r\n"
                f"Authorization: Bearer {site.key}\r\n\r\n".encode()
            )
            time.sleep(0.01)

    return send


def saving_one_of(bench, count):
    site = bench.site
    for n in range(count):
        (site.home.profiles / f"agent-{n}.yaml").write_text("allowed_tools: [echo, memory]")
    (site.home.profiles / "zz.yaml").write_text("broken: true")
    eventually(lambda: "zz.yaml" in site.log(), 300)  # the last one has been read
    agent = site.agent()

    def send(round):
        agent.change(description=f"Version {round}")
        agent.ok("echo", message="hello")
        eventually(lambda: f"Version {round}" in site.http.get("/profiles").text)

    return send


def case_save_one_of_1000_profiles(bench):
    return saving_one_of(bench, 1000)


def case_save_one_of_10000_profiles(bench):
    return saving_one_of(bench, 10_000)
