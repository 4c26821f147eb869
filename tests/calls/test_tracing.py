"""Spans as they arrive over OTLP, read with the protocol's own message types."""

import secrets
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.harness import Site, eventually
from tests.loopback import LoopbackServer
from tests.mcp.peers import over_http, talk

PARENT = "00f067aa0ba902b7"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = texts(batch.resource.attributes)["service.name"]
            spans = [span for scope in batch.scope_spans for span in scope.spans]
            self.server.spans += [plain(span, service) for span in spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def texts(attributes):
    return {each.key: each.value.string_value or each.value.bool_value for each in attributes}


def plain(span, service):
    return SimpleNamespace(
        service=service,
        name=span.name,
        kind=span.kind,
        failed=span.status.code == Status.STATUS_CODE_ERROR,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
        attributes=texts(span.attributes),
    )


@pytest.fixture(scope="module")
def receiver():
    with LoopbackServer(Receiver) as server:
        server.spans, server.received = [], b""
        url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "no_proxy": "*"}
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, receiver):
    env = receiver.env | {"OTEL_BSP_SCHEDULE_DELAY": "50"}
    site = Site(tmp_path_factory.mktemp("home"), env=env).start()
    yield site
    site.stop()


def new_trace():
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{PARENT}-01"}


def spans_of(receiver, site, trace):
    """All that has ended so far: spans arrive in order, so a later one is waited for."""
    last, header = new_trace()
    site.agent().post("echo", {"message": "x"}, header)
    eventually(lambda: any(span.trace == last for span in receiver.spans))
    return [span for span in receiver.spans if span.trace == trace]


def test_a_call_is_one_child_span_with_no_arguments_or_user(site, receiver):
    agent, (trace, header) = site.agent(per_user=True).as_user("private-ann", "chat-1"), new_trace()
    call_id = agent.post("memory", {"action": "add", "text": "private"}, header).json()["call_id"]
    (span,) = spans_of(receiver, site, trace)
    assert (span.service, span.name, span.parent) == ("toolcrib", "execute_tool memory", PARENT)
    assert (span.kind, span.failed) == (Span.SPAN_KIND_INTERNAL, False)
    assert span.attributes == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "memory",
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": agent.id,
        "gen_ai.conversation.id": "chat-1",
        "toolcrib.action": "add",
        "toolcrib.call_id": call_id,
    }
    assert b"private" not in receiver.received
    assert site.get(f"/operator/calls/{call_id}")["trace_id"] == trace


def test_each_call_of_a_turn_has_a_span_and_a_failure_has_its_code(site, receiver):
    agent, (trace, agent_headers) = site.agent(), new_trace()
    agent.headers = agent_headers
    agent.turn([{"message": "x"}, {}], tool="echo")
    spans = spans_of(receiver, site, trace)
    outcomes = {(span.failed, span.attributes.get("error.type")) for span in spans}
    assert (len(spans), outcomes) == (2, {(False, None), (True, "INVALID_ARGUMENTS")})
    assert {span.attributes["gen_ai.tool.call.id"] for span in spans} == {"call_0"}


def test_over_mcp_meta_is_the_parent_and_the_header_a_link(site, receiver):
    (trace, meta), (other, header) = new_trace(), new_trace()
    connection = over_http(site.agent(), headers=header)
    talk(connection, lambda mcp: mcp.call_tool("echo", {}, meta=meta))
    (span,) = spans_of(receiver, site, trace)
    assert (span.name, span.kind) == ("tools/call echo", Span.SPAN_KIND_SERVER)
    assert (span.parent, span.links) == (PARENT, [(other, PARENT)])
    assert span.attributes["error.type"] == "tool_error"
    assert span.attributes["mcp.method.name"] == "tools/call"
    assert spans_of(receiver, site, other) == []


def test_an_approved_call_links_to_the_one_that_was_held(site, receiver):
    trace, header = new_trace()
    reply = site.agent(require_approval=["echo"]).post("echo", {"message": "x"}, header).json()
    site.http.post(f"/operator/approvals/{reply['call_id']}/approve")
    (held,) = spans_of(receiver, site, trace)
    (run,) = [span for span in receiver.spans if span.links == [(trace, held.id)]]
    assert held.attributes["toolcrib.held"] is True
    assert run.attributes["toolcrib.call_id"] == reply["call_id"]


def test_a_mounted_server_gets_the_trace_though_it_exports_nothing(site, plain_site, receiver):
    inner = plain_site.agent(allowed_tools=["echo"])
    url = f"{plain_site.url}/profiles/{inner.id}/mcp"
    server = {"url": url, "headers": plain_site.new_key(profile=inner.id)}
    site.write_settings({"mcp_servers": {"inner": server}})
    agent, (trace, header) = site.agent(allowed_tools=["inner__*"]), new_trace()
    eventually(lambda: "inner__echo" in agent.tools())
    assert agent.post("inner__echo", {"message": "x"}, header).json()["ok"] is True
    sent, call = spans_of(receiver, site, trace)
    assert (sent.kind, sent.parent) == (Span.SPAN_KIND_CLIENT, call.id)
    (row,) = eventually(lambda: plain_site.get("/operator/calls", profile=inner.id)["items"])
    assert row["trace_id"] == trace


@pytest.mark.parametrize("value", ["nonsense", f"00-{'0' * 32}-{PARENT}-01"])
def test_a_faulty_traceparent_starts_a_new_trace(site, receiver, value):
    reply = site.agent().post("echo", {"message": "x"}, {"traceparent": value}).json()
    trace = site.get(f"/operator/calls/{reply['call_id']}")["trace_id"]
    assert [span.parent for span in spans_of(receiver, site, trace)] == [""]


def test_content_is_sent_when_asked_for_and_spans_are_sent_at_shutdown(new_site, receiver):
    env = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    env |= {"OTEL_SERVICE_NAME": "tools", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    site = new_site(env=receiver.env | env).start()
    site.agent().as_user("ann").ok("echo", message=f"Use sk-{'a1' * 16}")
    site.stop()
    (span,) = [span for span in receiver.spans if span.service == "tools"]
    assert span.attributes["gen_ai.tool.call.arguments"] == '{"message":"Use [redacted]"}'
    assert span.attributes["gen_ai.tool.call.result"] == "Use [redacted]"
    assert span.attributes["user.id"] == "ann"


def test_an_exporter_that_is_missing_is_named_and_calls_go_on(new_site):
    site = new_site(env={"OTEL_TRACES_EXPORTER": "pigeon"}).start()
    assert site.agent().ok("echo", message="x") == "x"
    assert "'pigeon' is not installed" in site.log()
