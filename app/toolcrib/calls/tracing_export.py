"""Exporting spans as the standard OTEL_* variables ask."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import entry_points, version
from typing import TYPE_CHECKING

from opentelemetry import trace

from toolcrib.calls.tracing import has_provider
from toolcrib.core.background import in_thread

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger(__name__)

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_FLUSH_SECONDS = 3


@asynccontextmanager
async def exporting_spans() -> AsyncIterator[None]:
    """A host application's own provider is left alone. A fault here never stops the service."""
    provider = None
    if (names := _exporters()) and not has_provider():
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


def _provider(exporters: list[str]) -> "TracerProvider":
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
