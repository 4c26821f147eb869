"""An MCP server with one of everything, on the official SDK. With a port, it serves HTTP.

The names that start with `test` are those that the conformance suite asks a server to have.
"""

import json
import sys
import warnings

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

warnings.simplefilter("ignore")
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="  # noqa: E501
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
NOTE = {"uri": "test://static-text", "mimeType": "text/plain", "text": "Open at nine."}
LOGO = {"uri": "test://static-binary", "mimeType": "image/png", "blob": PNG}
LINK = {"type": "resource_link", "uri": "test://static-text", "name": "hours"}
NAMES = {"type": "object", "properties": {"names": {"type": "array"}}, "required": ["names"]}
SHIPMENT = {
    "type": "object",
    "$defs": {"place": {"$anchor": "place", "oneOf": [{"const": "home"}, {"const": "work"}]}},
    "properties": {"to": {"$ref": "#/$defs/place"}, "by": {"type": "string"}},
    "required": ["to", "by"],
    "additionalProperties": False,
}
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 9}}
ROOTS = {"method": "roots/list", "params": {}}
ASKS = "test_input_required_result_"
bus, cancelled = InMemorySubscriptionBus(), []


def text(words):
    return {"type": "text", "text": words}


def embedded(resource):
    return {"type": "resource", "resource": resource}


def form(message, field="name"):
    schema = {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]}
    params = {"message": message, "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


CONTENT = {
    "test_simple_text": [text("Hello")],
    "test_streaming_elicitation": [text("Hello")],
    "test_logging_tool": [text("Hello")],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [embedded(NOTE)],
    "test_multiple_content_types": [
        *(text("Before"), IMAGE, AUDIO, embedded(NOTE), embedded(LOGO), LINK),
        {**text("After"), "annotations": {"audience": ["user"]}},
    ],
    "echo": [text("the shop's own")],
}
ROUNDS = {
    f"{ASKS}elicitation": [{"user_name": form("Your name?")}],
    f"{ASKS}sampling": [{"capital": SAMPLE}],
    f"{ASKS}capabilities": [{"capital": SAMPLE}],
    f"{ASKS}list_roots": [{"roots": ROOTS}],
    f"{ASKS}request_state": [{"confirm": form("Sure?")}],
    f"{ASKS}tampered_state": [{"confirm": form("Sure?")}],
    f"{ASKS}multiple_inputs": [{"name": form("Your name?"), "hello": SAMPLE, "roots": ROOTS}],
    f"{ASKS}multi_round": [{"step1": form("Your name?")}, {"step2": form("Colour?", "color")}],
    f"{ASKS}prompt": [{"context": form("What for?", "context")}],
}
PROMPTS = {
    "test_simple_prompt": lambda _: text("Greet the customer."),
    "test_prompt_with_arguments": lambda given: text(" and ".join(given.values())),
    "test_prompt_with_embedded_resource": lambda _: embedded(NOTE),
    "test_prompt_with_image": lambda _: IMAGE,
    f"{ASKS}prompt": lambda _: text("Answered"),
}
OTHERS = ["find", "ship", "headers", "sleep", "cancelled", "grow", "ask", "test_error_handling"]
OTHERS += ["test_tool_with_progress", "test_tool_with_logging", "test_missing_capability"]


def questions(params):
    """The next round's, while any is unanswered."""
    rounds, at = ROUNDS.get(params.name, []), int(params.request_state or 0)
    at += bool(rounds) and rounds[at].keys() <= (params.input_responses or {}).keys()
    if at < len(rounds):
        return {
            "resultType": "input_required",
            "inputRequests": rounds[at],
            "requestState": str(at),
        }
    return None


async def list_tools(ctx, params):
    def tool(name):
        plain = {"name": name, "description": "A test.", "inputSchema": {"type": "object"}}
        hints = {"idempotentHint": True, "openWorldHint": False, "readOnlyHint": True}
        rich = {"title": "Find names", "outputSchema": NAMES, "annotations": hints}
        special = {"find": rich, "ship": {"inputSchema": SHIPMENT}}
        return types.Tool.model_validate(plain | special.get(name, {}))

    return types.ListToolsResult(tools=[*map(tool, [*CONTENT, *ROUNDS, *OTHERS])])


async def call_tool(ctx, params):
    if asked := questions(params):
        return asked
    said, more = f"state-ok {params.input_responses}", {}
    match params.name:
        case "find":
            said, more = "Found 2.", {"structuredContent": {"names": ["Ann", "Bob"]}}
        case "headers":
            said = json.dumps({**ctx.request.headers, "meta": ctx.meta})
        case "sleep":
            try:
                await anyio.sleep(60)
            finally:
                cancelled.append(params.name)
        case "cancelled":
            said = str(len(cancelled))
        case "grow":
            OTHERS.append(f"grown{len(OTHERS)}")
            await bus.publish(ToolsListChanged())
        case "ask":
            question = form("Your name?")["params"]
            answer = await ctx.session.elicit_form(*question.values(), ctx.request_id)
            said = f"Hello, {answer.content['name']}"
        case "test_error_handling":
            more = {"isError": True}
        case "test_tool_with_progress" | "test_tool_with_logging":
            for step in (0, 50, 100):
                await ctx.session.report_progress(step, 100, f"at {step}")
                await ctx.session.send_log_message("info", f"at {step}", None, ctx.request_id)
                await anyio.sleep(0.05)
        case "test_missing_capability" if not ctx.session.client_capabilities.sampling:
            needs = {"requiredCapabilities": {"sampling": {}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "It needs sampling", needs)
    content = CONTENT.get(params.name, [text(said)])
    return types.CallToolResult.model_validate({"content": content, **more})


async def list_resources(ctx, params):
    """One a page."""
    each = LOGO if params.cursor else NOTE
    resources = [types.Resource(uri=each["uri"], name=each["uri"])]
    return types.ListResourcesResult(resources=resources, next_cursor="2" if each is NOTE else None)


async def list_templates(ctx, params):
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(ctx, params):
    found = [each for each in (NOTE, LOGO) if each["uri"] == params.uri]
    found += [{"uri": params.uri, "text": params.uri}] * params.uri.startswith("test://template/")
    if not found:
        raise MCPError(types.INVALID_PARAMS, "No such resource")
    return types.ReadResourceResult.model_validate({"contents": found})


async def list_prompts(ctx, params):
    return types.ListPromptsResult(prompts=[types.Prompt(name=n, description=n) for n in PROMPTS])


async def get_prompt(ctx, params):
    message = {"role": "user", "content": PROMPTS[params.name](params.arguments)}
    return questions(params) or types.GetPromptResult.model_validate({"messages": [message]})


async def complete(ctx, params):
    values = [f"{params.argument.value}is", getattr(params.ref, "name", "a resource")]
    return types.CompleteResult(completion=types.Completion(values=values))


server = Server(
    "shop",
    instructions="Prices are in euros.",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_subscriptions_listen=ListenHandler(bus),
)


async def serve_stdio():
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


if __name__ == "__main__" and sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="critical")
elif __name__ == "__main__":
    anyio.run(serve_stdio)
