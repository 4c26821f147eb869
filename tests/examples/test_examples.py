"""Each example runs as it stands, with its real library, against a server on the starter files."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.clients import need_library
from tests.examples.model import ScriptedModel
from tests.harness import ROOT, need

pytestmark = pytest.mark.slow

LIBRARIES = {
    "openai_chat.py": "openai",
    "openai_responses.py": "openai",
    "anthropic_messages.py": "anthropic",
    "gemini.py": "google.genai",
    "gemini_interactions.py": "google.genai",
    "openai_agents.py": "agents",
    "langchain_agent.py": "langchain",
    "pydantic_ai_agent.py": "pydantic_ai",
}
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "PYDANTIC_AI_NO_BANNER": "1",
}


@pytest.fixture(scope="module")
def run(starter_site):
    key = starter_site.run("keys", "create", "assistant").stdout.strip()

    def run(name, *args, **env):
        # Nothing else is inherited: a developer's own keys or proxy must not be used.
        env |= {
            "PATH": os.environ["PATH"],
            "TOOLCRIB_URL": starter_site.url,
            "TOOLCRIB_KEY": key,
            **NO_TELEMETRY,
        }
        command = [
            "sh" if name.endswith(".sh") else sys.executable,
            ROOT / "examples" / name,
            *args,
        ]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("name", LIBRARIES)
def test_an_agent_works_through_failures_and_a_slow_call(run, starter_site, name):
    need_library(LIBRARIES[name])
    note = f"Written by {name}"
    wrong = ("memory", {"action": "delete", "memory_id": "none"})
    # Some libraries give up after five seconds, or after two failures in a row.
    slow = ("task_inbox", {"action": "next", "wait_seconds": 6 if "agents" in name else 0})
    with ScriptedModel(
        *[lambda results: [wrong]] * 3,
        lambda results: [slow, ("memory", {"action": "add", "text": note})],
        lambda results: [("memory", {"action": "recall", "limit": 1})],
        lambda results: "\n".join(results),
    ) as model:
        *failed, waited, stored, recalled = run(name, "Keep a note.", **model.env).splitlines()
    assert "\n".join(failed).count("NOT_FOUND") == 3
    assert json.loads(waited) == {"status": "empty"}
    [memory] = json.loads(recalled)["memories"]
    assert (memory["id"], memory["text"]) == (json.loads(stored)["id"], note)
    offered = json.dumps(model.requests[0]["tools"])
    assert '"web_search"' in offered and '"bash"' not in offered


def test_curl(run):
    need(shutil.which("curl"), "curl")
    definition, added, found, denied, turn = map(json.loads, run("curl.sh").splitlines())
    assert definition["input_schema"]["required"] == ["message"]
    assert found["result"]["memories"][0]["id"] == added["result"]["id"]
    assert denied["result"]["error"] == "TOOL_NOT_ALLOWED"
    assert turn == [{"role": "tool", "tool_call_id": "call_1", "content": "hello"}]


def test_no_example_goes_untested():
    names = {path.name for path in (ROOT / "examples").glob("*.[ps][yh]")}
    assert names == {*LIBRARIES, "curl.sh", "host_app.py"}
