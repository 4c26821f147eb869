"""The user's own tools, from tools/*.py."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from jsonschema import Draft202012Validator

from tests.harness import ROOT, Site, eventually
from tests.mcp.peers import hints, over_stdio, talk
from toolcrib.app import create_service
from toolcrib.core.home import Home
from toolcrib.core.settings import SettingsFile
from toolcrib.sources.python import OwnTools

PAGE = (ROOT / "docs/writing-a-tool.md").read_text()
EXAMPLES = dict(re.findall(r"```python\n# ([\w/]+\.py).*?\n(.*?)```", PAGE, re.DOTALL))
CALLS = re.findall(r"^\| `(\w+)` \| `(\{.*\})` \| `(.*)` \|$", PAGE, re.MULTILINE)

POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
NESTED = {
    "$defs": {"Point": POINT},
    "properties": {
        "start": {"$ref": "#/$defs/Point"},
        "then": {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "null"}]},
        "pin": {"type": "string", "maxLength": 4},
    },
}


def plain(name, body="return 'fine'", parameters=None, head="", kind="def"):
    definition = {"name": name, "description": "A test.", "parameters": parameters}
    return f"""{head}
class Plain:
    def definition(self):
        return {{"type": "function", "function": {definition!r}}}
    {kind} execute(self, arguments):
        {body}
"""


TYPED = """
from __future__ import annotations
import contextlib
from toolcrib import Tool, action

class Base(Tool):
    @action("read")
    def greeting(self):
        return self.settings["greeting"]

class Typed(Base):
    name = "typed"
    def __init__(self):
        assert self.settings["greeting"]

    @action("write")
    def save(self):
        return "saved"

class Unstartable(Base):
    name = "unstartable"
    @contextlib.asynccontextmanager
    async def lifespan(self):
        raise OSError("no printer")
        yield
