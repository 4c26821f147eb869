"""Schemathesis over both kinds of OpenAPI document: no 500, and no reply outside the document.

FUZZ_EXAMPLES=200 makes a longer run of it.
"""

import os
import re
from urllib.parse import urlencode

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.clients import library

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 10))
# Made-up input must neither run as a command nor name a host that the service then calls.
TOOLS = ["echo", "task_inbox", "continuation_update", "memory", "directives", "runtime_info"]
TOOLS += ["creator_inbox", "read_skills", "list_files", "read_file", "write_file", "edit_file"]
REACHES_OUT = re.compile("mcp_?servers|webhook_url|embedding_model", re.IGNORECASE)
LONGEST_QUERY = 60_000  # uvicorn itself refuses a URL past 64 KiB, in plain text


@pytest.fixture
def agent(new_site):
    return new_site().start().agent(allowed_tools=TOOLS, require_approval=["write_file"])


def real_values(agent):
    """Made-up ids would all end in 404."""
    held = [agent.call("write_file", path="a", content=str(n))["call_id"] for n in range(2)]
    return {
        "profile_id": [agent.id],
        "call_id": [*held, agent.call("echo", message="hello")["call_id"]],
        "memory_id": [agent.ok("memory.add", text="The kettle is blue.")["id"]],
        "task_id": [agent.ok("task_inbox.add", task="Boil it.")["id"]],
        "message_id": [agent.ok("creator_inbox.send", subject="Tea", body="Ready.")["id"]],
    }


def fuzz(agent, path, base_url):
    """Returns the operations that answered at least once with a success."""
    schemathesis = library("schemathesis")
    schemathesis.serializer.alias("application/x-ndjson", "application/json")
    rules = library("schemathesis.specs.openapi.checks")
    checks = [
        schemathesis.checks.not_a_server_error,
        rules.status_code_conformance,
        rules.content_type_conformance,
        rules.response_schema_conformance,
    ]
    site, real, succeeded = agent.site, real_values(agent), set()
    session = library("requests").Session()
    session.trust_env = False
    session.headers["Authorization"] = f"Bearer {site.key}"

    for result in schemathesis.openapi.from_dict(site.get(path)).get_all_operations():
        operation = result.ok()
        known = real | {"name": TOOLS} if "/tools/" in operation.path else real
        cases = [
            operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
        ]

        @settings(
            max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=[*HealthCheck]
        )
        @given(st.just(known), st.one_of(cases), st.integers(0, 59))
        def send(known, case, pick):
            if REACHES_OUT.search(str(case.body)):
                return
            if len(urlencode(case.query or {}, doseq=True)) > LONGEST_QUERY:
                return
            if pick % 5 < 4:
                for name in known.keys() & case.path_parameters.keys():
                    case.path_parameters[name] = known[name][pick % len(known[name])]
            for given_, wait in [(case.query, "wait"), (case.body, "wait_seconds")]:
                if isinstance(given_, dict) and isinstance(given_.get(wait), int | float):
                    given_[wait] = min(given_[wait], 0)
            headers = {"Authorization": f"Bearer {site.key}"}
            response = case.call_and_validate(base_url, session, headers, checks, timeout=120)
            if response.status_code < 300:
                succeeded.add(case.operation.label)

        send()
        if operation.method.upper() in ("PUT", "PATCH"):
            site.write_settings({})  # or a later operation would log in to a made-up mail server

    assert "Traceback" not in site.log()
    return succeeded


def test_the_whole_api(agent):
    succeeded = fuzz(agent, "/openapi.json", agent.site.url)
    assert {"POST /profiles/{profile_id}/tool_calls", "GET /operator/calls"} <= succeeded


def test_a_profile_s_tools(agent):
    base = f"/profiles/{agent.id}"
    succeeded = fuzz(agent, f"{base}/openapi.json", agent.site.url + base)
    assert succeeded == {f"POST /tools/{name}" for name in TOOLS}
