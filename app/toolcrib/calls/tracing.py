"""A call's place in its caller's trace."""

from collections.abc import Awaitable

from opentelemetry import trace

from toolcrib.calls.call import Call, Reply
from toolcrib.calls.store import Entry


async def traced(call: Call, entry: Entry, answer: Awaitable[Reply]) -> Reply:
    """Await a call's answer, or an approved call's run, with the trace noted on its row."""
    if (context := trace.get_current_span().get_span_context()).is_valid:
        entry.trace_id, entry.span_id = f"{context.trace_id:032x}", f"{context.span_id:016x}"
    return await answer