"""
FILES = {
    **EXAMPLES,
    "tools/_shared.py": "import threading\ngate = threading.Event()",
    "tools/stall.py": plain("stall", "return _shared.gate.wait(120)", head="import _shared"),
    "tools/release.py": plain("release", "_shared.gate.set()", head="import _shared"),
    "tools/email.py": plain("email", "return 'mine'", kind="async def", head="print('loading')"),
    "tools/noisy.py": plain("noisy", "print('{noise', flush=True); return 'said'"),
    "tools/raises.py": plain("raises", "raise SystemExit('enough')"),
    "tools/nested.py": plain("nested", "return arguments.pop('start')", NESTED),
    "tools/loose.py": plain("loose", parameters={"properties": {"a": {"pattern": r"\p{L}"}}}),
    "tools/typed.py": TYPED,
    "tools/broken.py": "\nimport no_such_module",
}
SETTINGS = {"tool_config": {"typed": {"greeting": "hello"}}}


def furnish(site):
    for name, code in FILES.items():
        site.write(name, code)
    return site


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    site = furnish(Site(tmp_path_factory.mktemp("home"), settings=SETTINGS))
    try:
        yield site.start()
    finally:
        site.stop()


def test_the_manuals_examples_run(own):
    agent = own.agent("workshop")
    assert len(CALLS) == 3
    for tool, arguments, result in CALLS:
        assert agent.post(tool, arguments).json()["result"] == json.loads(result)
    subprocess.run([sys.executable, "test_stock.py"], cwd=own.home.root, check=True)


def test_allowlists_approval_and_hints_apply(own):
    agent = own.agent(allowed_tools=["stock.check", "word_count"], require_approval=["word_count"])
    assert agent.fails("stock.order", part="bolt")["tool"] == "stock.order"
    assert agent.ok("word_count", text="a b")["status"] == "pending_approval"
    assert hints(agent) == {"stock": (True, False), "word_count": (False, True)}


def test_the_users_tool_wins_a_clash(own):
    assert own.agent().ok("email") == "mine"


def test_settings_are_live(own):
    assert own.agent().ok("typed.greeting") == "hello"
    own.write_settings({"tool_config": {"typed": {"greeting": "hi"}}})
    assert own.agent().ok("typed.greeting") == "hi"
    own.write_settings(SETTINGS)


def test_a_failure_stays_with_its_tool(own):
    agent = own.agent()
    assert agent.fails("raises") == {"error": "INTERNAL", "message": "SystemExit: enough"}
    assert agent.fails("unstartable")["error"] == "UNAVAILABLE"
    assert "tools/broken.py:2: ModuleNotFoundError" in own.log()
    assert "tools/typed.py:24: Unstartable: OSError: no printer" in own.log()


def test_a_slow_sync_tool_stalls_no_other(own):
    agent = own.agent()

    def running():
        calls = own.get("/operator/calls", profile=agent.id, tool="stall", limit=100)["items"]
        return len(calls) == 45

    with ThreadPoolExecutor(45) as pool:
        stalled = [pool.submit(agent.ok, "stall") for _ in range(45)]
        eventually(running)
        assert agent.ok("word_count", text="still here") == "2"
        assert not any(call.done() for call in stalled)
        agent.ok("release")
    assert all(call.result() is True for call in stalled)


def test_a_nested_schema_is_repaired_and_held_to(own):
    agent = own.agent()
    reply = agent.call("nested", start={"x": "3"})
    assert reply["result"] == {"x": 3}
    assert own.get(f"/operator/calls/{reply['call_id']}")["arguments"].keys() == {"start"}
    deep = agent.fails("nested", then=[{"start": {}}])["message"]
    assert deep.startswith("then.0.start: 'x' is a required property.")
    too_long = agent.fails("nested", pin="123456")["message"]
    assert too_long.startswith('pin: This must fit {"maxLength":4}.')
    assert agent.ok("loose", a="é") == "fine"


@pytest.mark.parametrize("format", ["openai", "openai-strict", "responses", "anthropic", "gemini"])
def test_a_nested_schema_is_written_out_in_every_format(own, format):
    shown = own.get(f"/profiles/{own.agent().id}/tools/nested", format=format)
    shown = shown.get("function", shown)
    schema = shown.get("parameters") or shown["input_schema"]
    Draft202012Validator.check_schema(schema)
    assert "$ref" not in str(schema)
    assert "'x'" in str(schema["properties"]["start"])


@pytest.mark.slow
def test_what_a_tool_prints_stays_off_the_stdio_wire(own):
    async def conversation(client):
        return (await client.call_tool("noisy")).content[0].text

    agent = own.agent()
    assert talk(over_stdio(agent), conversation) == "said"
    command = [sys.executable, "-m", "toolcrib", "mcp", agent.id, "--home", own.home.root]
    done = subprocess.run(command, input="", env=own.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    assert "loading" in done.stderr


@pytest.mark.slow
def test_a_stuck_sync_tool_does_not_keep_the_service_from_ending(new_site):
    site = furnish(new_site(settings=SETTINGS)).start()
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(site.agent().fails, "stall")
        eventually(lambda: site.get("/operator/calls", tool="stall")["items"])
        site.process.terminate()
        assert site.process.wait(60) == 0
    assert stuck.result()["error"] == "TIMEOUT"


def test_a_write_is_recorded_before_it_runs_as_an_external_call_is(own, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    tools = OwnTools(own.home.tools, SettingsFile(own.home.settings)).tools
    assert tools["typed"].actions["save"].effect == "external"


@pytest.mark.parametrize(
    ("code", "level", "says"),
    [
        ("x = 1\ndef (", "failure", "bad.py:2: SyntaxError"),
        ("import sys\nsys.exit(3)", "failure", "bad.py:2: SystemExit: 3"),
        ("\0", "failure", "null bytes"),
        (plain("two words"), "failure", "Plain: Give it a name"),
        (plain(None), "failure", "definition() must return"),
        (plain("a", parameters={"type": "string"}), "failure", "schema of an object"),
        (plain("a") + "    def __init__(self, db): pass", "failure", "argument: 'db'"),
        ("import toolcrib\nclass A(toolcrib.Tool): name = 'a'", "failure", "@action"),
        ("def execute(arguments): pass", "warning", "start its name with _"),
        (plain("good"), "warning", "'good' replaces another tool"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_a_finding_and_hides_no_other(tmp_path, monkeypatch, code, level, says):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "bad.py").write_text(code)
    (tmp_path / "good.py").write_text(plain("good"), encoding="utf-8-sig", newline="\r\n")
    loaded = OwnTools(tmp_path, SettingsFile(tmp_path / "settings.json"))
    assert list(loaded.tools) == ["good"]
    [finding] = [each for each in loaded.findings if each.level != "ok"]
    assert finding.level == level
    assert says in finding.detail


def test_a_broken_replacement_does_not_bring_the_built_in_tool_back(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/quiet.py").write_text('class Quiet(:\n    name = "echo"\n')
    echo = create_service(Home(tmp_path)).registry.tools["echo"]
    assert json.loads(asyncio.run(echo.execute({"message": "a"})))["error"] == "UNAVAILABLE"
