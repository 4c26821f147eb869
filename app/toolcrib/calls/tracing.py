"""One OpenTelemetry span for each call, by the GenAI and MCP conventions, and their export."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode, TraceFlags

from toolcrib.calls.call import Call, Reply
from toolcrib.calls.record import CallRecord, for_log
from toolcrib.core.background import in_thread
from toolcrib.core.errors import RequestError
from toolcrib.core.jsontext import as_text
from toolcrib.core.secrets import redact

log = logging.getLogger(__name__)
Answer = Coroutine[Any, Any, Reply]

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_FLUSH_SECONDS = 3
_tracer = trace.get_tracer("toolcrib")
_FIELDS = ("traceparent", "tracestate", "baggage")


def traced(call: Call, record: CallRecord, answer: Answer) -> Answer:
    """A call's answer, or an approved call's run, in a span that its row names.

    With no SDK nothing is recorded, but the caller's trace is still noted and passed on.
    """
    parents = _parents(call)
    return _in_span(call, record, answer, parents) if parents or _has_provider() else answer


async def _in_span(
    call: Call, record: CallRecord, answer: Answer, parents: list[context.Context]
) -> Reply:
    parent, *others = parents or [context.get_current()]
    over_mcp = "mcp.method.name" in call.span_attributes
    span = _tracer.start_span(
        _name(call, record),
        parent,
        SpanKind.SERVER if over_mcp else SpanKind.INTERNAL,
        _attributes(call, record),
        _links(parent, others, record),
    )
    current = (
        trace.set_span_in_context(span, parent) if span.get_span_context().is_valid else parent
    )
    if (ids := _ids(current)).is_valid and record.span_id is None:
        record.trace_id, record.span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
    token = context.attach(current)
    try:
        reply = await answer
        if span.is_recording():
            _record(span, record, reply, over_mcp)
        return reply
    except Exception as error:
        _fail(span, error.code if isinstance(error, RequestError) else type(error).__name__)
        raise
    finally:
        context.detach(token)
        span.update_name(_name(call, record))  # its tool and action are known by now
        span.set_attributes(_attributes(call, record))
        span.end()


def _has_provider() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _name(call: Call, record: CallRecord) -> str:
    method = call.span_attributes.get("mcp.method.name", "execute_tool")
    return as_text(f"{method} {redact(record.tool)}")


def _parents(call: Call) -> list[context.Context]:
    """The traces that the call is part of: MCP's `_meta`, a host's own span, then the header."""
    found = [_extract(call.meta), context.get_current(), _extract(call.headers)]
    return [each for each in found if each and _ids(each).is_valid]


def _extract(carrier: Mapping[str, Any] | None) -> context.Context | None:
    if not carrier or "traceparent" not in carrier:
        return None
    from opentelemetry import propagate  # it scans every installed package for propagators

    fields = {name: carrier[name] for name in _FIELDS if isinstance(carrier.get(name), str)}
    return propagate.extract(fields)


def _ids(of: context.Context) -> SpanContext:
    return trace.get_current_span(of).get_span_context()


def _links(
    parent: context.Context, others: list[context.Context], record: CallRecord
) -> list[Link]:
    linked = [ids for ids in map(_ids, others) if ids.trace_id != _ids(parent).trace_id]
    if record.trace_id and record.span_id:  # approved: the span in which it was held
        trace_id, span_id = int(record.trace_id, 16), int(record.span_id, 16)
        linked.append(SpanContext(trace_id, span_id, True, TraceFlags(TraceFlags.SAMPLED)))
    return [Link(ids) for ids in linked]


def _attributes(call: Call, record: CallRecord) -> dict[str, str]:
    known = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": redact(record.tool),
        "gen_ai.tool.type": "function",
        "gen_ai.agent.name": record.profile,
        "gen_ai.conversation.id": record.conversation,
        "toolcrib.action": record.action,
        **call.span_attributes,
    }
    return {name: as_text(value[:200]) for name, value in known.items() if value}


def _record(span: Span, record: CallRecord, reply: Reply, over_mcp: bool) -> None:
    span.set_attribute("toolcrib.call_id", reply.call_id)
    result = reply.result if isinstance(reply.result, dict) else {}
    if not reply.ok:
        code = as_text(str(result.get("error", "tool_error"))[:100])
        span.set_attribute("toolcrib.error", code)
        _fail(span, "tool_error" if over_mcp else code)
    elif (result.get("status"), result.get("call_id")) == ("pending_approval", reply.call_id):
        span.set_attribute("toolcrib.held", True)
    capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
    if capture.lower() in ("true", "span_only", "span_and_event"):
        span.set_attribute("gen_ai.tool.call.arguments", as_text(for_log(record.arguments)))
        span.set_attribute("gen_ai.tool.call.result", as_text(for_log(reply.result)))
        if record.user_id:
            span.set_attribute("user.id", as_text(record.user_id))


def _fail(span: Span, kind: str) -> None:
    """With no message, since one may quote the arguments."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


@asynccontextmanager
async def exporting_spans() -> AsyncIterator[None]:
    """A host application's own provider is left alone. A fault here never stops the service."""
    provider = None
    if (names := _exporters()) and not _has_provider():
        try:
            provider = _provider(names)
            trace.set_tracer_provider(provider)
        except ImportError:
            log.error("OTEL_* asks for traces, which need the extra: install 'toolcrib[otel]'.")
        except ValueError as error:
            log.error("No traces are sent: %s", error)
    try:
        yield
    finally:
        if provider:
            with suppress(TimeoutError):
                await asyncio.wait_for(in_thread(provider.force_flush), _FLUSH_SECONDS)


def _exporters() -> list[str]:
    """With no variable set there are none, though the specification's default is OTLP."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "")
    protocol = _otlp("PROTOCOL") or "http/protobuf"
    names = [name for name in named.lower().replace(",", " ").split() if name != "none"]
    return [_OTLP.get(protocol, protocol) if name == "otlp" else name for name in names]


def _otlp(option: str) -> str | None:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{option}")
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{option}")


def _provider(exporters: list[str]) -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": "toolcrib", "service.version": version("toolcrib")})
    resource = ours.merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in exporters:
        if name not in installed.names:
            raise ValueError(
                f"the exporter '{name}' is not installed. Install its package, or set "
                "OTEL_TRACES_EXPORTER=otlp and OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf."
            )
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    return provider
