"""Bodies that any tool can be sent, on each way in."""

import json
import socket
from contextlib import ExitStack, suppress

from benchmarks import keys
from benchmarks.neighbours import ROOM, posting
from tests.wire import answer, head, request
from toolcrib.core.jsontext import MAX_VALUES

TEXT = "word " * (ROOM // 5)
VALUES = MAX_VALUES - 100
OWN_TOOL = """
from toolcrib import Args, File, Tool, action

class Count(Args):
    rows: list[dict[str, int]]

class Rows(Tool):
    name = "rows"

    @action("read")
    def count(self, args: Count):
        return len(args.rows)

    @action("read")
    def table(self):
        return [{"id": n, "name": f"Row {n}"} for n in range(100_000)]

    @action("read")
    def export(self):
        return File(bytes(20 << 20))
"""


def _own(bench):
    bench.site.write("tools/rows.py", OWN_TOOL)
    bench.site.stop()
    return bench.site.start().agent(per_user=True).as_user("ann")


def _connect(bench, timeout):
    return socket.create_connection(("127.0.0.1", bench.site.http.base_url.port), timeout)


def _route(agent, path, body, expect):
    content = json.dumps(body).encode()

    def send(_):
        reply = agent.request("POST", path, content=content).text
        assert expect in reply, reply[:500]

    return send


def case_long_text(bench):
    return posting(bench.site.agent(), "echo", {"message": TEXT}, '"ok":true')


def case_long_text_of_escapes(bench):
    return posting(bench.site.agent(), "echo", {"message": "\U0001f600\n" * (ROOM // 14)}, '"ok":t')


def case_long_text_in_windows_1252(bench):
    body = b'{"message": "%b"}' % (b"caf\xe9 " * (ROOM // 5))
    return posting(bench.site.agent(), "echo", body, "INVALID")


def case_long_text_held(bench):
    agent = bench.site.agent(require_approval=["echo"])

    def send(n):
        held = agent.post("echo", b'{"message": "%d %b"}' % (n, TEXT.encode())).json()
        assert held["result"]["status"] == "pending_approval", held
        # An owner may hold only a few of this size.
        bench.site.http.post(f"/operator/approvals/{held['call_id']}/reject").raise_for_status()

    return send


def case_many_texts_at_once(bench):
    call = request(bench.site.agent(), "echo", message=TEXT[:1_000_000])

    def send(_):
        with ExitStack() as stack:
            clients = [stack.enter_context(_connect(bench, 60)) for _ in range(25)]
            for client in clients:
                client.sendall(call)
            assert all(b'"ok":true' in answer(client)[1] for client in clients)

    return send


def case_too_many_values(bench):
    body = b'{"message": "hello", "more": [%b[]]}' % (b"[]," * (ROOM // 3))
    return posting(bench.site.agent(), "echo", body, "JSON values")


def case_most_values(bench):
    arguments = {"action": "count", "rows": [{"a": 1}] * (VALUES // 2)}
    return posting(_own(bench), "rows", arguments, '"ok":true')


def case_most_values_all_wrong(bench):
    arguments = {"action": "count", "rows": [{"a": "x"}] * (VALUES // 2)}
    return posting(_own(bench), "rows", arguments, "INVALID")


def case_wide_object_in_stasis(bench):
    value = 1
    for _ in range(4):
        value = {f"k{n}": value for n in range(19)}
    return posting(bench.site.agent(policy={"stasis_mode": True}), "echo", value, "STASIS")


def case_long_result(bench):
    return posting(_own(bench), "rows", {"action": "table"}, "truncated")


def case_largest_file_in_a_result(bench):
    return posting(_own(bench), "rows", {"action": "export"}, '"ok":true')


def case_fullest_turn(bench):
    function = {"name": "echo", "arguments": json.dumps({"message": TEXT[: ROOM // 130]})}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in range(128)]
    return _route(bench.site.agent(), "tool_calls", calls, "call_127")


def case_unknown_fields(bench):
    body = dict.fromkeys(map(str, range(VALUES)), 0)
    return _route(bench.site.agent().as_user("ann", "chat", own_key=True), "said", body, "values")


def case_readiness_among_many_keys(bench):
    keys.fill(bench.site, 50_000)
    return lambda _: bench.site.http.get("/readyz").raise_for_status()


def case_unfinished_bodies(bench):
    agent = bench.site.agent()
    start = head(agent, "tools/echo", f"Content-Length: {ROOM + 1}") + b" " * ROOM

    def send(_):
        with ExitStack() as stack:
            for _ in range(40):
                client = stack.enter_context(_connect(bench, 0.05))
                with suppress(TimeoutError):
                    client.sendall(start)

    return send
