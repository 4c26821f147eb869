"""The definitions of the built-in tools, in each format and as an OpenAPI document."""

import json
import re
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from tests.api.dialects.providers import FORMATS, as_a_model_must, check, parameters_of, validator
from tests.clients import library


@pytest.fixture(scope="module")
def agent(plain_site):
    return plain_site.agent()


def operations(document):
    return {path: methods["post"] for path, methods in document["paths"].items()}


def body_of(operation):
    return operation["requestBody"]["content"]["application/json"]


@pytest.mark.parametrize("format", FORMATS)
def test_each_provider_takes_every_definition(agent, format):
    definitions = agent.site.get(f"/profiles/{agent.id}/tools", format=format)
    for name, definition in zip(agent.tools(), definitions, strict=True):
        check(definition, format)
        assert agent.site.get(f"/profiles/{agent.id}/tools/{name}", format=format) == definition


def test_a_strict_model_s_nulls_do_no_harm(agent):
    definition = agent.site.get(f"/profiles/{agent.id}/tools/memory", format="openai-strict")
    meant = {"action": "bulk_add", "memories": [{"text": "The kettle is blue."}]}
    sent = as_a_model_must(meant, parameters_of(definition))
    validator(parameters_of(definition)).validate(sent)
    assert sent["query"] is None and sent["memories"][0]["tier"] is None
    assert len(agent.ok("memory", **sent)["stored"]) == 1


def test_the_bytes_are_the_same_from_another_process(starter_site, plain_site):
    plain_site.write("profiles/coder.yaml", (starter_site.home.profiles / "coder.yaml").read_text())
    tags = set()
    for format in FORMATS:
        path = f"/profiles/coder/tools?format={format}"
        tags.add(tag := starter_site.http.get(path).headers["ETag"])
        assert plain_site.http.get(path, headers={"If-None-Match": tag}).status_code == 304
    assert len(tags) == len(FORMATS)


def test_an_unknown_format_is_refused_with_the_known_ones(agent):
    response = agent.site.http.get(f"/profiles/{agent.id}/tools?format=claude")
    assert response.status_code == 422
    assert all(format in response.json()["message"] for format in FORMATS)


@pytest.mark.parametrize("format", FORMATS)
def test_the_starter_assistant_s_tools_fit_their_budget(starter_site, format):
    """Users pay for this list on every request to their model."""
    response = starter_site.http.get("/profiles/assistant/tools", params={"format": format})
    assert len(response.json()) == 10
    assert len(response.text) < (12_000 if format == "openai-strict" else 9_500)


def test_a_profile_s_document_is_one_that_importers_take(agent):
    document = agent.site.get(f"/profiles/{agent.id}/openapi.json")
    library("openapi_spec_validator").validate(document)
    assert document["servers"] == [{"url": f"{agent.site.url}/profiles/{agent.id}"}]
    tools = agent.tools()
    assert list(document["paths"]) == [f"/tools/{name}" for name in tools]
    for operation in operations(document).values():
        schema = body_of(operation)["schema"]
        notes = [field.get("description", "") for field in schema["properties"].values()]
        assert "parameters" not in operation and "anyOf" not in schema
        assert len(operation["description"]) <= 300 and all(len(note) <= 700 for note in notes)
        # Open WebUI shows the model these alone.
        shown = " ".join([operation["description"], *notes]).split()
        assert set(tools[operation["operationId"]]["description"].split()) <= set(shown)


def test_the_document_holds_only_what_the_profile_allows(plain_site):
    agent = plain_site.agent(allowed_tools=["memory.search", "task_inbox"])
    tasks, memory = operations(plain_site.get(f"/profiles/{agent.id}/openapi.json")).values()
    assert body_of(memory)["schema"]["properties"]["action"]["enum"] == ["search"]
    assert (tasks["x-openai-isConsequential"], memory["x-openai-isConsequential"]) == (True, False)
    assert agent.ok("memory", **body_of(memory)["example"])["count"] == 0


@pytest.mark.parametrize("profile", ["assistant", "coder", "observer"])
def test_every_example_runs(starter_site, profile):
    for path, operation in operations(
        starter_site.get(f"/profiles/{profile}/openapi.json")
    ).items():
        body = body_of(operation)
        validator(body["schema"]).validate(body["example"])
        if path != "/tools/web_search":  # it would leave this machine
            reply = starter_site.http.post(
                f"/profiles/{profile}{path}", json=body["example"]
            ).json()
            assert reply["ok"], (path, reply)


PLAIN_TOOL = """
import json

class Mirror:
    def definition(self):
        return {"name": "mirror", "description": "Returns its arguments.", "parameters": %r}

    def execute(self, arguments):
        return json.dumps(arguments)
"""


@pytest.mark.slow
def test_a_user_s_tool_with_a_rich_schema_runs_from_every_format(new_site):
    class Step(BaseModel):
        name: str | int
        env: dict[str, Any] = {}
        then: list["Step"] = []

    class Plan(BaseModel):
        first: Step | Literal["none"]
        retries: int | None = None

    site = new_site()
    site.write("tools/mirror.py", PLAIN_TOOL % Plan.model_json_schema())
    agent = site.start().agent(allowed_tools=["mirror"])
    meant = {"first": {"name": "1", "then": [{"name": 2, "env": {"a": None}}]}}
    for format in FORMATS:
        [definition] = site.get(f"/profiles/{agent.id}/tools", format=format)
        check(definition, format)
        sent = as_a_model_must(meant, parameters_of(definition))
        validator(parameters_of(definition)).validate(sent)
        assert json.loads(agent.ok("mirror", **sent)) == meant
    library("openapi_spec_validator").validate(site.get(f"/profiles/{agent.id}/openapi.json"))


def test_each_action_has_an_example(agent):
    for operation in operations(agent.site.get(f"/profiles/{agent.id}/openapi.json")).values():
        schema = body_of(operation)["schema"]
        for example in schema["examples"]:
            validator(schema).validate(example)
        selector, choice = next(iter(schema["properties"].items()), ("", {}))
        actions = choice.get("enum", [None])
        shown = [
            example.get(selector) if len(actions) > 1 else None for example in schema["examples"]
        ]
        assert len(shown) == len(actions) and set(shown) - {None} <= set(actions)


def test_a_fixed_argument_leaves_the_definition(plain_site):
    fixed = {"memory.add": {"text": "x", "source": "chat"}, "memory": {"category": "work"}}
    agent = plain_site.agent(allowed_tools=["memory.add", "memory.search"], arguments=fixed)
    [shown] = agent.tools().values()
    [operation] = operations(plain_site.get(f"/profiles/{agent.id}/openapi.json")).values()
    assert "query" in shown["parameters"]["properties"]
    for name in ("text", "source", "category"):
        assert name not in shown["parameters"]["properties"]
        assert not re.search(rf"[( ]{name}[?,)]", shown["description"])
        assert all(name not in each for each in body_of(operation)["schema"]["examples"])
