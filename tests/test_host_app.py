"""examples/host_app.py, served by uvicorn: the host sees every call, over HTTP and MCP."""

import asyncio
import importlib
import os
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import toolcrib
from tests.harness import Site, eventually
from tests.mcp.peers import over_http, talk

LOGIN = {"X-Tenant": "acme", "X-Session": "let-me-in"}
ECHO, HELLO = "/profiles/assistant/tools/echo", {"message": "hello"}
MCP_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}
SLOW_TOOL = '''
import asyncio
from pathlib import Path

from toolcrib import Tool, action


class Slow(Tool):
    """Takes a second."""

    name = "slow"

    @action("external")
    async def run(self):
        await asyncio.sleep(1)
        Path(__file__).with_name("done").touch()
'''


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("home"))
    site.agent("assistant")
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        for name in [name for name in os.environ if name.startswith("TOOLCRIB_")]:
            patch.delenv(name)
        patch.setenv("TOOLCRIB_HOME", str(site.home.root))
        patch.setenv("DEMO_SESSION", LOGIN["X-Session"])
        app = importlib.import_module("examples.host_app").app
        # The global provider can be set only once in a process, so the test names its own.
        FastAPIInstrumentor.uninstrument_app(app)
        FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)
        app.middleware_stack = None  # built by the first call, and so without the second
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        eventually(lambda: server.started)
        site.url = f"http://127.0.0.1:{listener.getsockname()[1]}/agents"
        site.key = site.home.operator_key.read_text().strip()
        with httpx.Client(base_url=site.url, trust_env=False, timeout=120) as http:
            yield SimpleNamespace(site=site, id="assistant", headers={}, http=http, spans=spans)
        server.should_exit = True
        thread.join()


def test_the_hosts_login_and_tracing_see_each_call_and_each_is_logged(host):
    over_rest = host.http.post(ECHO, json=HELLO, headers=LOGIN).json()
    over_mcp = talk(over_http(host, headers=LOGIN), lambda mcp: mcp.call_tool("echo", HELLO))
    assert over_rest["result"] == over_mcp.content[0].text == "hello"

    operator = {"X-Tenant": "acme", "Authorization": f"Bearer {host.site.key}"}
    rows = host.http.get("/operator/calls", headers=operator).json()["items"]
    assert [(row["tool"], row["user"]) for row in rows] == [("echo", "demo")] * 2
    traces = {f"{span.context.trace_id:032x}" for span in host.spans.get_finished_spans()}
    assert {row["trace_id"] for row in rows} <= traces


@pytest.mark.parametrize(("path", "body"), [(ECHO, HELLO), ("/profiles/assistant/mcp", MCP_CALL)])
def test_the_hosts_middleware_and_login_can_refuse(host, path, body):
    assert host.http.post(path, json=body, headers={"X-Session": "let-me-in"}).status_code == 403
    assert host.http.post(path, json=body, headers={"X-Tenant": "acme"}).status_code == 401


def test_the_hosts_login_reaches_no_other_profile_user_or_operator_route(host):
    assert host.http.get("/profiles/coder/tools", headers=LOGIN).status_code == 403
    assert host.http.get("/operator/calls", headers=LOGIN).status_code == 403
    as_another = LOGIN | {"Toolcrib-User": "other"}
    assert host.http.post(ECHO, json=HELLO, headers=as_another).status_code == 403


def test_the_console_works_under_the_hosts_path(host):
    page = host.http.get("/console", headers=LOGIN, follow_redirects=True)
    assert 'action="/agents/console/login"' in page.text


def test_middleware_added_to_the_application_itself_sees_calls(tmp_path):
    app = toolcrib.create_app(tmp_path)

    @app.middleware("http")
    async def deny(request, call_next):
        return JSONResponse({}, 418)

    assert isinstance(app, FastAPI)
    assert TestClient(app).post(ECHO, json=HELLO).status_code == 418


def test_a_hosts_timeout_does_not_cancel_the_only_call_of_a_turn(tmp_path):
    agent = Site(tmp_path).agent()
    agent.site.write("tools/slow.py", SLOW_TOOL)
    app = toolcrib.create_app(tmp_path, authenticate=lambda request: toolcrib.Caller(agent.id))

    async def impatient(scope, receive, send):
        try:
            async with asyncio.timeout(0.5 if scope.get("path", "").endswith("_calls") else None):
                await app(scope, receive, send)
        except TimeoutError:
            await JSONResponse({}, 504)(scope, receive, send)

    work = {"name": "slow", "arguments": "{}"}
    turn = [{"id": "1", "type": "function", "function": work}]
    with TestClient(impatient) as client:
        assert client.post(f"/profiles/{agent.id}/tool_calls", json=turn).status_code == 504
    assert (tmp_path / "tools/done").exists()


def test_stopping_waits_for_a_call_that_a_script_starts_meanwhile(tmp_path):
    Site(tmp_path)
    app, ended = toolcrib.create_app(tmp_path), []
    pipeline = app.state.service.pipeline

    async def call():
        await asyncio.sleep(0.2)
        ended.append(True)

    async def script():
        while not pipeline.deadlines.stopping:
            await asyncio.sleep(0.01)
        pipeline.detach(call())

    async def stop():
        async with app.router.lifespan_context(app):
            pipeline.detach(script())
            await pipeline.close()
            assert ended

    asyncio.run(stop())


@pytest.mark.parametrize(("path", "field"), [("tools/echo", "message"), ("said", "text")])
def test_authenticate_runs_once_and_may_read_the_body(tmp_path, path, field):
    agent, bodies = Site(tmp_path).agent(), []

    async def authenticate(request):
        bodies.append(await request.body())
        return toolcrib.Caller(agent.id, conversation="chat")

    with TestClient(toolcrib.create_app(tmp_path, authenticate=authenticate)) as client:
        reply = client.post(f"/profiles/{agent.id}/{path}", json={field: "hello"})
    assert reply.json()["ok"] and len(bodies) == 1


def test_until_its_lifespan_is_entered_every_route_says_so(tmp_path):
    host = FastAPI()
    host.mount("/agents", toolcrib.create_app(tmp_path))
    with TestClient(host) as client:
        for reply in (client.post(f"/agents{ECHO}", json=HELLO), client.get("/agents/healthz")):
            assert (reply.status_code, "lifespan_context" in reply.text) == (503, True)


def test_an_app_that_has_stopped_says_so_instead_of_hanging(new_site):
    app = toolcrib.create_app(new_site().home.root)
    with TestClient(app):
        pass
    with pytest.raises(Exception, match="Make a new one"), TestClient(app):
        pass
