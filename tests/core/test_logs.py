import json
import logging

import pytest

from tests.harness import eventually
from toolcrib.auth import keys
from toolcrib.core.logs import JsonLines, TextLines, current_call


@pytest.mark.slow
def test_each_call_is_a_line_with_its_id_and_without_its_content(new_site):
    site = new_site(env={"TOOLCRIB_LOG_FORMAT": "json"})
    site.start("--workers", 2, "--log-level", "debug")
    agent = site.agent("ann", allowed_tools=["echo", "memory"], require_approval=["memory"])
    echo = agent.call("echo", message="private words")["call_id"]
    denied = agent.call(site.key)["call_id"]
    held = agent.call("memory.add", text="private words")["call_id"]
    site.http.post(f"/operator/approvals/{held}/reject")
    agent.change(policy={"approval_ttl_seconds": 0.1})
    late = agent.call("memory.add", text="too late")["call_id"]
    eventually(lambda: "expired" in site.log())

    lines = [json.loads(line) for line in site.log().splitlines() if line.startswith("{")]
    shown = ("call_id", "tool", "state", "error", "decided_by")
    assert [tuple(map(line.get, shown)) for line in lines if line["message"] == "call"] == [
        (echo, "echo", "done", None, None),
        (denied, "[redacted]", "done", "TOOL_NOT_ALLOWED", None),
        (held, "memory", "pending_approval", None, None),
        (held, "memory", "rejected", "REJECTED", "operator"),
        (late, "memory", "pending_approval", None, None),
        (late, "memory", "expired", "EXPIRED", None),
    ]
    assert "private words" not in site.log()


def test_by_default_a_failure_is_logged_and_a_plain_success_is_not(plain_site):
    agent = plain_site.agent()
    assert agent.call("echo", message="hello")["call_id"] not in plain_site.log()
    assert f"INFO call call_id={agent.call('echo')['call_id']} " in plain_site.log()


@pytest.mark.parametrize("formatter", [TextLines(), JsonLines()])
def test_outside_text_starts_no_line_and_keeps_no_secret(formatter):
    key = keys.generate()
    text = f"one\n2026 ERROR forged\r\x1b[2J\u2028 {key}"
    error = ValueError(text)
    record = logging.LogRecord("any", logging.ERROR, "", 1, text, (), (ValueError, error, None))
    record.fields = {"tool": "a\nb=c"}
    token = current_call.set("0123abc")
    first, *trace = formatter.format(record).splitlines()
    current_call.reset(token)
    assert "0123abc" in first
    assert all(line.startswith("    ") for line in trace)
    assert all(line.isprintable() and key not in line for line in [first, *trace])
