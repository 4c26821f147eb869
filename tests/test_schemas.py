"""The JSON Schemas in config/ agree with the server about what people write."""

import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from tests.harness import ROOT
from toolcrib.app import create_service
from toolcrib.core.config import Source
from toolcrib.core.errors import ConfigError
from toolcrib.core.home import Home
from toolcrib.core.profile import Profile
from toolcrib.core.settings import Settings

SCHEMAS = {
    kind: json.loads((ROOT / f"config/{kind}.schema.json").read_text("utf-8"))
    for kind in ("profile", "settings")
}
STARTERS = [ROOT / f"profiles/{name}.yaml" for name in ("assistant", "coder", "observer")]
EXAMPLE = ROOT / "config/settings.example.json"
HOMES = [*ROOT.glob("examples/*/"), ROOT / "tests/samples/legacy-home"]


def samples():
    """Each is its kind, its place, and its data. A page's YAML is a part of a profile."""
    profiles = [path for home in HOMES for path in home.glob("profiles/*.yaml")]
    for path in [*STARTERS, *profiles]:
        yield "profile", path, yaml.safe_load(path.read_text("utf-8"))
    for path in [EXAMPLE, *(path for home in HOMES for path in home.glob("config/settings.json"))]:
        data = json.loads(path.read_text("utf-8"))
        data.pop("theme", None)  # the older runtime's, of which the server warns too
        yield "settings", path, data
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        text = page.read_text("utf-8")
        for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
            if "mcpServers" not in block:  # as in LibreChat's file
                yield "profile", page, {"allowed_tools": [], **yaml.safe_load(block)}
        for block in re.findall(r'```json\n(\{\s*"(\w+)".*?)```', text, re.DOTALL):
            if block[1] in SCHEMAS["settings"]["properties"]:
                yield "settings", page, json.loads(block[0])


def faults(kind, data):
    return [error.message for error in Draft7Validator(SCHEMAS[kind]).iter_errors(data)]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return create_service(Home(tmp_path_factory.mktemp("home"))).sections()


def load(kind, data, parts):
    """As the server does. Raises ConfigError."""
    source = Source(kind, "")
    if kind == "profile":
        source.validate(Profile, {**data, "id": "a"})
        return
    settings = Settings(source, data, lambda: parts)
    for unknown in settings.unknown_keys():
        raise source.fault(unknown.where, unknown.problem)
    for where, model in parts.items():
        settings.section(model, *where)


def test_the_schemas_and_the_server_take_every_sample(parts, monkeypatch):
    found = list(samples())
    assert len(found) > 20
    for kind, place, data in found:
        assert faults(kind, data) == [], place
        for variable in re.findall(r"\$\{(\w+)\}", str(data)):
            monkeypatch.setenv(variable, "a.example" if "HOST" in variable else "https://a.example")
        load(kind, data, parts)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("profile", "{x-team: a, policy: {x-note: b}, guard: {except: bash}, name: Scout}"),
        ("profile", "{memory: {write: false}, workspace: {env: {CI: true, PORT: 80}}}"),
        ("settings", "{mcpServers: {a: {serverUrl: 'https://a.example', autoApprove: []}}}"),
        ("settings", "{mcp_servers: {a: {command: a, sandbox: true}}, x-team: {}}"),
        ("settings", "{retention: {calls_days: '${DAYS:-30}'}, notify: {format: '${F:-json}'}}"),
        ("settings", "{tool_config: {web_search: {modes: {fast: {pages: 0}}}}}"),
    ],
)
def test_both_take_the_other_forms(kind, text, parts):
    data = yaml.safe_load(text) | ({"allowed_tools": "echo, memory"} if kind == "profile" else {})
    load(kind, data, parts)
    assert faults(kind, data) == []


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("profile", "{}"),
        ("profile", "{allowed_tools: [], require_aproval: [bash]}"),
        ("profile", "{allowed_tools: [], policy: {calls_per_min: 5}}"),
        ("profile", "{allowed_tools: [], policy: {calls_per_minute: 0}}"),
        ("profile", "{allowed_tools: [], rules: [{tools: [bash], then: block}]}"),
        ("profile", "{allowed_tools: [], rules: [{tools: [bash], then: ask, if: 'true'}]}"),
        ("profile", "{allowed_tools: [], guard: {exept: [bash]}}"),
        ("profile", "{allowed_tools: [], workspace: {network: private}}"),
        ("settings", "{retension: {calls_days: 3}}"),
        ("settings", "{auth: {issuers: [{issuer: 'https://a.example', profiles: [a]}]}}"),
        ("settings", "{apis: {a: {openapi: a.json, baseurl: 'https://a.example'}}}"),
        ("settings", "{mcpServers: {a: {command: a, sandbox: {netwrok: true}}}}"),
        ("settings", "{tool_config: {bash: {sandbox: docker}}}"),
        ("settings", "{tool_config: {email: {accounts: [{id: a, email: a@b.example, pass: c}]}}}"),
    ],
)
def test_both_refuse_a_typo(kind, text, parts):
    with pytest.raises(ConfigError):
        load(kind, yaml.safe_load(text), parts)
    assert faults(kind, yaml.safe_load(text))


def test_the_starters_name_their_schemas():
    for path in STARTERS:
        named = re.match(r"# yaml-language-server: \$schema=(.*)", path.read_text("utf-8"))[1]
        assert (path.parent / named).samefile(ROOT / "config/profile.schema.json")
    named = json.loads(EXAMPLE.read_text("utf-8"))["$schema"]
    assert (EXAMPLE.parent / named).samefile(ROOT / "config/settings.schema.json")
    for schema in SCHEMAS.values():
        Draft7Validator.check_schema(schema)
